// A reader's place in some partitions of a topic.

import { Refusal, get, topicPath } from "../api.js";
import { plural } from "../format.js";

/** How many records a page has, over all partitions; but each may give a few. */
const [PAGE, LEAST_SHARE] = [200, 20];

/** A browser has six connections to a node, and the check on that node must not wait for one. */
const READS_AT_ONCE = 3;

export class Cursor {
  /** @type {Map<number, number>} */
  #offsets = new Map();
  /** @type {Set<number> | undefined} The partitions that begin at `from`. */
  #first;
  #isBusy = false;
  #topic;
  #from;

  /**
   * @param {string} topic
   * @param {string} from Where to begin, as the route takes it.
   */
  constructor(topic, from) {
    this.#topic = topic;
    this.#from = from;
  }

  /**
   * The next records, by their time, and what the reader should know. Nothing while a page is under way.
   * @param {Partition[]} partitions
   * @param {boolean} keepsUp Skips what is more than a page behind the end.
   */
  async next(partitions, keepsUp) {
    if (this.#isBusy) return undefined;
    this.#isBusy = true;
    const limit = Math.max(Math.floor(PAGE / partitions.length), LEAST_SHARE);
    /** @type {string[]} */
    const notes = [];
    this.#first ??= new Set(partitions.map((it) => it.id));
    const reads = [];
    for (let next = 0; next < partitions.length; next += READS_AT_ONCE) {
      const some = partitions.slice(next, next + READS_AT_ONCE);
      const reading = some.map((it) => this.#read(it, { limit, keepsUp }, notes));
      reads.push(...(await Promise.allSettled(reading)));
    }
    this.#isBusy = false;
    const failures = reads.flatMap((it) => (it.status === "rejected" ? [it.reason] : []));
    if (failures.length > 0 && failures.length === reads.length) throw failures[0];
    notes.push(...failures.map((error) => error.message));
    return {
      records: merge(reads.map((it) => (it.status === "fulfilled" ? it.value : []))),
      notes,
    };
  }

  /**
   * @param {Partition} partition
   * @param {{limit: number, keepsUp: boolean}} manner
   * @param {string[]} notes
   */
  async #read({ id, stable_offset: end }, { limit, keepsUp }, notes) {
    let offset = this.#offsets.get(id);
    if (keepsUp && offset !== undefined) {
      if (end === null || end <= offset) return [];
      if (end - offset > limit) {
        notes.push(
          `To keep up, ${plural(end - limit - offset, "offset")} of partition ${id} were skipped.`,
        );
        offset = end - limit;
      }
    }
    // A partition that appears later is all news.
    const from = String(offset ?? (this.#first?.has(id) ? this.#from : "start"));
    const query = new URLSearchParams({ partition: String(id), from, limit: String(limit) });
    try {
      /** @type {Read} */
      const read = await get(`${topicPath(this.#topic)}/records?${query}`);
      this.#offsets.set(id, read.next_offset);
      notes.push(
        ...read.gaps.map(
          (it) => `Partition ${id} may have lost records from offset ${it.start_offset}.`,
        ),
      );
      return read.records;
    } catch (error) {
      if (error instanceof Refusal && error.status === 416)
        this.#offsets.set(id, error.startOffset ?? end ?? 0);
      throw error;
    }
  }
}

/**
 * By their time, but never against the order of a partition.
 * @param {LogRecord[][]} lists
 */
function merge(lists) {
  const timed = lists.flatMap((records) => {
    let latest = -Infinity;
    return records.map((record) => ({ record, at: (latest = Math.max(latest, record.timestamp)) }));
  });
  return timed.sort((a, b) => a.at - b.at).map((it) => it.record);
}
