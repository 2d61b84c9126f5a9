// The groups and lone consumers of one stream.

import { get } from "../api.js";
import { html, patch } from "../dom.js";
import { count, sum } from "../format.js";
import { options } from "../forms.js";
import { address, badge, heading, shortName, table } from "../parts.js";
import { poll } from "../poll.js";

const COLUMNS = ["Group", "State", "Kind", "Protocol", "Topics", "#Members", "#Lag"];

/** @param {Visit} visit */
export function groupsPage({ query, signal }) {
  const [trouble, list] = [html("div"), html("div", { class: "card" })];
  const streams = html("select", { "aria-label": "Stream" });
  streams.addEventListener(
    "change",
    () => (location.hash = address("groups", { stream: streams.value })),
  );
  poll(signal, 2000, trouble, async () => {
    if (streams.length === 0) {
      /** @type {{name: string}[]} */
      const known = await get("api/streams");
      streams.append(
        ...options(
          known.map((it) => it.name),
          query.get("stream") ?? "default",
        ),
      );
    }
    /** @type {[Group[], Lag[]]} */
    const [groups, lags] = await Promise.all([
      get(`api/groups?${new URLSearchParams({ stream: streams.value })}`),
      // A user who may not see the whole cluster finds the lag on each group's page.
      get("api/lags").catch(() => []),
    ]);
    patch(
      list,
      table(COLUMNS, groups, (group) => cells(group, lags), "This stream has no groups yet."),
    );
  });
  return html("div", { class: "stack" }, heading("Groups", streams), trouble, list);
}

/**
 * @param {Group} group
 * @param {Lag[]} lags
 */
function cells(group, lags) {
  const { stream, name, kind } = group;
  const own = lags.filter((it) => it.group === name && it.stream === stream && it.kind === kind);
  return [
    html("a", { href: address("group", { name: `${stream}/${name}`, kind }) }, name),
    stateBadge(group),
    kind,
    group.protocol,
    group.topics.map(shortName).join(", "),
    group.member_count,
    count(own.length > 0 ? sum(own.map((it) => it.lag)) : null),
  ];
}

/** @param {Group} group */
export function stateBadge({ state }) {
  return badge(state, { stable: "good", rebalancing: "warn" }[state]);
}
