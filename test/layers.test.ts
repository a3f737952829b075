import { readdirSync, readFileSync } from "node:fs";
import { posix } from "node:path";
import { expect, test } from "vitest";

/** A file imports from its own folder and from the rows below. Folders in one row never import one another. */
const LAYERS = [
  ["cli"],
  ["index.ts"],
  ["server"],
  ["monitor"],
  ["protocols/nats", "protocols/mqtt", "protocols/stan"],
  ["protocols/connection"],
  ["streams"],
  ["routing"],
  ["node"],
  ["replica"],
  ["mesh", "raft", "store"],
  ["auth"],
  ["config"],
  ["subject"],
  ["platform"],
  ["support"],
];

/** What runs only on a real machine. Everything else also runs in the simulation, and must replay exactly. */
const REAL_MACHINE = [
  "cli/",
  "index.ts",
  "server/dashboard.ts",
  "server/launch.ts",
  "server/node-transports.ts",
  "server/observe.ts",
  "monitor/",
  "config/config-file.ts",
  "config/language/document.ts",
  "platform/node/",
];

/** Modules that only compute. */
const PURE_MODULES = [
  "@node-rs/bcrypt",
  "mqtt-packet",
  "node:buffer",
  "node:path",
  "node:util",
  "node:zlib",
  "protobufjs/minimal.js",
  "zod",
];
const PURE_CRYPTO =
  /^import \{(?:\s*(?:createHash|createHmac|createPublicKey|hash|timingSafeEqual|verify),?)+\s*\} from "node:crypto"/m;

const IMPURE_GLOBALS = [
  /\bDate\.now\b/,
  /\bnew Date\(\)/,
  /\bMath\.random\b/,
  /(?<![.\w#])(?:setTimeout|setInterval|setImmediate)\(/,
  /(?<![.\w#])(?:performance|process|console|crypto)\.\w/,
];

const layerOf = (path: string) => path.split("/", path.startsWith("protocols/") ? 2 : 1).join("/");
const rowOf = (path: string) => LAYERS.findIndex((row) => row.includes(layerOf(path)));
const needsRealMachine = (path: string) => REAL_MACHINE.some((prefix) => path.startsWith(prefix));

function parse(path: string, text: string) {
  const code = text.replace(/\/\*\*[^]*?\*\/|(?<=^|\s)\/\/.*/g, "");
  const statements = /^(?:import|export)\b[^;"]*?\bfrom "([^"]+)"|(?<!")\bimport\s*\(?"([^"]+)"/gm;
  const specifiers = [...code.matchAll(statements)].map((match) => (match[1] ?? match[2])!);
  const files = specifiers
    .filter((specifier) => specifier.startsWith("."))
    .map((specifier) => posix.join(posix.dirname(path), specifier).replace(/\.js$/, ".ts"));
  return { path, code, files, modules: specifiers.filter((specifier) => !specifier.startsWith(".")) };
}
type Source = ReturnType<typeof parse>;

function wrongWayImports({ path, files }: Source) {
  return files
    .filter((file) => layerOf(file) !== layerOf(path) && rowOf(file) <= rowOf(path))
    .map((file) => `${path} imports ${file}`);
}

function reachesOutside({ path, code, files, modules }: Source) {
  if (needsRealMachine(path)) return [];
  const isPure = (name: string) =>
    PURE_MODULES.includes(name) || (name === "node:crypto" && PURE_CRYPTO.test(code));
  return [
    ...files.filter(needsRealMachine),
    ...modules.filter((name) => !isPure(name)),
    ...IMPURE_GLOBALS.flatMap((pattern) => pattern.exec(code)?.[0] ?? []),
  ].map((what) => `${path} uses ${what}`);
}

const root = new URL("../src/", import.meta.url);
const sources = readdirSync(root, { recursive: true, encoding: "utf8" })
  .map((path) => path.replaceAll("\\", "/"))
  .filter((path) => path.endsWith(".ts"))
  .map((path) => parse(path, readFileSync(new URL(path, root), "utf8")));

test("every source file belongs to a layer", () => {
  expect(sources.length).toBeGreaterThan(0);
  expect(sources.map(({ path }) => path).filter((path) => rowOf(path) < 0)).toEqual([]);
});

test("imports point down the layers", () => {
  expect(sources.flatMap(wrongWayImports)).toEqual([]);
});

test("time, randomness, disk and network are reached only through the platform", () => {
  expect(sources.flatMap(reachesOutside)).toEqual([]);
});

test.each([
  ["store/a.ts", 'import type { B } from "../streams/b.js";'],
  ["store/a/a.ts", 'import {\n  b,\n} from "../../raft/b.js";'],
  ["protocols/nats/a.ts", 'export { b } from "../mqtt/b.js";'],
  ["monitor/a.ts", 'const b = await import("../index.js");'],
])("the check on direction catches %s with %j", (path, text) => {
  expect(wrongWayImports(parse(path, text))).toHaveLength(1);
});

test.each([
  'import { open } from "node:fs/promises";',
  'import { createHash, randomUUID } from "node:crypto";',
  'import { NodeDisk } from "../platform/node/disk.js";',
  "const now = Date.now();",
  "setImmediate(run);",
  "process.nextTick(run);",
])("the check on the outside world catches %j", (text) => {
  expect(reachesOutside(parse("streams/a.ts", text))).toHaveLength(1);
});
