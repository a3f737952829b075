// A stream as the catalog has it.
import type { GroupDefinition, Placement } from "../node/definition.js";
import { nanosecondsToMs } from "../support/time.js";
import type { StreamConfig } from "./machine/config.js";

/** Ten million a second, which no server reaches. */
const SEQUENCES_PER_MS_MAX = 10_000;

export interface StreamSpec {
  readonly account: string;
  readonly config: StreamConfig;
  /** It is being filled from an archive. Until that ends it has no claim to its name, and no client sees it. */
  readonly staged?: true | undefined;
  /** Its last sequence when it was restored, or the one before a `first_seq` that an update has since lowered. */
  readonly restoredThrough?: number;
  readonly floor?: SequenceFloor;
}

/** Sequences through this one may have been given out by that time, so the stream gives its own messages later ones. */
export interface SequenceFloor {
  readonly sequence: number;
  readonly atMs: number;
  /** The stream itself gave them out and has lost them, as opposed to its origin. */
  readonly isLost?: true;
}

/** A stream's spec, placement and identity in one record, which is also how nodes pass it to one another. */
export type StreamDefinition = StreamSpec & Placement & Pick<GroupDefinition, "id" | "created" | "version">;

export function toStreamDefinition(definition: GroupDefinition<StreamSpec>): StreamDefinition {
  const { id, created, version, placement, spec } = definition;
  return { id, created, version, ...placement, ...spec };
}

export function reservationOf(config: StreamConfig): number {
  return Math.max(0, config.max_bytes);
}

/** When no copy can tell how far a stream got, the time since each known point is all that bounds its sequences. */
export function sequenceBound(stream: StreamDefinition, nowMs: number): number {
  const { config, created, restoredThrough, floor } = stream;
  const reach = (sequence: number, atMs: number): number =>
    sequence + Math.ceil(Math.max(0, nowMs - atMs) + 1000) * SEQUENCES_PER_MS_MAX;
  const start = Math.max(restoredThrough ?? 0, config.first_seq ?? 0);
  return Math.max(reach(start, nanosecondsToMs(created)), floor ? reach(floor.sequence, floor.atMs) : 0);
}

/** A floor never falls. */
export function withFloor(spec: StreamSpec, floor: SequenceFloor): StreamSpec {
  return (spec.floor?.sequence ?? -1) >= floor.sequence ? spec : { ...spec, floor };
}
