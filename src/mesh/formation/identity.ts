/** Which cluster a store belongs to. It is settled once, and kept in the manifest. */
export interface ClusterIdentity {
  readonly id: string;
  /** The catalog's first voters. Empty on a node that joined a cluster which had already formed. */
  readonly founders: readonly string[];
}
