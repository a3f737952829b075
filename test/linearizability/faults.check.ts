// Three real processes lose their leader over and over while clients on every node read and write a few keys.
// `DURATION_SECONDS=300 npm run test:linearizable` runs it for longer.

import { writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { expect, onTestFinished, test } from "vitest";
import { SpawnedNode, takeSeats, TestCluster } from "../support/cluster.js";
import { jetstreamClient, until } from "../support/server.js";
import { History, isWrite, judge, withStaleRead } from "./history.js";
import { Switchboard } from "./switchboard.js";
import { STREAM, SUBJECT_PREFIX, Worker } from "./workload.js";

const DURATION_MS = Number(process.env["DURATION_SECONDS"] ?? 15) * 1000;
const WORKERS_PER_NODE = 3;
/** After each fault, and after each repair, so that no stretch of the history is empty. */
const WRITES_PER_PHASE = 40;
/** Each client stays with its node, so that a node which is cut off or deposed is still being asked. */
const STAY = { reconnect: true, maxReconnectAttempts: -1, reconnectTimeWait: 50, ignoreClusterUpdates: true };

type Client = Awaited<ReturnType<typeof jetstreamClient>>;
/** Takes the leadership from a node, and gives what undoes the damage. */
type Fault = (leader: SpawnedNode) => Promise<() => unknown>;

async function proxiedCluster(switchboard: Switchboard) {
  const seats = await takeSeats(3);
  const cluster = `size: 3\nadvertise: "127.0.0.1:${await switchboard.deadEnd()}"`;
  const nodes = seats.map(async (from) => {
    const others = seats.filter((seat) => seat !== from);
    const routes = others.map((to) => switchboard.proxy(from.name, to.name, to.clusterPort));
    return new SpawnedNode(from, await Promise.all(routes), { cluster });
  });
  return new TestCluster(await Promise.all(nodes)).start();
}

function faults(switchboard: Switchboard, { nc }: Client): Fault[] {
  return Object.values<Fault>({
    async kill(leader) {
      await leader.kill();
      return () => leader.start();
    },
    async pause(leader) {
      leader.signal("SIGSTOP");
      return () => leader.signal("SIGCONT");
    },
    async partition(leader) {
      switchboard.isolate(leader.name);
      return () => switchboard.isolate(undefined);
    },
    async stepDown() {
      const stepDown = () => nc.request(`$JS.API.STREAM.LEADER.STEPDOWN.${STREAM}`);
      await until(async () => JSON.parse((await stepDown()).string()).success);
      return () => {};
    },
  });
}

async function leaderSeenBy({ nc }: Client): Promise<string | undefined> {
  const reply = await nc.request(`$JS.API.STREAM.INFO.${STREAM}`, "", { timeout: 300 });
  return JSON.parse(reply.string()).cluster?.leader;
}

async function readStream({ js, jsm }: Client) {
  const { state } = await until(() => jsm.streams.info(STREAM));
  const stored: [value: string, revision: number][] = [];
  for await (const message of await (await js.consumers.get(STREAM)).consume()) {
    stored.push([message.string(), message.seq]);
    if (message.seq >= state.last_seq) break;
  }
  return stored;
}

test(
  "put, compare-and-set and get are linearizable while leaders fail",
  { timeout: DURATION_MS + 180_000 },
  async () => {
    const switchboard = new Switchboard();
    const cluster = await proxiedCluster(switchboard);
    const clients = await Promise.all(cluster.nodes.map((node) => jetstreamClient(node, STAY)));
    const admin = clients[0]!;
    // Every revision is kept, which is how the end of the run tells what became of unanswered writes.
    await until(() =>
      admin.jsm.streams.add({ name: STREAM, subjects: [`${SUBJECT_PREFIX}>`], num_replicas: 3 }),
    );

    const history = new History();
    const stop = new AbortController();
    onTestFinished(() => stop.abort());
    const workers = Array.from({ length: clients.length * WORKERS_PER_NODE }, (_, index) =>
      new Worker(index, clients[index % clients.length]!.nc, history).run(stop.signal),
    );
    const progress = () => {
      const start = history.answered.length;
      return until(() => history.answered.slice(start).filter(isWrite).length >= WRITES_PER_PHASE);
    };

    const kinds = faults(switchboard, admin);
    let faultCount = 0;
    const endMs = performance.now() + DURATION_MS;
    await progress();
    while (faultCount < kinds.length || performance.now() < endMs) {
      const inflict = kinds[faultCount % kinds.length]!;
      const leader = cluster.node(await until(() => leaderSeenBy(admin)));
      const witness = clients[cluster.nodes.findIndex((node) => node !== leader)]!;
      const repair = await inflict(leader);
      await until(async () => ![undefined, leader.name].includes(await leaderSeenBy(witness)));
      await progress();
      await repair();
      await progress();
      await cluster.healthy();
      await sleep(Math.random() * 200);
      faultCount++;
    }
    stop.abort();
    await Promise.all(workers);

    const stored = await readStream(admin);
    const revisions = new Map(stored);
    const operations = history.settle(revisions);
    const writes = operations.filter(isWrite);
    const evidence = join(tmpdir(), `holdfast-history-${process.pid}`);
    const verdict = judge(operations, `${evidence}.html`);
    if (verdict !== "Ok") writeFileSync(`${evidence}.json`, JSON.stringify(operations));
    console.log(
      `${verdict}: ${operations.length} operations, ${writes.length} of them stored writes. ` +
        `${history.unsettled.length} writes had no known outcome, of which ${operations.length - history.answered.length} ` +
        `were stored. The leader was taken away ${faultCount} times.`,
    );

    expect(verdict, `the history is in ${evidence}.json, and drawn in ${evidence}.html`).toBe("Ok");
    expect(
      writes.filter(({ value, revision }) => revisions.get(value) !== revision),
      "lost writes",
    ).toEqual([]);
    expect(stored.length, "nothing is stored twice, or after being refused").toBe(writes.length);
    expect(new Set(operations.map(({ kind }) => kind)).size, "every kind of operation took place").toBe(4);
    expect(new Set(operations.map(({ client }) => client)).size, "every client took part").toBe(
      workers.length,
    );
    expect(judge(withStaleRead(operations)), "the checker notices one stale read").toBe("Illegal");
  },
);
