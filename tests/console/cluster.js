// Real nodes on free loopback ports, which end with their test.

import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";

/** It only turns a hang into a failure. */
export const PATIENCE_MS = 60_000;

const BINARY = process.env.STAMPLOG;
const env = Object.fromEntries(
  Object.entries(process.env).filter(([name]) => !name.startsWith("STAMPLOG_")),
);

export async function waitFor(what, probe) {
  const deadline = Date.now() + PATIENCE_MS;
  for (;;) {
    const value = await probe();
    if (value) return value;
    assert.ok(Date.now() < deadline, `waited in vain for ${what}`);
    await sleep(20);
  }
}

async function freeAddresses(count) {
  const servers = Array.from({ length: count }, () => createServer().listen(0, "127.0.0.1"));
  await Promise.all(servers.map((server) => once(server, "listening")));
  const addresses = servers.map((server) => `127.0.0.1:${server.address().port}`);
  await Promise.all(servers.map((server) => once(server.close(), "close")));
  return addresses;
}

export class Cluster {
  #folder = mkdtempSync(join(tmpdir(), "stamplog-"));
  #processes = [];

  /** With `password`, it demands logins. */
  static async start(test, count, password) {
    const cluster = new Cluster();
    test.after(() => cluster.#end());
    const all = await freeAddresses(3 * count);
    [cluster.clients, cluster.peers, cluster.http] = [0, 1, 2].map((at) =>
      all.slice(at * count, (at + 1) * count),
    );
    cluster.password = password;
    cluster.http.forEach((_, id) => cluster.startNode(id));
    await cluster.healthy();
    return cluster;
  }

  startNode(id) {
    const flags = [
      `node --stop-with-stdin --id ${id} --data-dir ${id} --log-level error --kafka-listen off`,
      `--listen ${this.clients[id]} --http-listen ${this.http[id]}`,
      `--peers ${this.peers.map((address, peer) => `${peer}=${address}`)}`,
      ...(this.password
        ? [`--admin-password ${this.password} --cluster-secret what-only-the-nodes-know`]
        : []),
    ];
    const options = { cwd: this.#folder, env, stdio: ["pipe", "ignore", "inherit"] };
    this.#processes[id] = spawn(BINARY, flags.join(" ").split(" "), options);
  }

  healthy() {
    return this.run(`cluster status --wait ${PATIENCE_MS}ms`);
  }

  signal(id, signal) {
    this.#processes[id].kill(signal);
  }

  async kill(id) {
    const process = this.#processes[id];
    if (process.kill("SIGKILL")) await once(process, "exit");
  }

  async #end() {
    await Promise.all(this.#processes.map((_, id) => this.kill(id)));
    rmSync(this.#folder, { recursive: true });
  }

  /** Runs `stamplog` with these words, and then those of `rest` whole. Gives its output. */
  async run(words, { rest = [], input = "" } = {}) {
    const login = this.password ? `admin:${encodeURIComponent(this.password)}@` : "";
    const options = { env: { ...env, STAMPLOG_URL: `stamplog://${login}${this.clients}` } };
    const running = promisify(execFile)(BINARY, [...words.split(" "), ...rest], options);
    running.child.stdin.end(input);
    return (await running).stdout;
  }

  async json(words) {
    return JSON.parse(await this.run(`${words} --json`));
  }

  produce(topic, records) {
    return this.run(`produce ${topic} --json`, {
      input: records.map((it) => JSON.stringify(it)).join("\n"),
    });
  }
}
