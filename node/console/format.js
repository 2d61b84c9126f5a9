// Numbers and times, for people.

const SIZES = ["B", "KiB", "MiB", "GiB", "TiB"];

/** @param {number | null | undefined} number */
export function count(number) {
  return number?.toLocaleString("en-US") ?? "–";
}

/** @param {number} number */
export function brief(number) {
  if (Number.isNaN(number)) return "–";
  return number.toLocaleString("en-US", { notation: "compact", maximumSignificantDigits: 3 });
}

/** @param {number | null} number */
export function bytes(number) {
  if (number === null || Number.isNaN(number)) return "–";
  const power = Math.min(Math.floor(Math.log2(Math.max(number, 1)) / 10), SIZES.length - 1);
  return `${Number((Math.round(number) / 1024 ** power).toPrecision(3))} ${SIZES[power]}`;
}

/**
 * In the browser's zone. A record may have any number for its time.
 * @param {number | null} ms
 */
export function time(ms) {
  const date = new Date(ms ?? NaN);
  return Number.isNaN(date.getTime()) ? String(ms ?? "–") : date.toLocaleString("sv-SE");
}

/** @param {number} ms */
export function clock(ms) {
  return new Date(ms).toLocaleTimeString("sv-SE");
}

/**
 * @param {number} number
 * @param {string} noun
 */
export function plural(number, noun) {
  return `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
}

/** @param {number[]} numbers */
export function sum(numbers) {
  return numbers.reduce((total, number) => total + number, 0);
}
