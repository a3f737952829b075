// For each publishing feature: what its clients do while faults strike, and what its stream must then hold.
import { type Fields, inBatch, outgoing, type Reply, type Stored, type Visitor } from "../client/visitor.js";
import { demand } from "../violation.js";

const ROUNDS = 12;
const HOUR_NS = 3600e9;

export interface Workload {
  readonly config: object;
  /** Several run at once, each as its own `worker`. Gives the check of what the stream holds in the end. */
  run(
    visitor: Visitor,
    stream: string,
    worker: number,
  ): Promise<(stored: readonly Omit<Stored, "time">[], hasClockJumped: boolean) => void>;
}

const pause = ({ world }: Visitor): Promise<void> => world.sleep(world.random.spread(1, 4000));

const counters: Workload = {
  config: { allow_msg_counter: true, duplicate_window: HOUR_NS },
  async run(visitor, stream, worker) {
    const acks = new Map<string, Reply>();
    for (let round = 0; round < ROUNDS; round++) {
      await visitor.connection();
      const burst = [0, 1, 2].map(async (at) => {
        const id = `${worker}.${round}.${at}`;
        const increment = `${visitor.world.random.integer(-9, 9)}${"0".repeat(at * 10)}`;
        const fields = { "Nats-Incr": increment, "Nats-Msg-Id": id };
        const message = outgoing(`${stream}.${at % 2}`, fields);
        const [ack] = await Promise.all([visitor.insist(message), visitor.ask(message)]);
        acks.set(id, ack);
      });
      await Promise.all(burst);
      await pause(visitor);
    }
    return (stored) => {
      const totals = new Map<string, bigint>();
      for (const { subject, headers, payload, sequence } of stored) {
        const total = (totals.get(subject) ?? 0n) + BigInt(headers["Nats-Incr"]!);
        totals.set(subject, total);
        demand(payload === `{"val":"${total}"}`, `message ${sequence} holds ${payload}, and not ${total}`);
      }
      for (const [id, { seq, val }] of acks) {
        const [only, ...more] = stored.filter(({ headers }) => headers["Nats-Msg-Id"] === id);
        demand(
          only?.sequence === seq && more.length === 0,
          `increment ${id} was not counted once, at ${seq}`,
        );
        demand(val === undefined || only?.payload === `{"val":"${val}"}`, `increment ${id} was told ${val}`);
      }
    };
  },
};

const atomicBatches: Workload = {
  config: { allow_atomic: true },
  async run(visitor, stream, worker) {
    const { random } = visitor.world;
    const batches: { id: string; size: number; isDoomed: boolean; ack: Reply | undefined }[] = [];
    for (let round = 0; round < 2 * ROUNDS; round++) {
      const [id, size, isDoomed] = [`${worker}.${round}`, random.integer(2, 30), random.chance(0.2)];
      const client = await visitor.connection();
      for (let place = 1; place < size; place++)
        client.publish(outgoing(`${stream}.a`, inBatch(id, place), id));
      const last = { ...inBatch(id, size, "1"), ...(isDoomed && { "Nats-Expected-Stream": "another" }) };
      batches.push({ id, size, isDoomed, ack: await visitor.ask(outgoing(`${stream}.b`, last, id)) });
      await pause(visitor);
    }
    return (stored) => {
      demand(stored.length > 0, "no batch was stored");
      for (const { id, size, isDoomed, ack } of batches) {
        const sequences = stored.filter(({ payload }) => payload === id).map(({ sequence }) => sequence);
        const isWhole = sequences.length === size && sequences.at(-1)! - sequences[0]! === size - 1;
        demand(sequences.length === 0 || (isWhole && !isDoomed), `batch ${id} is at [${sequences.join()}]`);
        demand(!ack?.seq || ack.seq === sequences.at(-1), `batch ${id} was acknowledged, and is not there`);
      }
    };
  },
};

const fastBatches: Workload = {
  config: { allow_batched: true },
  async run(visitor, stream, worker) {
    const { world } = visitor;
    const batches: { id: string; acked: number; refusedAt: number }[] = [];
    for (let round = 0; round < ROUNDS; round++) {
      const batch = { id: `${worker}-${round}`, acked: 0, refusedAt: world.random.integer(2, 40) };
      batches.push(batch);
      const client = await visitor.connection();
      client.subscribe(`fast.${batch.id}.>`, ({ payload }) => {
        const { type, seq, count } = JSON.parse(payload.toString() || "{}") as Reply;
        batch.acked = Math.max(batch.acked, (type === "ack" ? seq : count) ?? 0);
      });
      for (let place = 1; place <= 20; place++) {
        const fields: Fields = place === batch.refusedAt ? { "Nats-Expected-Stream": "another" } : {};
        const operation = place === 1 ? 0 : place < 20 ? 1 : 2;
        client.publish(
          outgoing(`${stream}.${batch.id}`, fields, `${place}`),
          `fast.${batch.id}.3.fail.${place}.${operation}.$FI`,
        );
        if (world.random.chance(0.3)) await world.sleep(world.random.spread(0.1, 100));
      }
      await pause(visitor);
    }
    return (stored) => {
      demand(stored.length > 0, "no batch was stored");
      for (const { id, acked, refusedAt } of batches) {
        const places = stored
          .filter(({ subject }) => subject === `${stream}.${id}`)
          .map(({ payload }) => payload);
        const isPrefix = places.every((place, at) => place === `${at + 1}`);
        demand(
          isPrefix && places.length >= acked && places.length < refusedAt,
          `batch ${id}, acknowledged through ${acked} and refused at ${refusedAt}, has [${places.join()}]`,
        );
      }
    };
  },
};

function expiring(leavesMarkers: boolean): Workload {
  const markers = leavesMarkers && { subject_delete_marker_ttl: HOUR_NS, max_msgs_per_subject: 1 };
  return {
    config: { allow_msg_ttl: true, duplicate_window: HOUR_NS, ...markers },
    async run(visitor, stream, worker) {
      const ttls = new Map<string, string>();
      for (let round = 0; round < ROUNDS; round++) {
        const [subject, ttl] = [
          `${stream}.${worker}.${round}`,
          visitor.world.random.pick(["1", "3s", "9s", "1h", "never"]),
        ];
        await visitor.insist(outgoing(subject, { "Nats-TTL": ttl, "Nats-Msg-Id": subject }, "value"));
        ttls.set(subject, ttl);
        await pause(visitor);
      }
      return (stored) => {
        for (const [subject, ttl] of ttls) {
          const left = stored.filter((each) => each.subject === subject);
          const found = left.map(({ headers, payload }) => headers["Nats-Marker-Reason"] ?? payload).join();
          const expected = ttl === "1h" || ttl === "never" ? "value" : leavesMarkers ? "MaxAge" : "";
          demand(found === expected, `${subject}, with a TTL of ${ttl}, has [${found}]`);
        }
      };
    },
  };
}

const schedules: Workload = {
  config: { allow_msg_schedules: true, duplicate_window: HOUR_NS },
  async run(visitor, stream, worker) {
    const put = (name: string, pattern: string): Promise<Reply> => {
      const fields = {
        "Nats-Schedule": pattern,
        "Nats-Schedule-Target": `${stream}.fired`,
        "Nats-Msg-Id": name,
      };
      return visitor.insist(outgoing(`${stream}.${name}`, fields, name));
    };
    const { seq } = await put(`every.${worker}`, worker % 2 === 0 ? "@every 3s" : "*/3 * * * * *");
    const { message } = await visitor.api(`STREAM.MSG.GET.${stream}`, { seq });
    const [beganMs, beganAtMs] = [Date.parse(message!.time), visitor.world.nowMs];
    const due = new Map<string, number>();
    for (let round = 0; round < ROUNDS; round++) {
      const atMs = Math.round(
        beganMs + visitor.world.nowMs - beganAtMs + visitor.world.random.spread(1, 9000),
      );
      due.set(`once.${worker}.${round}`, atMs);
      await put(`once.${worker}.${round}`, `@at ${new Date(atMs).toISOString()}`);
      await pause(visitor);
    }
    return (stored, hasClockJumped) => {
      for (const [name, atMs] of due) {
        const [only, ...more] = stored.filter(({ payload }) => payload === name);
        demand(only?.subject === `${stream}.fired` && more.length === 0, `${name} did not fire just once`);
        demand(only.timeMs >= atMs - 1, `${name} fired early`);
      }
      const firings = stored.filter(
        ({ headers }) => headers["Nats-Scheduler"] === `${stream}.every.${worker}`,
      );
      const nextMs = firings.map(({ headers }) => Date.parse(headers["Nats-Schedule-Next"]!));
      demand(nextMs.at(-1)! >= Math.max(...due.values()), "a recurring schedule has stopped");
      for (let at = 1; at < firings.length; at++) {
        const stepMs = nextMs[at]! - nextMs[at - 1]!;
        // A clock that is set back has the schedule planned again, for an earlier time than it had announced.
        if (hasClockJumped && stepMs < 3000) continue;
        demand(stepMs > 0 && stepMs % 3000 === 0, `a recurring schedule stepped by ${stepMs} ms`);
        demand(firings[at]!.timeMs >= nextMs[at - 1]! - 1, "a recurring schedule fired before its time");
      }
    };
  },
};

/** To another server, if there is one. */
async function move(visitor: Visitor, stream: string): Promise<void> {
  const peer = (await visitor.api(`STREAM.INFO.${stream}`)).cluster?.leader;
  await visitor.ask(outgoing(`$JS.API.STREAM.PEER.REMOVE.${stream}`, {}, JSON.stringify({ peer })));
}

const asyncPersistence: Workload = {
  config: { persist_mode: "async", num_replicas: 1 },
  async run(visitor, stream, worker) {
    const acked: [sequence: number, payload: string][] = [];
    for (let round = 0; round < 5 * ROUNDS; round++) {
      const payload = `${worker}.${round}`;
      acked.push([(await visitor.insist(outgoing(`${stream}.a`, {}, payload))).seq!, payload]);
      if (worker === 0 && round % 10 === 1) await move(visitor, stream);
      if (round % 5 === 4) await pause(visitor);
    }
    return (stored) => {
      for (const [at, [sequence, payload]] of acked.entries()) {
        const holder = stored.find((each) => each.sequence === sequence)?.payload ?? payload;
        demand(
          holder === payload && sequence > (acked[at - 1]?.[0] ?? 0),
          `sequence ${sequence} was used again`,
        );
      }
    };
  },
};

export const WORKLOADS: Readonly<Record<string, Workload>> = {
  counters,
  "atomic-batches": atomicBatches,
  "fast-batches": fastBatches,
  ttls: expiring(false),
  markers: expiring(true),
  schedules,
  async: asyncPersistence,
};
