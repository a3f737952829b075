import { expect, test } from "vitest";
import { planCatchUp } from "../../src/store/checkpoint-files.js";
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
