// Everything that these helpers start is stopped or removed when the calling test ends, so they work inside a
// test or `beforeEach`, and not in `beforeAll`.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { jetstream, jetstreamManager } from "@nats-io/jetstream";
import { connect, type NodeConnectionOptions } from "@nats-io/transport-node";
import { onTestFinished } from "vitest";
import type { StartOptions } from "../../src/index.js";

/** Built by `npm run build`, which `npm test` runs first. */
export const EXECUTABLE = fileURLToPath(new URL("../../dist/cli/main.js", import.meta.url));

export function temporaryFolder() {
  const folder = mkdtempSync(join(tmpdir(), "holdfast-test-"));
  onTestFinished(() => rmSync(folder, { recursive: true, force: true, maxRetries: 3 }));
  return folder;
}

/** An embedded server on a free port. */
export async function testServer(options: StartOptions = {}) {
  // Imported here, so that tests which need only the other helpers do not load the server.
  const { startServer } = await import("../../src/index.js");
  const server = await startServer({ port: 0, ...options });
  onTestFinished(() => server.close());
  return server;
}

/** The official client, which does not reconnect unless asked to. */
export async function testClient({ url }: { url: string }, options: NodeConnectionOptions = {}) {
  const nc = await connect({ servers: url, reconnect: false, ...options });
  onTestFinished(() => nc.close());
  return nc;
}

/** The official client with its JetStream interfaces. */
export async function jetstreamClient(server: { url: string }, options: NodeConnectionOptions = {}) {
  const nc = await testClient(server, options);
  return { nc, js: jetstream(nc), jsm: await jetstreamManager(nc, { checkAPI: false }) };
}

/** An embedded server, and a client connected to it. */
export async function serverAndClient(options: StartOptions = {}) {
  const server = await testServer(options);
  return { server, ...(await jetstreamClient(server)) };
}

interface SpawnOptions {
  /** The default is a temporary folder. */
  cwd?: string;
  env?: Record<string, string>;
}

/** Runs Node.js. `exited` gives the exit code, or null after a fatal signal, once all output is in. */
export function spawnNode(args: string[], { cwd = temporaryFolder(), env = {} }: SpawnOptions = {}) {
  const child = spawn(process.execPath, args, {
    cwd,
    env: { ...process.env, ...env },
    stdio: ["ignore", "pipe", "pipe"],
  });
  const output = { stdout: "", stderr: "" };
  child.stdout.setEncoding("utf8").on("data", (text) => (output.stdout += text));
  child.stderr.setEncoding("utf8").on("data", (text) => (output.stderr += text));
  const exited: Promise<number | null> = once(child, "close").then(([code]) => code);
  const stop = (signal: NodeJS.Signals = "SIGTERM") => {
    child.kill(signal);
    return exited;
  };
  onTestFinished(async () => {
    await stop("SIGKILL");
  });
  return { child, cwd, output, exited, stop };
}

/** Runs the executable until it exits by itself. */
export async function runExecutable(args: string[], options: SpawnOptions = {}) {
  const { exited, output } = spawnNode([EXECUTABLE, ...args], options);
  return { code: await exited, ...output };
}

/** Starts the executable on a free loopback port, and waits until it is ready. */
export async function spawnServer(args: string[] = [], options: SpawnOptions = {}) {
  const spawned = spawnNode([EXECUTABLE, "-a", "127.0.0.1", "-p", "-1", ...args], options);
  const { child, output } = spawned;
  await until(() => output.stderr.includes("Server is ready") || child.exitCode !== null || child.signalCode);
  if (!output.stderr.includes("Server is ready")) {
    await spawned.exited;
    throw new Error(`the server exited at its start:\n${output.stderr}`);
  }
  const port = Number(/Listening for client connections on \S+:(\d+)/.exec(output.stderr)?.[1]);
  const monitor = /Starting http monitor on (\S+)/.exec(output.stderr)?.[1];
  return { ...spawned, port, url: `nats://127.0.0.1:${port}`, monitorUrl: monitor && `http://${monitor}` };
}

/** The executable with a config file, which `reload` replaces. That gives what the log says of the outcome. */
export async function spawnWithConfig(config: string) {
  const cwd = temporaryFolder();
  writeFileSync(join(cwd, "server.conf"), config);
  const server = await spawnServer(["-c", "server.conf"], { cwd, env: { TMPDIR: cwd } });
  const signalReload = (next: string) => {
    writeFileSync(join(cwd, "server.conf"), next);
    server.child.kill("SIGHUP");
  };
  const reload = (next: string) => {
    const { length } = server.output.stderr;
    const news = () => server.output.stderr.slice(length);
    signalReload(next);
    return until(() => news().includes("server configuration") && news());
  };
  return { ...server, signalReload, reload };
}

/** Polls until `probe` gives something truthy, and gives that. A probe that throws is tried again. */
export async function until<T>(probe: () => T | Promise<T>, timeoutMs = 30_000): Promise<NonNullable<T>> {
  const deadline = performance.now() + timeoutMs;
  let cause: unknown;
  do {
    try {
      const value = await probe();
      if (value) return value;
    } catch (error) {
      cause = error;
    }
    await sleep(10);
  } while (performance.now() < deadline);
  throw new Error(`timed out waiting for ${probe.toString()}`, { cause });
}
