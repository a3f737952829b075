import { isSameSet } from "../group/membership-steps.js";
import type { StreamIdentity } from "../stream/replica.js";

/** A stream as the catalog has it. Its version counts changes of `replicas` as well as of `config`. */
export interface StreamDefinition extends StreamIdentity {
  /** Set for the group of an account's MQTT sessions, which is placed as a stream is and never shown as one. */
  readonly kind?: "sessions";
  /** It is being filled from an archive. Until that ends it has no claim to its name, and no client sees it. */
  readonly staged?: true | undefined;
  /** Its last sequence when it was restored. */
  readonly restoredThrough?: number;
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

/** A node as the catalog has it. */
export interface Member {
  readonly name: string;
  readonly storeId: string;
  readonly tags: readonly string[];
  /** The latest store format that its release knows. Absent for format 1. */
  readonly format?: number;
  /** It was taken out of the cluster, and may come back only with another store. */
  readonly removed: boolean;
}

/** How it is named to an operator, in the middle of a sentence. */
export function titleOf({ kind, account, config }: StreamDefinition): string {
  return kind === "sessions"
    ? `the MQTT sessions' group of '${account}'`
    : `stream '${account} > ${config.name}'`;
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
