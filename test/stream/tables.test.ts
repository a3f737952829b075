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
