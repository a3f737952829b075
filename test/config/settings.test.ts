import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { readConfigFile } from "../../src/config/config-file.js";
import { temporaryFolder } from "../support/server.js";

function read(text: string) {
  const path = join(temporaryFolder(), "server.conf");
  writeFileSync(path, text);
  return readConfigFile(path, {});
}

test("an empty file gives nats-server's defaults", () => {
  expect(read("")).toEqual({
    isEmpty: true,
    source: expect.any(Function),
    options: { host: "0.0.0.0", jetstream: false },
    warnings: [],
  });
});

test.each<[string, object]>([
  ["listen: 127.0.0.1:5000", { host: "127.0.0.1", port: 5000 }],
  ['listen: "[::1]:-1"', { host: "::1", port: 0 }],
  ["listen: :5000", { host: "0.0.0.0", port: 5000 }],
  ["net: localhost\nlisten: 5000", { host: "localhost", port: 5000 }],
  ["host: ::1", { host: "::1" }],
  ["PORT: -1", { port: 0 }],
  ["port: 0", { port: 4222 }],
  ['port: "5000"', { port: 5000 }],
  ["http: localhost:8222", { monitorHost: "localhost", monitorPort: 8222 }],
  ["monitor_port: -1", { monitorPort: 0 }],
  ["http_port: 0", { monitorPort: undefined }],
  ["server_name: 007", { serverName: "007" }],
  ['server_tags: ["AZ:1", az:1, " b "]', { serverTags: ["az:1", "b"] }],
  ["server_tags: one", { serverTags: ["one"] }],
  ["debug: on, trace: true, logtime: no", { debug: true, trace: true, logTime: false }],
  ["logfile: a, pidfile: b, ports_file_dir: c", { logFile: "a", pidFile: "b", portsFileDir: "c" }],
  ["max_payload: 64MB", { maxPayloadBytes: 2 ** 26 }],
  ["max_payload: 0", { maxPayloadBytes: 2 ** 20 }],
  ["max_pending: 2M, max_control_line: 1KB", { maxPendingBytes: 2e6, maxControlLineBytes: 1024 }],
  [
    "max_conn: 64K, max_subs: -1, ping_max: 5",
    { maxConnections: 64_000, maxSubscriptions: 0, pingsOutstandingMax: 5 },
  ],
  ['write_deadline: "1m1.5s"', { writeDeadlineMs: 61_500 }],
  ["write_deadline: 250ms", { writeDeadlineMs: 250 }],
  ["ping_interval: 20", { pingIntervalMs: 20_000 }],
  ["ping_interval: 2m", { pingIntervalMs: 120_000 }],
  ["jetstream: Enabled\nstore_dir: /data", { jetstream: true, storeDir: "/data" }],
  ["jetstream: disabled", { jetstream: false }],
  ["JetStream {}", { jetstream: true }],
  ["jetstream { enabled: false, store: /data }", { jetstream: false, storeDir: "/data" }],
  ["jetstream: enabled\njetstream { storedir: '/a b' }", { jetstream: true, storeDir: "/a b" }],
  ['jetstream { max_mem: 1G, max_file: "1G" }', { memoryBytesMax: 1e9, fileBytesMax: 2 ** 30 }],
  ["jetstream { max_memory_store: 0, max_file_store: -1 }", { memoryBytesMax: 0, fileBytesMax: undefined }],
  ["jetstream { max_file_store: 7EB }", { fileBytesMax: Number.MAX_SAFE_INTEGER }],
  ['jetstream { sync: always, sync_interval: "2m" }', { jetstream: true }],
  ["LIMIT: 2MB\nmax_payload: $LIMIT", { maxPayloadBytes: 2 ** 21 }],
])("%j sets its options without a warning", (text, options) => {
  expect(read(text)).toMatchObject({ options, warnings: [] });
});

test.each([
  ["prot: 4222", ':1:1: unknown field "prot"'],
  ["jetstream {\n  stor_dir: /data\n}", ':2:3: unknown field "stor_dir"'],
  ["port: 70000", 'port must be a whole number from -1 to 65535, but is "70000"'],
  ["listen: localhost", "listen must be a port up to 65535 or host:port"],
  ["host: 127.0.0.1:4222", "without a port"],
  ["debug: [true]", "debug must be true or false, but is a list"],
  ["server_name: 'a b'", "without spaces"],
  ["max_payload: 65MB", "at most 64MB"],
  ["max_payload: -1", "a positive size"],
  ["max_payload: 1.5MB", "a size in whole units"],
  [
    "max_payload: 8MB\nmax_pending: 1MB",
    ":2:1: max_pending (1048576) must be at least max_payload (8388608)",
  ],
  ["max_connections: 0", "at least 1"],
  ["write_deadline: 10x", "must be a duration"],
  ["write_deadline: '1s and more'", "must be a duration"],
  ["jetstream: maybe", "enabled, disabled or a block"],
  ["jetstream { sync: never }", "must be a duration"],
  ["store_dir: a\njetstream { store_dir: b }", ":2:13: the store's folder is already set at"],
  [String.raw`store_dir: "C:\nats\temp"`, "single quotes"],
])("%j is refused with its cause", (text, message) => {
  expect(() => read(text)).toThrow(message);
});

test("every mistake is reported in one run", () => {
  expect(() => read("port: x\nother: 1\njetstream { max_mem: y }")).toThrow(
    /:1:1: .*\n.*:2:1: .*\n.*:3:13: /,
  );
});

test.each([
  "authorization { auth_callout { issuer: secret } }",
  "operator: op.jwt",
  "ocsp: true",
  "gateway { name: a }",
  "leafnodes { remotes: [{ url: 'nats://a', proxy { password: secret } }] }",
  "jetstream { key: secret }",
])("%j is refused, because ignoring it would do harm", (text) => {
  expect(() => read(text)).toThrow(/does not implement \w+, and will not start without it: (?!.*secret)/);
});

test.each(["syslog: true", "leafnodes { compression: s2_fast }"])("%j gets a warning", (text) => {
  expect(read(text).warnings).toEqual([
    expect.stringMatching(/server.conf:1:\d+: Holdfast does not implement/),
  ]);
});

test("a block that a later key replaces gets a warning", () => {
  const { options, warnings } = read("jetstream { store_dir: /data }\njetstream: enabled");
  expect(options.storeDir).toBeUndefined();
  expect(warnings).toEqual([expect.stringContaining(":1:1: this jetstream block has no effect")]);
});
