import { existsSync, readdirSync, readFileSync, renameSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import {
  EXECUTABLE,
  runExecutable,
  spawnNode,
  spawnServer,
  temporaryFolder,
  testClient,
  until,
} from "../support/server.js";

const { version } = JSON.parse(readFileSync(new URL("../../package.json", import.meta.url), "utf8"));

function folderWithConfig(text: string) {
  const cwd = temporaryFolder();
  writeFileSync(join(cwd, "server.conf"), text);
  return cwd;
}

test("-v prints the package's version", async () => {
  expect(await runExecutable(["-v"])).toEqual({ code: 0, stdout: `holdfast: v${version}\n`, stderr: "" });
});

test.skipIf(process.platform === "win32")("a build leaves it executable, for npx in a clone", () => {
  expect(statSync(EXECUTABLE).mode & 0o111).toBe(0o111);
});

test("-h spells the flags as they are typed", async () => {
  expect(await runExecutable(["-h"])).toMatchObject({
    code: 0,
    stdout: expect.stringContaining("-js, --jetstream"),
  });
});

test.each([["--nope"], ["-t"]])("%s is a usage error of one line", async (flag) => {
  expect(await runExecutable([flag])).toMatchObject({
    code: 2,
    stderr: expect.stringMatching(/^holdfast: .*\n$/),
  });
});

test("-t accepts a valid file, shows its warnings and creates nothing", async () => {
  const cwd = folderWithConfig("jetstream { store_dir: $STORE }\nprof_port: 1\nlog_file: log");
  const { code, stderr } = await runExecutable(["-t", "-c", "server.conf"], { cwd, env: { STORE: "data" } });
  expect(code).toBe(0);
  expect(stderr).toMatch(
    /warning: server.conf:2:1: .*prof_port.*\n.*configuration file server.conf is valid\n$/,
  );
  expect(readdirSync(cwd)).toEqual(["server.conf"]);
});

test("a mistake in the file is reported with its place", async () => {
  const { code, stderr } = await runExecutable(["-t", "-c", "server.conf"], {
    cwd: folderWithConfig("\nprot: 1"),
  });
  expect({ code, stderr }).toEqual({ code: 1, stderr: 'holdfast: server.conf:2:1: unknown field "prot"\n' });
});

test("the file's settings reach clients, and the log has nats-server's format", async () => {
  const cwd = folderWithConfig("server_name: one\nmax_payload: 2MB");
  const server = await spawnServer(["-c", "server.conf"], { cwd });
  const { info } = await testClient(server);
  expect(info).toMatchObject({ server_name: "one", max_payload: 2 ** 21 });
  expect(info?.jetstream).toBeFalsy();
  for (const line of server.output.stderr.trimEnd().split("\n")) {
    expect(line).toMatch(/^\[\d+\] \d{4}\/\d\d\/\d\d \d\d:\d\d:\d\d\.\d{6} \[INF\] /);
  }
});

test.each([
  ["-p", "clients"],
  ["-m", "monitoring"],
])("a taken port for %s ends the start with one line that says so", async (flag, purpose) => {
  const { port } = await spawnServer(["-js=false"]);
  const { code, stderr } = await runExecutable(["-p", "-1", "-m", "-1", flag, String(port)]);
  expect(code).toBe(1);
  expect(stderr.trimEnd().split("\n").at(-1)).toContain(
    `[FTL] Cannot listen for ${purpose} on 127.0.0.1:${port}: the port is in use`,
  );
});

test("a log file that cannot be opened ends the start", async () => {
  const { code, stderr } = await runExecutable(["-p", "-1", "-l", join("missing", "log")]);
  expect({ code, stderr }).toEqual({
    code: 1,
    stderr: expect.stringMatching(/^holdfast: .*missing.log.*\n$/),
  });
});

describe.skipIf(process.platform === "win32")("signals", () => {
  test.each(["SIGTERM", "SIGINT"] as const)(
    "%s stops the server cleanly, with a client connected",
    async (signal) => {
      const server = await spawnServer(["-m", "-1"]);
      const nc = await testClient(server);
      expect(await server.stop(signal)).toBe(0);
      await nc.closed();
      expect(server.output.stderr).toMatch(/Server Exiting..\n$/);
    },
  );

  test("the pid and ports files last as long as the server", async () => {
    const server = await spawnServer(["-js=false", "-m", "-1", "-P", "pid", "--ports_file_dir", "."]);
    const read = (name: string) => JSON.parse(readFileSync(join(server.cwd, name), "utf8"));
    expect(read("pid")).toBe(server.child.pid);
    expect(read(`holdfast_${server.child.pid}.ports`)).toEqual({
      nats: [server.url],
      monitoring: [server.monitorUrl],
    });
    expect(read(`nats-server_${server.child.pid}.ports`).nats).toEqual([server.url]);
    await server.stop();
    expect(readdirSync(server.cwd)).toEqual([]);
  });

  test("SIGUSR1 reopens the log file", async () => {
    const { child, cwd, output, stop } = spawnNode([
      EXECUTABLE,
      "-p",
      "-1",
      "-js=false",
      "-T=false",
      "-l",
      "log",
    ]);
    const log = join(cwd, "log");
    await until(() => readFileSync(log, "utf8").includes(`[${child.pid}] [INF] Server is ready`));
    renameSync(log, `${log}.1`);
    child.kill("SIGUSR1");
    await until(() => existsSync(log));
    expect(await stop()).toBe(0);
    expect(readFileSync(log, "utf8")).toContain("Server Exiting");
    expect(output).toEqual({ stdout: "", stderr: "" });
  });

  test("a log that nobody reads any more does not stop the server", async () => {
    const server = await spawnServer(["-js=false", "-DV"]);
    server.child.stderr.destroy();
    await (await testClient(server)).flush();
    expect(await server.stop()).toBe(0);
  });
});
