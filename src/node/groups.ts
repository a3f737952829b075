import type { GroupDefinition } from "./definition.js";
import { type GroupKind, type HostedReplica, isOfKind, type LeaderOf } from "./kind.js";
import type { Served } from "./replicas/serving.js";
import type { NodeParts } from "./start.js";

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

  /** This node's copy of the group, whoever leads it. */
  replicaOf(id: number): Replica | undefined {
    const hosted = this.#parts.hosting.groups.get(id);
    return isOfKind(this.#kind, hosted?.definition) ? (hosted.slot.current as Replica) : undefined;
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
