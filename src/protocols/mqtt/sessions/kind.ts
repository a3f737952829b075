// An account's MQTT sessions, as a kind of group that the catalog places.
import { NOTHING, type RpcMethod } from "../../../mesh/rpc.js";
import type { Groups } from "../../../node/catalog/client.js";
import { CATALOG_GROUP, type GroupDefinition } from "../../../node/definition.js";
import type { GroupKind } from "../../../node/kind.js";
import type { ClusterNode } from "../../../node/node.js";
import { ByteReader, ByteWriter } from "../../../support/bytes.js";
import { SessionsReplica } from "./replica.js";

interface SessionsSpec {
  readonly account: string;
  /** The group has as many replicas as there are nodes, up to this. */
  readonly replicas: number;
}

const CREATE: RpcMethod<SessionsSpec, undefined> = {
  name: "catalog.sessions",
  request: {
    encode: ({ account, replicas }) => new ByteWriter(32).text(account).count(replicas).view(),
    decode(bytes) {
      const reader = new ByteReader(bytes);
      return { account: reader.text(), replicas: reader.count() };
    },
  },
  answer: NOTHING,
  timeoutMs: 2000,
};

/** A node holds its share of sessions whether or not it takes MQTT connections. */
export const SESSIONS_KIND: GroupKind<SessionsSpec, SessionsReplica> = {
  name: "sessions",
  nameOf: ({ account }) => ({ account, name: "MQTT sessions" }),
  title: ({ account }) => `the MQTT sessions' group of '${account}'`,
  needs: ({ replicas }) => ({
    replicas,
    storage: "file",
    reservedBytes: 0,
    tags: [],
    cluster: undefined,
    isInternal: true,
  }),
  open: (setup, { spec }) => new SessionsReplica(setup, spec.account),
  prepare: (leader, { version }) => (leader.version < version ? leader.configure(version) : undefined),
};

/** Which accounts have a group of sessions, and what this node knows of each. */
export class SessionGroups {
  readonly #node: ClusterNode;
  readonly #groups: Groups<SessionsSpec, SessionsReplica>;
  readonly #idsByAccount = new Map<string, number>();

  constructor(node: ClusterNode) {
    this.#node = node;
    this.#groups = node.catalog.groups(SESSIONS_KIND);
    this.#groups.watch({
      onDefinition: (before, after) => {
        if (after === undefined) this.#idsByAccount.delete(before!.spec.account);
        else this.#idsByAccount.set(after.spec.account, after.id);
      },
      onServing: () => {},
    });
    node.rpc.serve(CREATE, async (spec) => {
      await node.catalog.change(
        (change) => this.#idsByAccount.has(spec.account) || change.create(SESSIONS_KIND, spec),
      );
      return undefined;
    });
  }

  idOf(account: string): number | undefined {
    return this.#idsByAccount.get(account);
  }

  definitionOf(group: number): GroupDefinition<SessionsSpec> | undefined {
    return this.#groups.definitionOf(group);
  }

  /** This node's copies, whoever leads them. */
  replicas(): SessionsReplica[] {
    if (this.#idsByAccount.size === 0) return [];
    return [...this.#idsByAccount.values()].flatMap((id) => this.#groups.replicaOf(id) ?? []);
  }

  hasLeader(group: number): boolean {
    const { cluster } = this.#node;
    return (cluster ? cluster.leaderOf(group) : this.#groups.replicaOf(group)?.leader) !== undefined;
  }

  /** The cause, if so many of its replicas are quarantined that the others cannot elect a leader. */
  faultOf(group: number): string | undefined {
    const cause = this.#node.quarantines.outage(group, this.definitionOf(group)?.placement.replicas ?? []);
    return cause === undefined || this.hasLeader(group)
      ? undefined
      : `the MQTT sessions are quarantined: ${cause}`;
  }

  /** Asks once for the account's group to be made. */
  create(account: string, replicas: number): void {
    if (!this.#node.tasks.stopping)
      void this.#node.rpc.callLeader(CATALOG_GROUP, CREATE, { account, replicas });
  }
}
