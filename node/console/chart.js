// A line chart of the last minutes.

import { html, patch, svg } from "./dom.js";
import { tone } from "./parts.js";

/** The span grows from the first to the last of these, as the page stays open. */
const SPANS_S = [30, 60, 120, 300];
const [HEIGHT, TOP, BOTTOM, LEFT, RIGHT] = [168, 10, 22, 66, 8];

export class Chart {
  /** @type {{at: number, values: Map<string, number>}[]} */
  #samples = [];
  /** @type {Map<string, string>} */
  #tones = new Map();
  #format;
  #base;
  element = html("div", { class: "chart" });

  /**
   * @param {(value: number) => string} format
   * @param {number} base 1024 for bytes, so that the axis has round numbers.
   */
  constructor(format, base = 1000) {
    this.#format = format;
    this.#base = base;
  }

  /** @param {[string, number][]} values The series to show, each with its value now. */
  add(values) {
    if (values.some(([, value]) => Number.isNaN(value))) return;
    const now = performance.now() / 1000;
    this.#samples.push({ at: now, values: new Map(values) });
    this.#samples = this.#samples.filter(({ at }) => now - at < Math.max(...SPANS_S));
    this.#colour(values.map(([name]) => name));
    const legend = values.map(([name, value]) => {
      const text = [html("bdi", {}, name), html("b", {}, this.#format(value))];
      return html("li", { class: this.#tones.get(name) }, text);
    });
    patch(this.element, this.#plot(now), html("ul", { class: "legend" }, legend));
  }

  /**
   * A series keeps its colour for as long as it is shown.
   * @param {string[]} names
   */
  #colour(names) {
    this.#tones = new Map([...this.#tones].filter(([name]) => names.includes(name)));
    for (const name of names.filter((it) => !this.#tones.has(it))) {
      const free = names
        .map((_, at) => tone(at))
        .find((it) => ![...this.#tones.values()].includes(it));
      this.#tones.set(name, free ?? tone(0));
    }
  }

  /** @param {number} now */
  #plot(now) {
    const width = Math.max(this.element.clientWidth, 240);
    const age = now - (this.#samples[0]?.at ?? now);
    const span = SPANS_S.find((it) => it >= age) ?? age;
    const all = this.#samples.flatMap(({ values }) => [...values.values()]);
    const top = roundUp(Math.max(2, ...all), this.#base);
    const x = (/** @type {number} */ ago) => width - RIGHT - (ago / span) * (width - LEFT - RIGHT);
    const y = (/** @type {number} */ value) => TOP + (1 - value / top) * (HEIGHT - TOP - BOTTOM);
    const grid = [0, top / 2, top].flatMap((value) => [
      svg("line", { x1: LEFT, x2: x(0), y1: y(value), y2: y(value) }),
      svg("text", { x: LEFT - 8, y: y(value) + 4, "text-anchor": "end" }, this.#format(value)),
    ]);
    const times = [
      svg("text", { x: LEFT, y: HEIGHT - 4 }, `${span} s ago`),
      svg("text", { x: x(0), y: HEIGHT - 4, "text-anchor": "end" }, "now"),
    ];
    const lines = [...this.#tones].map(([name, colour]) => {
      const own = this.#samples.filter(({ values }) => values.has(name));
      const points = own.map(({ at, values }) => `${x(now - at)},${y(values.get(name) ?? 0)}`);
      const floor = `${x(0)},${y(0)} ${x(now - (own[0]?.at ?? now))},${y(0)}`;
      return svg(
        "g",
        { class: colour },
        svg("polygon", { points: `${points.join(" ")} ${floor}` }),
        svg("polyline", { points: points.join(" ") }),
      );
    });
    return svg(
      "svg",
      { viewBox: `0 0 ${width} ${HEIGHT}`, "aria-hidden": "true" },
      grid,
      times,
      lines,
    );
  }
}

/**
 * @param {number} value
 * @param {number} base
 */
function roundUp(value, base) {
  const unit = base ** Math.floor(Math.log(value) / Math.log(base));
  const steps = [1, 2, 4, 6, 10, 20, 40, 60, 100, 200, 400, 600];
  return unit * (steps.find((step) => step * unit >= value) ?? base);
}
