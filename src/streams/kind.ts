// Streams, as a kind of group that the catalog places.
import { isDeepStrictEqual } from "node:util";
import type { GroupDefinition } from "../node/definition.js";
import type { GroupKind, RecoveredReplica } from "../node/kind.js";
import { RecordSet } from "../node/node-records.js";
import type { Store } from "../store/store.js";
import {
  reservationOf,
  sequenceBound,
  type StreamSpec,
  toStreamDefinition,
  withFloor,
} from "./definition.js";
import type { StreamLeader } from "./leader/stream.js";
import { isHeld, isStill, type StreamConfig } from "./machine/config.js";
import { savedLastSequence } from "./machine/snapshot.js";
import { StreamReplica } from "./replica.js";

export const STREAM_KIND: GroupKind<StreamSpec, StreamReplica> = {
  name: "stream",
  nameOf: ({ account, config }) => ({ account, name: config.name }),
  title: ({ account, config }) => `stream '${account} > ${config.name}'`,
  needs: ({ config }) => ({
    replicas: config.num_replicas,
    storage: config.storage,
    reservedBytes: reservationOf(config),
    tags: config.placement?.tags ?? [],
    cluster: config.placement?.cluster,
    isInternal: false,
  }),
  open: (setup, definition) => new StreamReplica(setup, toStreamDefinition(definition)),
  prepare(leader, { version, spec }) {
    // The jump goes into the log first, so no publish that the new configuration lets in can come before it.
    const jumping = jumpOverFloor(leader, spec);
    return leader.version < version
      ? Promise.all([jumping, leader.configure(version, spec.config)])
      : jumping;
  },
  isUnfinished: ({ staged }) => staged === true,
  onRecovered: saveMirrorCeilings,
  erasable: (replica) => replica,
  marks: {
    bound,
    saved: savedLastSequence,
    areOwn: ({ config }) => hasOwnSequences(config),
    abandon: (definition, atMs) =>
      withFloor(definition.spec, { sequence: bound(definition, atMs), atMs, isLost: true }),
  },
};

/** A mirror, or a stream that is held for a migration, has another stream's sequences. */
export function hasOwnSequences(config: StreamConfig): boolean {
  return config.mirror === undefined && !isHeld(config);
}

/** If a crash or damage has cut a mirror's only log short, a sequence that the mirror had not passed; otherwise 0. */
export function mirrorCeilingOf({ group }: StreamReplica): number {
  return recordsOf(group.store.store).get("mirrorCeilings")?.[group.id] ?? 0;
}

async function saveMirrorCeilings(
  replicas: readonly RecoveredReplica<StreamSpec, StreamReplica>[],
  store: Store,
): Promise<void> {
  const saved = recordsOf(store).get("mirrorCeilings") ?? {};
  const ceilings: Record<number, number> = {};
  for (const { definition, replica, isAlone, isLogWhole } of replicas) {
    const { mirror, persist_mode } = definition.spec.config;
    if (mirror === undefined) continue;
    const mayBeCut = isAlone && (persist_mode === "async" || !isLogWhole);
    const ceiling = Math.max(mayBeCut ? replica.group.store.ceiling : 0, saved[definition.id] ?? 0);
    if (ceiling > replica.mark) ceilings[definition.id] = ceiling;
  }
  if (!isDeepStrictEqual(ceilings, saved)) await recordsOf(store).save("mirrorCeilings", ceilings);
}

function recordsOf(store: Store): RecordSet<{ mirrorCeilings: Readonly<Record<number, number>> }> {
  return new RecordSet(store);
}

function bound(definition: GroupDefinition<StreamSpec>, nowMs: number): number {
  return sequenceBound(toStreamDefinition(definition), nowMs);
}

/** Undefined if the stream is past its floor, or gives out no sequences of its own. */
function jumpOverFloor(leader: StreamLeader, { config, floor }: StreamSpec): Promise<unknown> | undefined {
  if (floor === undefined || config.mirror !== undefined || isStill(config)) return undefined;
  if (leader.state().lastSequence >= floor.sequence) return undefined;
  return leader.resumeAbove(floor.sequence, floor.isLost === true);
}
