import { expect, test } from "vitest";
import { FileChecker, filesNamedBy, planCatchUp } from "../../src/store/checkpoint-files.js";
import { encodeFrame, fileHeader, twinSalt } from "../../src/store/frames.js";
import { World } from "../sim/platform/index.js";
import { decodeSegmentRecord, encodeSegmentRecord } from "../../src/store/segments/segment.js";

function segment(digit, ...live) {
  return [
    `segment/${digit.repeat(16)}`,
    encodeSegmentRecord({ length: 100, damaged: false, index: [], live }),
  ];
}

test("a replica's own segment keeps every message where the source's segments end elsewhere", () => {
  const own = new Map([segment("1", [1, 10])]);
  const theirs = new Map([segment("2", [2, 4]), segment("3", [5, 7], [9, 12])]);
  const { records, fetch } = planCatchUp(2, own, theirs, "theirs");
  const liveIn = (record) => decodeSegmentRecord(record).live.map((range) => range.join("-"));
  expect([...records.values()].map(liveIn)).toEqual([["2-7", "9-10"]]);
  expect(fetch.map(({ record }) => liveIn(record))).toEqual([["11-12"]]);
});

const BODIES = ["first", "", "a third that is longer than any header"].map((text) => Buffer.from(text));
const [NAMED] = filesNamedBy(2, new Map([segment("1", [1, 3])]));
const FILE = Buffer.concat([
  fileHeader("segment"),
  ...BODIES.flatMap((body) => encodeFrame(NAMED.salt, [body])),
]);

function check(bytes, pageBytes) {
  const checker = new FileChecker({ ...NAMED, length: bytes.length });
  const bodies = [];
  for (let at = 0; at < bytes.length; at += pageBytes) {
    const found = checker.push(bytes.subarray(at, at + pageBytes));
    if (found === undefined) return undefined;
    bodies.push(...found.map(({ body }) => body));
  }
  return bodies;
}

test("a file is checked in pages of any size", () => {
  for (let pageBytes = 1; pageBytes <= FILE.length; pageBytes++)
    expect(check(FILE, pageBytes)).toEqual(BODIES);
});

test("under a twin salt a frame differs only by that salt", () => {
  const { random } = new World(1).machine("a").boot();
  const twin = twinSalt(NAMED.salt, random);
  const rest = (salt) => Buffer.concat(encodeFrame(salt, [BODIES[2]])).subarray(salt.length);
  expect(twin).not.toEqual(NAMED.salt);
  expect(rest(twin)).toEqual(rest(NAMED.salt));
});

test("a change to any byte fails the check, and so does an end inside a frame", () => {
  for (let at = 0; at < FILE.length; at++)
    expect(check(Buffer.from(FILE).fill(FILE[at] ^ 1, at, at + 1), 7)).toBeUndefined();
  for (let cut = 1; cut < BODIES[2].length + 16; cut++)
    expect(check(FILE.subarray(0, -cut), 7)).toBeUndefined();
});
