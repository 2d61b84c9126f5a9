// The list of topics.

import { get } from "../api.js";
import { html, patch } from "../dom.js";
import { bytes, count } from "../format.js";
import { badge, button, heading, table, topicLink } from "../parts.js";
import { poll } from "../poll.js";
import { DURATION } from "../units.js";
import { createTopic } from "./topic-form.js";

/** @param {Visit} visit */
export function topicsPage({ signal }) {
  const [trouble, list] = [html("div"), html("div", { class: "card" })];
  const filter = html("input", { type: "search", placeholder: "Filter", "aria-label": "Filter" });
  /** @type {Topic[]} */
  let topics = [];
  const show = () => {
    const columns = ["Topic", "#Partitions", "#Replicas", "Retention", "Properties"];
    const rows = topics.filter((it) => `${it.stream}/${it.name}`.includes(filter.value));
    patch(
      list,
      table(
        columns,
        rows,
        cells,
        filter.value ? "No topic has such a name." : "There are no topics yet.",
      ),
    );
  };
  filter.addEventListener("input", show);
  poll(signal, 2000, trouble, async () => {
    topics = await get("api/topics");
    show();
  });
  const top = heading("Topics", filter, button("New topic", createTopic, "primary"));
  return html("div", { class: "stack" }, top, trouble, list);
}

/** @param {Topic} topic */
function cells(topic) {
  const link = topicLink(`${topic.stream}/${topic.name}`);
  return [link, count(topic.partitions), topic.replicas, retention(topic), properties(topic)];
}

/** @param {TopicSettings} topic */
export function retention({ retention_ms, retention_bytes }) {
  const limits = [
    retention_ms && DURATION.write(retention_ms),
    retention_bytes && bytes(retention_bytes),
  ];
  return limits.filter(Boolean).join(" or ") || "unlimited";
}

/** @param {TopicSettings} topic */
export function properties({ durability, compact, scaling, tiering }) {
  const names = [durability, compact && "compacted", scaling && "elastic", tiering && "tiered"];
  return names.filter(Boolean).map((name) => badge(name));
}
