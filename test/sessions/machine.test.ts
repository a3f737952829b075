import { createHash } from "node:crypto";
import { expect, test, vi } from "vitest";
import { encodePublication } from "../../src/protocols/mqtt/sessions/envelope.js";
import { encodeRequest, writeCommand } from "../../src/protocols/mqtt/sessions/machine/commands.js";
import { applySessionBatch } from "../../src/protocols/mqtt/sessions/machine/machine.js";
import { Retained } from "../../src/protocols/mqtt/sessions/machine/retained.js";
import { MemoryCost, MemoryShare } from "../../src/protocols/mqtt/sessions/machine/rows.js";
import { freezeSessions, restoreSessions } from "../../src/protocols/mqtt/sessions/machine/snapshot.js";
import { SessionState, SizeIndex } from "../../src/protocols/mqtt/sessions/machine/state.js";
import { DEFAULT_SESSION_SETTINGS, NEVER_EXPIRES } from "../../src/protocols/mqtt/sessions/sessions.js";
import {
  beginCommandBatch,
  decodeCommandBatch,
  finishCommandBatch,
} from "../../src/replica/command-batch.js";
import { tuningFor } from "../../src/store/tuning.js";
import { SeededRandom } from "../sim/platform/index.js";

const CLIENTS = ["a", "b", "c", "d"];
const TOPICS = ["x", "x/y", "x/y/z", "x/", "/y", "$x/y", "x/*", "x.y", "x y/y"];
const FILTERS = [...TOPICS, "#", "x/#", "+/y", "x/+", "+", "$x/#", "x/+/#"];
const SMALL_PAGES = {
  ...tuningFor(Infinity),
  retainedPageBytes: 40,
  queuePageMessagesMin: 2,
  queuePageMessagesMax: 3,
};
const SEEDS = Array.from({ length: 12 }, (_, at) => at + 1);

/** A state whose messages are in a map, and which can be started again from its checkpoints. */
class Replica {
  index = new SizeIndex();
  payloads = new Map();
  records = new Map();

  constructor(tuning = SMALL_PAGES) {
    this.tuning = tuning;
    this.state = this.#empty();
  }

  checkpoint() {
    const changes = new Map();
    freezeSessions(this.state, changes);
    for (const [key, value] of changes)
      if (value) this.records.set(key, value);
      else this.records.delete(key);
    return [...changes.keys()];
  }

  restart() {
    this.checkpoint();
    this.load(this.records);
  }

  load(records) {
    this.state = this.#empty();
    restoreSessions(this.state, records);
  }

  /** All that the machine decides by. Replicas may divide it into pages differently. */
  describe() {
    const { sessions, gateways, outboxes, retained, memoryBytes, lastSequence, incarnations } = this.state;
    const topics = [];
    retained.forEach((key, message) => topics.push([key.toString(), message]));
    const rows = (map, describe) => Object.fromEntries(Array.from(map, ([key, row]) => [key, describe(row)]));
    return {
      figures: [memoryBytes, lastSequence, incarnations],
      topics,
      gateways: rows(gateways, (gateway) => ({
        ...gateway,
        connections: new Set(gateway.connections.keys()),
      })),
      outboxes: rows(outboxes, (outbox) => ({ ...outbox, queue: [...outbox.queue] })),
      sessions: rows(sessions, (session) => ({
        ...session,
        place: 0,
        savedParts: 0,
        unsavedParts: 0,
        presence: session.presence && { ...session.presence, gateway: session.presence.gateway.node },
        queue: [...session.queue],
        subscriptions: rows(session.subscriptions, ({ options, lastTurn }) => [options, lastTurn]),
      })),
    };
  }

  /** What the session has yet to acknowledge, in order. */
  inbox(clientId) {
    const { flights, queue } = this.state.sessions.get(clientId);
    const entries = [...[...flights.values()].flatMap(({ entry }) => entry ?? []), ...queue];
    return entries.map(({ message, qos }) => ({ payload: this.payloads.get(message.sequence), qos }));
  }

  #empty() {
    return new SessionState(
      this.index,
      {
        append: (row) =>
          this.payloads.set(row.sequence, row.bytes.toString("utf8", row.end - row.payloadBytes, row.end)),
        remove: (sequence) => expect(this.payloads.delete(sequence)).toBe(true),
      },
      this.tuning,
    );
  }
}

/** One node's gateway, with the log that its requests go through. */
class Log {
  nowMs = 1_000_000;
  connections = new Map();
  #asked = 0;
  #token = 0;
  #incarnation = 0;
  #lastRun;

  constructor(replicas, limits, format = 2) {
    Object.assign(this, { replicas, limits: { ...DEFAULT_SESSION_SETTINGS, ...limits } });
    if (format >= 2) this.lead();
    this.restartNode();
  }

  lead(memoryBytesMax = 2 ** 30, releasesPerEntry = 2 ** 30) {
    this.apply({ kind: "lead", incarnation: ++this.#incarnation, memoryBytesMax, releasesPerEntry });
  }

  greetAgain() {
    this.apply({
      kind: "greet",
      node: "n",
      greeting: { token: this.#token, isNew: false, answered: 0, limits: this.limits },
    });
  }

  silence(silentMs) {
    this.apply({ kind: "silence", node: "n", token: this.#token, silentMs });
  }

  restartNode() {
    this.#asked = 0;
    const greeting = { token: ++this.#token, isNew: true, answered: 0, limits: this.limits };
    this.apply({ kind: "greet", node: "n", greeting });
  }

  ask(clientId, request, times = 1) {
    if (request.kind === "connect") this.connections.set(clientId, this.#asked + 1);
    const requests = Buffer.concat(
      Array(times).fill(encodeRequest(this.connections.get(clientId) ?? 0, request)),
    );
    const run = { token: this.#token, answered: this.#asked, first: this.#asked + 1, requests };
    this.#asked += times;
    this.apply((this.#lastRun = { kind: "run", node: "n", run, diskIsFull: false }));
  }

  repeat() {
    if (this.#lastRun) this.apply(this.#lastRun);
  }

  apply(command) {
    const writer = beginCommandBatch(64);
    writeCommand(writer, command);
    const entry = finishCommandBatch(writer, {
      timeMicroseconds: this.nowMs * 1000,
      markIndex: 0,
      mark: 0,
      count: 1,
    });
    for (const { state } of this.replicas) applySessionBatch(state, decodeCommandBatch(entry));
  }

  acknowledgeOldest(clientId) {
    const [flight] = this.replicas[0].state.sessions.get(clientId)?.flights.values() ?? [];
    const kinds = flight === undefined ? [] : flight.entry?.qos !== 1 ? ["pubrec", "pubcomp"] : ["puback"];
    for (const kind of kinds) this.ask(clientId, { kind, packetId: flight.packetId });
  }
}

const record = (topic, payload, qos, retain, expirySeconds) => {
  const message = encodePublication({ topic, payload: Buffer.from(payload), qos, retain, properties: {} });
  return { qos, retain, expirySeconds, message };
};
const publish = (packetId, record) => ({
  kind: "publish",
  packetId,
  retainOnly: false,
  refusable: false,
  record,
});
const subscribe = (filter, qos, more) => ({
  kind: "subscribe",
  subscriptions: [
    { filter, qos, noLocal: false, retainAsPublished: false, retainHandling: 0, id: 0, ...more },
  ],
});
const connect = (clientId, more) => ({
  kind: "connect",
  clientId,
  cleanStart: false,
  expirySeconds: NEVER_EXPIRES,
  receiveMaximum: 3,
  version: 5,
  ...more,
});

function matches(filter, topic) {
  if (topic.startsWith("$") && /^[+#]/.test(filter)) return false;
  const [wanted, levels] = [filter.split("/"), topic.split("/")];
  const fixed = wanted.at(-1) === "#" ? wanted.slice(0, -1) : wanted;
  const fits = fixed === wanted ? levels.length === fixed.length : levels.length >= fixed.length;
  return fits && fixed.every((level, at) => level === "+" || level === levels[at]);
}

test.each(SEEDS)("sessions hold what a plain model of MQTT says, with seed %i", (seed) => {
  const random = new SeededRandom(seed);
  const replica = new Replica();
  const log = new Log([replica]);
  const sessions = new Map();
  const retained = new Map();

  const take = (topic, payload, qos, retain) => {
    if (retain) retained.delete(topic);
    if (retain && payload !== "") retained.set(topic, { payload, qos });
    for (const { filters, inbox } of sessions.values()) {
      const granted = [...filters].filter(([filter]) => matches(filter, topic)).map(([, level]) => level);
      if (granted.length > 0) inbox.push({ payload, qos: Math.min(qos, Math.max(...granted)) });
    }
  };
  for (let step = 0; step < 300; step++) {
    const client = random.pick(CLIENTS);
    const session = sessions.get(client);
    const online = session?.online === true;
    const [topic, filter] = [random.pick(TOPICS), random.pick(FILTERS)];
    const [qos, packetId] = [random.pick([1, 2]), random.integer(1, 3)];
    const steps = {
      connect() {
        const cleanStart = random.chance(0.2);
        log.ask(client, connect(client, { cleanStart }));
        const kept = (!cleanStart && session) || { filters: new Map(), inbox: [], received: new Set() };
        sessions.set(client, { ...kept, online: true });
      },
      disconnect() {
        log.ask(client, { kind: "disconnect", sendWill: false });
        if (online) session.online = false;
      },
      subscribe() {
        log.ask(client, subscribe(filter, qos));
        if (!online) return;
        session.filters.set(filter, qos);
        for (const [held, message] of retained)
          if (matches(filter, held)) session.inbox.push({ ...message, qos: Math.min(qos, message.qos) });
      },
      unsubscribe() {
        log.ask(client, { kind: "unsubscribe", filters: [filter] });
        if (online) session.filters.delete(filter);
      },
      publish() {
        const [payload, retain] = [random.chance(0.1) ? "" : String(step), random.chance(0.3)];
        log.ask(client, publish(packetId, record(topic, payload, qos, retain)));
        if (!online || (qos === 2 && session.received.has(packetId))) return;
        if (qos === 2) session.received.add(packetId);
        take(topic, payload, qos, retain);
      },
      release() {
        log.ask(client, { kind: "pubrel", packetId });
        if (online) session.received.delete(packetId);
      },
      acknowledge() {
        log.acknowledgeOldest(client);
        if (online) session.inbox.shift();
      },
      repeat: () => log.repeat(),
      restart: () => replica.restart(),
    };
    steps[random.pick([...Object.keys(steps), "publish", "publish", "acknowledge"])]();
    for (const [clientId, { inbox }] of sessions) expect(replica.inbox(clientId)).toEqual(inbox);
  }
  const wanted = [...retained.values(), ...[...sessions.values()].flatMap(({ inbox }) => inbox)];
  const texts = (payloads) => payloads.filter((payload) => payload !== "").sort((a, b) => a - b);
  expect(texts([...replica.payloads.values()])).toEqual(
    texts([...new Set(wanted.map(({ payload }) => payload))]),
  );
});

const FORMAT_1_LIMITS = {
  queuedMessagesMax: 6,
  queuedBytesMax: 2 ** 26,
  retainedMessagesMax: 4,
  subscriptionsMax: 4,
  inFlightMax: 4,
};

/** Random commands of that format, which do all that the machine can. */
function playAtRandom(random, log, format, restart) {
  const lastSequence = () => log.replicas[0].state.lastSequence;
  const anyPosting = (text) =>
    record(
      random.pick(TOPICS),
      text,
      random.integer(0, 2),
      random.chance(0.3),
      random.pick([undefined, 2, 9]),
    );
  for (let step = 0; step < 500; step++) {
    const client = random.pick(CLIENTS);
    const filter = random.pick(["", "$share/s/", "$share/s/"]) + random.pick(["#", "x/#", "+/y"]);
    const will = random.chance(0.5)
      ? { ...anyPosting("will"), delaySeconds: random.pick([0, 3]), user: "" }
      : undefined;
    const terms = { will, cleanStart: random.chance(0.1), expirySeconds: random.pick([0, 5, 100]) };
    const options = {
      id: random.integer(0, 3),
      noLocal: random.chance(0.2),
      retainAsPublished: random.chance(0.5),
    };
    const subjects = random.pick([["x.>"], [], undefined]);
    const limits =
      format >= 2 ? { messageBytesMax: random.pick([0, 27, 100]), storedBytesMax: 100 } : undefined;
    const lost = lastSequence() - random.integer(0, 3);
    const added = [
      [0.5, () => log.lead(random.pick([15_000, 2 ** 30]), random.pick([1, 100]))],
      [1, () => log.ask(client, { kind: "keepAlive", silenceMsMax: random.pick([3000, 60_000]) })],
      [0.3, () => log.silence(random.pick([1000, 4000]))],
      [1, () => log.greetAgain()],
      [
        0.3,
        () =>
          log.apply({ kind: "evict", clientIds: CLIENTS.slice(1), leftByMs: log.nowMs - 500, shortage: "" }),
      ],
    ];
    random.weighted([
      [3, () => log.ask(client, connect(client, terms))],
      [1, () => log.ask(client, { kind: "disconnect", sendWill: random.chance(0.5) })],
      [3, () => log.ask(client, subscribe(filter, random.integer(0, 2), options))],
      [1, () => log.ask(client, { kind: "unsubscribe", filters: [filter] })],
      [8, () => log.ask(client, publish(step, anyPosting(String(step))))],
      [4, () => log.acknowledgeOldest(client)],
      [1, () => (log.nowMs += random.integer(1, 3000))],
      [0.3, () => log.restartNode()],
      [0.3, () => log.apply({ kind: "capture", stream: 7, subjects, limits })],
      [0.5, () => log.apply({ kind: "carried", stream: 7, through: lastSequence() - 1 })],
      [0.3, () => log.apply({ kind: "lose", first: lost, last: lost })],
      [2, restart],
      ...(format >= 2 ? added : []),
    ])();
  }
}

test.each(SEEDS.flatMap((seed) => [1, 2].map((format) => [format, seed])))(
  "a replica that restarts agrees with one that does not, and none leaks, in format %i with seed %i",
  (format, seed) => {
    const [steady, restarting] = [new Replica(), new Replica()];
    const log = new Log([steady, restarting], FORMAT_1_LIMITS, format);
    playAtRandom(new SeededRandom(seed), log, format, () => restarting.restart());
    expect(restarting.describe()).toEqual(steady.describe());
    expect(restarting.payloads).toEqual(steady.payloads);

    log.restartNode();
    log.nowMs += 200_000;
    if (format >= 2) log.lead();
    log.apply({ kind: "capture", stream: 7 });
    for (const replica of [steady, restarting]) {
      const { state, payloads, records } = replica;
      expect([state.sessions.size, state.subscriptions.count, state.queuedCount]).toEqual([0, 0, 0]);
      expect([payloads.size, state.memoryBytes]).toEqual([state.retained.count, state.retained.memoryBytes]);
      replica.checkpoint();
      expect(
        [...records.keys()].filter((key) => /^(session|flights|subscriptions|queue)\//.test(key)),
      ).toEqual([]);
    }
  },
);

test.each(SEEDS.slice(0, 4))("a checkpoint after any entry has all that changed, with seed %i", (seed) => {
  const [random, live, loaded] = [new SeededRandom(seed), new Replica(), new Replica()];
  const log = new Log([live], seed % 2 === 0 ? FORMAT_1_LIMITS : { inFlightMax: 2 }, 1);
  const apply = log.apply.bind(log);
  log.apply = (command) => {
    apply(command);
    live.checkpoint();
    loaded.load(live.records);
    expect(loaded.describe()).toEqual(live.describe());
  };
  playAtRandom(random, log, 1, () => {});
  log.lead();
  playAtRandom(random, log, 2, () => {});
});

test("in format 1, topics that come and go leave nothing behind", () => {
  const replica = new Replica();
  const log = new Log([replica], {}, 1);
  log.ask("a", connect("a"));
  for (const payload of ["1", "", "2", ""]) log.ask("a", publish(1, record("t", payload, 1, true)));
  replica.checkpoint();
  expect(replica.state.retained.unsavedPages.size).toBe(0);
});

test("logs of format 1 give the checkpoints that the release which wrote that format gives", () => {
  const hash = createHash("sha256");
  for (const seed of SEEDS) {
    const replica = new Replica();
    playAtRandom(new SeededRandom(seed), new Log([replica], FORMAT_1_LIMITS, 1), 1, () => {
      replica.checkpoint();
      for (const key of [...replica.records.keys()].sort((a, b) => (a < b ? -1 : 1)))
        hash.update(key).update(replica.records.get(key));
    });
  }
  expect(hash.digest("hex")).toBe("d79cc41935cbff0e3eb9cbad14c863f7229b5465d45db943223d2ce0bea95c9f");
});

function absentWithQueue(count) {
  const replica = new Replica(tuningFor(2 ** 40));
  const log = new Log([replica]);
  for (const request of [connect("a"), subscribe("t", 1), { kind: "disconnect", sendWill: false }])
    log.ask("a", request);
  log.ask("b", connect("b"));
  const add = (times) => log.ask("b", publish(1, record("t", "x", 1, false)), times);
  add(count);
  return { replica, log, add, session: () => replica.state.sessions.get("a") };
}

test("by default no count of messages makes a queue drop one", () => {
  expect(absentWithQueue(120_000).session().queue.length).toBe(120_000);
});

test("a checkpoint writes only the ends of a long queue, which comes back whole and leaves no record", () => {
  const { replica, log, add, session } = absentWithQueue(10_000);
  const sequences = () => [...session().queue].map(({ message }) => message.sequence);
  replica.checkpoint();
  log.ask("a", connect("a"));
  for (let count = 0; count < 2500; count++) log.acknowledgeOldest("a");
  add(1000);
  const written = replica.checkpoint().reduce((sum, key) => sum + (replica.records.get(key)?.length ?? 0), 0);
  expect(written).toBeLessThan(20_000);

  const before = [sequences(), replica.state.memoryBytes];
  replica.restart();
  expect([sequences(), replica.state.memoryBytes]).toEqual(before);
  log.ask("a", connect("a", { cleanStart: true }));
  replica.checkpoint();
  expect([
    replica.payloads.size,
    [...replica.records.keys()].filter((key) => key.startsWith("queue/")),
  ]).toEqual([0, []]);
});

test("publishes that outrun eviction are refused, and an eviction spares a device that has come back", () => {
  const { log, add, session } = absentWithQueue(0);
  const { state } = log.replicas[0];
  log.lead((state.memoryBytes + 100 * (MemoryCost.message + MemoryCost.place) - 1) / MemoryShare.queues);
  add(1000);
  expect(session().queue.length).toBe(100);
  const leftByMs = log.nowMs++;
  for (const request of [connect("a"), { kind: "disconnect", sendWill: false }]) log.ask("a", request);
  log.apply({ kind: "evict", clientIds: ["a", "b"], leftByMs, shortage: "memory" });
  expect(log.replicas[0].state.sessions.size).toBe(2);
});

test("a checkpoint writes only the sessions that changed", () => {
  const replica = new Replica();
  const log = new Log([replica]);
  for (const client of CLIENTS)
    for (const request of [connect(client), subscribe(client, 1)]) log.ask(client, request);
  replica.checkpoint();
  log.ask("a", publish(1, record("c", "hello", 1, false)));
  expect(replica.checkpoint().filter((key) => key.startsWith("session/"))).toEqual(["session/c"]);
});

test("a checkpoint holds a shared filter once, however many messages came by it", () => {
  const replica = new Replica(tuningFor(2 ** 40));
  const log = new Log([replica]);
  const filters = ["a", "b"].map((name) => `$share/${name.repeat(10_000)}/jobs`);
  for (const request of [connect("a"), ...filters.map((filter) => subscribe(filter, 1))])
    log.ask("a", request);
  for (let count = 0; count < 100; count++) log.ask("a", publish(1, record("jobs", "job", 1, false)));
  const shares = () => [...replica.state.sessions.get("a").queue].map(({ share }) => filters.indexOf(share));
  const before = shares();
  replica.restart();
  expect(Buffer.concat([...replica.records.values()]).length).toBeLessThan(70_000);
  expect(shares()).toEqual(before);
});

test("a subscription gets more retained messages than its queue holds, and they displace nothing", () => {
  const replica = new Replica();
  const log = new Log([replica], { queuedMessagesMax: 2, inFlightMax: 1 });
  for (const request of [connect("a"), subscribe("mail", 1)]) log.ask("a", request);
  for (const text of "123456") log.ask("a", publish(1, record(`state/${text}`, text, 1, true)));
  for (const text of "ab") log.ask("a", publish(1, record("mail", text, 1, false)));
  log.ask("a", subscribe("state/#", 1));
  log.ask("a", publish(1, record("mail", "c", 1, false)));
  expect(replica.inbox("a").map(({ payload }) => payload)).toEqual(Array.from("ab123456c"));
});

test("a will waits out its delay, a return cancels it, and the session's end sends it at once", () => {
  const replica = new Replica();
  const log = new Log([replica]);
  const visit = (text, expirySeconds) => {
    log.ask(
      "a",
      connect("a", {
        expirySeconds,
        will: { ...record("wills", text, 1, false), delaySeconds: 10, user: "" },
      }),
    );
    log.ask("a", { kind: "disconnect", sendWill: true });
  };
  const after = (ms) => {
    log.nowMs += ms;
    log.apply({ kind: "tick" });
    return replica.inbox("b").map(({ payload }) => payload);
  };
  for (const request of [connect("b"), subscribe("wills", 1)]) log.ask("b", request);
  visit("cancelled", 60);
  expect(after(9999)).toEqual([]);
  visit("delayed", 60);
  expect([after(9999), after(1)]).toEqual([[], ["delayed"]]);
  visit("hastened", 2);
  expect(after(2000)).toEqual(["delayed", "hastened"]);
});

test.each(SEEDS)(
  "a checkpoint of format 1 gives way to one of format 2 that holds the same, with seed %i",
  (seed) => {
    const random = new SeededRandom(seed);
    const [steady, restarting] = [new Replica(), new Replica()];
    const log = new Log([steady, restarting], FORMAT_1_LIMITS, 1);
    playAtRandom(random, log, 1, () => {});
    restarting.restart();
    log.lead();
    restarting.restart();
    expect(restarting.describe()).toEqual(steady.describe());
    expect([...restarting.records.keys()].filter((key) => key.startsWith("retained/"))).toEqual([]);
  },
);

test.each(SEEDS)(
  "filters find among many pages of retained topics what a plain search does, with seed %i",
  (seed) => {
    const random = new SeededRandom(seed);
    const replica = new Replica({ ...SMALL_PAGES, retainedPageBytes: random.pick([16, 64, 256]) });
    const log = new Log([replica]);
    const levels = ["a", "ab", "a-", "a.b", "b", "", "$a", "*", "é", "long".repeat(20)];
    const path = (choices) =>
      Array.from({ length: random.integer(1, 3) }, () => random.pick(choices)).join("/") || "/";
    const model = new Map();
    log.ask("a", connect("a"));
    for (let step = 1; step <= 600; step++) {
      const clears = model.size > 0 && random.chance(step > 400 ? 0.7 : 0.2);
      const topic = clears ? random.pick([...model.keys()]) : path(levels);
      const expirySeconds = random.pick([undefined, undefined, 100]);
      log.nowMs += 1000;
      log.ask("a", publish(1, record(topic, clears ? "" : String(step), 1, true, expirySeconds)));
      model.delete(topic);
      if (!clears) model.set(topic, { payload: String(step), endStep: step + (expirySeconds ?? Infinity) });
      for (const [each, { endStep }] of model) if (endStep <= step) model.delete(each);
      if (random.chance(0.02)) replica.restart();

      const filter = random.pick([
        "#",
        `${path([...levels, "+", "+", "+"])}/#`,
        path([...levels, "+", "+", "+"]),
      ]);
      const found = replica.state.retained
        .matching(filter)
        .map(({ sequence }) => replica.payloads.get(sequence));
      expect(found).toEqual(
        [...model].filter(([each]) => matches(filter, each)).map(([, { payload }]) => payload),
      );
    }
    expect(replica.payloads.size).toBe(model.size);
  },
);

test("a filter with a rare level after a + reads few of the retained topics, however they have changed", () => {
  const retained = new Retained(4096);
  const keyOf = (device, name) => Buffer.from(`device.${device}.${name}`);
  const message = (sequence) => ({ sequence, bytes: 1, qos: 0, expiresAtMs: Infinity });
  for (let device = 0; device < 20_000; device++) retained.set(keyOf(device, "alarm"), message(device));
  for (let round = 0; round < 3; round++)
    for (let device = 0; device < 20_000; device++) {
      if (device % 7000 !== 0) retained.delete(keyOf(device, round === 0 ? "alarm" : `state${round - 1}`));
      retained.set(keyOf(device, `state${round}`), message(device));
    }
  const keysRead = vi.spyOn(Buffer.prototype, "subarray");
  const found = retained.matching("device/+/alarm").map(({ sequence }) => sequence);
  const count = keysRead.mock.calls.length;
  keysRead.mockRestore();
  expect(found).toEqual([0, 7000, 14_000]);
  expect(count).toBeGreaterThan(0);
  expect(count).toBeLessThan(4000);
});

test("the messages of a session that ends are let go of over several entries, through a restart", () => {
  const { replica, log } = absentWithQueue(250);
  log.lead(2 ** 30, 100);
  log.ask("a", connect("a", { cleanStart: true }));
  expect(replica.payloads.size).toBe(150);
  replica.restart();
  while (replica.state.nextDeadlineMs <= log.nowMs) log.apply({ kind: "tick" });
  expect([replica.payloads.size, replica.state.queueMemoryBytes]).toEqual([0, 0]);
});

test("a command or a request that this release does not know throws", () => {
  const log = new Log([new Replica()]);
  expect(() => log.apply({ kind: "later" })).toThrow("the command 'later' is not one");
  expect(() => log.ask("a", { kind: "later", packetId: 1 })).toThrow("unknown MQTT request");
});
