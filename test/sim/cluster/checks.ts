// What must hold once faults have stopped.
import { CATALOG_GROUP } from "../../../src/node/definition.js";
import { HEADER_BYTES } from "../../../src/mesh/wire.js";
import type { StoredMessage } from "../../../src/store/segments/stored-message.js";
import type { StreamState } from "../../../src/streams/machine/state.js";
import type { Stream } from "../../../src/streams/leader/stream.js";
import { STORE_FOLDER } from "../host.js";
import { digestOf } from "../model/message.js";
import { demand } from "../violation.js";
import { type Cluster, zonesOf } from "./cluster.js";
import type { Group, Node, StreamName } from "./node.js";
import type { Operator } from "./operator.js";

const IDLE_MS = 2000;
const LONG_IDLE_MS = 20_000;
const HEARTBEAT_MS = 250;
/** What is left of the last work takes this long, beyond the delay of a checkpoint. */
const WIND_DOWN_MS = 1000;

/** Every node is healthy, and every group has a leader and all its replicas, with nothing to catch up on. */
export function checkHeals(cluster: Cluster): Promise<void> {
  return cluster.until(() => {
    for (const { name, isMistaken } of cluster.nodes)
      demand(!isMistaken, `${name} was taken for an old copy`);
    const unwell = cluster.nodes.find(({ trouble }) => trouble !== undefined);
    if (unwell !== undefined) return `${unwell.name} is unhealthy: ${unwell.trouble}`;
    if (cluster.size === 1) return undefined;
    const catalog = replicaTrouble(cluster, CATALOG_GROUP, "the catalog", cluster.nodes.length);
    return catalog ?? cluster.groups.map((group) => groupTrouble(cluster, group)).find(Boolean);
  });
}

function groupTrouble(
  cluster: Cluster,
  { id, name, version, replicas, replicasWanted }: Group,
): string | undefined {
  const isAgreed = cluster.nodes
    .map((node) => node.group(id))
    .every((group) => group?.version === version && group.leaving.length === 0);
  if (!isAgreed) return `the nodes have not settled on where ${name} is`;
  const hosts = cluster.nodes.filter((node) => replicas.includes(node.name));
  demand(zonesOf(hosts) === hosts.length, `${name} has two replicas in one zone`);
  return replicaTrouble(cluster, id, name, Math.min(replicasWanted, zonesOf(cluster.nodes)));
}

function replicaTrouble(cluster: Cluster, group: number, name: string, size: number): string | undefined {
  const leaders = new Set(cluster.nodes.map((node) => node.leaderOf(group)));
  const leader = cluster.nodes.find((node) => leaders.has(node.name));
  if (leader === undefined || leaders.size > 1) return `${name} has no leader that every node knows`;
  const replicas = leader.report(group)?.replicas ?? [];
  const isWhole = replicas.length === size - 1 && replicas.every(({ current, lag }) => current && lag === 0);
  return isWhole ? undefined : `${name} is led by ${leader.name} with ${JSON.stringify(replicas)}`;
}

/** What one replica of a stream holds. */
export interface Contents {
  readonly state: StreamState;
  /** By sequence. */
  readonly digests: ReadonlyMap<number, string>;
  readonly consumers: readonly string[];
}

/** Makes each replica lead in turn. All must hold the same. */
export async function checkReplicasAgree(
  cluster: Cluster,
  stream: StreamName,
  checkEach: (contents: Contents) => void = () => {},
): Promise<void> {
  const { name } = stream;
  const group = cluster.groupOf(stream);
  demand(group !== undefined, `${name} is gone`);
  const leadsNow = (node: Node): number => Number(node.served(stream) !== undefined);
  const nodes = cluster.nodes.filter((node) => cluster.size === 1 || group.replicas.includes(node.name));
  let first: string | undefined;
  for (const node of nodes.sort((one, other) => leadsNow(other) - leadsNow(one))) {
    await cluster.until(async () => {
      const contents = await contentsOf(node.served(stream) ?? (await askToLead(cluster, stream, node)));
      if (contents === undefined) return `${node.name} cannot be made to lead ${name}`;
      const { state, digests, consumers } = contents;
      demand(
        digests.size === state.messages,
        `${name} counts ${state.messages} messages but holds ${digests.size}`,
      );
      checkEach(contents);
      const summary = JSON.stringify([state, [...digests]], inDigits) + consumers.join();
      first ??= summary;
      demand(
        summary === first,
        `replicas of ${name} differ:\n${nodes[0]!.name} ${first}\n${node.name} ${summary}`,
      );
      return undefined;
    });
  }
}

async function askToLead(cluster: Cluster, stream: StreamName, node: Node): Promise<Stream | undefined> {
  const payload = JSON.stringify({ placement: { preferred: node.name } });
  const subject = `$JS.API.STREAM.LEADER.STEPDOWN.${stream.name}`;
  await cluster.callerOn(node, stream.account).ask({ subject, payload });
  return node.served(stream);
}

/** Reads past the API, which would cost more than the rest of a run. Undefined if the replica stops leading. */
export async function messagesOf(stream: Stream | undefined): Promise<StoredMessage[] | undefined> {
  return stream !== undefined && (await stream.barrier()) && !stream.log.removals.isBusy
    ? readAll(stream)
    : undefined;
}

async function readAll(stream: Stream): Promise<StoredMessage[] | undefined> {
  const sequences: number[] = [];
  for (let next = stream.messages.findNext(1, ">"); next > 0; next = stream.messages.findNext(next + 1, ">"))
    sequences.push(next);
  const messages = await stream.messages.read(sequences);
  return stream.stopped ? undefined : messages.filter((message) => message !== undefined);
}

export async function contentsOf(stream: Stream | undefined): Promise<Contents | undefined> {
  if (stream === undefined || !(await stream.barrier()) || stream.log.removals.isBusy) return undefined;
  const state = stream.state();
  const consumers = [...stream.consumers.values()]
    .map((one) =>
      JSON.stringify([one.config.name, one.pendingCount, one.ackPendingCount, one.progress()], inDigits),
    )
    .sort();
  const messages = await readAll(stream);
  if (messages === undefined) return undefined;
  const digests = new Map<number, string>();
  for (const { sequence, subject, bytes, start, end, headerBytes } of messages) {
    const payloadStart = start + headerBytes;
    digests.set(
      sequence,
      digestOf(subject, bytes.subarray(start, payloadStart), bytes.subarray(payloadStart, end)),
    );
  }
  return { state, digests, consumers };
}

/** Deletes every stream, which must then leave no file. */
export async function checkEndsEmpty(cluster: Cluster, operator: Operator): Promise<void> {
  await cluster.until(async () => {
    await Promise.all(cluster.streams.map((stream) => operator.deleteStream(stream)));
    const kept = cluster.groups.filter(({ config }) => config === undefined).map(({ id }) => `/${id}-`);
    const left = cluster.nodes
      .flatMap(({ name, host }) =>
        host.machine.disk.list(`${STORE_FOLDER}/streams`).map((path) => name + path),
      )
      .filter((path) => !kept.some((prefix) => path.includes(prefix)));
    return left.length === 0 ? undefined : `deleted streams have left ${left.join(", ")}`;
  });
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
  const sentBytes = (): number =>
    nodes.reduce((sum, { name }) => sum + world.network.writtenBytesOf(name), 0);
  const before = { writes: writes(), frames: wire.sentCount, bytes: sentBytes() };
  await world.sleep(forMs);
  if (writes() !== before.writes) return "wrote to a disk";
  if (wire.sentCount !== before.frames) return "sent messages between its nodes";
  const heartbeats = nodes.length * (nodes.length - 1) * (forMs / HEARTBEAT_MS + 1);
  const bytes = sentBytes() - before.bytes;
  return bytes > heartbeats * HEADER_BYTES ? `sent ${bytes} bytes, which is more than heartbeats` : undefined;
}
