import { randomBytes } from "node:crypto";
import { readdirSync, readFileSync, statSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { ServerLog } from "../../src/cli/output/log.js";
import { sendSignal } from "../../src/cli/serve/signal.js";
import { DEFAULT_OPTIONS } from "../../src/config/options.js";
import { EXECUTABLE, spawnNode, spawnServer, temporaryFolder, testClient, until } from "../support/server.js";

describe.skipIf(process.platform === "win32")("a running server", () => {
  test("reloads all of a good file and none of a bad one, and keeps its clients", async () => {
    const cwd = temporaryFolder();
    writeFileSync(join(cwd, "server.conf"), "server_name: one");
    const server = await spawnServer(["-c", "server.conf", "-P", "pid"], { cwd });
    const nc = await testClient(server);
    const reload = async (config: string) => {
      writeFileSync(join(cwd, "server.conf"), config);
      server.output.stderr = "";
      sendSignal(`reload=${join(cwd, "pid")}`);
      return until(() => server.output.stderr.includes("server configuration") && server.output.stderr);
    };

    expect(await reload("max_payload: 100\nserver_name: two")).toContain(
      "[ERR] Failed to reload server configuration: server.conf:2:1: server_name cannot change while",
    );
    expect(await reload("server_name: one\nmax_payload: 100\nmax_conn: [")).toMatch(/Failed.*server.conf:3/);
    expect(await reload("server_name: one\nmax_payload: 100\nlog_file: no/such/log")).toContain("Failed");
    expect(await reload("")).toContain("server.conf is empty");
    expect((await testClient(server)).info?.max_payload).toBe(1024 * 1024);

    expect(await reload("server_name: one\nmax_payload: 100\ntrace: true")).toContain(
      "Reloaded: max_payload",
    );
    await until(() => nc.info?.max_payload === 100);
    nc.subscribe("a");
    await until(() => /\[TRC\] 127.0.0.1:\d+ - cid:\d+ - <<- \[SUB a 1\]/.test(server.output.stderr));
  });

  test.runIf(process.platform === "linux")(
    "goes by the name that it was run by, in its ports file and for --signal",
    async () => {
      const cwd = temporaryFolder();
      // A name of its own, so that the signal can find no other test's server.
      const name = `hf-${randomBytes(5).toString("hex")}`;
      symlinkSync(EXECUTABLE, join(cwd, name));
      const config = `listen: "127.0.0.1:-1", ports_file_dir: ".", log_format: json
      syslog: true, leafnodes { listen: "127.0.0.1:-1" }, websocket { listen: "127.0.0.1:-1", no_tls: true }`;
      writeFileSync(join(cwd, "server.conf"), config);
      const { child, output, exited } = spawnNode([name, "-c", "server.conf"], { cwd });
      await until(() => output.stderr.includes("Server is ready"));
      expect(JSON.parse(readFileSync(join(cwd, `${name}_${child.pid}.ports`), "utf8"))).toEqual({
        nats: [expect.stringMatching(/^nats:\/\/127.0.0.1:\d+$/)],
        leafnodes: [expect.stringMatching(/^nats:\/\/127.0.0.1:\d+$/)],
        websocket: [expect.stringMatching(/^ws:\/\/127.0.0.1:\d+$/)],
      });

      expect(await spawnNode([name, "--signal", "quit"], { cwd }).exited).toBe(0);
      expect(await exited).toBe(0);
      const records = output.stderr
        .trimEnd()
        .split("\n")
        .map((line) => JSON.parse(line));
      expect(records).toContainEqual(
        expect.objectContaining({ level: "warn", msg: expect.stringContaining("syslog") }),
      );
      expect(records.at(-1)).toEqual({
        level: "info",
        time: expect.any(String),
        pid: child.pid,
        msg: "Server Exiting..",
      });
    },
  );
});

test.each([
  ["halt", "--signal takes stop, quit"],
  ["reopen=", "needs a process id"],
  ["stop=007x", "neither a process id nor a pid file"],
])("--signal %s signals nobody", (request, message) => {
  expect(() => sendSignal(request)).toThrow(message);
});

test("a log file is renamed at its size limit, and only the newest are kept", () => {
  const folder = temporaryFolder();
  writeFileSync(join(folder, "log.keep"), "");
  const log = new ServerLog({
    ...DEFAULT_OPTIONS,
    logFile: join(folder, "log"),
    logFileBytesMax: 1000,
    logFilesMax: 3,
  });
  for (let line = 0; line < 200; line++) log.info(`line ${line}`);
  const [current, older, newer, ...others] = readdirSync(folder).sort();
  expect(others).toEqual(["log.keep"]);
  expect(statSync(join(folder, newer!)).size).toBeLessThan(1100);
  const text = [older, newer, current].map((file) => readFileSync(join(folder, file!), "utf8")).join("");
  const numbers = [...text.matchAll(/line (\d+)/g)].map((match) => Number(match[1]));
  expect(numbers).toEqual(numbers.map((_, index) => 200 - numbers.length + index));
});
