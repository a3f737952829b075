import { existsSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { expect, test } from "vitest";
import {
  EXECUTABLE,
  jetstreamClient,
  runExecutable,
  spawnNode,
  spawnServer,
  temporaryFolder,
  until,
} from "../support/server.js";

/** An environment in which the executable first runs `code`. */
function preloading(code: string) {
  const path = join(temporaryFolder(), "preload.mjs");
  writeFileSync(path, code);
  return { NODE_OPTIONS: `--import=${pathToFileURL(path).href}` };
}

/** The usual port may be taken on the machine that runs the tests. */
const ON_FREE_PORTS = `
  import { Server } from "node:net";
  const { listen } = Server.prototype;
  Server.prototype.listen = function (options) {
    return listen.call(this, { ...options, port: 0 });
  };`;

test("with no arguments it serves though nobody reads its welcome", async () => {
  const { child, output, exited } = spawnNode([EXECUTABLE], { env: preloading(ON_FREE_PORTS) });
  child.stdout.destroy();
  await until(() => output.stderr.includes("Server is ready"));
  child.kill();
  await exited;
  expect(child.exitCode).toBe(0);
});

test("with no arguments it says where it listens, where its data is and how to try it", async () => {
  const { cwd, output } = spawnNode([EXECUTABLE], { env: preloading(ON_FREE_PORTS) });
  await until(() => output.stdout.includes("Ctrl-C"));
  expect(output.stdout).toMatch(/nats:\/\/127\.0\.0\.1:\d+[^]*holdfast-data[^]*nats stream add/);
  expect(existsSync(join(cwd, "holdfast-data"))).toBe(true);
  const dashboard = /dashboard is at (http:\/\/127\.0\.0\.1:\d+)/.exec(output.stdout)![1]!;
  expect(await (await fetch(dashboard)).text()).toContain("<title>Holdfast</title>");
});

test.each(["SIGTERM", "SIGKILL"] as const)("a message outlasts %s", async (signal) => {
  const cwd = temporaryFolder();
  for (const round of [1, 2]) {
    const server = await spawnServer([], { cwd });
    const { js, jsm } = await jetstreamClient(server);
    if (round === 1) await jsm.streams.add({ name: "S", subjects: ["s"] });
    expect((await js.publish("s", "x")).seq).toBe(round);
    await server.stop(signal);
  }
});

test("a second process on a store is refused with one line", async () => {
  const { cwd } = await spawnServer();
  const { code, stderr } = await runExecutable(["-p", "-1"], { cwd });
  expect(code).toBe(1);
  expect(stderr.trimEnd().split("\n").at(-1)).toMatch(/\[FTL\] .*holdfast-data/);
});

test("a failed sync ends the process with code 1", async () => {
  const env = preloading(`
    import fs from "node:fs";
    const { writev } = fs;
    fs.writev = (descriptor, parts, position, done) => {
      if (!Buffer.concat(parts).includes("poison")) return writev(descriptor, parts, position, done);
      done(Object.assign(new Error("the disk is gone"), { code: "EIO" }));
    };`);
  const server = await spawnServer([], { env });
  const { js, jsm } = await jetstreamClient(server);
  await jsm.streams.add({ name: "S", subjects: ["s"] });
  await expect(js.publish("s", "poison")).rejects.toThrow();
  expect(await server.exited).toBe(1);
  expect(server.output.stderr).toMatch(/\[FTL\] .*the disk is gone/);
});

test("a start with less memory than the store needs says so, and a purge ends the refusals", async () => {
  const store = ["-js", "-sd", temporaryFolder()];
  const roomy = await spawnServer([...store, "--memory_limit", "900TB"]);
  expect(roomy.output.stderr).toContain("memory_limit is more than the machine");
  const before = await jetstreamClient(roomy);
  await before.jsm.streams.add({ name: "S", subjects: ["s.>"] });
  const long = "x".repeat(3000);
  await Promise.all(Array.from({ length: 4000 }, (_, at) => before.js.publish(`s.${at}.${long}`)));
  roomy.child.kill();
  await roomy.exited;

  const small = await spawnServer([...store, "--memory_limit", "128MB"]);
  expect(small.output.stderr).toMatch(/What is stored takes \d+ MiB of memory/);
  const { stdout } = await runExecutable(["status", "-s", small.url]);
  expect(stdout).toMatch(/^CRITICAL +N\w{7}…: Its streams, sessions and clients take/m);
  const { js, jsm } = await jetstreamClient(small);
  await expect(js.publish("s.new")).rejects.toThrow("insufficient memory");
  await jsm.streams.purge("S");
  await until(() => js.publish("s.new").catch(() => false));
});
