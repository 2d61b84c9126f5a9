// Sizes and durations as people type them. What `write` gives, `read` takes back exactly.

/** @typedef {{read(text: string): unknown, write(value: any): string}} Unit */

/**
 * @param {Record<string, number>} written From the largest down.
 * @param {Record<string, number>} others Those that are only read.
 * @param {string} example
 * @returns {Unit}
 */
function scale(written, others, example) {
  const all = Object.entries({ ...written, ...others });
  return {
    read(text) {
      const [, number, unit] = /^(\d+(?:\.\d+)?) *([a-z]*)$/.exec(text.toLowerCase()) ?? [];
      const factor = all.find(([name]) => name.toLowerCase() === unit)?.[1];
      const value = Math.round(Number(number) * Number(factor));
      if (!Number.isSafeInteger(value)) throw new Error(`expected something like ${example}`);
      return value;
    },
    write(value) {
      const fits = Object.entries(written).find(([, factor]) => value % factor === 0);
      return `${value / (fits?.[1] ?? 1)}${fits?.[0] ?? ""}`;
    },
  };
}

export const NUMBER = scale({ "": 1 }, {}, "3");
export const SIZE = scale(
  { TiB: 2 ** 40, GiB: 2 ** 30, MiB: 2 ** 20, KiB: 2 ** 10, "": 1 },
  { TB: 1e12, GB: 1e9, MB: 1e6, KB: 1e3, B: 1 },
  "64MiB",
);
export const DURATION = scale({ d: 864e5, h: 36e5, m: 6e4, s: 1e3, ms: 1 }, {}, "7d, 12h or 30s");

/** @type {Unit} */
export const TEXT = { read: (text) => text, write: String };
/** @type {Unit} */
export const SWITCH = { read: (text) => text === "yes", write: (value) => (value ? "yes" : "no") };

/**
 * The same, or `null` for none.
 * @param {Unit} unit
 * @returns {Unit}
 */
export function limit(unit) {
  return {
    read: (text) => (text.toLowerCase() === "unlimited" ? null : unit.read(text)),
    write: (value) => (value === null ? "unlimited" : unit.write(value)),
  };
}
