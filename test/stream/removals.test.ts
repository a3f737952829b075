// The machine's slices, against the same machine without them, which is how a log of format 1 is applied.
import { expect, test } from "vitest";
import { positionOf } from "../../src/streams/features/backup/machine.js";
import { MessageIndex } from "../../src/streams/index/message-index.js";
import { writeStreamCommand } from "../../src/streams/machine/commands.js";
import { Duplicates } from "../../src/streams/machine/duplicates.js";
import { applyStreamBatch } from "../../src/streams/machine/machine.js";
import { Messages } from "../../src/streams/machine/messages.js";
import { Postponed } from "../../src/streams/machine/postponement.js";
import { RemovalQueue } from "../../src/streams/machine/removal-queue.js";
import { recordLoss } from "../../src/streams/machine/retention.js";
import { MachineState } from "../../src/streams/machine/state.js";
import { ByteWriter } from "../../src/support/bytes.js";
import { range } from "../durability/bench.js";
import { outgoing } from "../sim/client/visitor.js";
import { World } from "../sim/platform/index.js";
import { CONFIG as PLAIN_CONFIG } from "./checkpointed.js";

const SLICE = 8;
const CONFIG = {
  ...PLAIN_CONFIG,
  allow_rollup_hdrs: true,
  allow_msg_schedules: true,
};

class Stream {
  state: MachineState;
  mostRemovedAtOnce = 0;
  sliceCount = 0;
  #removedCount = 0;

  constructor(slice?: number) {
    const payloads = { append() {}, remove: () => this.#removedCount++, removeAll() {} };
    const messages = new Messages(new MessageIndex(slice ?? 0), payloads, "file");
    this.state = new MachineState(CONFIG, messages, new Duplicates(1), undefined);
    if (slice !== undefined) this.apply({ kind: "setSlice", slice });
  }

  apply(command) {
    const writer = new ByteWriter();
    writeStreamCommand(writer, command);
    this.#removedCount = 0;
    const batch = { timeMicroseconds: 1e12, markIndex: 0, mark: 0, count: 1, commands: writer.view() };
    const [outcome] = applyStreamBatch(this.state, batch);
    this.mostRemovedAtOnce = Math.max(this.mostRemovedAtOnce, this.#removedCount);
    return outcome;
  }

  /** Each slice goes on from what a checkpoint holds of the queue. */
  slice() {
    const [records, removals] = [this.records, new RemovalQueue()];
    this.state.removals.freeze(records);
    removals.restore(records);
    Object.assign(this.state, { removals });
    this.sliceCount++;
    this.purgedCount = this.apply({ kind: "removeSlice", size: removals.slice }) ?? this.purgedCount;
  }

  records = new Map();
  purgedCount;

  finish() {
    while (this.state.removals.isActive) this.slice();
  }

  /** As a leader does. */
  submit(command) {
    const outcome = this.apply(command);
    if (!(outcome instanceof Postponed)) return outcome;
    this.finish();
    this.apply({ kind: "resume" });
    return this.apply(command);
  }

  get sequences() {
    return this.state.messages.index.rangesIn(1, 1e9).flatMap(([first, last]) => range(first, last));
  }

  describe() {
    const { consumers, messages, lostRanges, lostBytes } = this.state;
    const positions = Array.from(consumers.all(), (consumer) => ({
      ...consumer.progress(),
      unacknowledged: positionOf(consumer).unacknowledged,
      pendingCount: consumer.pendingCount,
    }));
    return { sequences: this.sequences, bytes: messages.bytes, lostRanges, lostBytes, positions };
  }
}

let version = 0;
const configure = (settings) => ({
  kind: "configure",
  version: ++version,
  config: { ...CONFIG, ...settings },
});
const purge = (request) => ({ kind: "purge", request });
const deliver = (consumer, messages) => ({
  kind: "deliver",
  consumer,
  limits: { messages, bytes: Infinity, softBytes: Infinity },
});

function publish(subject, fields = {}, size = 1) {
  const { headerBlock } = outgoing(subject, fields);
  const bytes = Buffer.concat([headerBlock, Buffer.alloc(size)]);
  const message = { subject, bytes, start: 0, end: bytes.length, headerBytes: headerBlock.length };
  return { kind: "publish", message };
}

function put(consumer, settings = {}) {
  const config = { name: `c${consumer}`, deliver_policy: "all", ack_policy: "explicit", max_deliver: -1 };
  return {
    kind: "putConsumer",
    consumer,
    config: { ...config, ack_wait: 10n ** 15n, ...settings },
    keepsPending: true,
  };
}

/** Odd sequences are on `s.hot`, and the others on 50 subjects. */
const history = range(1, 400).map((at) => publish(at % 2 === 1 ? "s.hot" : `s.cold.${at % 100}`));
const interest = () => configure({ retention: "interest" });
const keeper = () => [interest(), put(1, { filter_subject: "s.cold.*" })];
const schedule = publish("s.hot", { "Nats-Schedule": "@every 1h", "Nats-Rollup": "sub" });

const CASES = {
  "a lower max_msgs": [() => [], () => configure({ max_msgs: 10 })],
  "a lower max_bytes": [() => [], () => configure({ max_bytes: 500 })],
  "a lower max_msgs_per_subject": [() => [], () => configure({ max_msgs_per_subject: 1 })],
  "a roll-up of a subject": [() => [], () => publish("s.hot", { "Nats-Rollup": "sub" })],
  "a roll-up of all": [() => [], () => publish("s.hot", { "Nats-Rollup": "all" })],
  "a schedule": [() => [], () => schedule],
  "a large message": [() => [configure({ max_bytes: 20_000 })], () => publish("s.big", {}, 19_000)],
  "a loss": [() => [], () => ({ kind: "lose", range: [20, 380] })],
  "a purge below a sequence": [() => [], () => purge({ below: 390 })],
  "a purge that keeps some": [() => [], () => purge({ keep: 7 })],
  "a purge of a subject": [() => [], () => purge({ filter: "s.hot", keep: 3 })],
  "a purge by wildcard": [() => [], () => purge({ filter: "s.cold.*", keep: 3 })],
  "a change to interest": [() => [], interest],
  "a deleted consumer": [keeper, () => ({ kind: "deleteConsumer", consumer: 1 })],
  "a reset consumer": [keeper, () => ({ kind: "resetConsumer", consumer: 1, sequence: 390 })],
  "a new filter": [keeper, () => put(1, { filter_subject: "s.cold.2" })],
};

test.each(Object.entries(CASES))("%s goes in slices, to the same end", (_, [prepare, remove]) => {
  const [whole, sliced] = [new Stream(), new Stream(SLICE)];
  const before = [
    ...prepare(),
    put(2, { filter_subject: "s.hot" }),
    ...history,
    deliver(1, 5),
    deliver(2, 5),
  ];
  const [removal, meanwhile] = [remove(), range(1, 20).map((at) => publish(at % 2 ? "s.hot" : "s.new"))];
  for (const command of before) for (const stream of [whole, sliced]) stream.apply(command);

  const outcome = whole.apply(removal);
  const begun = sliced.apply(removal);
  for (const command of meanwhile) {
    expect(sliced.apply(command)).toBe(whole.apply(command));
    sliced.slice();
  }
  sliced.finish();
  expect(begun ?? (removal.kind === "purge" ? sliced.purgedCount : undefined)).toBe(outcome);
  expect(sliced.describe()).toEqual(whole.describe());
  expect(whole.mostRemovedAtOnce).toBeGreaterThan(10 * SLICE);
  expect(sliced.mostRemovedAtOnce).toBeLessThanOrEqual(SLICE);
});

test.each(range(1, 24))(
  "random commands have the outcomes that they have without slices: seed %i",
  (seed) => {
    const { random } = new World(seed);
    const [whole, sliced] = [new Stream(), new Stream(random.integer(1, 6))];
    const retention = random.pick(["limits", "interest"]);
    const subject = () => `s.${random.pick(["a", "b"])}.${random.integer(1, 4)}`;
    const filter = () => random.pick([undefined, subject(), "s.a.*", "s.*.1"]);
    const any = () => random.integer(1, whole.state.messages.lastSequence + 1);
    const maybe = (min, max) => (random.chance(0.3) ? random.integer(min, max) : -1);
    const consumer = () => random.integer(1, 3);
    const limits = () =>
      configure({
        retention,
        discard: random.pick(["old", "old", "new"]),
        discard_new_per_subject: false,
        max_msgs: maybe(1, 60),
        max_bytes: maybe(600, 4000),
        max_msgs_per_subject: maybe(1, 10),
      });
    const expecting = (on) => {
      const { subjects } = whole.state.messages.index;
      return publish(on, { "Nats-Expected-Last-Subject-Sequence": `${subjects.last(subjects.find(on))}` });
    };
    // A new filter begins at the cursor, and in subject order it is a matter of timing how far that has run ahead.
    const putAny = (id) =>
      put(id, id === 3 ? { metadata: { "holdfast.order": "subject" } } : { filter_subject: filter() });
    const ack = (id) => {
      const holder = whole.state.consumers.get(id);
      const sequence = (holder && positionOf(holder).unacknowledged[0]?.[0]) ?? any();
      return { kind: "acknowledge", consumer: id, ack: { kind: "ack", sequence } };
    };
    const draws = [
      [120, () => publish(subject(), {}, random.chance(0.05) ? 500 : 1)],
      [2, () => publish(subject(), { "Nats-Rollup": random.pick(["sub", "sub", "all"]) })],
      [3, () => expecting(subject())],
      [
        3,
        () =>
          purge({ filter: filter(), ...random.pick([{}, { below: any() }, { keep: random.integer(1, 9) }]) }),
      ],
      [3, limits],
      [4, () => putAny(consumer())],
      [3, () => deliver(consumer(), 4)],
      [6, () => ack(consumer())],
      [1, () => ({ kind: "deleteConsumer", consumer: consumer() })],
      [1, () => ({ kind: "resetConsumer", consumer: consumer(), sequence: any() })],
      [1, () => ({ kind: "resetConsumer", consumer: random.integer(1, 2), sequence: 0 })],
      [1, () => ({ kind: "deleteMessage", sequence: any() })],
      [1, () => ({ kind: "lose", range: [any(), any()].sort((a, b) => a - b) })],
    ];

    for (const command of [limits(), putAny(1)]) for (const stream of [whole, sliced]) stream.apply(command);
    for (let step = 0; step < 1500; step++) {
      const command = random.weighted(draws)();
      // A leader asks for no delivery during a removal, and an ack that frees a message may count as having come first.
      const frees = command.kind === "acknowledge" && retention === "interest";
      if (command.kind === "deliver" || frees || random.chance(0.02)) {
        sliced.finish();
        expect(sliced.describe()).toEqual(whole.describe());
      } else if (sliced.state.removals.isActive && random.chance(0.5)) sliced.slice();
      const [outcome, wanted] = [sliced.submit(command), whole.apply(command)];
      if (command.kind === "deliver") expect(outcome.deliveries).toEqual(wanted.deliveries);
      else if (command.kind !== "purge" || outcome !== undefined) expect(outcome).toEqual(wanted);
    }
    expect(sliced.sliceCount).toBeGreaterThan(10);
  },
);

function filled(...commands) {
  const stream = new Stream(SLICE);
  for (const command of [...commands, ...history]) stream.apply(command);
  return stream;
}

test("a cancelled schedule's subject goes in slices", () => {
  const stream = filled();
  stream.state.schedules.add(399, 0);
  stream.apply(publish("s.other", { "Nats-Scheduler": "s.hot", "Nats-Schedule-Next": "purge" }));
  stream.finish();
  expect([stream.sequences.length, stream.mostRemovedAtOnce]).toEqual([201, SLICE]);
});

test("what follows a postponed command is postponed, even once the removal has ended", () => {
  const stream = filled();
  stream.apply(purge({ filter: "s.hot" }));
  expect(stream.apply(publish("s.new"))).toBe(401);
  expect(stream.apply(publish("s.hot", { "Nats-Expected-Last-Subject-Sequence": "0" }))).toBeInstanceOf(
    Postponed,
  );
  stream.finish();
  expect(stream.apply(publish("s.new"))).toBeInstanceOf(Postponed);
  stream.apply({ kind: "resume" });
  expect(stream.apply(publish("s.hot", { "Nats-Expected-Last-Subject-Sequence": "0" }))).toBe(402);
});

test("nothing is delivered during a removal", () => {
  const stream = filled(put(1));
  stream.apply(purge({ keep: 1 }));
  expect(stream.apply(deliver(1, 5)).deliveries).toEqual([]);
  stream.finish();
  expect(stream.apply(deliver(1, 5)).deliveries).toMatchObject([{ sequence: 400 }]);
});

test("an ack that takes one of a purge's messages costs none of those that it keeps", () => {
  const stream = filled(configure({ retention: "workqueue" }), put(1));
  stream.apply(deliver(1, 300));
  stream.apply(purge({ keep: 5 }));
  stream.apply({ kind: "acknowledge", consumer: 1, ack: { kind: "ack", sequence: 300 } });
  stream.finish();
  expect(stream.sequences).toEqual(range(396, 400));
});

test("nor does damage to them", () => {
  const stream = filled();
  stream.apply(purge({ keep: 5 }));
  for (const sequence of range(200, 210)) stream.state.messages.remove(sequence);
  recordLoss(stream.state, [[200, 210]]);
  stream.finish();
  expect(stream.sequences).toEqual(range(396, 400));
});

test("deleting a consumer looks only at what it could have been keeping", () => {
  const [hot, cold] = [{ filter_subject: "s.hot" }, { filter_subject: "s.cold.2" }];
  const stream = filled(
    interest(),
    put(1, hot),
    put(2, { filter_subject: "s.idle" }),
    put(3, hot),
    put(4, cold),
  );
  stream.apply({ kind: "setSlice", slice: 32 });
  const { removals } = stream.state;
  for (const consumer of [2, 3]) stream.apply({ kind: "deleteConsumer", consumer });
  expect([removals.spent, stream.sequences.length]).toEqual([0, 204]);
  stream.apply({ kind: "deleteConsumer", consumer: 4 });
  expect([removals.isActive, stream.sequences.length]).toEqual([false, 200]);
});

test("a small removal from a long stream is one step", () => {
  const stream = filled();
  stream.apply({ kind: "setSlice", slice: 32 });
  expect(stream.apply(purge({ filter: "s.cold.2" }))).toBe(4);
  stream.apply(publish("s.cold.4", { "Nats-Rollup": "sub" }));
  stream.apply(configure({ max_msgs: 390, max_msgs_per_subject: 400 }));
  expect([stream.state.removals.isActive, stream.sequences.length]).toEqual([false, 390]);
  expect(stream.apply(purge({}))).toBe(390);
});

test("a consumer in subject order ends a removal with its blocked messages set aside", () => {
  const stream = filled(put(1, { metadata: { "holdfast.order": "subject" } }));
  stream.apply(deliver(1, 1));
  stream.apply(purge({ filter: "s.cold.*" }));
  stream.apply(publish("s.hot"));
  stream.finish();
  expect(stream.state.consumers.get(1).obstacle(0)).toBe("subject_blocked");
});
