import fc from "fast-check";
import { expect, test } from "vitest";
import { PAYLOAD_BYTES_MAX } from "../../src/config/options.js";
import { Output, OutputPool } from "../../src/protocols/connection/output.js";
import { ADDED_BYTES_MAX, LeafParser } from "../../src/protocols/leaf/parser.js";
import { ProtocolError } from "../../src/protocols/nats/control-line.js";
import { writeMessageFrame } from "../../src/protocols/nats/message-frame.js";
import { ScriptedConnection } from "../fuzz/scripted-connection.js";
import { cutAnywhere } from "../fuzz/target.js";
import { World } from "../sim/platform/index.js";

const LIMITS = { maxPayloadBytes: 100, lineBytesMax: 200 };

/** The operations that the reads amount to, ending with the protocol error if there is one. */
function parse(reads: Buffer[], limits = LIMITS) {
  const seen: unknown[][] = [];
  const record =
    (name) =>
    (...values) =>
      void seen.push([name, ...values]);
  const operations = {
    onMessage: ({ subject, reply, headerBytes, bytes, start, end }, queues) =>
      record("message")(subject, reply, queues, headerBytes, bytes.toString("hex", start, end)),
    onInfo: record("info"),
    onConnect: record("connect"),
    onInterest: record("interest"),
    onSkipped: record("skipped"),
    onPing: record("ping"),
    onPong: record("pong"),
    onError: record("peerError"),
  };
  const parser = new LeafParser(operations, limits, undefined);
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
  const outcomes = [...splits, Array.from(input, (byte) => Buffer.of(byte))].map((reads) =>
    JSON.stringify(parse(reads)),
  );
  expect([...new Set(outcomes)]).toEqual([JSON.stringify(expected)]);
}

const textOf = (units: string) =>
  fc.string({ unit: fc.constantFrom(...units.split("")), minLength: 1, maxLength: 6 });
const word = textOf("ab.*>1+|é日\ufffd");
const filter = fc
  .array(fc.oneof(textOf("ab1é日"), fc.constant("*")), { minLength: 1, maxLength: 3 })
  .map((tokens) => tokens.join("."));
const body = fc
  .oneof(fc.uint8Array({ maxLength: 40 }), fc.constantFrom("", "\r\nPING\r\n"))
  .map((data) => Buffer.from(data));
const message = fc.record({
  subject: word,
  reply: fc.oneof(fc.constant(""), word),
  queues: fc.uniqueArray(word, { maxLength: 6 }),
  headers: body,
  payload: body,
});

/** What a control line has between the subject and the sizes. */
function routingOf({ reply, queues }): string[] {
  if (queues.length === 0) return reply === "" ? [] : [reply];
  return [...(reply === "" ? ["|"] : ["+", reply]), ...queues];
}

function parsed({ subject, reply, queues, headers, payload }) {
  return [
    "message",
    subject,
    reply,
    queues,
    headers.length,
    Buffer.concat([headers, payload]).toString("hex"),
  ];
}

const operation = fc.oneof(
  {
    weight: 3,
    arbitrary: message.map((each) => {
      const content = Buffer.concat([each.headers, each.payload]);
      const [verb, ...sizes] = each.headers.length === 0 ? ["LMSG"] : ["HMSG", each.headers.length];
      const fields = [verb, each.subject, ...routingOf(each), ...sizes, content.length];
      return { fields, content, expected: parsed(each) };
    }),
  },
  fc
    .tuple(filter, word, fc.integer({ min: 1, max: 2 ** 31 }))
    .chain(([subject, queue, weight]) =>
      fc.constantFrom(
        { fields: ["LS+", subject], expected: ["interest", subject, "", 1] },
        { fields: ["LS+", subject, queue, weight], expected: ["interest", subject, queue, weight] },
        { fields: ["LS-", subject], expected: ["interest", subject, "", 0] },
        { fields: ["LS-", subject, queue], expected: ["interest", subject, queue, 0] },
      ),
    ),
  fc.constantFrom(
    { fields: ["PING"], expected: ["ping"] },
    { fields: ["PONG"], expected: ["pong"] },
    { fields: ["-ERR", "'a b c d é'"], expected: ["peerError", "a b c d é"] },
  ),
);

const frame = fc
  .tuple(operation, fc.boolean(), fc.constantFrom(" ", "\t", " \t "), fc.constantFrom("\r\n", "\n", " \r\n"))
  .map(([{ fields, content, expected }, lower, blank, lineEnd]) => {
    const [verb, ...rest] = fields;
    const line = [lower ? verb.toLowerCase() : verb, ...rest].join(blank) + lineEnd;
    const parts = content ? [line, content, "\r\n"] : [line];
    return { bytes: Buffer.concat(parts.map((part) => Buffer.from(part))), expected };
  });
const frames = fc.array(frame, { minLength: 1, maxLength: 4 });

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
  const damage = fc.tuple(fc.nat(), fc.oneof(fc.nat(255), fc.constantFrom(...Buffer.from("\r\n 09+|"))));
  const property = fc.property(frames, fc.array(damage, { minLength: 1, maxLength: 3 }), (all, changes) => {
    const input = Buffer.concat(all.map(({ bytes }) => bytes));
    for (const [at, byte] of changes) input[at % input.length] = byte;
    expectAtEverySplit(input, parse([input]));
  });
  fc.assert(property, { numRuns: 300 });
});

test("what one end frames, the other reads back", () => {
  const { clock, budget } = new World(1).machine("server").boot();
  const large = fc.nat(200_000).map((length) => Buffer.alloc(length, "\r\nx"));
  const anySize = fc.tuple(message, fc.oneof(body, large)).map(([each, payload]) => ({ ...each, payload }));
  const property = fc.property(fc.array(anySize, { minLength: 1, maxLength: 4 }), (all) => {
    const connection = new ScriptedConnection(clock);
    const output = new Output(connection, new OutputPool(clock, budget), { onBlocked() {}, onProgress() {} });
    for (const each of all) {
      const bytes = Buffer.concat([Buffer.from("before"), each.headers, each.payload, Buffer.from("after")]);
      const content = { bytes, start: 6, end: bytes.length - 5, headerBytes: each.headers.length };
      writeMessageFrame(output, content, each.subject, "", routingOf(each).join(" "), true);
    }
    output.flush();
    const reads = cutAnywhere(Buffer.concat(connection.written));
    expect(parse(reads, { ...LIMITS, maxPayloadBytes: 200_000 })).toEqual(all.map(parsed));
  });
  fc.assert(property);
});

test.each([
  ["HELLO", "Unknown Protocol Operation"],
  ["\r\n", "Unknown Protocol Operation"],
  ["PUB a 1\r\n", "Unknown Protocol Operation"],
  ["RMSG $G a 1\r\n", "Unknown Protocol Operation"],
  ["LMSG a 1\r\nx\n", "Unknown Protocol Operation"],
  ["LMSG a | q 2\r\nhello\r\n", "Unknown Protocol Operation"],
  ["LMSG a\r\n", "Parser Error"],
  ["LMSG a b c 1\r\n", "Parser Error"],
  ["LMSG a -1\r\n", "Parser Error"],
  ["LMSG a | q 1e1\r\n", "Parser Error"],
  ["LMSG a\rb 1\r\n", "Parser Error"],
  ["LMSG a | q\rr 1\r\n", "Parser Error"],
  ["HMSG a 5\r\n", "Parser Error"],
  ["HMSG a 5 4\r\n", "Parser Error"],
  ["HMSG a + r q 5 4\r\n", "Parser Error"],
  ["LS+ \r\n", "Parser Error"],
  ["LS+ a q\r\n", "Parser Error"],
  ["LS+ a q -1\r\n", "Parser Error"],
  ["LS+ a q 1 2\r\n", "Parser Error"],
  ["LS+ a\rq 1\r\n", "Parser Error"],
  ["LS- a q 1\r\n", "Parser Error"],
  [`LMSG a ${PAYLOAD_BYTES_MAX + ADDED_BYTES_MAX + 1}\r\n`, "Maximum Payload Violation"],
  ["LMSG a | q 4294967297\r\n", "Maximum Payload Violation"],
  [`PING${"a".repeat(200)}`, "maximum control line exceeded"],
])("%j is refused with %s", (input, error) => {
  expectAtEverySplit(Buffer.from(input), [["error", error]]);
});

test("a line may be exactly as long as the limit, with its verb and its end", () => {
  const subject = "a".repeat(LIMITS.lineBytesMax - "LS+ \r\n".length);
  expectAtEverySplit(Buffer.from(`LS+ ${subject}\r\nLS+ ${subject}a\r\n`), [
    ["interest", subject, "", 1],
    ["error", "maximum control line exceeded"],
  ]);
});

test("the argument of INFO and CONNECT is handed over whole, and +OK is passed over", () => {
  expectAtEverySplit(Buffer.from('INFO {"a": "b c d é"}\n+OK\r\nconnect{}\n'), [
    ["info", ' {"a": "b c d é"}'],
    ["connect", "{}"],
  ]);
});

test("a queue group that is named twice is served once, and one of no weight still has a member", () => {
  expectAtEverySplit(Buffer.from("LMSG a | q r q 0\r\n\r\nLS+ a q 0\r\n"), [
    ["message", "a", "", ["q", "r"], 0, ""],
    ["interest", "a", "q", 1],
  ]);
});

test("a message over max_payload is skipped wherever it is split, and the link goes on", () => {
  const lookalike = "\r\nPONG\r\n".padEnd(LIMITS.maxPayloadBytes + 1, "x");
  expectAtEverySplit(Buffer.from(`LMSG a + r q 101\r\n${lookalike}\r\nLMSG b 0\r\n\r\n`), [
    ["skipped", "a message on a has 101 bytes, and max_payload is 100"],
    ["message", "b", "", [], 0, ""],
  ]);
});

test.each([
  [0, 100, "message"],
  [0, 101, "skipped"],
  [ADDED_BYTES_MAX, 100, "message"],
  [ADDED_BYTES_MAX + 1, 100, "skipped"],
  [ADDED_BYTES_MAX + 100, 0, "message"],
  [1, 101, "skipped"],
])("%i bytes of headers and %i of payload give: %s", (headerBytes, payloadBytes, outcome) => {
  const size = headerBytes + payloadBytes;
  const input = Buffer.from(`HMSG a ${headerBytes} ${size}\r\n${"x".repeat(size)}\r\nPING\r\n`);
  for (const reads of [[input], cutAnywhere(input)])
    expect(parse(reads).map(([name]) => name)).toEqual([outcome, "ping"]);
});

test("the largest message that any server allows is skipped without being gathered", () => {
  const skipped = [];
  const parser = new LeafParser({ onSkipped: (cause) => skipped.push(cause) }, LIMITS, undefined);
  parser.feed(Buffer.from(`LMSG a ${PAYLOAD_BYTES_MAX + ADDED_BYTES_MAX}\r\nxxx`));
  expect([skipped.length, parser.missingBytes]).toEqual([1, 0]);
});

test("text that is not UTF-8 costs its own operation, even if it spells the last subject in Latin-1", () => {
  const latin1 = "LMSG é 1\r\nx\r\nLMSG a é 0\r\n\r\nLMSG a | é 0\r\n\r\nLS+ é\r\nLS+ a é 1\r\nPING\r\n";
  const skipped = ["skipped", "a message has a subject or a queue that is not UTF-8"];
  expectAtEverySplit(Buffer.concat([Buffer.from("LMSG é 0\r\n\r\n"), Buffer.from(latin1, "latin1")]), [
    ["message", "é", "", [], 0, ""],
    skipped,
    skipped,
    skipped,
    ["ping"],
  ]);
});

test("interest in a filter that is not valid is left out", () => {
  expectAtEverySplit(Buffer.from("LS+ a..b\r\nLS+ >.a q 1\r\nLS+ a.>\r\n"), [["interest", "a.>", "", 1]]);
});

test("a message within one read is handed over in place, in one reused object", () => {
  const read = Buffer.from("LMSG a 1\r\nx\r\nLMSG b | q 1\r\ny\r\n");
  const [messages, buffers] = [new Set(), new Set()];
  const onMessage = (each) => void (messages.add(each), buffers.add(each.bytes));
  new LeafParser({ onMessage }, LIMITS, undefined).feed(read);
  expect([messages.size, buffers.size, buffers.has(read)]).toEqual([1, 1, true]);
});
