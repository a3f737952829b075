import type { StreamIdentity } from "../stream/replica.js";

/** A stream as the catalog has it. */
export interface StreamDefinition extends StreamIdentity {
  /** The nodes that are to hold it. Its leader brings the group's membership to this, a step at a time. */
  readonly replicas: readonly string[];
  /** Nodes that are not to hold it, and keep their copy until its leader has said that they are out. */
  readonly leaving: readonly string[];
  /** Counts changes of `replicas`, from 1. */
  readonly epoch: number;
  /** For a memory stream made with one replica, that node: it keeps nothing on disk. */
  readonly volatileOn?: string;
}

export function hostsOf(definition: StreamDefinition): string[] {
  return [...definition.replicas, ...definition.leaving];
}
