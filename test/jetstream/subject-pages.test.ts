import { expect, onTestFinished, test, vi } from "vitest";
import { Filter } from "../../src/streams/index/filter.js";
import { MessageIndex } from "../../src/streams/index/message-index.js";
import { Bench, range } from "../durability/bench.js";

const COUNT = 20_000;
const TUNING = { subjectsPerPage: 3000, subjectsPerTurn: 64, removalSlice: 500 };

/** In no order of their names, some of which are not ASCII. */
const subjectOf = (at: number): string => `S.${at % 4 === 0 ? "é" : "z"}.${(at * 7919) % COUNT}`;
const inOrder = (subjects: string[]): string[] =>
  subjects.toSorted((one, other) => Buffer.from(one).compare(Buffer.from(other)));

async function withSubjects() {
  const bench = await Bench.withStream({}, TUNING);
  const subjects = range(0, COUNT - 1).map(subjectOf);
  for (const subject of subjects) bench.client.publish({ subject, payload: "" });
  await bench.publish({ subject: subjects[0] });
  const ask = async (body: object) => {
    const request = { subject: "$JS.API.STREAM.INFO.S", payload: JSON.stringify(body) };
    return JSON.parse((await bench.client.request(request)).payload.toString());
  };
  return { bench, subjects, ask };
}

/** Each turn takes long enough for a change to be stored. */
function slowTurns(bench: Bench): void {
  const { clock } = bench.platform;
  const defer = clock.defer.bind(clock);
  const turns = vi.spyOn(clock, "defer").mockImplementation((callback) => {
    clock.after(1, () => defer(callback));
  });
  onTestFinished(() => turns.mockRestore());
}

/** Calls back after a list has looked at so many subjects. */
function afterLooks(count: number, callback: () => void): void {
  const takesId = Reflect.get(Filter.prototype, "takesId");
  const spy = vi.spyOn(Filter.prototype, "takesId");
  onTestFinished(() => spy.mockRestore());
  spy.mockImplementation(function (this: Filter, id) {
    if (spy.mock.calls.length === count) callback();
    return takesId.call(this, id);
  });
}

test.each([">", "*.z.*", "S.*.7"])("the pages of %s are in order, and whole", async (subjects_filter) => {
  const { bench, subjects, ask } = await withSubjects();
  const pattern = { ">": /./, "*.z.*": /\.z\./, "S.*.7": /\.7$/ }[subjects_filter];
  const expected = inOrder(subjects.filter((subject) => pattern.test(subject)));
  const listed = [];
  for (let offset = 0; offset < expected.length; offset += TUNING.subjectsPerPage) {
    const page = await bench.run(ask({ subjects_filter, offset }));
    expect(page).toMatchObject({ total: expected.length, offset, limit: TUNING.subjectsPerPage });
    listed.push(...Object.entries(page.state.subjects));
  }
  expect(listed).toEqual(expected.map((subject) => [subject, subject === subjects[0] ? 2 : 1]));
  expect((await bench.run(ask({ subjects_filter, offset: COUNT }))).state.subjects).toBeUndefined();
});

test("lists take turns with other work, and hold a few pages at most", async () => {
  const { bench, ask } = await withSubjects();
  const { clock, budget } = bench.platform;
  const looks = vi.spyOn(Filter.prototype, "takesId");
  const defer = clock.defer.bind(clock);
  let [looksMax, bytesMax, total] = [0, 0, 0];
  const turns = vi.spyOn(clock, "defer").mockImplementation((callback) => {
    looksMax = Math.max(looksMax, looks.mock.calls.length);
    bytesMax = Math.max(bytesMax, budget.bytesOf("requests"));
    total += looks.mock.calls.length;
    looks.mockClear();
    defer(callback);
  });
  onTestFinished(() => [looks, turns].forEach((spy) => spy.mockRestore()));
  await bench.run(Promise.all(range(1, 4).map((page) => ask({ subjects_filter: ">", offset: 3000 * page }))));
  expect(total).toBe(4 * 2 * COUNT);
  expect(looksMax).toBeLessThanOrEqual(8 * TUNING.subjectsPerTurn);
  expect(bytesMax).toBeGreaterThan(3000 * 64);
  expect(bytesMax).toBeLessThan(3 * 3000 * 80);
  expect(budget.bytesOf("requests")).toBe(0);
});

test("a page is full, and skips no subject that stays, while others come and go", async () => {
  const { bench, subjects, ask } = await withSubjects();
  slowTurns(bench);
  let page;
  const listing = ask({ subjects_filter: ">", offset: 6000 }).then((answer) => (page = answer));
  const moved = new Set<string>();
  for (let at = 1; page === undefined; at++) {
    moved.add(subjects[at]);
    await bench.api("STREAM.MSG.DELETE.S", { seq: at + 1, no_erase: true });
    moved.add(subjects[at].replace("S.", "S.!").slice(0, -1));
    await bench.publishTogether(
      [...moved]
        .slice(-2)
        .reverse()
        .map((subject) => ({ subject })),
    );
  }
  await listing;
  expect(moved.size).toBeGreaterThan(20);
  const listed = Object.keys(page.state.subjects);
  expect(listed).toHaveLength(3000);
  expect(listed).toEqual(inOrder(listed));
  const staying = inOrder(subjects.filter((subject) => !moved.has(subject)));
  const kept = listed.filter((subject) => !moved.has(subject));
  const start = staying.indexOf(kept[0]);
  expect(kept).toEqual(staying.slice(start, start + kept.length));
  expect(Math.abs(start - 6000)).toBeLessThanOrEqual(moved.size);
});

test.each([
  [{ filter: "S.z.*" }, COUNT / 4],
  [{}, 0],
])("a list shows nothing of a purge of %j that begins meanwhile, or all of it", async (purge, left) => {
  const { bench, ask } = await withSubjects();
  slowTurns(bench);
  afterLooks(2 * COUNT - 1000, () => {
    bench.client.publish({ subject: "$JS.API.STREAM.PURGE.S", payload: JSON.stringify(purge) }, "ignored");
  });
  const { total, state } = await bench.run(ask({ subjects_filter: ">" }));
  expect([total, state.num_subjects ?? 0]).toEqual([left, left]);
  expect(Object.keys(state.subjects ?? {}).filter((subject) => subject.includes(".z."))).toEqual([]);
});

test("the search for deleted sequences ends at its limit, however far the stream goes on", async () => {
  const bench = await Bench.withStream();
  await bench.publishEach(2);
  await bench.api("STREAM.CREATE.M", { name: "M", mirror: { name: "S" } });
  await bench.world.advance(1000);
  await bench.api("STREAM.DELETE.S");
  await bench.createStream({ first_seq: 10 ** 12 });
  await bench.publish();
  await bench.world.advance(3000);
  const searches = vi.spyOn(MessageIndex.prototype, "forEachRange");
  onTestFinished(() => searches.mockRestore());
  const { state } = await bench.api("STREAM.INFO.M", { deleted_details: true });
  expect(state.last_seq).toBe(10 ** 12);
  expect(state.deleted).toEqual(range(3, 100_002));
  expect(searches.mock.calls.map(([, last]) => last < 10 ** 6)).toEqual([true]);
});
