import assert from "node:assert/strict";
import { test } from "node:test";
import { click, follow, shows, submit, withConsole } from "./browser.js";
import { Cluster } from "./cluster.js";

test("a topic is created, altered and deleted", async (t) => {
  const cluster = await Cluster.start(t, 1);
  await withConsole(cluster, 0, "#/topics", async (page) => {
    const dialog = page.getByRole("dialog");
    await click(page, "New topic");
    await submit(dialog, { Name: "a b" }, "Create");
    await shows(dialog.getByRole("alert"), "invalid topic name");
    await submit(dialog, { Name: "orders", "Retention time": "soon" }, "Create");
    await shows(dialog.getByRole("alert"), "Retention time: expected something like 7d");
    await submit(
      dialog,
      { Partitions: "2", Durability: "persisted", "Retention time": "7d" },
      "Create",
    );
    await shows(page.getByRole("group", { name: "Retention" }), "7d");
    const settings = async () => {
      const { partitions, durability, retention_ms, retention_bytes } = (
        await cluster.json("topic list")
      )[0];
      return [partitions, durability, retention_ms, retention_bytes];
    };
    assert.deepEqual(await settings(), [2, "persisted", 604_800_000, null]);

    await click(page, "Alter");
    await submit(
      dialog,
      { Partitions: "3", "Retention time": "", "Retention size": "1.5 GiB" },
      "Save",
    );
    await shows(page.getByRole("group", { name: "Retention" }), "1.5 GiB");
    assert.deepEqual(await settings(), [3, "persisted", null, 3 * 2 ** 29]);

    await click(page, "Delete");
    await submit(dialog, { "Type its name": "order" }, "Delete");
    await shows(dialog.getByRole("alert"), "not its name");
    await submit(dialog, { "Type its name": "orders" }, "Delete");
    await shows(page.locator("main"), "There are no topics yet.");
  });
});

test("an elastic topic's ranges are drawn through a split and a merge", async (t) => {
  const cluster = await Cluster.start(t, 1);
  await cluster.run("topic create clicks --scale-by manual");
  await cluster.run("produce clicks", { input: "one\n" });
  await withConsole(cluster, 0, "#/topic?name=default/clicks", async (page) => {
    await follow(page, "Ranges");
    await click(page, "Split");
    await click(page.getByRole("dialog"), "Split");
    await click(page, "Merge with 2");
    await click(page.getByRole("dialog"), "Merge");
    await shows(page.getByRole("region", { name: "Scale events" }), "1, 2 → 3");
    const box = (id) => page.getByLabel(`partition ${id}`).locator("rect").boundingBox();
    const [parent, low, high, merged] = await Promise.all([0, 1, 2, 3].map(box));
    assert.ok(parent.x < low.x && low.x === high.x && high.x < merged.x);
    assert.ok(low.y < high.y && low.height < parent.height / 2 && parent.height === merged.height);
  });
});
