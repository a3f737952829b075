import fc from "fast-check";
import { expect, test } from "vitest";
import { Parser } from "../../src/protocols/nats/parser.js";
import { ProtocolError } from "../../src/protocols/nats/control-line.js";

const limits = { maxPayloadBytes: 100, maxControlLineBytes: 80 };

/** The operations that the reads amount to, ending with the protocol error if there is one. */
function parse(reads: Buffer[]) {
  const seen: unknown[][] = [];
  const record =
    (name) =>
    (...values) =>
      void seen.push([name, ...values]);
  const operations = {
    onPublish: ({ subject, reply, headerBytes, bytes, start, end }) =>
      record("publish")(subject, reply, headerBytes, bytes.toString("hex", start, end)),
    onConnect: record("connect"),
    onSubscribe: record("subscribe"),
    onUnsubscribe: record("unsubscribe"),
    onPing: record("ping"),
    onPong: record("pong"),
    onClientError: record("clientError"),
    onUndecodable: record("undecodable"),
  };
  const parser = new Parser(operations, limits, undefined);
  try {
    for (const read of reads) parser.feed(read);
  } catch (error) {
    if (!(error instanceof ProtocolError)) throw error;
    seen.push(["error", error.text]);
  }
  return seen;
}

function expectAtEverySplit(input: Buffer, expected) {
  const splits = Array.from(input, (_, at) => [input.subarray(0, at), input.subarray(at)]);
  for (const reads of [...splits, Array.from(input, (byte) => Buffer.of(byte))]) {
    expect(JSON.stringify(parse(reads))).toBe(JSON.stringify(expected));
  }
}

const word = fc.string({ unit: fc.constantFrom(..."ab.*>1é日\ufffd".split("")), minLength: 1, maxLength: 6 });
const optionalWord = fc.oneof(fc.constant(""), word);
const body = fc
  .oneof(fc.uint8Array({ maxLength: 40 }), fc.constant("\r\nPING\r\n"))
  .map((data) => Buffer.from(data));

const operation = fc.oneof(
  fc.tuple(word, optionalWord, body).map(([subject, reply, payload]) => ({
    fields: ["PUB", subject, reply, payload.length],
    payload,
    expected: ["publish", subject, reply, 0, payload.toString("hex")],
  })),
  fc.tuple(word, optionalWord, body, body).map(([subject, reply, headers, payload]) => ({
    fields: ["HPUB", subject, reply, headers.length, headers.length + payload.length],
    payload: Buffer.concat([headers, payload]),
    expected: ["publish", subject, reply, headers.length, headers.toString("hex") + payload.toString("hex")],
  })),
  fc
    .tuple(word, optionalWord, word)
    .map((values) => ({ fields: ["SUB", ...values], expected: ["subscribe", ...values] })),
  fc
    .tuple(word, fc.nat(999))
    .map(([sid, max]) => ({ fields: ["UNSUB", sid, max || ""], expected: ["unsubscribe", sid, max] })),
  fc.constantFrom(
    { fields: ["PING"], expected: ["ping"] },
    { fields: ["PONG"], expected: ["pong"] },
    { fields: ["CONNECT", '{"name": "a b c d é"}'], expected: ["connect", '{"name": "a b c d é"}'] },
  ),
);

const frame = fc
  .tuple(operation, fc.boolean(), fc.constantFrom(" ", "\t", " \t "), fc.constantFrom("\r\n", "\n", " \r\n"))
  .map(
    ([
      {
        fields: [verb, ...rest],
        payload,
        expected,
      },
      lower,
      blank,
      lineEnd,
    ]) => {
      const line =
        [lower ? verb.toLowerCase() : verb, ...rest].filter((field) => field !== "").join(blank) + lineEnd;
      const parts = payload ? [line, payload, "\r\n"] : [line];
      return { bytes: Buffer.concat(parts.map((part) => Buffer.from(part))), expected };
    },
  );
const frames = fc.array(frame, { minLength: 1, maxLength: 5 });

test("well-formed input gives the same operations wherever it is split", () => {
  fc.assert(
    fc.property(frames, (all) => {
      expectAtEverySplit(
        Buffer.concat(all.map(({ bytes }) => bytes)),
        all.map(({ expected }) => expected),
      );
    }),
  );
});

test("damaged input gives the same outcome wherever it is split, and only ever a protocol error", () => {
  const damage = fc.tuple(fc.nat(), fc.oneof(fc.nat(255), fc.constantFrom(...Buffer.from("\r\n 09"))));
  const property = fc.property(frames, fc.array(damage, { minLength: 1, maxLength: 3 }), (all, changes) => {
    const input = Buffer.concat(all.map(({ bytes }) => bytes));
    for (const [at, byte] of changes) input[at % input.length] = byte;
    expectAtEverySplit(input, parse([input]));
  });
  fc.assert(property, { numRuns: 300 });
});

test.each([
  ["HELLO", "Unknown Protocol Operation"],
  ["\r\n", "Unknown Protocol Operation"],
  ["PUBLISH a 1\r\n", "Unknown Protocol Operation"],
  ["PUB a 1\r\nx\n", "Unknown Protocol Operation"],
  ["PUB a 2\r\nhello\r\n", "Unknown Protocol Operation"],
  ["PUB a\r\n", "Parser Error"],
  ["PUB a b c 1\r\n", "Parser Error"],
  ["PUB a -1\r\n", "Parser Error"],
  ["PUB a 1e1\r\n", "Parser Error"],
  ["PUB a 4294967297\r\n", "Parser Error"],
  ["PUB a\rb 1\r\n", "Parser Error"],
  ["HPUB a 5 4\r\n", "Parser Error"],
  ["SUB a\r\n", "Parser Error"],
  ["UNSUB 1 2 3\r\n", "Parser Error"],
  ["PUB a 101\r\n", "Maximum Payload Violation"],
  [`SUB ${"a".repeat(79)} 1\r\n`, "maximum control line exceeded"],
  [`PING${"a".repeat(200)}`, "maximum control line exceeded"],
])("%j is refused with %s", (input, error) => {
  expectAtEverySplit(Buffer.from(input), [["error", error]]);
});

test("arguments may be exactly as long as the limit", () => {
  const subject = "a".repeat(78);
  expectAtEverySplit(Buffer.from(`SUB ${subject} 1\r\n`), [["subscribe", subject, "", "1"]]);
});

test("an operation whose text is not UTF-8 is skipped, even if it spells the last subject in Latin-1", () => {
  const input = [
    Buffer.from("PUB é 0\r\n\r\n"),
    Buffer.from("PUB é 1\r\nx\r\nSUB é 1\r\nPING\r\n", "latin1"),
  ];
  expectAtEverySplit(Buffer.concat(input), [
    ["publish", "é", "", 0, ""],
    ["undecodable", "Invalid Publish Subject"],
    ["undecodable", "Invalid Subject"],
    ["ping"],
  ]);
});

test("a message within one read is handed over in place, in one reused object", () => {
  const read = Buffer.from("PUB a 1\r\nx\r\nPUB b 1\r\ny\r\n");
  const [messages, buffers] = [new Set(), new Set()];
  const onPublish = (message) => void (messages.add(message), buffers.add(message.bytes));
  new Parser({ onPublish }, limits, undefined).feed(read);
  expect([messages.size, buffers.size, buffers.has(read)]).toEqual([1, 1, true]);
});
