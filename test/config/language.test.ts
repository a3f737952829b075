import { mkdirSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { decodeText, readDocument } from "../../src/config/language/document.js";
import { parseEntries } from "../../src/config/language/parser.js";
import { ConfigError, type Entries, type Value } from "../../src/config/language/tree.js";
import { temporaryFolder } from "../support/server.js";

function plain(value: Value): unknown {
  if (value.kind === "block") return plainEntries(value.entries);
  if (value.kind === "list") return value.items.map(plain);
  return value.kind === "string" ? value.text : value.value;
}

function plainEntries(entries: Entries) {
  return Object.fromEntries([...entries].map(([key, entry]) => [key, plain(entry.value)]));
}

function parse(text: string) {
  return plainEntries(
    parseEntries(text, "f", { environmentValue: () => undefined, include: () => new Map() }),
  );
}

function read(files: Record<string, string>, environment = {}) {
  const folder = temporaryFolder();
  for (const [name, text] of Object.entries(files)) {
    mkdirSync(dirname(join(folder, name)), { recursive: true });
    writeFileSync(join(folder, name), text);
  }
  return plainEntries(readDocument(join(folder, "main.conf"), environment));
}

test.each<[string, unknown]>([
  ["42", 42n],
  ["-1", -1n],
  ["1.5", 1.5],
  ["Yes", true],
  ["off", false],
  ["1k", 1000n],
  ["1KB", 1024n],
  ["10Gi", 10n * 2n ** 30n],
  ["2MiB", 2n ** 21n],
  ["7EB", 7n * 2n ** 60n],
  ["10ms", "10ms"],
  ["127.0.0.1:4222", "127.0.0.1:4222"],
  ["2016-05-04T18:53:41Z", "2016-05-04T18:53:41Z"],
  ["nats://u:p#w@host:4222 // comment", "nats://u:p#w@host:4222"],
  ["#secret", "#secret"],
  ["./data", "./data"],
  ["$2a$11$abc/def", "$2a$11$abc/def"],
  ['"$JS.API.>"', "$JS.API.>"],
  [String.raw`"a\t\"b\"\\\n\xc3\xa9"`, 'a\t"b"\\\né'],
  [String.raw`a\x20b`, "a b"],
  [String.raw`'C:\new'`, String.raw`C:\new`],
  ["(\n one (1)\n two\n)", "\n one (1)\n two\n"],
  ["[1,2]", [1n, 2n]],
  ["[\n a # first\n b,\n\n // none\n [c],\n]", ["a", "b", ["c"]]],
  ["{a 1; b = 2, 'c d': {}}", { a: 1n, b: 2n, "c d": {} }],
  ["\n{ a:\n 1 }", { a: 1n }],
])("the value %j is read", (text, value) => {
  expect(parse(`key: ${text}\n`)).toEqual({ key: value });
});

test.each<[string, object]>([
  ["", {}],
  ["# nothing", {}],
  ['{\n  "a": 1,\n  "b": {"c": [true]}\n}', { a: 1n, b: { c: [true] } }],
  ["a{b:1}\nc\n{\n}", { a: { b: 1n }, c: {} }],
  ["a { b: 1 }\na { c: 2 }", { a: { c: 2n } }],
  ["a { b: 1 }\n}\n", { a: { b: 1n } }],
  ["include: 1", { include: 1n }],
  ["X: 1\na { X: 2, b: [$X] }\nc: $X", { X: 1n, a: { X: 2n, b: [2n] }, c: 1n }],
])("the file %j is read", (text, value) => {
  expect(parse(text)).toEqual(value);
});

test.each([
  ["a: 1\nb: 'open\nc: 2", "f:2:4: this quote is never closed"],
  ['a: "open', "f:1:4: this quote is never closed"],
  ["a {\n b {\n }\n", 'f:1:3: this "{" is never closed'],
  ["\na: [1,\n", 'f:2:4: this "[" is never closed'],
  ["a: (\nb", 'f:1:4: this "(" is never closed'],
  ["a: [1 2]", 'f:1:7: expected ",", "]" or a new line, but found "2"'],
  ["a: [1,,2]", 'f:1:7: expected a value, but found ","'],
  ["a: 1\n}\nb: 2", 'f:2:1: this "}" closes nothing'],
  ["a:\nb:2", 'f:1:1: "a" has no value'],
  ["a: # later\nb { c: 1 }", 'f:1:1: "a" has no value'],
  ["a: 1\nb", 'f:2:1: "b" has no value'],
  [": 1", 'f:1:1: expected a key, but found ":"'],
  ["a: two words", "f:1:8: expected the value to end (a value with spaces needs quotes)"],
  ["a: “curly”", "f:1:4: expected a straight quote"],
  [String.raw`a: "C:\data"`, "f:1:7: a backslash must start"],
  ["a: $LATER\nLATER: 1", "f:1:4: the variable $LATER is set neither"],
  ["a { X: 1 }\nb: $X", "f:2:4: the variable $X is set neither"],
  ["a: ${HOME}", "f:1:4: a variable is written $NAME, without braces"],
  [`a: ${"[".repeat(100_000)}`, "nested more than 100 deep"],
])("mistake %# is refused with its place and cause", (text, message) => {
  expect(() => parse(text)).toThrow(message);
});

describe("the environment", () => {
  test.each<[string, unknown]>([
    ["4MB", 4n * 2n ** 20n],
    ["[a, b]", ["a", "b"]],
    ['"quoted text"', "quoted text"],
    ["$OTHER", 7n],
    ["", ""],
    ["/my data/one,two", "/my data/one,two"],
    [String.raw`C:\temp\new`, String.raw`C:\temp\new`],
    ["x\nport: 1", "x\nport: 1"],
  ])("gives %j as one value", (VALUE, value) => {
    expect(read({ "main.conf": "a: $VALUE" }, { VALUE, OTHER: "7" })).toEqual({ a: value });
  });

  test("yields to a variable of the file", () => {
    expect(read({ "main.conf": "X: 1\na: $X" }, { X: "2" }).a).toBe(1n);
  });

  test("may not refer to itself", () => {
    expect(() => read({ "main.conf": "a: $X" }, { X: "$Y", Y: "$X" })).toThrow(
      /main.conf:1:4.*refers to itself/,
    );
  });

  test("has no names but its own", () => {
    expect(() => read({ "main.conf": "a: $toString" })).toThrow("is set neither");
  });
});

describe("an include", () => {
  test("is found beside the file that names it, and fills the block that it stands in", () => {
    const files = {
      "main.conf": "a: 0\ninclude ./sub/one.conf; block { INCLUDE 'sub/two 2.conf' }\nc: $B",
      "sub/one.conf": 'a: 1\ninclude "two 2.conf"',
      "sub/two 2.conf": "B: 2",
    };
    expect(read(files)).toEqual({ a: 1n, B: 2n, block: { B: 2n }, c: 2n });
  });

  test("reports a mistake in the file that has it", () => {
    expect(() => read({ "main.conf": "include b.conf", "b.conf": "\n\nx: [" })).toThrow("b.conf:3:4:");
  });

  test("of a missing file is reported at the include", () => {
    expect(() => read({ "main.conf": "\ninclude b.conf" })).toThrow(
      /main.conf:2:1: cannot read .*no such file/,
    );
  });

  test("may not form a cycle", () => {
    const files = { "main.conf": "include b.conf", "b.conf": "include ./main.conf" };
    expect(() => read(files)).toThrow(/b.conf:1:1: .*cycle/);
  });

  test("may not go on without end", () => {
    const chain = Array.from({ length: 40 }, (_, index) => [`f${index}`, `include f${index + 1}`]);
    expect(() => read({ "main.conf": "include f0", ...Object.fromEntries(chain) })).toThrow(
      "more than 32 deep",
    );
  });
});

describe("encodings", () => {
  const text = "# é\nname: 'ü'\nblock: (\n x\n)\n";
  const windows = text.replaceAll("\n", "\r\n");

  test.each([
    ["UTF-8 with a mark", Buffer.from(`\ufeff${windows}`)],
    ["UTF-16LE with a mark", Buffer.from(`\ufeff${windows}`, "utf16le")],
    ["UTF-16BE with a mark", Buffer.from(`\ufeff${windows}`, "utf16le").swap16()],
    ["UTF-16LE", Buffer.from(text, "utf16le")],
    ["UTF-16BE", Buffer.from(text, "utf16le").swap16()],
  ])("%s reads the same", (_, bytes) => {
    expect(decodeText(bytes)).toBe(text);
  });

  test("Latin-1 is let through in a comment and refused in a value", () => {
    expect(() => parse(decodeText(Buffer.from(text, "latin1")))).toThrow("f:2:7: this text is not valid");
  });
});

describe("for any input", () => {
  const key = fc.stringMatching(/^[a-hj-z][a-z0-9_.]{0,6}$/);
  const text = fc.string({ unit: fc.constantFrom(...Array.from("ab1 \t\n\r\"'\\#/$,;:={}[]()é☃")) });
  const { block } = fc.letrec<{ value: unknown; block: Record<string, unknown> }>((tie) => ({
    value: fc.oneof(
      { maxDepth: 4 },
      fc.bigInt(),
      fc.boolean(),
      text,
      fc.array(tie("value"), { maxLength: 4 }),
      tie("block"),
    ),
    block: fc.dictionary(key, tie("value"), { maxKeys: 4 }),
  }));

  type Pick = (...choices: string[]) => string;

  function writeEntries(entries: object, pick: Pick): string {
    const lines = Object.entries(entries).map(([name, value]) => {
      const quote = pick("", '"', "'");
      const ending = pick("\n", ",", ";", " , \n\n", " # a { comment\n", "\t// it's ] one\n");
      return `${quote}${name}${quote}${pick(":", " = ", " ", "\t: ")}${write(value, pick)}${ending}`;
    });
    return lines.join(pick("", "  "));
  }

  function write(value: unknown, pick: Pick): string {
    if (typeof value === "bigint") return String(value);
    if (typeof value === "boolean") return value ? pick("true", "YES", "on") : pick("false", "No", "off");
    if (typeof value === "string")
      return pick(JSON.stringify(value), ...(value.includes("'") ? [] : [`'${value}'`]));
    if (Array.isArray(value))
      return `[${value.map((item) => write(item, pick)).join(pick(",", "\n", " , # c\n"))}]`;
    return `{${pick("", "\n")}${writeEntries(value as object, pick)}}`;
  }

  const written = fc.tuple(block, fc.infiniteStream(fc.nat())).map(([entries, numbers]) => {
    const pick: Pick = (...choices) => choices[numbers.next().value % choices.length]!;
    return { entries, file: pick(writeEntries(entries, pick), write(entries, pick)) };
  });

  function expectReadOrRefused(file: string) {
    try {
      parse(file);
    } catch (error) {
      expect(error).toBeInstanceOf(ConfigError);
      const line = Number(/^f:(\d+):\d+: /.exec((error as Error).message)?.[1]);
      expect(line).toBeLessThanOrEqual(file.split("\n").length);
    }
  }

  test("every way of writing a tree reads back as that tree", () => {
    fc.assert(
      fc.property(written, ({ entries, file }) => {
        expect(parse(file)).toEqual(entries);
      }),
      { numRuns: 500 },
    );
  });

  test("a file cut at any point is read or refused with a place in it", () => {
    fc.assert(
      fc.property(written, ({ file }) => {
        for (let length = 0; length < Math.min(file.length, 300); length++)
          expectReadOrRefused(file.slice(0, length));
      }),
      { numRuns: 40 },
    );
  });

  test("noise is read or refused with a place in it", () => {
    const noise = fc.oneof(text, fc.uint8Array().map(decodeText));
    fc.assert(
      fc.property(fc.constantFrom("", "a ", "a [", "a {"), noise, (start, rest) =>
        expectReadOrRefused(start + rest),
      ),
      { numRuns: 2000 },
    );
  });
});
