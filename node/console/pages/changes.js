// What has happened to nodes and primaries while the page was open.

import { html, patch } from "../dom.js";
import { clock, plural } from "../format.js";
import { empty, shortName } from "../parts.js";

const KEPT = 100;
/** How long a partition stands out after it has changed hands. */
const RECENT_MS = 10_000;

export class Changes {
  /** @type {Map<number, boolean>} */
  #up = new Map();
  /** @type {Map<string, {primary: number, movedAt: number}>} */
  #primaries = new Map();
  /** @type {{at: number, text: string, mood: string}[]} */
  #lines = [];
  element = html("div");

  /** @param {Activity} activity */
  add(activity) {
    for (const { id, up } of activity.nodes) {
      if (this.#up.get(id) === !up)
        this.#note(`Node ${id} is ${up ? "up" : "down"}`, up ? "good" : "bad");
      this.#up.set(id, up);
    }
    const before = this.#primaries;
    this.#primaries = new Map();
    for (const topic of activity.topics) {
      this.#follow(`${topic.stream}/${topic.name}`, topic.partitions, before);
    }
    const lines = this.#lines.map(({ at, text, mood }) =>
      html("li", { class: mood }, html("time", {}, clock(at)), text),
    );
    const quiet = empty("No node or primary has changed since this page was opened.");
    patch(this.element, lines.length > 0 ? html("ol", { class: "changes" }, lines) : quiet);
  }

  /**
   * @param {string} topic
   * @param {Placement[]} partitions
   * @param {Map<string, {primary: number, movedAt: number}>} before
   */
  #follow(topic, partitions, before) {
    /** @type {Map<string, number[]>} */
    const moves = new Map();
    for (const { id, primary } of partitions) {
      let last = before.get(`${topic}/${id}`);
      if (primary !== null && primary !== last?.primary) {
        const way = `from node ${last?.primary} to node ${primary}`;
        if (last) moves.set(way, [...(moves.get(way) ?? []), id]);
        last = { primary, movedAt: last ? Date.now() : 0 };
      }
      if (last) this.#primaries.set(`${topic}/${id}`, last);
    }
    for (const [way, ids] of moves) {
      const which = ids.length === 1 ? `partition ${ids[0]}` : plural(ids.length, "partition");
      this.#note(`${shortName(topic)}: ${which} moved ${way}`, "warn");
    }
  }

  /**
   * @param {string} text
   * @param {string} mood
   */
  #note(text, mood) {
    this.#lines = [{ at: Date.now(), text, mood }, ...this.#lines.slice(0, KEPT - 1)];
  }

  /**
   * @param {string} topic
   * @param {number} partition
   */
  hasMoved(topic, partition) {
    return Date.now() - (this.#primaries.get(`${topic}/${partition}`)?.movedAt ?? 0) < RECENT_MS;
  }
}
