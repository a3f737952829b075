// How a kind of group plugs into the node. The node places, hosts, moves and repairs every kind alike, and knows
// nothing of a kind's machine or of its spec but what is asked here.
import type { Erasable } from "../replica/eraser.js";
import type { GroupStore } from "../replica/group-store.js";
import type { GroupSetup } from "../replica/group.js";
import type { Hosted } from "../replica/slot.js";
import type { Store } from "../store/store.js";
import { assert } from "../support/assert.js";
import type { GroupDefinition } from "./definition.js";

export interface GroupKind<Spec = unknown, Replica extends HostedReplica = HostedReplica> {
  /** As the catalog stores it. */
  readonly name: string;
  /** How the group is named in a list. */
  nameOf(spec: Spec): { readonly account: string; readonly name: string };
  /** How it is named to an operator, in the middle of a sentence. */
  title(spec: Spec): string;
  needs(spec: Spec): Needs;
  /** Makes this node's replica, which the node then recovers and starts. */
  open(setup: ReplicaSetup, definition: GroupDefinition<Spec>): Replica;
  /**
   * Logs what a leader lacks of the definition. It is asked again when that ends, and the group is served once it
   * gives undefined. By then the leader's `version` must be at least the definition's.
   */
  prepare(leader: LeaderOf<Replica>, definition: GroupDefinition<Spec>): Promise<unknown> | undefined;

  /** The work that was making the group cannot outlive its process, so a node that starts alone deletes the group. */
  isUnfinished?(spec: Spec): boolean;
  /** At a start, once the kind's replicas are recovered and before any of them is checkpointed. */
  onRecovered?(replicas: readonly RecoveredReplica<Spec, Replica>[], store: Store): Promise<void>;
  erasable?(replica: Replica): Erasable;
  /** For a kind whose `Machine.mark` must never go back, even when its log is lost. */
  readonly marks?: MarkRules<Spec>;
}

export interface MarkRules<Spec> {
  /** A mark that the group cannot have passed by now, for when no copy can tell how far it got. */
  bound(definition: GroupDefinition<Spec>, nowMs: number): number;
  /** The mark in the group's last checkpoint. */
  saved(checkpoints: Store["checkpoints"], id: number): Promise<number>;
  /** Whether the group gives out its marks itself. One that copies them from another fetches them again. */
  areOwn(spec: Spec): boolean;
  /** The spec with which it resumes above `bound`, since it may have acknowledged entries that no replica has. */
  abandon(definition: GroupDefinition<Spec>, nowMs: number): Spec;
}

export type Storage = "file" | "memory";

/** What a group asks of the nodes that are to hold it. */
export interface Needs {
  readonly replicas: number;
  readonly storage: Storage;
  /** On each of its nodes. */
  readonly reservedBytes: number;
  /** A node must have each of these, and none of those that begin with `!`. */
  readonly tags: readonly string[];
  readonly cluster: string | undefined;
  /** The server makes it for itself. It begins with the replicas that can be had, and is outside `max_ha_assets`. */
  readonly isInternal: boolean;
}

/** The bytes of this node's replicas of one storage, and the most that they may reach. */
export interface Usage {
  bytes: number;
  bytesMax: number;
}

export interface ReplicaSetup extends GroupSetup {
  readonly usage: Usage;
  /** The latest store format that every replica can apply. */
  readonly format: () => number;
  /** Whether there is no other replica to repair it from. */
  readonly isAlone: () => boolean;
  /** False while its spec may have changed unknown to this node. `onLeading` is then called again. */
  readonly mayLead?: () => boolean;
  /** `leader` has changed. */
  readonly onLeader: () => void;
  readonly onUnsound: () => void;
  /** It has applied the erasure of a message, or a purge that its files have to be swept of. */
  readonly onErasure?: () => void;
}

export interface HostedReplica extends Hosted {
  /** Undefined unless this node leads the group. */
  readonly leader: GroupLeader | undefined;
  onLeading(leading: boolean): void;
  /** What `saveTo` would write. */
  readonly bytes?: number;
  /** Stops a volatile replica, and makes its state the first checkpoint of a store that is on disk. */
  saveTo?(store: GroupStore): Promise<void>;
}

export interface GroupLeader {
  readonly stopped: boolean;
  /** Of the newest definition that is in its log. */
  readonly version: number;
}

export type LeaderOf<Replica extends HostedReplica> = NonNullable<Replica["leader"]>;

export interface RecoveredReplica<Spec = unknown, Replica = HostedReplica> {
  readonly definition: GroupDefinition<Spec>;
  readonly replica: Replica;
  /** It was recovered with no other replica to repair it from. */
  readonly isAlone: boolean;
  /** No entry of its log was found damaged or missing. */
  readonly isLogWhole: boolean;
}

export function isOfKind<Spec>(
  kind: GroupKind<Spec>,
  definition: GroupDefinition | undefined,
): definition is GroupDefinition<Spec> {
  return definition?.kind === kind.name;
}

/** The kinds that a node has been given. */
export class Kinds {
  constructor(readonly all: readonly GroupKind[]) {}

  of({ kind: name }: GroupDefinition): GroupKind {
    const kind = this.all.find((each) => each.name === name);
    assert(kind !== undefined, "every group in the catalog is of a known kind");
    return kind;
  }

  titleOf(definition: GroupDefinition): string {
    return this.of(definition).title(definition.spec);
  }

  needsOf(definition: GroupDefinition): Needs {
    return this.of(definition).needs(definition.spec);
  }
}
