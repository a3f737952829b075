// What the catalog holds: the cluster's members, a definition of each group, and the commands that change them.
import type { Profile } from "../mesh/mesh.js";
import { isSameSet } from "../replica/membership-steps.js";

/** The catalog's own group. Every other has a higher id. */
export const CATALOG_GROUP = 1;

export interface GroupDefinition<Spec = unknown> {
  /** Never reused. */
  readonly id: number;
  /** The name of a `GroupKind`. */
  readonly kind: string;
  /** In nanoseconds. */
  readonly created: bigint;
  /** Counts changes of its spec and of its replicas, from 1. */
  readonly version: number;
  readonly placement: Placement;
  /** Only its kind reads it. */
  readonly spec: Spec;
}

export interface Placement {
  /** The nodes that are to hold the group. Its leader brings its membership to this, a step at a time. */
  readonly replicas: readonly string[];
  /** Nodes that are not to hold it, and keep their copy until its leader has said that they are out. */
  readonly leaving: readonly string[];
  /** The group's first voters, of whom the first is to lead it. */
  readonly founders: readonly string[];
  /** Founders that have since given up their copy, and with it their votes. */
  readonly departed: readonly string[];
  /** It was made in memory with one replica and has never moved, so it keeps nothing on disk. */
  readonly volatile: boolean;
}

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

export type CatalogCommand =
  | { readonly kind: "putGroup"; readonly definition: GroupDefinition }
  | { readonly kind: "deleteGroup"; readonly id: number }
  | { readonly kind: "putMember"; readonly member: Member }
  | { readonly kind: "raiseFormat"; readonly format: number };

/** Every node that has a copy, or is to have one. */
export function hostsOf({ placement }: GroupDefinition): string[] {
  return [...placement.replicas, ...placement.leaving];
}

export function withReplicas<Spec>(
  definition: GroupDefinition<Spec>,
  replicas: readonly string[],
): GroupDefinition<Spec> {
  const { placement, version } = definition;
  const leaving = hostsOf(definition).filter((node) => !replicas.includes(node));
  const volatile = placement.volatile && isSameSet(replicas, placement.replicas);
  return { ...definition, version: version + 1, placement: { ...placement, replicas, leaving, volatile } };
}

/** The definition once the nodes that were leaving are out of the group. */
export function withoutLeavers(definition: GroupDefinition): GroupDefinition {
  const { placement } = definition;
  const departed = placement.founders.filter(
    (node) => placement.departed.includes(node) || placement.leaving.includes(node),
  );
  return { ...definition, placement: { ...placement, leaving: [], departed } };
}
