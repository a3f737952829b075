import fc from "fast-check";
import { expect, test } from "vitest";
import { Block } from "../../src/store/segments/block.js";
import { Row, writeStamped } from "../../src/store/segments/record.js";
import { ByteWriter } from "../../src/support/bytes.js";

const additions = fc.array(fc.record({ gap: fc.constantFrom(0, 0, 0, 1, 5), bytes: fc.nat(400) }), {
  maxLength: 30,
});
const steps = fc.oneof(
  { weight: 2, arbitrary: fc.tuple(fc.constant("append"), additions) },
  { weight: 4, arbitrary: fc.tuple(fc.constant("seek"), fc.nat()) },
  { weight: 4, arbitrary: fc.tuple(fc.constant("readOn"), fc.nat(8)) },
  fc.tuple(fc.constant("repeat")),
  fc.tuple(fc.constant("shrink"), fc.integer({ min: 2, max: 5 })),
  fc.tuple(fc.constant("evict")),
);

/** A block beside a map of what it holds, and the steps that change or search both. */
function modelled(first: number) {
  const block = new Block(first, first - 1);
  const payloads = new Map<number, string>();
  const row = new Row();
  let writer = new ByteWriter();
  let records = writer.view();
  let asked = first;

  function find(sequence: number) {
    const found = block.find(records, (asked = sequence), row);
    const payload = payloads.get(sequence);
    expect(
      found && [found.sequence, found.subject, found.bytes.toString("utf8", found.start, found.end)],
    ).toEqual(payload === undefined ? undefined : [sequence, `s.${sequence % 3}`, payload]);
  }

  return {
    append(messages) {
      for (const { gap, bytes: length } of messages) {
        const sequence = (block.last += 1 + gap);
        const bytes = Buffer.alloc(length, `<${sequence}>`);
        const content = { subject: `s.${sequence % 3}`, bytes, start: 0, end: length, headerBytes: 0 };
        writeStamped(writer, { sequence, seconds: 1, nanoseconds: 0, ...content });
        payloads.set(sequence, String(bytes));
      }
      records = writer.view();
    },
    seek: (place) => find(first + (place % (block.last - first + 3))),
    readOn(count) {
      for (let left = count; left > 0; left--) find(asked + 1);
    },
    repeat: () => find(asked),
    shrink(divisor) {
      for (const sequence of payloads.keys()) if (sequence % divisor === 0) payloads.delete(sequence);
      block.shrink(records, payloads);
      records = block.records;
      writer = new ByteWriter().raw(records);
    },
    evict() {
      block.evict();
      records = Buffer.from(records);
    },
    findAll() {
      for (let sequence = block.last + 1; sequence >= first; sequence--) find(sequence);
      for (let sequence = first; sequence <= block.last + 1; sequence++) find(sequence);
    },
  };
}

test("a block finds just what it holds, in any order, as it grows, shrinks and is read in again", () => {
  const scripts = fc.array(steps, { maxLength: 40, size: "max" });
  const property = fc.property(fc.constantFrom(1, 2 ** 40), additions, scripts, (first, initial, script) => {
    const model = modelled(first);
    model.append(initial);
    for (const [step, argument] of script) model[step](argument);
    model.findAll();
  });
  fc.assert(property, { numRuns: 300 });
});
