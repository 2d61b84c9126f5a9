import assert from "node:assert/strict";
import { test } from "node:test";
import { click, follow, shows, submit, withConsole } from "./browser.js";
import { Cluster } from "./cluster.js";

const markup = (place) =>
  `"'></code><img src=x onerror=alert(1)><script>alert("${place}")</script>&amp;`;

test("records are sought, followed and sent, and their markup stays text", async (t) => {
  const cluster = await Cluster.start(t, 1);
  await cluster.run("topic create orders --partitions 2");
  const numbered = Array.from({ length: 300 }, (_, n) => ({
    partition: 0,
    timestamp: n * 1000,
    value: `n${n}`,
  }));
  await cluster.produce("orders", numbered);
  await withConsole(cluster, 0, "#/topic?name=default/orders&tab=Records", async (page) => {
    const rows = page.locator(".records li");
    const first = rows.first().locator("summary");
    await shows(first, "n280");
    await submit(page, { From: "@1970-01-01T00:00:42Z" }, "Seek");
    await shows(first, "n42");
    assert.equal(await rows.count(), 100);
    await click(page, "Next page");
    await shows(rows.last(), "n241");
    await submit(page, { From: "later" }, "Seek");
    await shows(page.getByRole("alert"), "expected start, end");

    await submit(page, { From: "end" }, "Seek");
    await shows(page.locator("main"), "no records from here on");
    await page.getByRole("switch", { name: "Live tail" }).check();
    const headers = [
      { name: markup("name"), value: markup("header") },
      { name: "raw", value: { base64: "/w==" } },
    ];
    await cluster.produce("orders", [
      { key: markup("key"), value: markup("value"), headers, timestamp: 9e15 },
    ]);
    await first.click();
    const texts = [markup("key"), markup("value"), markup("name"), markup("header"), "raw", "/w=="];
    assert.deepEqual(await rows.first().locator("dl bdi").allInnerTexts(), texts);

    await click(page, "Send a record");
    const sent = {
      Key: markup("sent"),
      Value: "größe\n<b>",
      Headers: "a=<i>=1\nb",
      Partition: "1",
    };
    await submit(page.getByRole("dialog"), sent, "Send");
    await shows(page.getByRole("status"), "Written to partition 1");
    await shows(rows.nth(1), markup("sent"));
    assert.equal(await page.locator("main :is(img, script, b)").count(), 0);
    const {
      key,
      value,
      headers: stored,
    } = await cluster.json("consume orders -p 1 --from -1 -n 1");
    assert.deepEqual(
      [key, value, stored],
      [
        sent.Key,
        sent.Value,
        [
          { name: "a", value: "<i>=1" },
          { name: "b", value: null },
        ],
      ],
    );
  });
});

test("a group's lag is charted, its position is moved, and its name stays text", async (t) => {
  const cluster = await Cluster.start(t, 1);
  const name = `../${markup("group")}?#`;
  await cluster.run("topic create orders");
  await cluster.run("group seek --topic orders --to start", { rest: [`default/${name}`] });
  await withConsole(cluster, 0, "", async (page) => {
    await shows(page.getByRole("group", { name: "Health" }), "Healthy");
    await cluster.run("produce orders", { input: "record\n".repeat(120) });
    await shows(page.getByRole("group", { name: "Written" }), /[1-9][.\d]* records\/s/);
    await shows(page.getByRole("region", { name: "Consumer lag" }), `${name}120`);
    await follow(page, "Groups");
    await follow(page, name);
    await click(page, "Seek");
    await submit(page.getByRole("dialog"), { To: "-7" }, "Seek");
    await shows(page.getByRole("region", { name: "Lag" }), "records7");
    assert.equal(await page.locator("main :is(img, script)").count(), 0);
    await click(page, "Delete");
    await click(page.getByRole("dialog"), "Delete");
    await shows(page.locator("main"), "no groups yet");
  });
});
