import fc from "fast-check";
import { expect, test, vi } from "vitest";
import { Row } from "../../src/store/segments/record.js";
import { Filter } from "../../src/streams/index/filter.js";
import { MessageIndex } from "../../src/streams/index/message-index.js";
import { PAGE_SEQUENCES } from "../../src/streams/index/hot-rows.js";

const RUNS = { numRuns: 80 };
const SUBJECTS = ["a.x", "a.y", "b.x", "b.y.z", "c"];
/** What each filter matches, written out so that the model shares no code with the product. */
const FILTERS = new Map([
  [">", SUBJECTS],
  ["a.*", ["a.x", "a.y"]],
  ["*.x", ["a.x", "b.x"]],
  ["b.>", ["b.x", "b.y.z"]],
  ["a.x", ["a.x"]],
  ["c", ["c"]],
  ["absent", []],
]);

const gaps = fc.constantFrom(
  1,
  1,
  1,
  1,
  1,
  2,
  7,
  PAGE_SEQUENCES - 1,
  PAGE_SEQUENCES,
  2 ** 32 - 2,
  2 ** 32 - 1,
  2 ** 33,
);
const scripts = fc.array(
  fc.oneof(
    {
      weight: 3,
      arbitrary: fc.record({ gap: gaps, subject: fc.constantFrom(...SUBJECTS), headerBytes: fc.nat(0xffff) }),
    },
    { weight: 2, arbitrary: fc.record({ remove: fc.nat() }) },
  ),
  { maxLength: 120, size: "max" },
);

function add(index, { sequence, subject, headerBytes = 0 }) {
  const bytes = Buffer.from(subject);
  index.add(
    Object.assign(new Row(), { sequence, bytes, subjectBytes: bytes.length, headerBytes, payloadBytes: 3 }),
  );
}

function remove(index, sequence) {
  const row = new Row();
  index.remove(row, index.read(sequence, row));
}

/** The index after a script, the same messages as a list, and sequences at and beside every one ever added. */
function play(script, subjectsScannedMax = Infinity) {
  const index = new MessageIndex(1, subjectsScannedMax);
  const model = [];
  const probes = new Set([1]);
  let sequence = 0;
  for (const step of script) {
    if (step.remove === undefined) {
      sequence += step.gap;
      model.push({ sequence, subject: step.subject, headerBytes: step.headerBytes });
      add(index, model.at(-1));
      probes
        .add(sequence)
        .add(sequence + 1)
        .add(Math.max(1, sequence - 1));
    } else if (model.length > 0) remove(index, model.splice(step.remove % model.length, 1)[0].sequence);
  }
  return { index, model, probes: [...probes] };
}

test("the index finds and counts messages as a list does", () => {
  const property = fc.property(scripts, (script) => {
    const { index, model, probes } = play(script);
    const all = model.map(({ sequence }) => sequence);
    expect(
      probes.map((at) => [index.has(at), index.next(at), index.previous(at), index.countFrom(at)]),
    ).toEqual(
      probes.map((at) => [
        all.includes(at),
        all.find((sequence) => sequence >= at) ?? 0,
        all.findLast((sequence) => sequence <= at) ?? 0,
        all.filter((sequence) => sequence >= at).length,
      ]),
    );
    const bytes = model.reduce((sum, { subject, headerBytes }) => sum + subject.length + headerBytes + 3, 0);
    expect([index.count, index.first, index.contentBytes]).toEqual([all.length, all[0] ?? 0, bytes]);
  });
  fc.assert(property, RUNS);
});

test("the index describes any run of sequences", () => {
  const property = fc.property(scripts, fc.nat(), fc.nat(), (script, one, other) => {
    const { index, model, probes } = play(script);
    const [first, last] = [one, other].map((at) => probes[at % probes.length]).sort((a, b) => a - b);
    const expected = model.filter(({ sequence }) => sequence >= first && sequence <= last);
    const described = [];
    index.describe(first, last, ({ sequence, headerBytes, bytes, subjectStart, subjectEnd }) =>
      described.push({ sequence, subject: bytes.toString("utf8", subjectStart, subjectEnd), headerBytes }),
    );
    expect(described).toEqual(expected);
    const listed = index
      .rangesIn(first, last)
      .flatMap(([from, to]) => Array.from({ length: to - from + 1 }, (_, at) => from + at));
    expect(listed).toEqual(expected.map(({ sequence }) => sequence));
  });
  fc.assert(property, RUNS);
});

test("a subject's messages are chained in both directions, however far apart", () => {
  const property = fc.property(scripts, (script) => {
    const { index, model } = play(script);
    for (const subject of SUBJECTS) {
      const chain = model.filter((message) => message.subject === subject).map(({ sequence }) => sequence);
      expect(index.subjects.count(index.subjects.find(subject))).toBe(chain.length);
      expect(chain.map((at) => [index.hot.previousOfSubject(at), index.nextOfSubject(at)])).toEqual(
        chain.map((_, at) => [chain[at - 1] ?? 0, chain[at + 1] ?? 0]),
      );
    }
  });
  fc.assert(property, RUNS);
});

test("a filter finds and counts what a scan does", () => {
  const property = fc.property(
    scripts,
    fc.subarray([...FILTERS.keys()], { minLength: 1, maxLength: 3 }),
    fc.constantFrom(1, 3, Infinity),
    (script, subjects, subjectsScannedMax) => {
      const { index, model, probes } = play(script, subjectsScannedMax);
      const filter = new Filter(index, subjects);
      const matches = model.filter(({ subject }) =>
        subjects.some((one) => FILTERS.get(one).includes(subject)),
      );
      const all = matches.map(({ sequence }) => sequence);
      expect(probes.map((at) => [filter.includes(at), filter.next(at), filter.countFrom(at)])).toEqual(
        probes.map((at) => [
          all.includes(at),
          all.find((sequence) => sequence >= at) ?? 0,
          all.filter((sequence) => sequence >= at).length,
        ]),
      );
      const lasts = new Map(matches.map(({ subject, sequence }) => [subject, sequence]));
      expect([...filter.lastOfEachSubject()]).toEqual([...lasts.values()].sort((a, b) => a - b));
      expect(filter.last()).toBe(all.at(-1) ?? 0);
    },
  );
  fc.assert(property, { numRuns: 200 });
});

test("a filter takes a stored subject exactly when it takes the text that a client is sent", () => {
  const texts = ["a", "é", "Ã©", "😀", "\ufffd", "*a", "a>"];
  const broken = [[0xc3], [0xf0, 0x9f], [0xed, 0xa0, 0xbd]];
  const tokens = fc.constantFrom(
    ...[...texts, ...broken].map((token) => Buffer.from(token).toString("latin1")),
  );
  const wanted = fc.constantFrom(...texts, "\ud83d", "*", "*");
  const sizes = { minLength: 1, maxLength: 2 };
  const property = fc.property(
    fc.array(tokens, sizes),
    fc.array(wanted, sizes),
    fc.boolean(),
    (stored, asked, isOpen) => {
      const index = new MessageIndex(1);
      const subject = Buffer.from(stored.join("."), "latin1");
      add(index, { sequence: 1, subject });
      const filter = Filter.of(index, [...asked, ...(isOpen ? [">"] : [])].join("."));
      const count = Number(filter.takes(subject.toString()));
      expect([Number(filter.includes(1)), filter.countFrom(1), filter.next(1)]).toEqual([
        count,
        count,
        count,
      ]);
    },
  );
  fc.assert(property, { numRuns: 3000 });
});

test("full pages that are thinned to a few survivors still find them", () => {
  const index = new MessageIndex(1);
  const last = 3 * PAGE_SEQUENCES;
  for (let sequence = 1; sequence <= last; sequence++)
    add(index, { sequence, subject: sequence % 5000 === 0 ? "a.x" : "c" });
  expect(index.rangesIn(2, last - 1)).toEqual([[2, last - 1]]);
  expect([1, 5001, 10_001].map((from) => Filter.of(index, "a.*").next(from))).toEqual([5000, 10_000, 0]);

  for (let sequence = 1; sequence <= last; sequence++) if (sequence % 5000 !== 0) remove(index, sequence);
  expect(index.rangesIn(1, last)).toEqual([
    [5000, 5000],
    [10_000, 10_000],
  ]);
  expect([index.first, index.countFrom(5001), index.subjects.size]).toEqual([5000, 1, 1]);
});

test("a wildcard finds its subjects as they come and go, however long or odd they are", () => {
  const subjects = fc.array(fc.constantFrom("a", "b", "ab", "é", "*a"), { minLength: 1, maxLength: 3 });
  const long = subjects.map((tokens) => [...Array(15).fill("a"), ...tokens]);
  const steps = fc.array(fc.oneof(subjects, long, fc.nat()), { maxLength: 200, size: "max" });
  const property = fc.property(steps, fc.oneof(subjects, long), fc.nat(), (script, asked, wild) => {
    const index = new MessageIndex(wild, 2);
    const tokens = asked.map((token, at) => ((wild >> at) & 1 ? "*" : token));
    const filter = Filter.of(index, [...tokens, ...(wild % 5 === 0 ? [">"] : [])].join("."));
    const model = [];
    for (const [at, step] of script.entries()) {
      if (Array.isArray(step))
        add(index, model[model.push({ sequence: at + 1, subject: step.join(".") }) - 1]);
      else if (model.length > 0) remove(index, model.splice(step % model.length, 1)[0].sequence);
      const expected = new Set(
        model.map(({ subject }) => subject).filter((subject) => filter.takes(subject)),
      );
      const found = filter.subjectIds().map((id) => index.subjects.decode(id));
      if (found.length !== expected.size || !found.every((subject) => expected.has(subject))) return false;
    }
    return true;
  });
  fc.assert(property, { numRuns: 300 });
});

test.each([
  ["event.77.*", 2],
  ["*.77.paid", 1],
  ["*.*.lost", 0],
  ["event.>", 20_000],
])(
  "%s looks at no more than a few of 20,000 subjects, also after half have gone and come",
  (subject, count) => {
    const index = new MessageIndex(1, 100);
    const subjectAt = (at) => `event.${at >> 1}.${at % 2 === 0 ? "made" : "paid"}`;
    for (let at = 0; at < 20_000; at++) add(index, { sequence: at + 1, subject: subjectAt(at) });
    for (let at = 0; at < 10_000; at++) remove(index, at + 1);
    for (let at = 0; at < 10_000; at++) add(index, { sequence: at + 20_001, subject: subjectAt(at) });
    const spell = vi.spyOn(index.subjects, "spell");
    const filter = Filter.of(index, subject);
    expect([filter.countFrom(1), filter.last() > 0, filter.next(1) > 0]).toEqual([
      count,
      count > 0,
      count > 0,
    ]);
    expect(spell.mock.calls.length).toBeLessThan(20);
  },
);
