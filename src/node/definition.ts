import { isSameSet } from "../replica/membership-steps.js";
import type { StreamConfig } from "../streams/machine/config.js";
import type { StreamIdentity } from "../streams/replica.js";
import { nanosecondsToMs } from "../support/time.js";
import type { Profile } from "../mesh/mesh.js";

/** Ten million a second, which no server reaches. */
const SEQUENCES_PER_MS_MAX = 10_000;

/** A stream as the catalog has it. Its version counts changes of `replicas` as well as of `config`. */
export interface StreamDefinition extends StreamIdentity {
  /** Set for the group of an account's MQTT sessions, which is placed as a stream is and never shown as one. */
  readonly kind?: "sessions";
  /** It is being filled from an archive. Until that ends it has no claim to its name, and no client sees it. */
  readonly staged?: true | undefined;
  /** Its last sequence when it was restored, or the one before a `first_seq` that an update has since lowered. */
  readonly restoredThrough?: number;
  readonly floor?: SequenceFloor;
  /** The nodes that are to hold it. Its leader brings the group's membership to this, a step at a time. */
  readonly replicas: readonly string[];
  /** Nodes that are not to hold it, and keep their copy until its leader has said that they are out. */
  readonly leaving: readonly string[];
  /** The group's first voters, of whom the first is to lead it. */
  readonly founders: readonly string[];
  /** Founders that have since given up their copy, and with it their votes. */
  readonly departed: readonly string[];
  /** A memory stream made with one replica and never moved, which keeps nothing on disk. */
  readonly volatile: boolean;
}

/** Sequences through this one may have been given out by that time, so the stream gives its own messages later ones. */
export interface SequenceFloor {
  readonly sequence: number;
  readonly atMs: number;
  /** The stream itself gave them out and has lost them, as opposed to its origin. */
  readonly isLost?: true;
}

/** A node as the catalog has it. */
export interface Member {
  readonly name: string;
  readonly storeId: string;
  readonly tags: readonly string[];
  /** The latest store format that its release knows. Absent for format 1. */
  readonly format?: number;
  /** Its limits as it last stated them, which bind a placement that is made while it is down. */
  readonly bytesMax?: Profile["bytesMax"];
  /** It was taken out of the cluster, and may come back only with another store. */
  readonly removed: boolean;
}

/** How it is named to an operator, in the middle of a sentence. */
export function titleOf({ kind, account, config }: StreamDefinition): string {
  return kind === "sessions"
    ? `the MQTT sessions' group of '${account}'`
    : `stream '${account} > ${config.name}'`;
}

export function reservationOf(config: StreamConfig): number {
  return Math.max(0, config.max_bytes);
}

/** When no copy can tell how far a stream got, the time since each known point is all that bounds its sequences. */
export function sequenceBound(
  { config, created, restoredThrough, floor }: StreamDefinition,
  nowMs: number,
): number {
  const reach = (sequence: number, atMs: number): number =>
    sequence + Math.ceil(Math.max(0, nowMs - atMs) + 1000) * SEQUENCES_PER_MS_MAX;
  const start = Math.max(restoredThrough ?? 0, config.first_seq ?? 0);
  return Math.max(reach(start, nanosecondsToMs(created)), floor ? reach(floor.sequence, floor.atMs) : 0);
}

/** A floor never falls. */
export function withFloor(definition: StreamDefinition, floor: SequenceFloor): StreamDefinition {
  return (definition.floor?.sequence ?? -1) >= floor.sequence ? definition : { ...definition, floor };
}

export function hostsOf(definition: StreamDefinition): string[] {
  return [...definition.replicas, ...definition.leaving];
}

export function withReplicas(definition: StreamDefinition, replicas: readonly string[]): StreamDefinition {
  const leaving = hostsOf(definition).filter((node) => !replicas.includes(node));
  const volatile = definition.volatile && isSameSet(replicas, definition.replicas);
  return { ...definition, replicas, leaving, volatile, version: definition.version + 1 };
}

/** Once the nodes that were leaving are out of the group. */
export function withoutLeavers(definition: StreamDefinition): StreamDefinition {
  const { founders, departed, leaving } = definition;
  return {
    ...definition,
    leaving: [],
    departed: founders.filter((node) => departed.includes(node) || leaving.includes(node)),
  };
}
