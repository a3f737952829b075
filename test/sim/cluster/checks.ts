// What must hold once faults have stopped.
import { CATALOG_GROUP } from "../../../src/node/directory.js";
import { HEADER_BYTES } from "../../../src/mesh/wire.js";
import type { Stream } from "../../../src/streams/leader/stream.js";
import { digestOf } from "../model/message.js";
import { demand } from "../violation.js";
import { type Cluster, zonesOf } from "./cluster.js";
import type { Node } from "./node.js";
import type { Workload } from "./workload.js";

const IDLE_MS = 2000;
const LONG_IDLE_MS = 20_000;
const HEARTBEAT_MS = 250;
/** What is left of the last work takes this long, beyond the delay of a checkpoint. */
const WIND_DOWN_MS = 1000;

/** Every node is healthy, and every group has a leader and all its replicas, with nothing to catch up on. */
export function checkHeals(cluster: Cluster, workloads: readonly Workload[]): Promise<void> {
  return cluster.until(() => {
    for (const { name, isMistaken } of cluster.nodes)
      demand(!isMistaken, `${name} was taken for an old copy`);
    const unwell = cluster.nodes.find(({ trouble }) => trouble !== undefined);
    if (unwell !== undefined) return `${unwell.name} is unhealthy: ${unwell.trouble}`;
    const streams = workloads
      .filter(({ isSetUp }) => isSetUp)
      .map(({ name }) => streamTrouble(cluster, name));
    const catalog = groupTrouble(cluster, CATALOG_GROUP, "the catalog", cluster.nodes.length);
    return catalog ?? streams.find((trouble) => trouble !== undefined);
  });
}

function streamTrouble(cluster: Cluster, name: string): string | undefined {
  const definitions = cluster.definitionsOf(name);
  const [first] = definitions;
  const isAgreed = definitions.every(
    ({ version, leaving }) => version === first?.version && leaving.length === 0,
  );
  if (first === undefined || definitions.length < cluster.nodes.length || !isAgreed) {
    return `the nodes have not settled on where ${name} is`;
  }
  const hosts = cluster.nodes.filter((node) => first.replicas.includes(node.name));
  demand(zonesOf(hosts) === hosts.length, `${name} has two replicas in one zone`);
  return groupTrouble(cluster, first.id, name, Math.min(first.config.num_replicas, zonesOf(cluster.nodes)));
}

function groupTrouble(cluster: Cluster, group: number, name: string, size: number): string | undefined {
  const leaders = new Set(cluster.nodes.map(({ store }) => store?.cluster?.leaderOf(group)));
  const leader = cluster.nodes.find((node) => leaders.has(node.name));
  if (leader === undefined || leaders.size > 1) return `${name} has no leader that every node knows`;
  const replicas = leader.store?.cluster?.report(group)?.replicas ?? [];
  const isWhole = replicas.length === size - 1 && replicas.every(({ current, lag }) => current && lag === 0);
  return isWhole ? undefined : `${name} is led by ${leader.name} with ${JSON.stringify(replicas)}`;
}

/** Makes each replica lead in turn. All must hold the same, and that must include all that is owed. */
export async function checkReplicasAgree(cluster: Cluster, workload: Workload): Promise<void> {
  const { name } = workload;
  const { replicas } = cluster.definitionsOf(name)[0]!;
  const leadsNow = (node: Node): number => Number(cluster.served(node, name) !== undefined);
  const nodes = cluster.nodes.filter((node) => replicas.includes(node.name));
  let first: string | undefined;
  for (const node of nodes.sort((one, other) => leadsNow(other) - leadsNow(one))) {
    await cluster.until(async () => {
      const stream = cluster.served(node, name) ?? (await askToLead(cluster, name, node));
      const contents = stream && (await contentsOf(stream, workload));
      if (contents === undefined) return `${node.name} cannot be made to lead ${name}`;
      first ??= contents;
      demand(
        contents === first,
        `replicas of ${name} differ:\n${nodes[0]!.name} ${first}\n${node.name} ${contents}`,
      );
      return undefined;
    });
  }
}

async function askToLead(cluster: Cluster, name: string, node: Node): Promise<Stream | undefined> {
  const payload = JSON.stringify({ placement: { preferred: node.name } });
  await cluster.callerOn(node).ask({ subject: `$JS.API.STREAM.LEADER.STEPDOWN.${name}`, payload });
  return cluster.served(node, name);
}

/** Reads past the API, which would cost more than the rest of a run. Undefined if the replica stops leading. */
async function contentsOf(stream: Stream, { ledger }: Workload): Promise<string | undefined> {
  if (!(await stream.barrier())) return undefined;
  const state = stream.state();
  const consumers = [...stream.consumers.values()]
    .map((one) =>
      JSON.stringify([one.config.name, one.pendingCount, one.ackPendingCount, one.progress()], inDigits),
    )
    .sort();
  const messages = await stream.read(Array.from({ length: state.lastSequence }, (_, index) => index + 1));
  if (stream.stopped) return undefined;

  const present = messages.filter((message) => message !== undefined);
  ledger.demand(
    state.lastSequence >= ledger.reached,
    `went back from ${ledger.reached} to ${state.lastSequence}`,
  );
  ledger.demand(
    present.length === state.messages,
    `counts ${state.messages} messages but holds ${present.length}`,
  );
  for (const { sequence, subject, bytes, start, end, headerBytes } of present) {
    const payloadStart = start + headerBytes;
    ledger.observe(
      sequence,
      digestOf(subject, bytes.subarray(start, payloadStart), bytes.subarray(payloadStart, end)),
    );
  }
  for (const [sequence, publication] of ledger.bySequence) {
    if (messages[sequence - 1] === undefined)
      ledger.demand(ledger.mayBeGone(publication), `lost ${sequence}`);
    else ledger.demand(!ledger.mustBeGone(publication), `holds ${sequence} after removing it`);
  }
  return JSON.stringify([state, present.map(({ sequence }) => sequence)], inDigits) + consumers.join();
}

function inDigits(_: string, value: unknown): unknown {
  return typeof value === "bigint" ? String(value) : value;
}

export async function checkIdleCostsNothing(cluster: Cluster): Promise<void> {
  const delayMs = Math.max(...cluster.nodes.map(({ host }) => host.tuning.checkpointDelayMs));
  cluster.disconnectClients();
  if ((await idleCost(cluster, WIND_DOWN_MS + delayMs, IDLE_MS)) === undefined) return;
  // A checkpoint that leaves garbage is followed by another. Waiting for that in every run would be slow.
  const cost = await idleCost(cluster, LONG_IDLE_MS, LONG_IDLE_MS);
  demand(cost === undefined, `an idle cluster ${cost}`);
}

async function idleCost(
  { world, trace, nodes, wire }: Cluster,
  afterMs: number,
  forMs: number,
): Promise<string | undefined> {
  await world.sleep(afterMs);
  trace.note(() => "the cluster should now be idle");
  const writes = (): number => nodes.reduce((sum, { host }) => sum + host.machine.disk.counts.writes, 0);
  const before = { writes: writes(), frames: wire.sentCount, bytes: world.network.writtenBytes };
  await world.sleep(forMs);
  if (writes() !== before.writes) return "wrote to a disk";
  if (wire.sentCount !== before.frames) return "sent messages between its nodes";
  const heartbeats = nodes.length * (nodes.length - 1) * (forMs / HEARTBEAT_MS + 1);
  const bytes = world.network.writtenBytes - before.bytes;
  return bytes > heartbeats * HEADER_BYTES ? `sent ${bytes} bytes, which is more than heartbeats` : undefined;
}
