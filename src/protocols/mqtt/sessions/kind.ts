// An account's MQTT sessions, as a kind of group that the catalog places.
import { NOTHING, type RpcMethod } from "../../../mesh/rpc.js";
import { CATALOG_GROUP, type GroupDefinition } from "../../../node/definition.js";
import type { GroupKind } from "../../../node/kind.js";
import type { ClusterNode } from "../../../node/node.js";
import { ByteReader, ByteWriter } from "../../../support/bytes.js";
import { Watchers } from "../../../support/watchers.js";
import type { SessionsLeader } from "./leader.js";
import { type SessionsReplica, SessionsReplicas } from "./replica.js";

export interface SessionsSpec {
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
export function sessionsKind(copies = new SessionsReplicas()): GroupKind<SessionsSpec, SessionsReplica> {
  return {
    name: "sessions",
    title: ({ account }) => `the MQTT sessions' group of '${account}'`,
    needs: ({ replicas }) => ({
      replicas,
      storage: "file",
      reservedBytes: 0,
      tags: [],
      cluster: undefined,
      isInternal: true,
    }),
    open: (setup, { spec }) => copies.make(setup, spec.account),
    prepare: (leader, { version }) => (leader.version < version ? leader.configure(version) : undefined),
  };
}

/** Which accounts have a group of sessions, and which of those groups this node serves. */
export class SessionGroups {
  readonly served = new Map<number, SessionsLeader>();
  /** The account's group has been made. */
  readonly created = new Watchers<[account: string]>();
  /** This node now serves the group; or, with no leader, no longer does. */
  readonly serving = new Watchers<[group: number, leader: SessionsLeader | undefined]>();
  readonly #node: ClusterNode;
  readonly #byId = new Map<number, GroupDefinition<SessionsSpec>>();
  readonly #idsByAccount = new Map<string, number>();

  constructor(node: ClusterNode, kind: GroupKind<SessionsSpec, SessionsReplica>) {
    this.#node = node;
    node.catalog.groups(kind).watch({
      onDefinition: (before, after) => {
        const { id, spec } = (after ?? before)!;
        if (after === undefined)
          return void (this.#byId.delete(id) && this.#idsByAccount.delete(spec.account));
        this.#byId.set(id, after);
        this.#idsByAccount.set(spec.account, id);
        if (before === undefined) this.created.notify(spec.account);
      },
      onServing: (before, after) => {
        const { id } = (after ?? before)!.definition;
        if (after === undefined) this.served.delete(id);
        else this.served.set(id, after.leader);
        if (before?.leader !== after?.leader) this.serving.notify(id, after?.leader);
      },
    });
    node.rpc.serve(CREATE, async (spec) => {
      await node.catalog.change(
        (change) => this.#idsByAccount.has(spec.account) || change.create(kind, spec),
      );
      return undefined;
    });
  }

  idOf(account: string): number | undefined {
    return this.#idsByAccount.get(account);
  }

  definitionOf(group: number): GroupDefinition<SessionsSpec> | undefined {
    return this.#byId.get(group);
  }

  /** Asks once for the account's group to be made. */
  create(account: string, replicas: number): void {
    if (!this.#node.tasks.stopping)
      void this.#node.rpc.callLeader(CATALOG_GROUP, CREATE, { account, replicas });
  }
}
