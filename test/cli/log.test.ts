import { execFileSync } from "node:child_process";
import { closeSync, constants, mkdirSync, openSync, readFileSync, readSync, renameSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, onTestFinished, test } from "vitest";
import { LOG_BACKLOG_BYTES_MAX, ServerLog } from "../../src/cli/output/log.js";
import { DEFAULT_OPTIONS } from "../../src/config/options.js";
import { spawnServer, spawnWithConfig, temporaryFolder, testClient, until } from "../support/server.js";

const LINE = "x".repeat(1000);

describe.runIf(process.platform === "linux")("a log that cannot be written", () => {
  test("holds up no client, and loses nothing once its reader is back", async () => {
    const server = await spawnServer(["-js=false", "-V"]);
    const nc = await testClient(server);
    server.child.stderr.pause();
    for (let count = 0; count < 2000; count++) nc.publish(`count.${count}`, LINE);
    await nc.flush();

    server.child.stderr.resume();
    await until(() => server.output.stderr.includes("PUB count.1999 "));
    const counts = [...server.output.stderr.matchAll(/PUB count\.(\d+) /g)].map(([, count]) => Number(count));
    expect(counts).toEqual([...Array(2000).keys()]);
  });

  test("does not hold up an exit", async () => {
    const server = await spawnServer(["-js=false", "-V"]);
    const nc = await testClient(server);
    server.child.stderr.pause();
    for (let count = 0; count < 2000; count++) nc.publish("a", LINE);
    await nc.flush();
    server.child.kill();
    await until(() => server.child.exitCode === 0);
    server.child.stderr.resume();
  });

  test("drops what is beyond its backlog, and says how much in its place", async () => {
    const logFile = join(temporaryFolder(), "pipe");
    execFileSync("mkfifo", [logFile]);
    const reader = openSync(logFile, constants.O_RDONLY | constants.O_NONBLOCK);
    onTestFinished(() => closeSync(reader));
    const log = new ServerLog({ ...DEFAULT_OPTIONS, logFile });
    const total = Math.ceil((1.5 * LOG_BACKLOG_BYTES_MAX) / LINE.length);
    for (let count = 0; count < total; count++) log.info(LINE);

    let text = "";
    const bytes = Buffer.alloc(1 << 20);
    const readUntil = (words: string) =>
      until(() => (text += bytes.toString("latin1", 0, readSync(reader, bytes))).slice(-300).includes(words));
    await readUntil("lines are missing here");
    log.info("afterwards");
    await readUntil("afterwards");
    const lines = text.trimEnd().split("\n");
    expect(lines.slice(0, -2).every((line) => line.endsWith(`[INF] ${LINE}`))).toBe(true);
    expect(lines.at(-2)).toContain(`[WRN] ${total - (lines.length - 2)} lines are missing here`);
  });

  test("is written again once its disk has room", async () => {
    const logFile = join(temporaryFolder(), "log");
    const server = await spawnWithConfig("trace: true");
    const nc = await testClient(server);
    server.signalReload(`trace: true, log_file: '${logFile}'`);
    await until(() => readFileSync(logFile, "utf8").includes("Reloaded server"));
    // A limit on the size of files refuses a write as a full disk does, and needs no privilege.
    execFileSync("prlimit", [`--pid=${server.child.pid}`, "--fsize=100000:"]);
    for (let count = 0; count < 12_000; count++) nc.publish("a", LINE);
    await nc.flush();

    execFileSync("prlimit", [`--pid=${server.child.pid}`, "--fsize=unlimited:"]);
    await until(() => /lines are missing here.*EFBIG/.test(readFileSync(logFile, "utf8")));
    nc.publish("afterwards");
    await until(() => readFileSync(logFile, "utf8").includes("PUB afterwards"));
  });
});

describe.runIf(process.platform === "linux")("a log that cannot be opened", () => {
  test("because its pipe has no reader yet, keeps its lines for the one that comes", async () => {
    const logFile = join(temporaryFolder(), "pipe");
    execFileSync("mkfifo", [logFile]);
    new ServerLog({ ...DEFAULT_OPTIONS, logFile }).info("early");
    const reader = openSync(logFile, constants.O_RDONLY | constants.O_NONBLOCK);
    onTestFinished(() => closeSync(reader));
    const bytes = Buffer.alloc(1000);
    expect(bytes.toString("latin1", 0, readSync(reader, bytes))).toContain("[INF] early");
  });

  test("again, does not keep a reload from removing a user", async () => {
    const [folder, moved] = [join(temporaryFolder(), "logs"), join(temporaryFolder(), "moved")];
    const config = (user: string) =>
      `log_file: '${folder}/log', authorization { users: [{ user: ${user}, password: secret }] }`;
    mkdirSync(folder);
    const server = await spawnWithConfig("");
    server.signalReload(config("goes"));
    await until(() => readFileSync(join(folder, "log"), "utf8").includes("Reloaded server"));
    const goes = await testClient(server, { user: "goes", pass: "secret" });
    renameSync(folder, moved);
    server.signalReload(config("comes"));
    await until(() => goes.isClosed());
    await until(() => readFileSync(join(moved, "log"), "utf8").includes("Cannot reopen the log"));
  });
});
