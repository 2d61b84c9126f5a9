// Creating, altering and deleting a topic.

import { send, topicPath } from "../api.js";
import { html } from "../dom.js";
import { dialog, field, options } from "../forms.js";
import { address, shortName } from "../parts.js";
import { DURATION, NUMBER, SIZE, SWITCH, TEXT, limit } from "../units.js";

/**
 * @typedef {object} Setting
 * @property {string} label
 * @property {string} path Its field in the JSON.
 * @property {import("../units.js").Unit} unit
 * @property {string | string[]} hint The default, or the options with the default first.
 */

/** @type {(label: string, path: string, unit: Setting["unit"], hint: Setting["hint"]) => Setting} */
const setting = (label, path, unit, hint) => ({ label, path, unit, hint });

const PARTITIONS = setting("Partitions", "partitions", NUMBER, "1");
const REPLICAS = setting("Replicas", "replicas", NUMBER, "3, or all nodes");
const DURABILITY = setting("Durability", "durability", TEXT, ["replicated", "persisted"]);
const STORAGE = [
  setting("Retention time", "retention_ms", limit(DURATION), "unlimited"),
  setting("Retention size", "retention_bytes", limit(SIZE), "unlimited"),
  setting("Segment size", "segment_bytes", SIZE, "256MiB"),
  setting("Compacted", "compact", SWITCH, ["no", "yes"]),
  setting("Timestamps", "timestamps", TEXT, ["producer", "append"]),
  setting("Largest batch", "max_batch_bytes", limit(SIZE), "unlimited"),
];
const SCALE_BY = ["manual", "bytes", "records"];
const SCALING = [
  setting("Target a second", "scaling.target", SIZE, "10MiB, or 5000"),
  setting("Window", "scaling.window_ms", DURATION, "5m"),
  setting("Least partitions", "scaling.min_partitions", NUMBER, "1"),
  setting("Most partitions", "scaling.max_partitions", NUMBER, "64"),
];
const TIERING = [
  setting("Local retention", "tiering.local_retention_bytes", SIZE, "a size makes it tiered"),
  setting("Upload delay", "tiering.upload_delay_ms", DURATION, "10m"),
];

/**
 * Fields for these settings, and a function that reads those which the user has changed.
 * @param {[string, Setting[]][]} sections
 * @param {any} topic
 */
function editor(sections, topic) {
  /** @type {((body: Record<string, any>) => void)[]} */
  const readers = [];
  const control = (/** @type {Setting} */ { label, path, unit, hint }) => {
    const [outer = "", inner] = path.split(".");
    const value = inner ? topic[outer]?.[inner] : topic[outer];
    const text = value === undefined ? "" : unit.write(value);
    const input = Array.isArray(hint)
      ? html("select", {}, options(hint, text))
      : html("input", { value: text, placeholder: hint });
    const before = input.value;
    readers.push((body) => {
      // Emptied, a limit is lifted, and any other setting stays.
      const now = input.value.trim() || (before && hint === "unlimited" ? hint : before);
      if (now === before) return;
      try {
        body[outer] = inner ? { ...body[outer], [inner]: unit.read(now) } : unit.read(now);
      } catch (error) {
        throw new Error(`${label}: ${error instanceof Error ? error.message : error}`, {
          cause: error,
        });
      }
    });
    return field(label, input);
  };
  const fields = sections.map(([title, settings]) =>
    html("fieldset", {}, title && html("legend", {}, title), settings.map(control)),
  );
  const changes = () => {
    const body = {};
    readers.forEach((read) => read(body));
    return body;
  };
  return { fields, changes };
}

export function createTopic() {
  const name = setting("Name", "name", TEXT, "[STREAM/]TOPIC");
  const by = setting("Scale by", "scaling.by", TEXT, ["fixed", ...SCALE_BY]);
  const { fields, changes } = editor(
    [
      ["", [name, PARTITIONS, REPLICAS, DURABILITY]],
      ["Storage", STORAGE],
      ["Scaling", [by, ...SCALING]],
      ["Tiering", TIERING],
    ],
    {},
  );
  dialog("New topic", fields, "Create", async () => {
    /** @type {Topic} */
    const topic = await send("POST", "api/topics", { name: "", ...changes() });
    location.hash = address("topic", { name: `${topic.stream}/${topic.name}` });
  });
}

/** @param {Description} topic */
export function alterTopic(topic) {
  const name = `${topic.stream}/${topic.name}`;
  const scaling = topic.scaling
    ? [setting("Scale by", "scaling.by", TEXT, SCALE_BY), ...SCALING]
    : [PARTITIONS];
  const { fields, changes } = editor(
    [
      ["Storage", STORAGE],
      ["Scaling", [REPLICAS, ...scaling]],
      ["Tiering", TIERING],
    ],
    { ...topic, partitions: topic.partitions.length },
  );
  dialog(`Alter ${shortName(name)}`, fields, "Save", async () => {
    const body = changes();
    if (Object.keys(body).length > 0) await send("PATCH", topicPath(name), body);
  });
}

/** @param {string} name */
export function deleteTopic(name) {
  const typed = html("input", { autocomplete: "off" });
  const content = [
    html("p", {}, "All its records go with it, for good."),
    field("Type its name", typed),
  ];
  dialog(`Delete ${shortName(name)}`, content, "Delete", async () => {
    if (shortName(typed.value.trim()) !== shortName(name)) throw new Error("That is not its name.");
    await send("DELETE", topicPath(name));
    location.hash = address("topics");
  });
}
