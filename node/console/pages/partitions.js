// A topic's partitions, and how fast they grow.

import { Chart } from "../chart.js";
import { html, patch } from "../dom.js";
import { brief, bytes, count, plural, sum } from "../format.js";
import { badge, card, nodeBadge, table, tile } from "../parts.js";
import { Rate } from "../rate.js";
import { retention } from "./topics.js";

const COLUMNS = ["Partition", "Primary", "#View", "Replicas", "#Start", "#End", "#Size", "State"];

/** @returns {Tab} */
export function partitionsTab() {
  const [tiles, list] = [html("div", { class: "tiles" }), html("div")];
  const [chart, rate] = [new Chart((value) => `${brief(value)}/s`), new Rate()];
  return {
    element: html(
      "div",
      { class: "stack" },
      tiles,
      card("Records written", chart.element),
      card("Partitions", list),
    ),
    update(topic) {
      const kept = topic.partitions.filter((it) => it.replicas.length > 0);
      chart.add([
        [
          "records",
          rate.add(
            kept.flatMap(({ id, end_offset }) => (end_offset === null ? [] : [[id, end_offset]])),
          ),
        ],
      ]);
      const offsets = sum(kept.map((it) => (it.end_offset ?? 0) - (it.start_offset ?? 0)));
      patch(
        tiles,
        tile("Partitions", count(kept.length), `${plural(topic.replicas, "replica")} each`),
        tile("Offsets", count(offsets), "from start to end"),
        tile("Size", bytes(sum(kept.map((it) => it.bytes ?? 0))), "on the primaries' disks"),
        tile("Retention", retention(topic), "for each partition"),
      );
      patch(list, table(COLUMNS, kept, cells, ""));
    },
  };
}

/** @param {Partition} partition */
function cells({
  id,
  primary,
  view,
  replicas,
  start_offset,
  end_offset,
  bytes: size,
  gaps,
  range,
  unavailable_reason,
}) {
  const phase = range?.phase ?? "open";
  const state = [
    unavailable_reason
      ? badge(unavailable_reason, "bad")
      : badge(phase, phase === "open" ? "good" : ""),
    gaps.length > 0 && badge(plural(gaps.length, "gap"), "warn"),
  ];
  return [
    id,
    nodeBadge(primary),
    view,
    replicas.join(", "),
    count(start_offset),
    count(end_offset),
    bytes(size),
    state,
  ];
}
