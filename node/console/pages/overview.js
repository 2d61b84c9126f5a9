// The cluster's health, its load, and where its primaries are.

import { get } from "../api.js";
import { Chart } from "../chart.js";
import { html, patch } from "../dom.js";
import { brief, bytes, count, plural, sum } from "../format.js";
import { badge, card, nodeBadge, shortName, table, tile } from "../parts.js";
import { poll } from "../poll.js";
import { Rate } from "../rate.js";
import { Changes } from "./changes.js";
import { placement } from "./placement.js";

const CHARTED_GROUPS = 5;

/** @param {Visit} visit */
export function overviewPage({ signal }) {
  const [trouble, problems, nodes, partitions] = [
    html("div"),
    html("div"),
    html("div"),
    html("div"),
  ];
  const tiles = html("div", { class: "tiles" });
  const throughput = new Chart((value) => `${bytes(value)}/s`, 1024);
  const [lagChart, changes, meter] = [new Chart(brief), new Changes(), trafficMeter()];
  /** @type {Status | undefined} */
  let status;
  /** @type {Lag[]} */
  let lags = [];

  poll(signal, 500, trouble, async () => {
    /** @type {Activity} */
    const activity = await get("api/activity").catch((error) => {
      patch(tiles, tile("Health", "Unknown", "no answer", "warn"));
      throw error;
    });
    const rates = meter(activity);
    throughput.add([
      ["written", rates.written_bytes],
      ["read", rates.read_bytes],
    ]);
    changes.add(activity);
    patch(tiles, summary(activity, status, rates, lags));
    patch(nodes, nodeTable(activity, status));
    patch(partitions, placement(activity, changes));
  });
  // The first poll shows why, if these fail too. A status asks every primary, so it is taken less often.
  poll(signal, 2000, html("div"), async () => {
    status = await get("api/cluster").catch(() => undefined);
    patch(problems, status && notices(status));
  });
  poll(signal, 1000, html("div"), async () => {
    lags = await get("api/lags");
    lagChart.add(byGroup(lags).slice(0, CHARTED_GROUPS));
  });
  return html(
    "div",
    { class: "stack" },
    trouble,
    tiles,
    problems,
    html(
      "div",
      { class: "pair" },
      card("Throughput", throughput.element),
      card("Consumer lag", lagChart.element),
    ),
    html("div", { class: "pair" }, card("Nodes", nodes), card("Changes", changes.element)),
    card("Partitions", partitions),
  );
}

function trafficMeter() {
  /** @type {Map<string, Rate>} */
  const rates = new Map();
  return (/** @type {Activity} */ { nodes, age_ms }) => {
    const of = (/** @type {keyof Traffic} */ name) => {
      const rate = rates.get(name) ?? new Rate();
      rates.set(name, rate);
      return rate.add(
        nodes.flatMap(({ id, traffic }) => (traffic ? [[id, traffic[name]]] : [])),
        age_ms,
      );
    };
    return {
      written_records: of("written_records"),
      written_bytes: of("written_bytes"),
      read_records: of("read_records"),
      read_bytes: of("read_bytes"),
    };
  };
}

/**
 * @param {Activity} activity
 * @param {Status | undefined} status
 * @param {Traffic} rates
 * @param {Lag[]} lags
 */
function summary(activity, status, rates, lags) {
  const up = activity.nodes.filter((node) => node.up).length;
  const isServing = activity.unavailable === 0 && activity.controller !== null;
  const isWhole = up === activity.nodes.length && status?.healthy !== false;
  const [health, mood] = !isServing
    ? ["Unavailable", "bad"]
    : isWhole
      ? [status ? "Healthy" : "Unknown", status ? "good" : "warn"]
      : ["Degraded", "warn"];
  const lacking = activity.unavailable
    ? `${count(activity.unavailable)} without a primary`
    : "all have a primary";
  return [
    tile("Health", health, `${up} of ${plural(activity.nodes.length, "node")} up`, mood),
    tile("Partitions", count(activity.partitions), lacking),
    tile("Written", `${bytes(rates.written_bytes)}/s`, `${brief(rates.written_records)} records/s`),
    tile("Read", `${bytes(rates.read_bytes)}/s`, `${brief(rates.read_records)} records/s`),
    tile(
      "Lag",
      brief(sum(lags.map((it) => it.lag))),
      `records, in ${plural(byGroup(lags).length, "group")}`,
    ),
  ];
}

/** @param {Status} status */
function notices({ problems, losses }) {
  const lost = losses.map(({ topic, partition, start_offset, end_offset }) => {
    const log = topic ? `Partition ${partition} of ${topic}` : "One of the cluster's own logs";
    return `${log} may have lost records from offset ${start_offset}, and goes on at ${end_offset}`;
  });
  const lines = [...problems, ...lost.slice(0, 50)].map((line) => html("li", {}, line));
  return lines.length > 0 && html("ul", { class: "notice warn", "aria-label": "Problems" }, lines);
}

/**
 * @param {Activity} activity
 * @param {Status | undefined} status
 */
function nodeTable(activity, status) {
  const cells = (/** @type {Activity["nodes"][0]} */ { id, up }) => {
    const known = status?.nodes.find((node) => node.id === id);
    const state = [
      badge(up ? "up" : "down", up ? "good" : "bad"),
      activity.controller === id && badge("controller"),
      known?.draining && badge("draining", "warn"),
    ];
    return [
      nodeBadge(id),
      state,
      known?.address,
      count(up ? known?.primaries : 0),
      count(known?.replicas),
    ];
  };
  return table(["Node", "State", "Address", "#Primaries", "#Replicas"], activity.nodes, cells, "");
}

/**
 * The largest first.
 * @param {Lag[]} lags
 */
function byGroup(lags) {
  /** @type {Map<string, number>} */
  const totals = new Map();
  for (const { stream, group, lag } of lags) {
    const name = shortName(`${stream}/${group}`);
    totals.set(name, (totals.get(name) ?? 0) + lag);
  }
  return [...totals].sort((a, b) => b[1] - a[1]);
}
