// An elastic topic's key ranges over time. Each scale event begins a column.

import { send, topicPath } from "../api.js";
import { html, patch, svg } from "../dom.js";
import { clock, count, time } from "../format.js";
import { dialog } from "../forms.js";
import { button, card, table, tone } from "../parts.js";

const HASHES = 2 ** 31;
const [HEIGHT, TOP, BOTTOM, LEFT, LEAST_COLUMN] = [340, 8, 24, 44, 72];

/**
 * @param {string} name
 * @returns {Tab}
 */
export function rangesTab(name) {
  const [map, open, events] = [html("div", { class: "ranges scroll" }), html("div"), html("div")];
  const lists = html(
    "div",
    { class: "pair" },
    card("Open partitions", open),
    card("Scale events", events),
  );
  return {
    element: html("div", { class: "stack" }, card("Key ranges over time", map), lists),
    update(topic) {
      patch(map, draw(topic, map.clientWidth));
      patch(open, openTable(name, topic));
      const cells = (/** @type {Description["scale_events"][0]} */ it) => [
        time(it.time),
        `${it.parents.join(", ")} → ${it.children.join(", ")}`,
        it.cause,
      ];
      patch(
        events,
        table(
          ["Time", "Partitions", "Cause"],
          topic.scale_events.toReversed(),
          cells,
          "It has not scaled yet.",
        ),
      );
    },
  };
}

/**
 * @param {Description} topic
 * @param {number} room
 */
function draw({ partitions, scale_events: events }, room) {
  const column = Math.max((room - LEFT) / (events.length + 1), LEAST_COLUMN);
  const x = (/** @type {number} */ index) => LEFT + index * column;
  const y = (/** @type {number} */ hash) => TOP + (hash / HASHES) * (HEIGHT - TOP - BOTTOM);
  const boxes = partitions.flatMap(({ id, range, end_offset }) => {
    const first = events.findIndex((it) => it.children.includes(id)) + 1;
    const sealed = events.findIndex((it) => it.parents.includes(id)) + 1;
    // It ended before the oldest event that the topic remembers.
    if (!range || (sealed === 0 && !["open", "pending"].includes(range.phase))) return [];
    const [width, height] = [
      x(sealed || events.length + 1) - x(first),
      y(range.high) - y(range.low),
    ];
    return svg(
      "g",
      { class: `${tone(id)} ${range.phase}`, "aria-label": `partition ${id}` },
      svg(
        "title",
        {},
        `Partition ${id}: ${share(range)}, ${range.phase}, ends at ${count(end_offset)}`,
      ),
      svg("rect", {
        x: x(first) + 1,
        y: y(range.low) + 1,
        width: width - 3,
        height: Math.max(height - 3, 1),
        rx: 5,
      }),
      height > 16 &&
        svg(
          "text",
          { x: x(first) + width / 2, y: y(range.low) + height / 2 + 4, "text-anchor": "middle" },
          id,
        ),
    );
  });
  const shares = [0, 25, 50, 75, 100].map((percent) =>
    svg(
      "text",
      { x: LEFT - 8, y: y((percent / 100) * HASHES) + 4, "text-anchor": "end" },
      `${percent}%`,
    ),
  );
  const times = events.map((it, index) =>
    svg("text", { x: x(index + 1), y: HEIGHT - 6, "text-anchor": "middle" }, clock(it.time)),
  );
  return svg(
    "svg",
    { width: Math.floor(x(events.length + 1)), height: HEIGHT },
    shares,
    times,
    boxes,
  );
}

/** @param {{low: number, high: number}} range */
function share({ low, high }) {
  return [low, high].map((hash) => `${Number(((hash / HASHES) * 100).toFixed(2))}%`).join(" to ");
}

/**
 * @param {string} name
 * @param {Description} topic
 */
function openTable(name, topic) {
  const open = topic.partitions
    .flatMap(({ id, range }) => (range?.phase === "open" ? [{ id, range }] : []))
    .sort((a, b) => a.range.low - b.range.low);
  /** @type {(verb: string, partitions: number[]) => () => void} */
  const scale = (verb, partitions) => () => {
    const text = html("p", {}, "New partitions take over the keys. Readers keep each key's order.");
    dialog(`${verb} ${partitions.join(" and ")}`, text, verb, () =>
      send("POST", `${topicPath(name)}/scale`, { partitions }),
    );
  };
  const cells = (/** @type {(typeof open)[0]} */ { id, range }) => {
    const next = open.find((it) => it.range.low === range.high);
    const merge = next && button(`Merge with ${next.id}`, scale("Merge", [id, next.id]), "small");
    return [id, share(range), [button("Split", scale("Split", [id]), "small"), merge]];
  };
  return table(["Partition", "Key hashes", ""], open, cells, "");
}
