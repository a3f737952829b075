// A stream and its consumer hold a deep backlog through a fault. One more publish, or one ack, must then cost the
// disks no more than it would without the backlog.
import { outgoing, type Visitor } from "./client/visitor.js";
import type { Site } from "./site.js";
import { demand } from "./violation.js";

const KIB = 1024;
const BACKLOG = 3000;
const BURST = 250;
const HOUR_NS = 3600e9;
const ROUNDS_MAX = 20;
/** By then a change has been checkpointed, however the servers are tuned. */
const CHECKPOINTED_MS = 1500;
/** A round's entries, and the pages and the superblock that its checkpoint writes in two copies. */
const ROUND_BYTES_MAX = 16 * KIB;

export async function simulateBacklog(site: Site): Promise<void> {
  const { random } = site.world;
  site.tuning = {
    checkpointDelayMs: 1000,
    entryBytes: 16 * KIB,
    blockBytes: 8 * KIB,
    segmentBytes: 128 * KIB,
    pageRows: 32,
    checkpointFileBytes: 32 * KIB,
    transferPageBytes: 8 * KIB,
    transferWindowBytes: 64 * KIB,
    ...site.tuning,
  };
  await site.start();
  const visitor = site.visitor();
  await visitor.create("S", { num_replicas: site.size, duplicate_window: HOUR_NS });
  const config = { durable_name: "C", ack_policy: "explicit", ack_wait: HOUR_NS, max_ack_pending: -1 };
  await visitor.api("CONSUMER.CREATE.S.C", { stream_name: "S", config });
  const ackSubjects: string[] = [];
  for (let from = 0; from < BACKLOG; from += BURST) {
    const client = await visitor.connection();
    for (let at = from + 1; at < from + BURST; at++) client.publish(outgoing(`S.${at}`));
    await visitor.insist(outgoing(`S.${from}`));
  }
  await site.until(async () => {
    await pull(site, visitor, ackSubjects);
    return ackSubjects.length >= BACKLOG ? undefined : "the backlog is not delivered";
  });
  await site.strike();

  // Any one round may also pay for a new file, or for cleaning what earlier work left, so each disk's cheapest counts.
  const disks = site.nodes.map(({ host }) => host.machine.disk);
  let costs = disks.map(() => Infinity);
  for (let round = 0; Math.max(...costs) > ROUND_BYTES_MAX; round++) {
    demand(round < ROUNDS_MAX, `one publish and one ack cost a disk at least ${Math.max(...costs)} bytes`);
    const before = disks.map(({ writtenBytes }) => writtenBytes);
    await visitor.insist(outgoing(`S.round.${round}`, { "Nats-Msg-Id": `${round}` }));
    const [subject] = ackSubjects.splice(random.integer(0, ackSubjects.length - 1), 1);
    await visitor.insist({ subject: subject!, payload: "+ACK" });
    await site.sleep(CHECKPOINTED_MS);
    costs = disks.map(({ writtenBytes }, at) => Math.min(costs[at]!, writtenBytes - before[at]!));
  }
  site.trace.measure("bytes written for one publish and ack beside a backlog", Math.max(...costs));
}

async function pull(site: Site, visitor: Visitor, ackSubjects: string[]): Promise<void> {
  const client = await visitor.connection();
  const inbox = client.newInbox();
  client.subscribe(inbox, ({ reply }) => reply !== "" && ackSubjects.push(reply));
  client.publish(
    { subject: "$JS.API.CONSUMER.MSG.NEXT.S.C", payload: JSON.stringify({ batch: BACKLOG, no_wait: true }) },
    inbox,
  );
  await site.sleep(500);
}
