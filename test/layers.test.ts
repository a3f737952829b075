import { readdirSync, readFileSync } from "node:fs";
import { posix } from "node:path";
import { expect, test } from "vitest";

/** A file imports from its own folder and from the rows below. Folders in one row never import one another. */
const LAYERS = [
  ["cli"],
  ["index.ts"],
  ["server"],
  ["monitor"],
  ["protocols/leaf"],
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
  "server/hub-dialler.ts",
  "server/launch.ts",
  "server/node-transports.ts",
  "server/observe.ts",
  "monitor/",
  "config/config-file.ts",
  "config/credentials-file.ts",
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

/** A machine gives the same result on every replica, so it knows nothing of its node. */
const isMachine = (path: string) => /^(streams|protocols)\/(.*\/)?(machine|index)(\/|\.ts$)/.test(path);
const isForbiddenToMachines = (path: string) =>
  /^(platform|routing|mesh|node|streams\/(delivery|api))\/|\/leader(\/|\.ts$)/.test(path);

/** Follows imports through the machine's own layer. The layers below it are the kernel's, which is given a platform. */
function machineImports(all: Source[]) {
  const byPath = new Map(all.map((source) => [source.path, source]));
  const reached = new Set(all.filter(({ path }) => isMachine(path)));
  const found: string[] = [];
  for (const { path, files } of reached) {
    for (const file of files) {
      if (isForbiddenToMachines(file)) found.push(`${path} imports ${file}`);
      else if (layerOf(file) === layerOf(path) && byPath.has(file)) reached.add(byPath.get(file)!);
    }
  }
  return found;
}

/** Imports of types count too, since a reader has to follow them. */
function cycles(all: Source[]) {
  const imports = new Map(all.map(({ path, files }) => [path, files]));
  const done = new Set<string>();
  const found: string[] = [];
  const visit = (path: string, trail: string[]) => {
    if (trail.includes(path)) found.push([...trail.slice(trail.indexOf(path)), path].join(" > "));
    if (trail.includes(path) || done.has(path)) return;
    for (const file of new Set(imports.get(path))) visit(file, [...trail, path]);
    done.add(path);
  };
  for (const path of imports.keys()) visit(path, []);
  return found;
}

function namesExportedTwice(all: Source[]) {
  const declaration = /^export (?:abstract |async )?(?:class|interface|type|function\*?|const|enum) (\w+)/gm;
  const places = new Map<string, Set<string>>();
  for (const { path, code } of all)
    for (const [, name] of code.matchAll(declaration))
      places.set(name!, new Set(places.get(name!)).add(path));
  return [...places]
    .filter(([, paths]) => paths.size > 1)
    .map(([name, paths]) => `${name}: ${[...paths].join(" ")}`);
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

test("a machine imports no platform, router or leader", () => {
  expect(sources.filter(({ path }) => isMachine(path)).length).toBeGreaterThan(20);
  expect(machineImports(sources)).toEqual([]);
});

test("no files import one another in a circle", () => {
  expect(cycles(sources)).toEqual([]);
});

test("no name is exported from two files", () => {
  expect(namesExportedTwice(sources)).toEqual([]);
});

test("the checks on roles, circles and names each catch a case", () => {
  const all = [
    parse("streams/machine/a.ts", 'import type { B } from "../b.js";\nexport class A {}'),
    parse("streams/b.ts", 'import "./machine/a.js";\nimport "./leader/c.js";\nexport type A = 1;'),
  ];
  expect([machineImports, cycles, namesExportedTwice].map((check) => check(all).length)).toEqual([1, 1, 1]);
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
