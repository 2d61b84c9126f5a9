// One record: a line, which opens to show all of it.

import { html } from "../dom.js";
import { count, plural, time } from "../format.js";
import { badge } from "../parts.js";

/** A record may have megabytes, and a page keeps hundreds. */
const [LINE_CHARACTERS, FULL_CHARACTERS, MAX_HEADERS] = [200, 20_000, 100];

/** @param {LogRecord} record */
export function recordRow({ partition, offset, timestamp, key, value, headers }) {
  const line = html(
    "summary",
    { class: "record" },
    html("span", {}, partition),
    html("span", {}, offset),
    html("span", {}, time(timestamp)),
    html("code", {}, shown(key, LINE_CHARACTERS)),
    html(
      "code",
      {},
      headers.length > 0 && badge(plural(headers.length, "header")),
      shown(value, LINE_CHARACTERS),
    ),
  );
  /** @type {(name: import("../dom.js").Child, content: Field, most: number) => HTMLElement[]} */
  const entry = (name, content, most) => [
    html("dt", {}, name),
    html("dd", {}, shown(content, most)),
  ];
  const whole = html(
    "dl",
    {},
    entry("Key", key, FULL_CHARACTERS),
    entry("Value", value, FULL_CHARACTERS),
    headers
      .slice(0, MAX_HEADERS)
      .flatMap((it) => entry(html("code", {}, shown(it.name, LINE_CHARACTERS)), it.value, 2000)),
    headers.length > MAX_HEADERS &&
      entry("…", `${count(headers.length - MAX_HEADERS)} more headers`, LINE_CHARACTERS),
  );
  return html("li", {}, html("details", {}, line, whole));
}

/**
 * @param {Field} field
 * @param {number} most
 */
function shown(field, most) {
  if (field === null) return [html("i", {}, "null")];
  const text = typeof field === "string" ? field : field.base64;
  const rest =
    text.length > most && html("i", {}, ` and ${count(text.length - most)} more characters`);
  return [typeof field !== "string" && badge("base64"), html("bdi", {}, text.slice(0, most)), rest];
}
