// Two servers are given the same random requests. One keeps its index in memory, and the other as little of it as it can.
import { expect, test } from "vitest";
import { Bench, range, SMALL } from "./bench.js";

const COLD = {
  ...SMALL,
  segmentBytes: 3000,
  unwrittenBytes: 1000,
  blockBytes: 400,
  reclaimBytesMin: 500,
  hotIndexBytes: 0,
  hotBytesPerSubject: 0,
  indexFrameRows: 8,
  indexCacheBytes: 12_000,
  postingsFrameBytes: 64,
  rowsPerTurn: 4,
  censusSlack: 4,
  subjectsScannedMax: 4,
  removalSlice: 16,
};
const HOT = { ...COLD, hotIndexBytes: Infinity, subjectsScannedMax: Infinity };
const STEP_COUNT = 150;
/** The two servers' clocks drift apart by some milliseconds, so no deadline is near a moment at which they are compared. */
const [LEAP_MS, MARGIN_S] = [100_000, 50];

function* requestsOf(seed) {
  let state = seed * 7919;
  const below = (count) => (state = (state * 48_271 + 11) % 2_147_483_647) % count;
  const pick = (...some) => some[below(some.length)];
  const width = pick(3, 12, 60);
  const subject = () => `S.${below(1 + below(width))}.${pick("a", "b", "c")}`;
  const filter = () => pick(subject(), subject(), `S.${below(width)}.*`, `*.*.${pick("a", "b")}`, "S.>");
  const seconds = () => (LEAP_MS * (1 + below(4))) / 1000 - MARGIN_S;
  let last = 0;
  const sequence = () => 1 + below(last + 1);
  const retention = pick("limits", "limits", "interest", "workqueue");
  const config = () => ({
    name: "S",
    subjects: ["S.>"],
    retention,
    allow_msg_ttl: true,
    allow_rollup_hdrs: true,
    compression: pick("none", "s2"),
    max_msgs: pick(-1, -1, 100 + below(400)),
    max_age: pick(0, 0, seconds() * 1e9),
    max_msgs_per_subject: pick(-1, -1, -1, -1, 1 + below(20)),
  });
  const name = () => pick("A", "B", "C");
  const consumer = (durable_name) => {
    const config = { durable_name, ack_policy: "explicit", ack_wait: seconds() * 1e9, max_ack_pending: -1 };
    const start = pick(
      {},
      { deliver_policy: "last" },
      { deliver_policy: "last_per_subject" },
      { deliver_policy: "by_start_sequence", opt_start_seq: sequence() },
    );
    const own =
      retention === "workqueue"
        ? { filter_subject: `S.*.${durable_name.toLowerCase()}` }
        : { ...start, ...pick({ filter_subject: filter() }, { filter_subjects: ["S.0.*", "S.2.a"] }) };
    const metadata = pick({}, {}, { "holdfast.order": "subject" });
    return [
      "api",
      `CONSUMER.CREATE.S.${durable_name}`,
      { stream_name: "S", config: { ...config, ...own, metadata } },
    ];
  };
  const message = () => ({
    subject: subject(),
    bytes: 10 + below(60),
    headers: [{ "Nats-TTL": seconds() }, { "Nats-Rollup": "sub" }, { A: "b" }, { A: "c" }][
      below(pick(8, 200))
    ],
  });
  const publish = () => ["publish", range(1, 1 + below(80)).map(() => (last++, message()))];
  const fetch = () => ["fetch", name(), 1 + below(30), pick(1, 1, 2, 3)];
  const get = (query) => ["api", "STREAM.MSG.GET.S", query];
  const kinds = [
    ...[publish, fetch].flatMap((kind) => [kind, kind, kind]),
    () => consumer(name()),
    () => consumer(name()),
    () => ["api", `CONSUMER.${pick("DELETE", "INFO", "INFO")}.S.${name()}`],
    () => ["api", `CONSUMER.RESET.S.${name()}`, { seq: sequence() }],
    () => get(pick({ seq: sequence() }, { last_by_subj: filter() })),
    () => get({ seq: sequence(), next_by_subj: filter() }),
    () => ["api", "STREAM.MSG.DELETE.S", { seq: sequence(), no_erase: below(3) > 0 }],
    () => [
      "api",
      "STREAM.PURGE.S",
      { filter: pick(subject(), filter()), ...pick({}, { keep: below(60) }, { seq: sequence() }) },
    ],
    () => pick(["api", "STREAM.UPDATE.S", config()], ["leap"]),
    () => [pick("restart", "restart", "cutPower")],
  ];
  yield ["api", "STREAM.CREATE.S", config()];
  for (const each of ["A", "B"]) yield consumer(each);
  for (let left = STEP_COUNT; left > 0; left--) {
    yield pick(...kinds)();
    yield ["api", "STREAM.INFO.S", { subjects_filter: filter(), deleted_details: true }];
    yield ["api", "CONSUMER.LIST.S"];
  }
}

const ACTIONS = {
  api: (bench, subject, body) => bench.api(subject, body),
  publish: (bench, messages) => bench.publishTogether(messages),
  restart: (bench) => bench.restart(),
  cutPower: (bench) => bench.cutPowerWhenQuiet().then(() => bench.start()),
  leap: (bench) => bench.world.advance(LEAP_MS),
  async fetch(bench, name, batch, ackEvery) {
    if ((await bench.api(`CONSUMER.INFO.S.${name}`)).error !== undefined) return [];
    const deliveries = await bench.fetch(batch, name);
    for (const { reply, sequence } of deliveries)
      if (sequence % ackEvery === 0)
        await bench.run(bench.client.request({ subject: reply, payload: "+ACK" }));
    return deliveries.map(({ reply, payload }) => `${reply.replace(/\.\d{19}/, "")} ${payload}`);
  },
};

/** Of a time, only whether it is set is compared. */
function comparable(key, value) {
  if (key === "leader") return undefined;
  return /^(\w+_ts|ts|time|created|last_active)$/.test(key) ? value.startsWith("0001") : value;
}

test.each(range(1, 4))("a cold stream answers as one that is in memory, with seed %i", async (seed) => {
  const [hot, cold] = [new Bench(HOT, seed), new Bench(COLD, seed)];
  for (const bench of [hot, cold]) await bench.start();
  let wasCold = false;
  for (const [action, ...parts] of requestsOf(seed)) {
    const answerOf = async (bench) => JSON.stringify(await ACTIONS[action](bench, ...parts), comparable, 1);
    expect(await answerOf(cold), JSON.stringify([action, parts])).toEqual(await answerOf(hot));
    expect([cold.failures, cold.complaints.filter((line) => !/no progress/.test(line))]).toEqual([[], []]);
    wasCold ||= cold.files(".census").length > 0;
  }
  expect(wasCold).toBe(true);
});
