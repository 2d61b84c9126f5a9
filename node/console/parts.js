// The pieces that pages are made of.

import { html } from "./dom.js";
import { count } from "./format.js";

/** @import { Child } from "./dom.js" */

/** Rows beyond this would only slow the page down. */
const MAX_ROWS = 1000;
/** How many colours the style sheet has. */
const TONES = 6;

/** @param {number} index */
export function tone(index) {
  return `tone-${index % TONES}`;
}

/**
 * @param {string} page
 * @param {Record<string, string>} query
 */
export function address(page, query = {}) {
  return `#/${page}?${new URLSearchParams(query)}`;
}

/** @param {string} name `STREAM/TOPIC`. */
export function topicLink(name) {
  return html("a", { href: address("topic", { name }) }, shortName(name));
}

/** @param {string} name */
export function shortName(name) {
  return name.replace(/^default\/(?!.*\/)/, "");
}

/**
 * @param {Child} title
 * @param {Child[]} rest
 */
export function heading(title, ...rest) {
  return html("div", { class: "heading" }, html("h1", {}, title), ...rest);
}

/**
 * @param {string} title
 * @param {Child[]} content
 */
export function card(title, ...content) {
  return html("section", { class: "card", "aria-label": title }, html("h2", {}, title), ...content);
}

/**
 * @param {string} label
 * @param {Child} value
 * @param {Child} detail
 * @param {string} mood
 */
export function tile(label, value, detail, mood = "") {
  const lines = [html("span", {}, label), html("strong", {}, value), html("span", {}, detail)];
  return html("div", { class: `card tile ${mood}`, role: "group", "aria-label": label }, lines);
}

/**
 * @param {Child} text
 * @param {string} mood `good`, `warn`, `bad`, or a tone.
 */
export function badge(text, mood = "") {
  return html("span", { class: `badge ${mood}` }, text);
}

/** @param {number | null} node */
export function nodeBadge(node) {
  return node === null ? badge("none", "bad") : badge(`node ${node}`, tone(node));
}

/**
 * @param {string} label
 * @param {() => unknown} onclick
 * @param {string} kind
 */
export function button(label, onclick, kind = "") {
  return html("button", { type: "button", class: kind, onclick }, label);
}

/** @param {unknown} error */
export function notice(error) {
  const text = error instanceof Error ? error.message : String(error);
  return html("p", { class: "notice bad", role: "alert" }, text);
}

/** @param {string} text */
export function empty(text) {
  return html("p", { class: "empty" }, text);
}

/**
 * @template Row
 * @param {string[]} columns One that begins with `#` has numbers.
 * @param {Row[]} rows
 * @param {(row: Row) => Child[]} cells
 * @param {string} ifEmpty
 */
export function table(columns, rows, cells, ifEmpty) {
  if (rows.length === 0) return empty(ifEmpty);
  /** @param {number} index */
  const kind = (index) => ({ class: columns[index]?.startsWith("#") && "number" });
  const head = columns.map((name, index) => html("th", kind(index), name.replace("#", "")));
  const body = rows.slice(0, MAX_ROWS).map((row) =>
    html(
      "tr",
      {},
      cells(row).map((cell, index) => html("td", kind(index), cell)),
    ),
  );
  return html(
    "div",
    { class: "scroll" },
    html("table", {}, html("thead", {}, html("tr", {}, head)), html("tbody", {}, body)),
    rows.length > MAX_ROWS && empty(`${count(rows.length - MAX_ROWS)} more are not shown.`),
  );
}
