import { mkdirSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";
import {
  createProgram,
  fromGoFlags,
  type Settled,
  settleOptions,
} from "../../src/cli/arguments/command-line.js";
import { escapeControls } from "../../src/cli/output/log.js";
import { temporaryFolder } from "../support/server.js";

async function settle(line: string, config?: string) {
  const args = line.split(" ").filter(Boolean);
  if (config !== undefined) {
    args.unshift("-c", join(temporaryFolder(), "server.conf"));
    writeFileSync(args[1]!, config);
  }
  let settled: Settled | undefined;
  const program = createProgram(async (invocation) => void (settled = settleOptions(invocation)));
  await program.parseAsync(fromGoFlags(args), { from: "user" });
  return settled!;
}

test.each<[string, object]>([
  [
    "",
    {
      host: "127.0.0.1",
      port: 4222,
      jetstream: true,
      storeDir: resolve("holdfast-data"),
      monitorPort: undefined,
    },
  ],
  ["-p 5000", { host: "127.0.0.1", port: 5000, jetstream: true, storeDir: resolve("holdfast-data") }],
  ["-port=5000 --p 5001", { port: 5001 }],
  ["--memory_limit 256MB", { memoryLimitBytes: 256 * 2 ** 20 }],
  ["--memory_limit 200000000", { memoryLimitBytes: 200_000_000 }],
  ["-p -1 -m -1", { port: 0, monitorPort: 0 }],
  ["--addr [::1] --http_port=8222", { host: "::1", monitorPort: 8222 }],
  ["--net localhost --server_name -odd", { host: "localhost", serverName: "-odd" }],
  ["-js -sd=a=b", { jetstream: true, storeDir: resolve("a=b") }],
  ["--jetstream --store_dir help", { jetstream: true, storeDir: resolve("help") }],
  ["-js=false", { jetstream: false }],
  [
    "-n a --cluster_name c --cluster nats://u:p@:6222 --routes nats://a:1,b, --no_advertise",
    {
      clusterName: "c",
      clusterHost: "0.0.0.0",
      clusterPort: 6222,
      clusterCredentials: { user: "u", password: "p" },
      routes: [
        { host: "a", port: 1 },
        { host: "b", port: 6222 },
      ],
      noAdvertise: true,
    },
  ],
  [
    "-js=false --cluster_listen nats://127.0.0.1:-1 --cluster_advertise a:1 --client_advertise b",
    { clusterPort: 0, clusterAdvertise: { host: "a", port: 1 }, clientAdvertise: { host: "b" } },
  ],
  ["-D", { debug: true, trace: false }],
  ["-DV -T=false", { debug: true, trace: true, logTime: false }],
  ["-P a -l b --tls=false", { pidFile: "a", logFile: "b" }],
])("the flags %j are read as nats-server reads them", async (line, options) => {
  expect(await settle(line)).toMatchObject({ options, warnings: [] });
});

test.each([
  ["--nope", "unknown flag --nope"],
  ["server.conf", 'unexpected argument "server.conf"'],
  ["-js true", 'unexpected argument "true"'],
  ["-p", "-p needs a value"],
  ["-sd=", "-sd needs a value"],
  ["-p 65536", "--port must be a port from -1 to 65535"],
  ["--memory_limit 128M", "at least 128MB (134217728 bytes)"],
  ["--memory_limit 1.5GB", "a size in whole units"],
  ["-js=perhaps", "--jetstream must be true or false"],
  ["--auth secret --user a", "cannot be both a user and a token"],
  ["--tls", "needs both --tlscert and --tlskey"],
  ["--tlscert a", "needs both --tlscert and --tlskey"],
  ["-ms 1", "Monitoring over https uses the clients' certificate"],
  ["--routes nats://a, nats://u:secret@b", 'unexpected argument "nats://[REDACTED]@b"'],
  ["--routes nats://a", "A cluster needs a port"],
  ["--cluster nats://a", "--cluster takes a URL with a port"],
  ["--cluster nats://a:1 --routes a", "set server_name or --name"],
  ["--routes nats://u:secret@a:x", 'but is "nats://[REDACTED]@a:x"'],
])("the flags %j are refused", async (line, message) => {
  await expect(settle(line)).rejects.toThrow(message);
});

test("a harmless flag that is not implemented gets a warning", async () => {
  expect((await settle("--profile 6060")).warnings).toEqual([expect.stringContaining("--profile")]);
});

test("flags win over the file, and the file has nats-server's defaults", async () => {
  const { options } = await settle("-p 2 -D=false", "port: 1\ndebug: true\nserver_name: a");
  expect(options).toMatchObject({
    port: 2,
    debug: false,
    serverName: "a",
    host: "0.0.0.0",
    jetstream: false,
  });
});

test("a file with no store_dir keeps data in the working folder, unless the temporary one has a store", async () => {
  vi.stubEnv("TMPDIR", temporaryFolder());
  onTestFinished(() => void vi.unstubAllEnvs());
  expect(await settle("-js", "")).toMatchObject({
    options: { storeDir: resolve("holdfast-data") },
    warnings: [],
  });

  const earlier = join(tmpdir(), `holdfast-${process.getuid?.()}`);
  mkdirSync(earlier);
  writeFileSync(join(earlier, "manifest.1"), "");
  const { options, warnings } = await settle("-js", "");
  expect(options.storeDir).toBe(earlier);
  expect(warnings).toEqual([expect.stringContaining(options.storeDir)]);
  expect(await settle("-sd a", "jetstream {}")).toMatchObject({
    options: { storeDir: resolve("a") },
    warnings: [],
  });
});

test("control characters cannot forge a log line or drive a terminal", () => {
  expect(escapeControls("a\r\n[1] \x1b[2J\x9b\u2028é")).toBe(String.raw`a\r\n[1] \u001b[2J\u009b\u2028é`);
});
