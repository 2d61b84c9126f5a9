// The record browser: seeking, paging and following.

import { html, patch } from "../dom.js";
import { field, form, options } from "../forms.js";
import { button, empty, notice } from "../parts.js";
import { Cursor } from "./cursor.js";
import { recordRow } from "./record.js";
import { sendRecord } from "./send.js";

/** Each is a request, so a larger topic is read one partition at a time. */
const MAX_MERGED = 64;
const KEPT_ROWS = 500;
const ALL = "all";

/**
 * @param {string} name
 * @param {Description} topic
 * @returns {Tab}
 */
export function recordsTab(name, topic) {
  const partition = html("select");
  const from = html("input", {
    value: "-20",
    placeholder: "start, end, 42, -20, @2026-01-31T09:30:00Z",
  });
  const live = html("input", { type: "checkbox", role: "switch" });
  const [rows, notes, hint] = [html("ol", { class: "records" }), html("div"), html("div")];
  let cursor = new Cursor(name, "start");

  const offer = () => {
    const ids = topic.partitions.filter((it) => it.replicas.length > 0).map((it) => String(it.id));
    const names = ids.length > MAX_MERGED ? ids : [ALL, ...ids];
    if (names.join() === [...partition.options].map((it) => it.value).join()) return;
    partition.replaceChildren(...options(names, partition.value));
  };
  /** @param {boolean} keepsUp */
  const advance = async (keepsUp) => {
    const own = cursor;
    const chosen = topic.partitions.filter((it) =>
      partition.value === ALL ? it.replicas.length > 0 : String(it.id) === partition.value,
    );
    const page = await own.next(chosen, keepsUp);
    if (own !== cursor || !page) return;
    const wasAtEnd = rows.scrollHeight - rows.scrollTop - rows.clientHeight < 40;
    rows.append(...page.records.slice(-KEPT_ROWS).map(recordRow));
    while (rows.children.length > KEPT_ROWS) rows.firstElementChild?.remove();
    if (keepsUp && wasAtEnd) rows.scrollTop = rows.scrollHeight;
    if (page.notes.length > 0)
      patch(
        notes,
        html(
          "ul",
          { class: "notice warn" },
          page.notes.map((it) => html("li", {}, it)),
        ),
      );
    patch(hint, rows.children.length === 0 && empty("There are no records from here on."));
  };
  const seek = () => {
    cursor = new Cursor(name, from.value.trim() || "start");
    [rows, notes, hint].forEach((it) => it.replaceChildren());
    return advance(false);
  };
  const show = (/** @type {Promise<void>} */ job) =>
    job.catch((error) => patch(notes, notice(error)));

  const controls = form([field("Partition", partition), field("From", from)], "Seek", seek);
  controls.className = "inline";
  partition.addEventListener("change", () => show(seek()));
  live.addEventListener("change", () => rows.scrollTo(0, rows.scrollHeight));
  const tools = html(
    "div",
    { class: "toolbar" },
    controls,
    button("Next page", () => show(advance(false).then(() => rows.scrollTo(0, rows.scrollHeight)))),
    html("label", { class: "switch" }, live, "Live tail"),
    button("Send a record", () =>
      sendRecord(name, (text) =>
        patch(notes, html("p", { class: "notice good", role: "status" }, text)),
      ),
    ),
  );
  const columns = ["Partition", "Offset", "Time", "Key", "Value"].map((it) => html("span", {}, it));
  offer();
  show(seek());
  return {
    element: html(
      "div",
      { class: "stack" },
      tools,
      notes,
      html(
        "div",
        { class: "card scroll" },
        html("div", { class: "record head" }, columns),
        rows,
        hint,
      ),
    ),
    async update(latest) {
      topic = latest;
      offer();
      if (live.checked) await advance(true);
    },
  };
}
