// One group: its lag, its members and its positions.

import { get, send } from "../api.js";
import { Chart } from "../chart.js";
import { html, patch } from "../dom.js";
import { brief, count, time } from "../format.js";
import { dialog, field } from "../forms.js";
import { address, button, card, heading, shortName, table, topicLink } from "../parts.js";
import { poll } from "../poll.js";
import { stateBadge } from "./groups.js";

const POSITIONS = ["Topic", "#Partition", "#Position", "#End", "#Lag", "Stored at", "Member"];

/** @param {Visit} visit */
export function groupPage({ query, signal }) {
  const name = query.get("name") ?? "";
  const named = new URLSearchParams({ name, kind: query.get("kind") ?? "group" });
  const [top, trouble, members, positions] = [
    html("div", {}, heading(shortName(name))),
    html("div"),
    html("div"),
    html("div"),
  ];
  const chart = new Chart(brief);
  poll(signal, 1000, trouble, async () => {
    /** @type {GroupDescription} */
    const group = await get(`api/group?${named}`);
    const actions = [
      button("Seek", () => seek(named)),
      button("Delete", () => remove(named, group)),
    ];
    patch(top, heading([html("bdi", {}, shortName(name)), stateBadge(group)], actions));
    if (group.lag !== null) chart.add([["records", group.lag]]);
    const names = new Map(group.members.map((it) => [it.id, it.name || it.id]));
    patch(
      members,
      table(
        ["Member", "Joined", "#Partitions"],
        group.members,
        (it) => [names.get(it.id), time(it.join_time), it.partitions.length],
        "It has no members.",
      ),
    );
    const cells = (/** @type {GroupDescription["partitions"][0]} */ it) => [
      topicLink(it.topic),
      it.partition,
      ...[it.committed, it.end_offset, it.lag].map(count),
      time(it.commit_time),
      names.get(it.member ?? "") ?? "–",
    ];
    patch(positions, table(POSITIONS, group.partitions, cells, "It has no positions."));
  });
  const pair = html("div", { class: "pair" }, card("Lag", chart.element), card("Members", members));
  return html("div", { class: "stack" }, top, trouble, pair, card("Positions", positions));
}

/** @param {URLSearchParams} named */
function seek(named) {
  const to = html("input", {
    required: true,
    placeholder: "start, end, 42, -20, @2026-01-31T09:30:00Z",
  });
  const content = [
    html("p", {}, "This moves all its positions. Stop its members first."),
    field("To", to),
  ];
  dialog("Seek", content, "Seek", () => send("POST", `api/group/seek?${named}`, { to: to.value }));
}

/**
 * @param {URLSearchParams} named
 * @param {Group} group
 */
function remove(named, { stream, name }) {
  dialog(
    `Delete ${name}`,
    html("p", {}, "Its positions and checkpoints go with it."),
    "Delete",
    async () => {
      await send("DELETE", `api/group?${named}`);
      location.hash = address("groups", { stream });
    },
  );
}
