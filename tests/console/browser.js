// One headless Chromium, and pages that fail their test if they misbehave.

import assert from "node:assert/strict";
import { after } from "node:test";
import { chromium } from "playwright-core";
import { PATIENCE_MS } from "./cluster.js";

const launching = chromium.launch({
  executablePath: process.env.CHROMIUM,
  args: [
    "--disable-gpu",
    "--disable-quic",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
  ],
});
after(async () => (await launching).close());

/** Runs `scenario` on the console of one node, which must be loaded once, and only from the cluster. */
export async function withConsole(cluster, node, hash, scenario) {
  const page = await (await launching).newPage({ viewport: { width: 1280, height: 860 } });
  page.setDefaultTimeout(PATIENCE_MS);
  const faults = [];
  let loads = 0;
  page.on("load", () => loads++);
  page.on("pageerror", (error) => faults.push(error.stack));
  page.on("dialog", (dialog) => faults.push(`a script has said: ${dialog.message()}`));
  page.on(
    "request",
    (request) => cluster.http.includes(new URL(request.url()).host) || faults.push(request.url()),
  );
  page.on(
    "console",
    (message) =>
      message.text().startsWith("Failed to load resource") || faults.push(message.text()),
  );
  try {
    await page.goto(`http://${cluster.http[node]}/${hash}`);
    await scenario(page);
    assert.deepEqual({ faults, loads }, { faults: [], loads: 1 });
  } catch (error) {
    console.error(faults, await page.locator("body").innerText());
    throw error;
  } finally {
    await page.close();
  }
}

export function click(within, name) {
  return within.getByRole("button", { name, exact: true }).click();
}

export function follow(page, name) {
  return page.getByRole("link", { name, exact: true }).first().click();
}

/** Fills in the fields with these labels, and presses the button. */
export async function submit(within, fields, verb) {
  for (const [label, value] of Object.entries(fields)) {
    const field = within.getByLabel(label, { exact: true });
    const isSelect = await field.evaluate((element) => element.tagName === "SELECT");
    await (isSelect ? field.selectOption(value) : field.fill(value));
  }
  await click(within, verb);
}

/** Waits until an element has this text. */
export function shows(locator, hasText) {
  return locator.filter({ hasText }).first().waitFor();
}
