import { expect, onTestFinished, test, vi } from "vitest";
import { GroupStore } from "../../../src/replica/group-store.js";
import { OriginPositions } from "../../../src/streams/features/mirrors/state.js";
import { Wakeup } from "../../../src/streams/features/mirrors/wakeup.js";
import { Filter } from "../../../src/streams/index/filter.js";
import { MessageIndex } from "../../../src/streams/index/message-index.js";
import { SMALL } from "../../durability/bench.js";
import { range, withOrigin } from "./harness.js";

const originOf = (number: number) => ({ name: "S", filter_subject: `S.${number}.>` });

const TAKERS = {
  "sources of one stream": (count: number) => [["T", { sources: range(1, count).map(originOf) }]],
  "streams with one source": (count: number) =>
    range(1, count).map((n) => [`T${n}`, { sources: [originOf(n)] }]),
  mirrors: (count: number) => range(1, count).map((n) => [`T${n}`, { mirror: originOf(n) }]),
};

function spyOn(target, method) {
  const spy = vi.spyOn(target, method);
  onTestFinished(() => spy.mockRestore());
  return spy;
}

test.each(
  Object.keys(TAKERS).flatMap((shape) => ["limits", "interest", "workqueue"].map((each) => [shape, each])),
)(
  "a publish does the same work among 40 filtered %s as among 4, with %s retention",
  async (shape, retention) => {
    const rounds = spyOn(Wakeup.prototype, "reset");
    const looks = spyOn(MessageIndex.prototype, "subjectOf");
    const workWith = async (count: number) => {
      const t = await withOrigin({ retention });
      const takers = TAKERS[shape](count);
      for (const [name, settings] of takers) await t.add(name, settings);
      await t.info("S");
      for (const spy of [rounds, looks]) spy.mockClear();
      for (const at of range(1, 80)) {
        await t.publishAll(`S.${1 + (at % count)}.${at}`);
        await t.bench.world.advance(100);
      }
      const work = [rounds, looks].map((spy) => spy.mock.calls.length);
      let copies = 0;
      for (const [name] of takers) copies += (await t.info(name)).state.messages;
      expect(copies).toBe(80);
      expect((await t.info("S")).state.messages).toBe(retention === "limits" ? 80 : 0);
      return work;
    };
    const [few, many] = [await workWith(4), await workWith(40)];
    expect(many[0]).toBeLessThan(1.2 * few[0]);
    expect(many[1]).toBeLessThan(1.2 * few[1]);
  },
);

test("a source that is held up takes each match that is left, however far it falls behind", async () => {
  const t = await withOrigin();
  t.bench.tuning = { ...SMALL, fetchMessages: 4 };
  await t.bench.restart();
  const full = { sources: [originOf(1)], max_msgs: 1, discard: "new" };
  await t.add("T", full);
  await t.info("T");
  await t.publishAll("S.1.a", "S.2.a", "S.1.b", "S.1.c", "S.1.d");
  await t.api("STREAM.MSG.DELETE.S", { seq: 4 });
  await t.update("T", { ...full, max_msgs: 3 });
  expect(await t.bodies("T")).toEqual(["S.1.a", "S.1.b", "S.1.d"]);
  const later = range(1, 12).map((n) => `S.1.${n}`);
  for (const subject of later) await t.publishAll(subject, "S.2.b");
  expect((await t.info("T")).sources[0].lag).toBe(12);
  await t.update("T", { ...full, max_msgs: -1 });
  expect(await t.bodies("T")).toEqual(["S.1.a", "S.1.b", "S.1.d", ...later]);
});

test("a source that has been quiet does not search what has become cold meanwhile", async () => {
  const t = await withOrigin();
  t.bench.tuning = { ...SMALL, hotIndexBytes: 1 };
  await t.bench.restart();
  await t.add("T", { sources: [originOf(1)] });
  await t.publishAll("S.1.a");
  await t.info("T");
  const coolings = spyOn(MessageIndex.prototype, "cool");
  await t.bench.publishEach(300, () => ({ subject: "S.2.a" }));
  await t.info("T");
  expect(coolings).toHaveBeenCalled();
  const searches = spyOn(Filter.prototype, "next");
  await t.publishAll("S.1.b");
  expect((await t.info("T")).state.messages).toBe(2);
  expect(searches).not.toHaveBeenCalled();
});

test("a checkpoint after one copy saves one position, and no list of sources", async () => {
  const t = await withOrigin();
  const sources = range(1, 100).map(originOf);
  await t.add("T", { sources });
  await t.publishAll(...range(1, 100).map((n) => `S.${n}.a`));
  await t.info("T");
  await t.bench.restart();
  const saveCheckpoint = Reflect.get(GroupStore.prototype, "saveCheckpoint");
  const saved: number[] = [];
  const spy = vi.spyOn(GroupStore.prototype, "saveCheckpoint");
  onTestFinished(() => spy.mockRestore());
  spy.mockImplementation(function (this: GroupStore, ...args) {
    saved.push([...this.unsaved.values()].reduce((sum, value) => sum + (value?.length ?? 0), 0));
    return saveCheckpoint.apply(this, args);
  });
  await t.publishAll("S.7.b");
  await t.info("T");
  await t.bench.restart();
  expect(Math.max(...saved)).toBeGreaterThan(0);
  expect(Math.max(...saved)).toBeLessThan(2000);
  expect(await t.info("T")).toMatchObject({ config: { sources }, state: { messages: 101 } });
});

test("positions keep their order from one record of format 1 to a record each", () => {
  const records = new Map<string, Buffer>();
  const at = (sequence: number) => ({ turn: 1, originCreatedMs: 0, sequence, seconds: 0, nanoseconds: 0 });
  const moveAndReopen = (originKey: string, sequence: number, hasFormat2: boolean) => {
    const [before, after, changes] = [new OriginPositions(), new OriginPositions(), new Map()];
    before.restore(records);
    before.move(originKey, at(sequence), {});
    before.freeze(changes, hasFormat2);
    for (const [key, value] of changes) {
      if (value) records.set(key, value);
      else records.delete(key);
    }
    after.restore(new Map([...records].reverse()));
    expect(after.all()).toEqual(before.all());
    return [...records.keys()].sort();
  };
  moveAndReopen("b", 1, false);
  expect(moveAndReopen("a", 2, false)).toEqual(["positions"]);
  expect(moveAndReopen("c", 3, true)).toEqual(["position/a", "position/b", "position/c"]);
  // A replica may fetch such a checkpoint before its own catalog shows the format.
  expect(moveAndReopen("a", 4, false)).toEqual(["position/a", "position/b", "position/c"]);
});
