import fc from "fast-check";
import { expect, test } from "vitest";
import {
  decodeMembership,
  decodeMessage,
  encodeMembership,
  encodeMessage,
  MalformedError,
} from "../../src/raft/codec.js";

const envelope = { from: "a", to: "b", term: 300 };
const position = { index: 2 ** 40, term: 127 };
const membership = { voters: ["a", "nœud"], learners: ["__proto__"] };
const append = {
  ...envelope,
  kind: "append",
  sequence: 128,
  previous: position,
  commitIndex: 7,
  cure: { amnesia: Number.MAX_SAFE_INTEGER, index: 9 },
  entries: [
    { index: position.index + 1, term: 127, kind: "command", data: Buffer.from("payload") },
    { index: position.index + 2, term: 300, kind: "empty", data: Buffer.of() },
    { index: position.index + 3, term: 300, kind: "membership", data: encodeMembership(membership) },
  ],
};
const accepted = {
  ...envelope,
  kind: "accepted",
  sequence: 1,
  amnesia: 2,
  receivedIndex: 5,
  savedIndex: 4,
  commitIndex: 3,
};
const messages = [
  append,
  { ...append, entries: [], cure: null },
  accepted,
  { ...envelope, kind: "rejected", sequence: 1, amnesia: 0, hint: position },
  { ...envelope, kind: "preVote", last: position },
  { ...envelope, kind: "vote", last: position },
  { ...envelope, kind: "preVoteReply", granted: true },
  { ...envelope, kind: "voteReply", granted: false },
  { ...envelope, kind: "leaderless" },
  { ...envelope, kind: "takeOver" },
];
const encode = (message) => Buffer.concat(encodeMessage(message));
const decode = (bytes) => decodeMessage(bytes, "a", "b");
const withEntry = (fields) => encode({ ...append, entries: [{ ...append.entries[0], ...fields }] });

test.each(messages)("$kind comes back as it was, and not when cut short or lengthened", (message) => {
  const bytes = encode(message);
  expect(decode(bytes)).toEqual(message);
  for (let length = 0; length < bytes.length; length++) {
    expect(() => decode(bytes.subarray(0, length))).toThrow(MalformedError);
  }
  expect(() => decode(Buffer.concat([bytes, Buffer.of(0)]))).toThrow(MalformedError);
});

test("entry data is a view of the input", () => {
  const bytes = encode(append);
  const { entries } = decode(bytes);
  bytes.write("P", bytes.indexOf("payload"));
  expect(entries[0].data.toString()).toBe("Payload");
});

test.each([
  ["an unknown kind", Buffer.of(99, 1)],
  ["a number beyond 2^53", Buffer.of(7, 255, 255, 255, 255, 255, 255, 255, 127)],
  ["a flag of 2", Buffer.of(6, 1, 2)],
  ["terms that fall", withEntry({ term: 1 })],
  ["an entry newer than its sender", withEntry({ term: 301 })],
  ["a membership entry that is none", withEntry({ kind: "membership" })],
  ["more saved than received", encode({ ...accepted, savedIndex: 6 })],
])("%s is rejected", (_name, bytes) => {
  expect(() => decode(bytes)).toThrow(MalformedError);
});

test("a changed byte gives a message or a MalformedError, and nothing else", () => {
  const property = fc.property(fc.constantFrom(...messages), fc.nat(), fc.nat(255), (message, at, byte) => {
    const bytes = encode(message);
    bytes[at % bytes.length] = byte;
    try {
      return decode(bytes).from === "a";
    } catch (error) {
      return error instanceof MalformedError;
    }
  });
  fc.assert(property, { seed: 1, numRuns: 2000 });
});

test("a membership comes back as it was, unless it names a member twice", () => {
  expect(decodeMembership(encodeMembership(membership))).toEqual(membership);
  expect(() => decodeMembership(encodeMembership({ voters: ["a"], learners: ["a"] }))).toThrow(
    MalformedError,
  );
});

test("large entries are not copied, wherever they lie in an append", () => {
  const data = Buffer.alloc(1 << 20, "large");
  const entries = [data, Buffer.from("small"), data].map((each, at) => ({
    ...append.entries[0],
    index: append.previous.index + 1 + at,
    data: each,
  }));
  const parts = encodeMessage({ ...append, entries });
  expect(parts.filter((part) => part === data)).toHaveLength(2);
  const decoded = decode(Buffer.concat(parts)).entries;
  expect(decoded.map((entry, at) => entry.data.equals(entries[at].data))).toEqual([true, true, true]);
});
