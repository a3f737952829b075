// The catalog as the kinds of group, and the server, use it.
import type { Refusal } from "../../support/refusal.js";
import { CATALOG_GROUP, type GroupDefinition } from "../definition.js";
import { type GroupKind, type HostedReplica, isOfKind, type LeaderOf } from "../kind.js";
import type { Served } from "../replicas/serving.js";
import type { NodeParts } from "../start.js";
import type { CatalogChange, PlacementSettings } from "./leader.js";

export class CatalogClient {
  readonly #parts: NodeParts;

  constructor(parts: NodeParts) {
    this.#parts = parts;
  }

  /** The latest store format that every member has offered. Nothing of a later one may go in a log. It never goes back. */
  get format(): number {
    return this.#parts.core.format;
  }

  /** Whether this node has said that it leads the catalog, as a standalone server always does. */
  get isLedHere(): boolean {
    const { rpc } = this.#parts.core;
    return rpc.leaderOf(CATALOG_GROUP) === rpc.self;
  }

  /** Calls back after `format` has risen, until the returned function is called. */
  watchFormat(callback: () => void): () => void {
    return this.#parts.core.formatRaised.add(callback);
  }

  groups<Spec, Replica extends HostedReplica>(kind: GroupKind<Spec, Replica>): Groups<Spec, Replica> {
    return new Groups(kind, this.#parts);
  }

  /** Whether this node's copy shows that the group existed and is gone, which is for good. */
  isDeleted(group: number): boolean {
    const contents = this.#parts.catalog.current?.contents;
    if (contents === undefined || group <= CATALOG_GROUP) return false;
    return group <= contents.lastId && !contents.definitions.has(group);
  }

  /** See `CatalogLeader.change`. Only the catalog's leader can. */
  change<T>(decide: (change: CatalogChange) => T | Refusal): Promise<T | Refusal> {
    return this.#parts.catalogLeader.change(decide);
  }

  setPlacement(settings: PlacementSettings): void {
    this.#parts.catalogLeader.settings = settings;
    this.#parts.cluster?.reconciler.wake();
  }
}

export interface GroupsWatcher<Spec, Leader> {
  /** A group was created (no `before`), changed, or deleted (no `after`). */
  onDefinition(before: GroupDefinition<Spec> | undefined, after: GroupDefinition<Spec> | undefined): void;
  /** This node has begun to serve a group (no `before`), has taken up a new definition, or has ceased (no `after`). */
  onServing(before: Served<Spec, Leader> | undefined, after: Served<Spec, Leader> | undefined): void;
}

/** The groups of one kind, as far as this node's copy of the catalog has got. */
export class Groups<Spec, Replica extends HostedReplica> {
  readonly #kind: GroupKind<Spec, Replica>;
  readonly #parts: NodeParts;

  constructor(kind: GroupKind<Spec, Replica>, parts: NodeParts) {
    this.#kind = kind;
    this.#parts = parts;
  }

  definitionOf(id: number): GroupDefinition<Spec> | undefined {
    const definition = this.#parts.catalog.definitions.get(id);
    return isOfKind(this.#kind, definition) ? definition : undefined;
  }

  /** This node's copy of the group, whoever leads it. A quarantined one is left out, since its state may be half changed. */
  replicaOf(id: number): Replica | undefined {
    const hosted = this.#parts.hosting.groups.get(id);
    if (!isOfKind(this.#kind, hosted?.definition)) return undefined;
    const replica = hosted.slot.current as Replica;
    return replica.group.quarantineCause === undefined ? replica : undefined;
  }

  /** As `Serving.deferClaim`. */
  deferClaim(id: number): () => void {
    return this.#parts.serving.deferClaim(id);
  }

  /** Tells the watcher at once of what exists and what is served, and afterwards of each change. */
  watch(watcher: GroupsWatcher<Spec, LeaderOf<Replica>>): void {
    type Own = Served<Spec, LeaderOf<Replica>> | undefined;
    const { catalog, serving } = this.#parts;
    const kind = this.#kind;
    const onDefinition = (before?: GroupDefinition, after?: GroupDefinition): void => {
      if (isOfKind(kind, after ?? before))
        watcher.onDefinition(before as GroupDefinition<Spec>, after as GroupDefinition<Spec>);
    };
    const onServing = (before?: Served, after?: Served): void => {
      if (isOfKind(kind, (after ?? before)?.definition)) watcher.onServing(before as Own, after as Own);
    };
    for (const definition of catalog.definitions.values()) onDefinition(undefined, definition);
    for (const served of serving.served.values()) onServing(undefined, served);
    catalog.defined.add(onDefinition);
    serving.changed.add(onServing);
  }
}
