import assert from "node:assert/strict";
import { test } from "node:test";
import { click, follow, shows, submit, withConsole } from "./browser.js";
import { Cluster } from "./cluster.js";

test("a password or a token opens it, and a user sees only its own", async (t) => {
  const password = "größe:<long>";
  const cluster = await Cluster.start(t, 1, password);
  await cluster.run("topic create orders");
  await cluster.run("topic create secrets");
  await cluster.run("user create ann");
  await cluster.run("user grant ann read --topic orders");
  const token = (await cluster.run("token create web --user ann")).match(/slt_\S+/)[0];
  await withConsole(cluster, 0, "", async (page) => {
    await submit(page, { User: "admin", "Password or token": "not the password" }, "Log in");
    await shows(page.getByRole("alert"), "wrong");
    await submit(page, { "Password or token": password }, "Log in");
    await shows(page.getByRole("region", { name: "Partitions" }), "secrets");
    await click(page, "Log out");

    await submit(page, { "Password or token": token }, "Log in");
    await shows(page.getByRole("alert"), "user ann lacks the permission describe on the cluster");
    await follow(page, "Topics");
    await shows(page.getByRole("table"), "orders");
    assert.doesNotMatch(await page.locator("main").innerText(), /secrets/);
    await cluster.run("token revoke web --user ann");
    await shows(page.locator("main"), "needs a login");
  });
});
