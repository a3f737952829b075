import { expect, test } from "vitest";
import { GroupFiles } from "../../src/store/group-files.js";
import { MessageStore } from "../../src/store/segments/message-store.js";
import { rowOf } from "../../src/store/segments/record.js";
import { decodeSegmentRecord } from "../../src/store/segments/segment.js";
import { MessageIndex } from "../../src/streams/index/message-index.js";
import { Messages } from "../../src/streams/machine/messages.js";
import { appendRange } from "../../src/support/ranges.js";
import { Rig } from "./rig.js";

const SMALL = {
  blockBytes: 256,
  unwrittenBytes: 512,
  segmentBytes: 16_384,
  reclaimBytesMin: 256,
  rowsPerTurn: 64,
  rangesPerDraftPart: 2,
};

class SoundStore extends MessageStore {
  protected onDamage = () => expect.unreachable();
  protected onIndexDamage = () => expect.unreachable();
}

test.each([1, 2, 3])("messages may go in any turn of a checkpoint's preparation: seed %i", async (seed) => {
  const rig = await new Rig(SMALL, seed).open();
  const { context, cache, indexCache } = rig.store;
  const index = new MessageIndex(1);
  const files = new GroupFiles(context, 7, new Map());
  const store = new SoundStore({ title: "S", index }, files, cache, indexCache);
  const messages = new Messages(index, store, "file");
  for (let count = 0; count < 2000; count++) {
    const row = rowOf({ subject: "s", bytes: Buffer.alloc(20), start: 0, end: 20, headerBytes: 0 });
    messages.stamp(row, count);
    messages.add(row);
    store.settle();
  }
  const removeAny = () => {
    if (index.count > 0) messages.remove(index.next(rig.world.random.integer(1, 2000)) || index.first);
    store.settle();
  };

  const records = new Map();
  const checkpoint = async () => {
    const { clock } = context.platform;
    const defer = clock.defer.bind(clock);
    clock.defer = (callback) => defer(() => (removeAny(), callback()));
    await store.compact();
    clock.defer = defer;
    store.freeze(records);
    await files.sync();
  };
  while (index.count > 400) {
    for (let count = 0; count < 100; count++) removeAny();
    await rig.run(checkpoint());
    const live = [...records.values()].flatMap((record) => (record ? decodeSegmentRecord(record).live : []));
    const joined = [];
    for (const [first, last] of live.sort((a, b) => a[0] - b[0])) appendRange(joined, first, last);
    expect(joined).toEqual(index.rangesIn(1, Infinity));
  }
  // A segment goes only if the count of its live bytes comes to nothing.
  while (index.count > 0) removeAny();
  store.freeze(records);
  expect([...records.values()].filter(Boolean)).toEqual([]);
});

test("a long file is synced in steps, and holds all that was appended", async () => {
  const rig = await new Rig({ syncStepBytes: 4096 }).open();
  const file = new GroupFiles(rig.store.context, 7, new Map()).create("segment");
  const bodies = Array.from({ length: 40 }, (_, at) => Buffer.alloc(1000, at));
  const extents = bodies.map((body) => file.append([body]));
  let syncCount = 0;
  rig.disk.onOperation = (description) => (syncCount += Number(/sync.*segment/.test(description)));
  await rig.run(file.write());
  expect(syncCount).toBeGreaterThanOrEqual(7);
  expect(syncCount).toBeLessThanOrEqual(10);
  expect([...(await rig.run(file.read(extents))).values()]).toEqual(bodies);
});
