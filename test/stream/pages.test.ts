import { describe, expect, onTestFinished, test, vi } from "vitest";
import { ConsumerState } from "../../src/streams/machine/consumer/consumer-state.js";
import { GroupStore } from "../../src/replica/group-store.js";
import { SequenceSet } from "../../src/streams/machine/paged-table.js";
import { isPageKey, savePagesAhead } from "../../src/streams/machine/snapshot.js";
import { MachineState } from "../../src/streams/machine/state.js";
import { positionOf } from "../../src/streams/features/backup/machine.js";
import { StreamReplica } from "../../src/streams/replica.js";
import { World } from "../sim/platform/index.js";
import { Rig } from "../storage/rig.js";
import { Checkpointed, CONFIG } from "./checkpointed.js";

const KINDS = {
  plain: {},
  chosen: { deliver_policy: "last_per_subject" },
  ordered: { metadata: { "holdfast.order": "subject" } },
  dying: { max_deliver: 2, metadata: { "holdfast.dead_letter": "dead" } },
};

function consumersOf(state: MachineState) {
  const described = Array.from(state.consumers.all(), (consumer) => {
    const { choice, ...position } = positionOf(consumer);
    const chosen = choice?.sequences.filter((sequence) => state.messages.index.has(sequence));
    const counts = [consumer.pendingCount, consumer.ackPendingCount, consumer.lanes?.firstReady];
    return [consumer.id, { ...position, chosen, counts }];
  });
  return JSON.stringify(Object.fromEntries(described));
}

test.each([1, 2, 3, 4, 5, 6])("a checkpoint holds every consumer as it was: seed %i", async (seed) => {
  const { random } = new World(seed);
  const stream = new Checkpointed();
  const kinds = Object.values(KINDS);
  const pagedTables = new Set();
  const act = () => {
    const consumer = random.integer(1, kinds.length);
    const state = stream.state.consumers.get(consumer);
    const any = random.integer(1, stream.state.messages.lastSequence + 1);
    const out: number[] = [];
    state?.pending.forEach((row) => out.push(state.pending.sequence(row)));
    const sequence = out[random.integer(0, Math.max(0, out.length - 1))] ?? any;
    const roll = random.integer(0, 199);
    if (roll < 70) stream.publish(`s.${random.integer(1, 40)}`);
    else if (state === undefined) stream.put(consumer, kinds[consumer - 1]);
    else if (roll < 100) {
      const { deliveries } = stream.deliver(consumer, random.integer(1, 6));
      if (roll < 75) stream.apply({ kind: "handBack", consumer, unsent: deliveries });
    } else if (roll < 130) stream.answer(consumer, "ack", sequence);
    else if (roll < 155) stream.answer(consumer, "term", sequence);
    else if (roll < 175) stream.answer(consumer, "nak", sequence, roll % 2 === 0 ? 0 : 20);
    else if (roll < 180) stream.answer(consumer, "progress", sequence);
    else if (roll < 192) stream.apply({ kind: "deleteMessage", sequence: roll % 2 === 0 ? any : sequence });
    else if (roll < 194) {
      const through = state.deadLetters?.oldest(3, Infinity).at(-1)?.position ?? 0;
      stream.apply({ kind: "post", consumer, posting: { through } });
    } else if (roll < 196)
      stream.apply({ kind: "resetConsumer", consumer, sequence: roll % 2 === 0 ? 0 : any });
    else if (roll < 198)
      stream.put(consumer, {
        ...kinds[consumer - 1],
        filter_subjects: roll % 2 === 0 ? ["s.*"] : ["s.1", "s.2", "s.3", "s.4", "s.5"],
      });
    else if (roll < 199) stream.apply({ kind: "deleteConsumer", consumer });
    else if (random.chance(0.1)) stream.apply({ kind: "purge", request: {} });
  };

  for (let round = 0; round < 250; round++) {
    // A replica may be restarted with other tuning.
    const pageRows = random.chance(0.02) ? Infinity : random.integer(2, 5);
    for (let left = random.integer(1, 20); left > 0; left--) act();
    if (random.chance(0.5)) for (const _ of savePagesAhead(stream.state, stream.unsaved, pageRows)) act();
    stream.checkpoint(pageRows);
    for (const key of stream.pageKeys) pagedTables.add(key.split("/")[2]);
    const loaded = await stream.loaded();
    expect(consumersOf(loaded)).toBe(consumersOf(stream.state));
    if (random.chance(0.2)) stream.state = loaded;
  }
  expect(pagedTables).toEqual(new Set(["backlogs", "chosen", "letters", "pending"]));
  for (let consumer = 1; consumer <= kinds.length; consumer++)
    stream.apply({ kind: "deleteConsumer", consumer });
  stream.checkpoint(2);
  expect([...stream.records.keys()]).toEqual(["stream"]);
});

describe("with 4,000 rows in a table", () => {
  const [ROWS, PAGE_ROWS] = [4000, 32];

  function filled(kind) {
    const stream = new Checkpointed();
    for (let at = 0; at < 2 * ROWS; at++) stream.publish(`s.${at % ROWS}`);
    stream.put(1, KINDS[kind]);
    stream.deliver(1, kind === "chosen" ? 1 : ROWS);
    if (kind === "dying") for (let at = 1; at <= ROWS; at++) stream.answer(1, "term", at);
    return stream;
  }

  test.each(Object.keys(KINDS))("one message costs a few pages: %s", (kind) => {
    const stream = filled(kind);
    const wholeBytes = stream.checkpoint(PAGE_ROWS);
    stream.answer(1, "ack", ROWS / 2);
    stream.answer(1, "term", stream.deliver(1, 1).deliveries[0].sequence);
    expect(stream.pageKeys.length).toBeGreaterThan(100);
    expect(stream.checkpoint(PAGE_ROWS)).toBeLessThan(Math.min(3000, wholeBytes / 5));
  });

  test("pages merge as their rows go", () => {
    const stream = filled("plain");
    for (let sequence = 1; sequence <= ROWS; sequence++) {
      if (sequence % PAGE_ROWS !== 0) stream.answer(1, "ack", sequence);
      else stream.checkpoint(PAGE_ROWS);
    }
    expect(stream.pageKeys.length).toBeLessThanOrEqual((4 * ROWS) / PAGE_ROWS / PAGE_ROWS + 1);
  });

  test("pages that are saved ahead leave little for the freeze", () => {
    const stream = filled("plain");
    expect([...savePagesAhead(stream.state, new Map(), PAGE_ROWS)].length).toBe(ROWS / PAGE_ROWS - 1);
    expect(stream.checkpoint(PAGE_ROWS)).toBeLessThan(2000);
  });

  test("a backlog whose first message was lost is not loaded twice", async () => {
    const stream = filled("ordered");
    stream.publish("s.0");
    stream.deliver(1, 1);
    stream.checkpoint(PAGE_ROWS);
    // As damage to a segment does, behind the consumer's back.
    stream.state.messages.remove(ROWS + 1);
    stream.state = await stream.loaded();
    stream.answer(1, "ack", 1);
    expect(stream.deliver(1, 1).deliveries[0].sequence).toBe(2 * ROWS + 1);
    stream.checkpoint(PAGE_ROWS);
    expect(consumersOf(await stream.loaded())).toBe(consumersOf(stream.state));
  });

  test.each(Object.keys(KINDS))(
    "a consumer is one record while a node of format 1 may fetch it: %s",
    (kind) => {
      const stream = filled(kind);
      stream.checkpoint(Infinity);
      expect([...stream.records.keys()]).toEqual(["stream", "consumer/1"]);
    },
  );
});

test.each([1, 2])(
  "a stored stream of format %i has pages only if every replica can read them",
  async (format) => {
    const rig = await new Rig({ pageRows: 2, checkpointFileBytes: 1024, checkpointFrameBytes: 128 }).open();
    const open = () => {
      const store = new GroupStore(rig.store, 7, false);
      const setup = { store, usage: { bytes: 0 }, isAlone: () => true, format: () => format };
      return { store, stored: new StreamReplica(setup, { account: "A", config: CONFIG }) };
    };
    const { store, stored } = open();
    const stream = Object.assign(new Checkpointed(), { state: stored.state });
    for (let at = 0; at < 300; at++) stream.publish("s.1");
    stream.put(1, {});
    stream.deliver(1, 300);
    stream.answer(1, "ack", 150);
    // So much has changed that a checkpoint is due, unless it would have to write everything again.
    expect(stored.hasGarbage).toBe(format === 2);
    await rig.run(stored.compact());
    stored.freeze(store.unsaved);
    await rig.run(store.saveCheckpoint({ index: 1, term: 1, membership: { voters: ["a"], learners: [] } }));
    expect([[...store.checkpointKeys()].some(isPageKey), stored.hasGarbage]).toEqual([format === 2, false]);

    await rig.reopen();
    const next = open();
    const keys = [...next.store.checkpointKeys()].filter((key) => !isPageKey(key));
    await rig.run(next.stored.load(await rig.run(rig.store.checkpoints.read(7, keys)), true));
    expect(consumersOf(next.stored.state)).toBe(consumersOf(stored.state));
  },
);

test("a set of sequences agrees with a sorted array", () => {
  const { random } = new World(1);
  const [set, model] = [new SequenceSet(), new Set<number>()];
  for (let step = 0; step < 20_000; step++) {
    const sequence = random.integer(1, 4000);
    if (model.delete(sequence)) set.delete(sequence);
    else if (step < 10_000) {
      set.add(sequence);
      model.add(sequence);
    }
    if (step % 500 !== 0) continue;
    const sorted = [...model].sort((a, b) => a - b);
    expect([set.size, set.first]).toEqual([sorted.length, sorted[0] ?? 0]);
    expect(set.from(sequence, 700)).toEqual(sorted.filter((each) => each >= sequence).slice(0, 700));
  }
});

test("a grant without acks removes each message from a work queue before it chooses the next, as in format 1", () => {
  const stream = new Checkpointed();
  stream.apply({ kind: "configure", version: 1, config: { ...CONFIG, retention: "workqueue" } });
  stream.put(1, { ack_policy: "none" });
  for (let at = 0; at < 3; at++) stream.publish("s.1");
  // It is then both due and still ahead of the cursor.
  stream.apply({ kind: "handBack", consumer: 1, unsent: [{ sequence: 2, deliveryCount: 1 }] });
  expect(stream.deliver(1, 9).deliveries.map(({ sequence }) => sequence)).toEqual([2, 1, 3]);
});

test("a consumer that no checkpoint has held leaves nothing behind, as a volatile stream takes none", async () => {
  const stream = new Checkpointed();
  stream.put(1, {});
  stream.checkpoint(2);
  stream.state = await stream.loaded();
  stream.put(2, {});
  for (const consumer of [1, 2]) stream.apply({ kind: "deleteConsumer", consumer });
  expect([...stream.state.unsavedConsumers]).toEqual([1]);
});

test.each([1024, Infinity])(
  "many changed consumers are encoded a few in each step: pages of %d",
  async (pageRows) => {
    const stream = new Checkpointed();
    stream.publish("s");
    for (let id = 1; id <= 500; id++) stream.put(id, {});
    const encode = vi.spyOn(ConsumerState.prototype, "encode");
    onTestFinished(() => encode.mockRestore());
    for (const _ of savePagesAhead(stream.state, stream.unsaved, pageRows)) {
      expect(encode.mock.calls.length).toBeLessThanOrEqual(16);
      encode.mockClear();
    }
    // No checkpoint has held these two, but their records are waiting for this one.
    stream.deliver(1, 1);
    stream.apply({ kind: "deleteConsumer", consumer: 2 });
    stream.checkpoint(pageRows);
    expect(encode.mock.calls.length).toBeLessThanOrEqual(32);
    expect(consumersOf(await stream.loaded())).toBe(consumersOf(stream.state));
  },
);
