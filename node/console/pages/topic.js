// One topic, with a tab for each way to look at it.

import { get, topicPath } from "../api.js";
import { html, patch } from "../dom.js";
import { address, button, heading, shortName } from "../parts.js";
import { poll } from "../poll.js";
import { partitionsTab } from "./partitions.js";
import { rangesTab } from "./ranges.js";
import { recordsTab } from "./records.js";
import { alterTopic, deleteTopic } from "./topic-form.js";
import { properties } from "./topics.js";

const TABS = [
  { label: "Partitions", build: partitionsTab },
  { label: "Records", build: recordsTab },
  { label: "Ranges", build: rangesTab },
];

/** @param {Visit} visit */
export function topicPage({ query, signal }) {
  const name = query.get("name") ?? "";
  const chosen = TABS.find((it) => it.label === query.get("tab"))?.label ?? "Partitions";
  const [top, trouble, body] = [
    html("div", {}, heading(shortName(name))),
    html("div"),
    html("div"),
  ];
  const links = html("nav", { class: "tabs" });
  /** @type {Tab | undefined} */
  let tab;
  poll(signal, 500, trouble, async () => {
    /** @type {Description} */
    const topic = await get(topicPath(name));
    const actions = [
      button("Alter", () => alterTopic(topic)),
      button("Delete", () => deleteTopic(name)),
    ];
    patch(top, heading([shortName(name), ...properties(topic)], actions));
    const link = (/** @type {string} */ label) =>
      html(
        "a",
        {
          href: address("topic", { name, tab: label }),
          "aria-current": label === chosen && "page",
        },
        label,
      );
    patch(
      links,
      TABS.filter((it) => it.build !== rangesTab || topic.scaling).map((it) => link(it.label)),
    );
    if (!tab) {
      tab = TABS.find((it) => it.label === chosen)?.build(name, topic);
      body.replaceChildren(tab?.element ?? "");
    }
    await tab?.update(topic);
  });
  return html("div", { class: "stack" }, top, links, trouble, body);
}
