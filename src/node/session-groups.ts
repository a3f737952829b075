// The second kind of group that the catalog places: an account's MQTT sessions. The cluster hosts, moves and
// repairs it as it does a stream, and knows nothing of its machine.
import type { StreamConfig } from "../streams/machine/config.js";
import type { ReplicaSetup } from "../streams/replica.js";
import { ByteReader, ByteWriter } from "../support/bytes.js";
import type { Definitions } from "./catalog/definitions.js";
import type { Registrar } from "./catalog/registrar.js";
import type { NodeCore } from "./core.js";
import type { StreamDefinition } from "./definition.js";
import { CATALOG_GROUP, type Cluster } from "./directory.js";
import type { Hosted } from "../replica/slot.js";

const CREATE = "catalog.sessions";
const CALL_TIMEOUT_MS = 2000;
const NOTHING = Buffer.alloc(0);

/** What the cluster needs of a group's leader, whatever its kind. */
export interface GroupLeader {
  readonly id: number;
  readonly stopped: boolean;
  /** Of the newest definition that is in its log. */
  readonly version: number;
  configure(version: number, config: StreamConfig): Promise<void>;
}

export interface HostedReplica extends Hosted {
  readonly leader: GroupLeader | undefined;
  readonly sound: boolean;
  awaitRepair(path: string): void;
}

export type MakeReplica = (setup: ReplicaSetup, definition: StreamDefinition) => HostedReplica;

export interface SessionGroupsListener {
  /** The account's group has been made. */
  onDefined(account: string): void;
  /** This node now serves the group; or, with no leader, no longer does. */
  onServing(group: number, leader: GroupLeader | undefined): void;
}

/** Placement reads only the number of replicas from it. */
export function sessionsConfig(replicas: number): StreamConfig {
  return {
    name: "$MQTT",
    subjects: [],
    retention: "interest",
    storage: "file",
    num_replicas: replicas,
    max_consumers: -1,
    max_msgs: -1,
    max_bytes: -1,
    max_msgs_per_subject: -1,
    max_msg_size: -1,
    max_age: 0n,
    discard: "old",
    duplicate_window: 0n,
    sealed: false,
    deny_delete: false,
    deny_purge: false,
    allow_rollup_hdrs: false,
    allow_direct: false,
  };
}

export class SessionGroups {
  /** There is one. What is served before it is set is not announced. */
  listener: SessionGroupsListener | undefined;
  readonly served = new Map<number, GroupLeader>();

  constructor(
    private readonly core: NodeCore,
    private readonly definitions: Definitions,
    private readonly registrar: Registrar,
    private readonly cluster: Cluster | undefined,
  ) {
    cluster?.mesh.serve(CREATE, async (_, request) => {
      const reader = new ByteReader(request);
      await registrar.putSessions(reader.text(), reader.count());
      return NOTHING;
    });
  }

  idOf(account: string): number | undefined {
    return this.definitions.sessionsByAccount.get(account)?.id;
  }

  /** Asks once for the account's group to be made, on as many nodes as there are up to `replicas`. */
  create(account: string, replicas: number): void {
    const { core, cluster } = this;
    const leader = cluster === undefined ? core.self : cluster.leaderOf(CATALOG_GROUP);
    const request = new ByteWriter(32).text(account).count(replicas).view();
    if (core.stopping || leader === undefined) return;
    if (leader === core.self) core.spawn(this.registrar.putSessions(account, replicas));
    else void cluster?.mesh.call(leader, CREATE, request, "core", CALL_TIMEOUT_MS);
  }

  /** False if nothing has changed. */
  serve(group: number, leader: GroupLeader | undefined): boolean {
    if (this.served.get(group) === leader) return false;
    if (leader === undefined) this.served.delete(group);
    else this.served.set(group, leader);
    this.listener?.onServing(group, leader);
    return true;
  }
}
