// Sending one record.

import { send, topicPath } from "../api.js";
import { html } from "../dom.js";
import { dialog, field } from "../forms.js";

/**
 * @param {string} topic
 * @param {(report: string) => void} onSent
 */
export function sendRecord(topic, onSent) {
  const key = html("input", { placeholder: "none" });
  const partition = html("input", { type: "number", min: 0, placeholder: "by the key" });
  const value = html("textarea", { rows: 6 });
  const headers = html("textarea", { rows: 2, placeholder: "NAME=VALUE, one a line" });
  const isNull = html("input", { type: "checkbox" });
  isNull.addEventListener("change", () => (value.disabled = isNull.checked));
  const fields = [
    html("fieldset", {}, field("Key", key), field("Partition", partition)),
    field("Value", value),
    html("label", { class: "switch" }, isNull, "A tombstone, which has none"),
    field("Headers", headers),
  ];
  dialog("Send a record", fields, "Send", async () => {
    const record = {
      key: key.value || null,
      value: isNull.checked ? null : value.value,
      headers: headers.value.split("\n").filter(Boolean).map(header),
      partition: partition.value ? partition.valueAsNumber : null,
    };
    const [place] = (await send("POST", `${topicPath(topic)}/records`, { records: [record] }))
      .records;
    onSent(`Written to partition ${place.partition} at offset ${place.offset}.`);
  });
}

/** @param {string} line */
function header(line) {
  const [name, ...rest] = line.split("=");
  return { name, value: rest.length > 0 ? rest.join("=") : null };
}
