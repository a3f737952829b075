import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { parseRoute } from "../../src/config/addresses.js";
import { clusterProblems, clusterWarnings } from "../../src/config/access-rules.js";
import { readConfigFile } from "../../src/config/config-file.js";
import { DEFAULT_OPTIONS } from "../../src/config/options.js";
import { temporaryFolder } from "../support/server.js";

function read(text: string) {
  const path = join(temporaryFolder(), "server.conf");
  writeFileSync(path, text);
  return readConfigFile(path, {});
}

const optionsOf = (text: string) => ({ ...DEFAULT_OPTIONS, ...read(text).options });

test.each<[string, object]>([
  [
    "cluster { name: c, listen: 127.0.0.1:7000 }",
    { clusterName: "c", clusterHost: "127.0.0.1", clusterPort: 7000 },
  ],
  [
    "cluster { host: localhost, port: -1, size: 5 }",
    { clusterHost: "localhost", clusterPort: 0, clusterSize: 5 },
  ],
  ["cluster { port: 0 }", { clusterPort: undefined }],
  [
    "cluster { routes = [\n nats://a:1\n nats-route://b:2, # two\n] }",
    {
      routes: [
        { host: "a", port: 1 },
        { host: "b", port: 2 },
      ],
    },
  ],
  ["cluster { advertise: a, no_advertise: true }", { clusterAdvertise: { host: "a" }, noAdvertise: true }],
  ["cluster { cluster_advertise: '[::1]:7' }", { clusterAdvertise: { host: "::1", port: 7 } }],
  [
    "cluster { authorization { user: u, password: 007, timeout: 0.5 } }",
    { clusterCredentials: { user: "u", password: "007" }, clusterAuthTimeoutMs: 500 },
  ],
  ["client_advertise: 'a:5'", { clientAdvertise: { host: "a", port: 5 } }],
  ["jetstream { max_outstanding_catchup: 32MB }", { catchUpBytesMax: 2 ** 25 }],
  [
    'lame_duck_duration: "30s", lame_duck_grace_period: 1s',
    { lameDuckDurationMs: 30_000, lameDuckGracePeriodMs: 1000 },
  ],
  ["lame_duck_grace_period: 0s", { lameDuckGracePeriodMs: 10_000 }],
])("%j sets its options without a warning", (text, options) => {
  expect(read(text)).toMatchObject({ options, warnings: [] });
});

test.each<[string, object | undefined]>([
  ["a", { host: "a", port: 6222 }],
  ["nats://n-0.n_s.local:1/", { host: "n-0.n_s.local", port: 1 }],
  ["nats://[fe80::1%eth0]:2", { host: "fe80::1%eth0", port: 2 }],
  ["nats://u:p%40:@/%@a:3", { host: "a", port: 3, credentials: { user: "u", password: "p%40:@/%" } }],
  ["u%20v:p%40@a:3", { host: "a", port: 3, credentials: { user: "u v", password: "p@" } }],
  ["nats://:6222", undefined],
  ["nats://a:0", undefined],
  ["nats://a:65536", undefined],
  ["nats://a:1,nats://b:2", undefined],
])("the route %j is read as %j", (text, route) => {
  expect(parseRoute(text)).toEqual(route);
});

test.each([
  ["cluster { tls { cert_file: a } }", "cert_file needs a key_file"],
  ["cluster { permissions { import: a } }", "does not implement permissions"],
  ["cluster { authorization { token: secret } }", "does not implement token"],
  ["cluster { authorization { users: [{ user: a }] } }", "does not implement users"],
  ["cluster { authorization { password: secret } }", "a password but no user"],
  ["cluster { authorization { user: a, password: '$2a$11$secret' } }", "cannot be a bcrypt hash"],
  ["cluster { authorization: secret }", "must be a block"],
  ["cluster { routes: ['nats://u:secret@a:x'] }", 'but is "nats://[REDACTED]@a:x"'],
  ["cluster { routes: ['nats://u:secret'] }", "a route must be a URL"],
  ["cluster { routes: ['nats://u:secret@a:1,nats://u:secret@b:2'] }", "a route must be a URL"],
  ["cluster { listen: 'nats://u:secret@a:1' }", "listen must be a port"],
  ["cluster { advertise: 'u:secret@a:1' }", "must be host or host:port"],
  ["cluster { name: 'a b' }", "without spaces"],
  ["cluster { size: 0 }", "from 1 to"],
  ["cluster { rotes: [] }", 'unknown field "rotes"'],
  ["lame_duck_duration: 29s", "at least 30s"],
  ["lame_duck_grace_period: 2m", "must be less than lame_duck_duration (120s)"],
])("%j is refused with its cause, and no password", (text, message) => {
  expect(() => read(text)).toThrow(message);
  expect(() => read(text)).not.toThrow("secret");
});

test.each(["pool_size: 3", "compression: s2_auto", "connect_retries: 600"])("%j gets a warning", (line) => {
  expect(read(`cluster { ${line} }`).warnings).toEqual([expect.stringContaining("so it has no effect")]);
});

test.each<[string, string[]]>([
  ["cluster { port: 1 }", []],
  ["jetstream {}, server_name: a, cluster { name: c, port: 1, size: 3 }", []],
  ["jetstream {}, cluster { port: 1 }", ["server_name", "cluster { name }", "cluster { routes }"]],
  ["cluster { port: -1, advertise: a }", ["needs a port"]],
  ["cluster { routes: [a] }", ["cluster { listen }"]],
])("%j lacks %j", (text, missing) => {
  expect(clusterProblems(optionsOf(text))).toEqual(missing.map((key) => expect.stringContaining(key)));
});

test.each<[string, string[]]>([
  ["cluster { port: 1 }", ["open on 0.0.0.0 with no authorization"]],
  ["cluster { listen: 127.0.0.1:1 }", []],
  ["cluster { port: 1, authorization { user: a, password: b } }", []],
  ["cluster { name: c }", ["runs alone"]],
])("%j is warned of %j", (text, warnings) => {
  expect(clusterWarnings(optionsOf(text))).toEqual(warnings.map((part) => expect.stringContaining(part)));
});
