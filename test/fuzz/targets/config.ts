// A config file, and after each zero byte another: an include named "b", and the environment variable E.
import assert from "node:assert/strict";
import { readFileSync, readdirSync } from "node:fs";
import {
  accessProblems,
  accessWarnings,
  clusterProblems,
  clusterWarnings,
} from "../../../src/config/access-rules.js";
import { readConfigFile } from "../../../src/config/config-file.js";
import type { Files } from "../../../src/config/language/document.js";
import { ConfigError } from "../../../src/config/language/tree.js";
import { DEFAULT_OPTIONS, transportProblems, transportWarnings } from "../../../src/config/options.js";
import { leafProblems } from "../../../src/config/settings/leaves.js";
import { mqttProblems } from "../../../src/config/settings/listeners.js";
import { sharingProblems } from "../../../src/config/sharing-rules.js";
import { streamingProblems } from "../../../src/config/streaming.js";
import { systemError } from "../../sim/platform/system-error.js";

export const GUIDES = ["config/", "subject/"];
export const WORDS = [
  ...settingNames(),
  "include b\n",
  "$E",
  "\\x00",
  "(\n",
  "\n)\n",
  "1e9",
  "-1",
  "2m",
  "1GB",
];

const RULES = [
  accessProblems,
  clusterProblems,
  mqttProblems,
  streamingProblems,
  leafProblems,
  transportProblems,
  accessWarnings,
  clusterWarnings,
  transportWarnings,
];

export function seeds(): Buffer[] {
  return [
    'listen: "[::1]:4222"\nmax_payload = $E # size\ninclude b\nping_interval "1m30s"\0debug: true\x008MB',
    "jetstream { store_dir: '/d', max_mem: 1G, domain: x, limits { max_ack_pending: 5 } }\nmqtt { port: 1883 }",
    "P = { publish: { allow: [a.>], deny: a.b }, subscribe: 'x q', allow_responses: { max: 1, expires: 1s } }\n" +
      "authorization { timeout: 1, users: [{ user: u, password: p, permissions: $P }] }\nno_auth_user: u",
    "accounts { A { jetstream { max_streams: 1 }, limits { max_conn: 1 }, exports: [{ service: s.* }, { stream: t }] }\n" +
      "B { imports: [{ service: { account: A, subject: s.* }, to: x.* }, { stream: { account: A, subject: t }, prefix: p }] } }",
    'mappings { "a.*": "b.{{wildcard(1)}}", "c.*": [{ dest: "d.{{partition(3,1)}}", weight: 40% }] }',
    "server_name: n\ncluster { name: c, port: 6222, routes: [nats://u:p@h:6222], authorization { user: u, password: p } }",
    "tls { cert_file: c, key_file: k, timeout: 2, handshake_first: auto }\n" +
      'websocket { port: 80, no_tls: true, allowed_origins: ["https://a.example"], headers { a: b } }',
    '{ "jetstream": true, "streaming": { "id": "c", "store_limits": { "max_age": "1h", "channels": { "a.>": {} } } } }',
  ].map((text) => Buffer.from(text));
}

export function fuzz(input: Buffer): void {
  meaningOf(new Map([["a", input]]), "");
  const [main = "", included = "", variable = ""] = input.toString().split("\0");
  const savedAs = (save: (text: string) => Buffer): unknown =>
    meaningOf(new Map(Object.entries({ a: save(main), b: save(included) })), variable);
  const expected = savedAs((text) => Buffer.from(text));
  if (/[\r\uFEFF]/.test(main + included)) return;
  const fromWindows = savedAs((text) => Buffer.from(`\uFEFF${text.replaceAll("\n", "\r\n")}`, "utf16le"));
  assert.deepEqual(fromWindows, expected, "it means something else when saved on Windows");
}

/** The options with every remark on them, or the mistakes. */
function meaningOf(contents: ReadonlyMap<string, Buffer>, variable: string): unknown {
  const files: Files = {
    identify: (path) => path,
    read(path) {
      const bytes = contents.get(path);
      if (bytes === undefined) throw systemError("ENOENT", path);
      return bytes;
    },
  };
  try {
    const file = readConfigFile("a", { E: variable }, files);
    const options = { ...DEFAULT_OPTIONS, ...file.options };
    JSON.stringify(file.options, (key, value: unknown) => {
      assert(!Number.isNaN(value), `${key} is not a number`);
      return value;
    });
    return [
      file.options,
      file.warnings,
      sharingProblems(options.accounts),
      RULES.map((rule) => rule(options)),
    ];
  } catch (error) {
    if (!(error instanceof ConfigError)) throw error;
    for (const problem of error.problems)
      assert.match(problem, /^[ab]:\d+:\d+: ./s, "a mistake has no place");
    return error.problems;
  }
}

/** Every short quoted word in the settings' code, so that a new setting is fuzzed without being listed here. */
function settingNames(): string[] {
  const folder = new URL("../../../src/config/settings/", import.meta.url);
  const code = readdirSync(folder).map((name) => readFileSync(new URL(name, folder), "utf8"));
  return [...new Set(code.join("").match(/(?<=")[a-z_]{2,32}(?=")/g))];
}
