import fc from "fast-check";
import { expect, test } from "vitest";
import {
  DUE,
  EXHAUSTED,
  LEASED,
  NONE,
  Pending,
  SETTLED,
} from "../../src/streams/machine/consumer/pending.js";
import { Duplicates } from "../../src/streams/machine/duplicates.js";
import { SequenceBitmap } from "../../src/support/sequence-bitmap.js";
import { ByteTable } from "../../src/support/byte-table.js";
import { ByteReader, ByteWriter } from "../../src/support/bytes.js";

const RUNS = { numRuns: 60 };
const steps = (step) => fc.array(step, { maxLength: 200, size: "max" });
/** Few enough to repeat, of lengths on both sides of the arena's grain, the empty one included. */
const keys = fc.nat(80).map((number) => String(number).repeat(number % 13));

/** The key in the middle of other bytes. */
function embedded(key) {
  return [Buffer.from(`<${key}>`), 1, 1 + key.length];
}

test("a byte table agrees with a Map", () => {
  const property = fc.property(fc.integer(), steps(fc.tuple(keys, fc.boolean())), (seed, script) => {
    const table = new ByteTable(seed);
    const model = new Map();
    for (const [key, releases] of script) {
      expect(table.find(...embedded(key))).toBe(model.get(key) ?? 0);
      if (releases && model.has(key)) {
        table.release(model.get(key));
        model.delete(key);
      } else model.set(key, table.intern(...embedded(key)));
    }
    const textOf = (id) =>
      table.bytesOf(id).toString("utf8", table.startOf(id), table.startOf(id) + table.lengthOf(id));
    expect([...model.values()].map(textOf)).toEqual([...model.keys()]);
    expect([...model.keys()].map((key) => table.find(...embedded(key)))).toEqual([...model.values()]);
    expect(table.size).toBe(model.size);
  });
  fc.assert(property, RUNS);
});

test("a byte table whose keys come and go stays the same size", () => {
  const table = new ByteTable(1);
  for (let number = 0; number < 10_000; number++) table.release(table.intern(...embedded(`key-${number}`)));
  expect([table.idLimit, table.bytesOf(1).length < 64]).toEqual([2, true]);
});

test("a byte table finds every key while it grows through many chunks, with keys leaving meanwhile", () => {
  const table = new ByteTable(7);
  const keyOf = (number) => embedded(`${number}`.padEnd(number % 1000 === 0 ? 60_000 : number % 40, "."));
  const ids = [];
  for (let number = 0; number < 40_000; number++) {
    ids.push(table.intern(...keyOf(number)));
    if (number % 3 !== 0) continue;
    table.release(ids[number / 3]);
    ids[number / 3] = 0;
  }
  const keys = ids.map((_, number) => keyOf(number));
  expect(keys.filter((key, number) => table.find(...key) !== ids[number])).toEqual([]);

  let at = 0;
  const bounds = Uint32Array.from(keys.flatMap(([bytes]) => [at + 1, (at += bytes.length) - 1]));
  expect(table.findAll(Buffer.concat(keys.map(([bytes]) => bytes)), bounds).join()).toBe(ids.join());
});

test("keys that come in the order they were given are found as far as they are still there", () => {
  const table = new ByteTable(7);
  for (const key of ["a", "b", "c", "d"]) table.intern(...embedded(key));
  table.release(3);
  const found = table.findAll(Buffer.from("abcde"), Uint32Array.of(0, 1, 1, 2, 2, 3, 3, 4, 4, 5));
  expect([...found]).toEqual([1, 2, 0, 4, 0]);
});

test("the duplicate window agrees with a list", () => {
  const property = fc.property(fc.nat(100), steps(fc.tuple(keys, fc.nat(5))), (windowMs, script) => {
    const duplicates = new Duplicates(1);
    let model = [];
    let nowMs = 0;
    for (const [at, [key, elapsedMs]] of script.entries()) {
      nowMs += elapsedMs;
      duplicates.expireThrough(nowMs - windowMs);
      model = model.filter(({ timeMs }) => timeMs > nowMs - windowMs);
      const original = model.find((held) => held.key === key);
      expect([duplicates.find(...embedded(key)), duplicates.size, duplicates.oldestSequence]).toEqual([
        original?.sequence ?? 0,
        model.length,
        model[0]?.sequence ?? Infinity,
      ]);
      duplicates.append(...embedded(key), at + 1, nowMs);
      if (original === undefined) model.push({ key, sequence: at + 1, timeMs: nowMs });
    }
  });
  fc.assert(property, RUNS);
});

test("a large duplicate window that expires at once can be used again", () => {
  const duplicates = new Duplicates(1);
  for (let sequence = 1; sequence <= 5000; sequence++)
    duplicates.append(...embedded(`${sequence}`), sequence, 1);
  duplicates.expireThrough(1);
  duplicates.append(...embedded("7"), 5001, 2);
  expect([duplicates.find(...embedded("7")), duplicates.find(...embedded("8")), duplicates.size]).toEqual([
    5001, 0, 1,
  ]);
});

test("pending deliveries agree with a list, and come back from their encoding", () => {
  const actions = fc.constantFrom(
    "add",
    "add",
    "add",
    "redeliver",
    "reload",
    DUE,
    EXHAUSTED,
    SETTLED,
    SETTLED,
  );
  const property = fc.property(steps(fc.tuple(actions, fc.nat(1000))), (script) => {
    let pending = new Pending();
    let model = [];
    let last = 2 ** 32 - 50;
    for (const [at, [action, number]] of script.entries()) {
      const chosen = model[number % model.length];
      if (action === "add") {
        last += 1 + (number % 3);
        model.push({
          sequence: last,
          consumerSequence: at,
          deliveries: 1,
          deadlineMs: number,
          state: LEASED,
        });
        pending.add(last, at, 1, number);
      } else if (action === "reload") pending = reloaded(pending);
      else if (chosen !== undefined && chosen.state !== EXHAUSTED) change(pending, chosen, action, number);
      model = model.filter(({ state }) => state !== SETTLED);
      expect(JSON.stringify(summaryOf(pending))).toBe(JSON.stringify(expectedOf(model)));
      if (chosen?.state === SETTLED) expect(pending.find(chosen.sequence)).toBe(NONE);
    }
    const deadlines = model.filter(({ state }) => state === LEASED).map(({ deadlineMs }) => deadlineMs);
    expect(pending.deadlineBoundMs).toBeLessThanOrEqual(Math.min(...deadlines));
    expect(pending.tightenDeadline()).toBe(Math.min(...deadlines));
  });
  fc.assert(property, RUNS);
});

function change(pending, held, action, deadlineMs) {
  const row = pending.find(held.sequence);
  if (action === "redeliver") {
    Object.assign(held, { deliveries: held.deliveries + 1, deadlineMs, state: LEASED });
    pending.countDelivery(row);
    pending.lease(row, deadlineMs);
  } else {
    held.state = action;
    pending.setState(row, action);
  }
}

function reloaded(pending) {
  const writer = new ByteWriter();
  pending.encode(writer);
  const copy = new Pending();
  copy.decode(new ByteReader(writer.view()));
  return copy;
}

function summaryOf(pending) {
  const rows = [];
  pending.forEach((row) =>
    rows.push({
      sequence: pending.sequence(row),
      consumerSequence: pending.consumerSequence(row),
      deliveries: pending.deliveries(row),
      deadlineMs: pending.deadlineMs(row),
      state: pending.state(row),
    }),
  );
  const firsts = [pending.first(), pending.firstAwaited(), pending.firstDue()];
  return {
    rows,
    firsts: firsts.map((row) => (row === NONE ? undefined : pending.sequence(row))),
    counts: [pending.size, pending.awaitedCount, pending.dueCount, pending.redeliveredCount],
  };
}

function expectedOf(rows) {
  const lists = [
    rows,
    rows.filter(({ state }) => state !== EXHAUSTED),
    rows.filter(({ state }) => state === DUE),
  ];
  return {
    rows,
    firsts: lists.map((list) => list[0]?.sequence),
    counts: [...lists, rows.filter(({ deliveries }) => deliveries > 1)].map((list) => list.length),
  };
}

test("a bitmap of sequences answers as a list does", () => {
  const base = 2 ** 40 + 5;
  const appended = fc.record({
    gap: fc.constantFrom(0, 0, 1, 31, 32, 70),
    length: fc.integer({ min: 1, max: 70 }),
  });
  const steps = fc.array(fc.oneof(appended, fc.nat(), fc.constant(0)), { maxLength: 30 });
  const property = fc.property(steps, fc.nat(40), (script, spare) => {
    const span = script.reduce((sum, { gap = 0, length = 0 }) => sum + gap + length, 0);
    const bitmap = new SequenceBitmap(base, base + span - 1 + spare);
    const model = [];
    let next = base;
    for (const step of script) {
      if (typeof step === "object") {
        next += step.gap;
        bitmap.append(next, next + step.length - 1);
        for (let left = step.length; left > 0; left--) model.push(next++);
      } else if (model.length > 0) bitmap.delete(model.splice(step % model.length, 1)[0]);
    }
    const probes = Array.from({ length: span + 3 }, (_, at) => base - 1 + at);
    const listed = [];
    bitmap.forEachRange(base + 1, next - 2, (first, last) => {
      for (let at = first; at <= last; at++) listed.push(at);
    });
    expect(listed).toEqual(model.filter((at) => at > base && at <= next - 2));
    expect(
      probes.map((at) => [bitmap.has(at), bitmap.next(at), bitmap.previous(at), bitmap.countFrom(at)].join()),
    ).toEqual(
      probes.map((at) => {
        const later = model.filter((each) => each >= at);
        return [
          later[0] === at,
          later[0] ?? 0,
          model.findLast((each) => each <= at) ?? 0,
          later.length,
        ].join();
      }),
    );
  });
  fc.assert(property, { numRuns: 100 });
});
