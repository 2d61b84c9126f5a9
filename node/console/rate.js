// Turns counters into a rate.

import { sum } from "./format.js";

/** Long enough to smooth over producers' batches. */
const WINDOW_MS = 2000;

export class Rate {
  /** @type {{at: number, counters: Map<number, number>}[]} */
  #samples = [];

  /**
   * Gives how fast they rise together, in a second. One that is missing or has restarted adds nothing.
   * The first reading gives `NaN`.
   * @param {[number, number][]} counters By node or by partition.
   * @param {number} ageMs How long ago they were read.
   */
  add(counters, ageMs = 0) {
    const at = performance.now() - ageMs;
    this.#samples.push({ at, counters: new Map(counters) });
    while (this.#samples.length > 2 && at - (this.#samples[1]?.at ?? at) > WINDOW_MS) {
      this.#samples.shift();
    }
    const [first] = this.#samples;
    if (!first || at <= first.at) return NaN;
    const rises = counters.map(([id, value]) => value - (first.counters.get(id) ?? value));
    return (sum(rises.filter((rise) => rise > 0)) * 1000) / (at - first.at);
  }
}
