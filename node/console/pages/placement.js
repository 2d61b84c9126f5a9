// Every partition with its primary and view, coloured by the node that leads it.

import { html } from "../dom.js";
import { count, sum } from "../format.js";
import { empty, tone, topicLink } from "../parts.js";

/**
 * @param {Activity} activity
 * @param {import("./changes.js").Changes} changes
 */
export function placement(activity, changes) {
  const rows = activity.topics.map(({ stream, name, partitions }) => {
    const topic = `${stream}/${name}`;
    const chips = partitions.map((it) => chip(topic, it, changes.hasMoved(topic, it.id)));
    return html("div", { class: "placement" }, topicLink(topic), html("ul", {}, chips));
  });
  const omitted =
    activity.partitions - sum(activity.topics.map((topic) => topic.partitions.length));
  return [
    ...rows,
    rows.length === 0 && empty("There are no topics yet."),
    omitted > 0 && empty(`${count(omitted)} more are on their topics' pages.`),
  ];
}

/**
 * @param {string} topic
 * @param {Placement} partition
 * @param {boolean} hasMoved
 */
function chip(topic, { id, primary, view, replicas, absent }, hasMoved) {
  const dots = replicas.map((node) =>
    html("i", { class: absent.includes(node) ? "absent" : tone(node) }),
  );
  const away = absent.length > 0 ? `; not in step: ${absent.join(", ")}` : "";
  return html(
    "li",
    {
      class: `chip ${primary === null ? "bad" : tone(primary)} ${hasMoved ? "moved" : ""}`,
      "aria-label": `partition ${id} of ${topic}`,
      title: `Replicas on the nodes ${replicas.join(", ")}${away}`,
    },
    html("b", {}, id),
    html("span", { class: "primary" }, primary === null ? "no primary" : `node ${primary}`),
    html("span", { class: "dots" }, dots),
    html("small", {}, `view ${view ?? "–"}`),
  );
}
