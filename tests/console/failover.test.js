// It reports how long the page took, from the signal on. ROUNDS repeats each case.

import assert from "node:assert/strict";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { shows, submit, withConsole } from "./browser.js";
import { Cluster, waitFor } from "./cluster.js";

const ROUNDS = Number(process.env.ROUNDS ?? 1);
const CASES = [
  { signal: "SIGKILL", servesPage: false },
  { signal: "SIGKILL", servesPage: true },
  { signal: "SIGSTOP", servesPage: true },
];

test("a dead primary and its successor show without a reload", async (t) => {
  const password = "first-admin-password";
  const cluster = await Cluster.start(t, 3, password);
  await cluster.run("topic create orders --partitions 3");
  const describe = async () => (await cluster.json("topic describe orders")).partitions[0];

  async function measure(signal, servesPage) {
    // A partition returns to its preferred node by itself, which must not pass for the failover.
    const before = await waitFor("the preferred primary", async () => {
      const partition = await describe();
      return partition.primary === partition.replicas[0] && partition;
    });
    const victim = before.primary;
    let tookMs;
    await withConsole(cluster, servesPage ? victim : (victim + 1) % 3, "", async (page) => {
      await submit(page, { User: "admin", "Password or token": password }, "Log in");
      const chip = page.getByLabel("partition 0 of default/orders");
      const row = page.getByRole("row").filter({ hasText: `node ${victim}` });
      await shows(chip, `node ${victim}view ${before.view}`);
      await shows(row, cluster.clients[victim]);

      // Otherwise the signal would always come at the same moment between two of the page's polls.
      await sleep(Math.random() * 500);
      const began = performance.now();
      cluster.signal(victim, signal);
      const hasSuccessor = async () =>
        new RegExp(`node [^${victim}]`).test(await chip.textContent());
      await waitFor(
        "the successor",
        async () => (await hasSuccessor()) && /down/.test(await row.textContent()),
      );
      tookMs = Math.round(performance.now() - began);

      await cluster.kill(victim);
      const after = await describe();
      assert.ok(after.view > before.view);
      await shows(chip, `node ${after.primary}view ${after.view}`);
      await shows(page.getByRole("group", { name: "Health" }), "Degraded");
      await shows(page.getByRole("region", { name: "Changes" }), `Node ${victim} is down`);
      cluster.startNode(victim);
      await shows(page.getByRole("group", { name: "Health" }), "Healthy");
    });
    await cluster.healthy();
    return tookMs;
  }

  for (const { signal, servesPage } of CASES) {
    const times = [];
    while (times.length < ROUNDS) times.push(await measure(signal, servesPage));
    const whose = servesPage ? "the page's own node" : "another node";
    t.diagnostic(`${signal} to ${whose}: ${times.sort((a, b) => a - b).join(", ")} ms`);
  }
});
