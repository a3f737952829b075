import { isDeepStrictEqual } from "node:util";
import type { ClusterNode } from "../../../node/node.js";
import type { Logger } from "../../../platform/logger.js";
import type { Platform } from "../../../platform/platform.js";
import { TaskScope } from "../../../platform/task-scope.js";
import type { Account } from "../../../routing/account.js";
import { Watchers } from "../../../support/watchers.js";
import { Barriers, SessionCall } from "./calls.js";
import type { SessionConnection } from "./connection.js";
import type { Channel } from "./downlink.js";
import { Eviction } from "./eviction.js";
import { type GatewayFrame, decodeGatewayFrame, encodeGatewayFrame } from "./frames.js";
import { Gateway } from "./gateway.js";
import { SESSIONS_KIND, SessionGroups } from "./kind.js";
import { LimitLog } from "./limit-log.js";
import type { Session } from "./machine/rows.js";
import type { SessionsLeader } from "./replica.js";
import { ServedSessions, type ServedSetup } from "./served.js";
import type { ConnectRequest, SessionSettings, SessionStats } from "./sessions.js";
import type { Device } from "./window.js";

const REPLICAS_DEFAULT = 3;
const PREPARE_MS_MAX = 2000;

interface SessionServiceSetup extends Omit<ServedSetup, "eviction" | "limitLog"> {
  readonly platform: Platform;
  readonly logger: Logger;
}

/**
 * Joins this node's gateways, and the sessions that it serves, to those of the others. Every server with a store has
 * one, since it may come to lead sessions though it takes no MQTT connections.
 */
export class SessionService {
  readonly groups: SessionGroups;
  readonly served = new Map<number, ServedSessions>();
  readonly #setup: SessionServiceSetup & ServedSetup;
  readonly #node: ClusterNode;
  readonly #tasks: TaskScope;
  readonly #gateways = new Map<string, Gateway>();
  readonly #serving = new Watchers();
  #settings: SessionSettings;

  constructor(setup: SessionServiceSetup, settings: SessionSettings) {
    const { node, cluster } = setup.directory;
    const { clock } = setup.platform;
    const groups = (this.groups = new SessionGroups(node));
    // Nothing is spawned in this scope. Work that belongs to a group is spawned where it is served.
    const tasks = (this.#tasks = new TaskScope(clock, () => {}));
    const eviction = new Eviction(node, groups, setup.accounts, tasks, setup.logger);
    this.#setup = { ...setup, eviction, limitLog: new LimitLog(clock, setup.logger) };
    this.#node = node;
    this.#settings = settings;
    this.#serveCalls();
    node.catalog.groups(SESSIONS_KIND).watch({
      onDefinition: (before, after) => before ?? this.#gatewayOf(after!.id)?.uplink.relink(),
      onServing: (before, after) => {
        if (before?.leader !== after?.leader)
          this.#onServing((after ?? before)!.definition.id, after?.leader);
      },
    });
    const watches = [
      node.quarantines.watch((group) => clock.defer(() => this.#closeIfFaulty(group))),
      node.catalog.watchFormat(() => clock.defer(() => this.#onFormat())),
      setup.outboxes.onAnnounce(async ({ account, id, version }) => {
        const group = groups.idOf(account);
        if (group !== undefined) await node.rpc.callLeader(group, SessionCall.takeUp, { group, id, version });
      }),
      cluster?.watchLeaders((group) => {
        this.#gatewayOf(group)?.uplink.relink();
        this.#closeIfFaulty(group);
      }),
      cluster?.mesh.watch({ onPeerDown: ({ name }) => this.#forEachServed((served) => served.unlink(name)) }),
    ];
    tasks.stopped.add(() => watches.forEach((stop) => stop?.()));
    cluster?.mesh.receive("sessions", (from, bytes) => this.#receive(from.name, decodeGatewayFrame(bytes)));
  }

  /** Why the account's sessions cannot be served, if a fault has stopped them. */
  faultOf(account: string): string | undefined {
    const group = this.groups.idOf(account);
    return group === undefined ? undefined : this.groups.faultOf(group);
  }

  /** Takes the client id over from any connection that has it, on any node. */
  connect(account: Account, request: ConnectRequest, device: Device): SessionConnection {
    return (this.#gateways.get(account.name) ?? this.#openGateway(account)).connect(request, device);
  }

  /** The limits reach the log with a greeting. `ackWaitMs` applies to new connections, and `replicas` to new groups. */
  setSettings(next: SessionSettings): void {
    if (isDeepStrictEqual(next, this.#settings)) return;
    this.#settings = next;
    for (const { uplink } of this.#gateways.values()) uplink.relink();
  }

  /**
   * Makes a standalone server's group ahead of its first device, which might not wait for that. A cluster's is
   * left until it is needed, when more of the servers that should hold it are up.
   */
  async prepare(account: Account): Promise<void> {
    if (this.#node.cluster !== undefined || this.groups.idOf(account.name) !== undefined) return;
    this.#openGateway(account);
    await this.#tasks.until(
      this.#serving,
      () => this.served.has(this.groups.idOf(account.name) ?? 0),
      PREPARE_MS_MAX,
    );
  }

  stats(): SessionStats {
    const total = (count: (leader: SessionsLeader) => number): number =>
      [...this.served.values()].reduce((sum, { leader }) => sum + count(leader), 0);
    return {
      sessions: total(({ state }) => state.sessions.size),
      subscriptions: total(({ state }) => state.subscriptions.count),
      storedMessages: total(({ state }) => state.index.count),
      retainedMessages: total(({ state }) => state.retained.count),
      limitsReached: { ...this.#setup.limitLog.counts },
      evictedSessions: this.#setup.limitLog.evictedSessions,
    };
  }

  /** Those of the groups that this node leads. */
  *all(): Iterable<{ readonly account: string; readonly session: Session }> {
    for (const { leader } of this.served.values())
      for (const session of leader.state.sessions.values()) yield { account: leader.account, session };
  }

  /** Sends at once what connections have asked, such as their disconnects, so that a stop does not leave it behind. */
  flush(): void {
    for (const { uplink } of this.#gateways.values()) uplink.flush();
  }

  close(): void {
    this.#tasks.stop();
    for (const gateway of this.#gateways.values()) gateway.close("the server is stopping");
    for (const served of this.served.values()) served.stop();
    this.served.clear();
  }

  #serveCalls(): void {
    const { rpc } = this.#node;
    const asLeader = async (group: number, work: (served: ServedSessions) => Promise<unknown>) =>
      this.served.has(group) && (await work(this.served.get(group)!)) !== false;
    rpc.serve(SessionCall.ping, () => true);
    rpc.serve(SessionCall.hasEnded, ({ group, token }) => this.#gatewayOf(group)?.uplink.token !== token);
    rpc.serve(SessionCall.flush, ({ group, toStreams }) =>
      asLeader(group, (served) => served.flush(toStreams)),
    );
    rpc.serve(SessionCall.takeUp, (call) => asLeader(call.group, ({ capture }) => capture.takeUp(call)));
    rpc.serve(SessionCall.evict, ({ group, command }) =>
      asLeader(group, ({ leader }) => new Promise((resolve) => leader.command(command, resolve))),
    );
  }

  #onServing(group: number, leader: SessionsLeader | undefined): void {
    if (this.#tasks.stopping) return;
    this.served.get(group)?.stop();
    if (leader === undefined) this.served.delete(group);
    else leader.group.guard(() => this.served.set(group, new ServedSessions(this.#setup, leader)));
    if (this.#node.cluster === undefined) this.#gatewayOf(group)?.uplink.relink();
    this.#serving.notify();
  }

  #closeIfFaulty(group: number): void {
    const gateway = this.#gatewayOf(group);
    const fault = gateway && this.groups.faultOf(group);
    if (fault !== undefined) gateway?.close(fault);
  }

  #forEachServed(call: (served: ServedSessions) => void): void {
    for (const served of this.served.values()) served.leader.group.guard(() => call(served));
  }

  #onFormat(): void {
    this.#forEachServed(({ leader, capture }) => {
      leader.beginIncarnation();
      capture.review();
    });
    for (const gateway of this.#gateways.values()) gateway.onFormat();
  }

  #openGateway(account: Account): Gateway {
    const { name } = account;
    const { platform, directory, outboxes } = this.#setup;
    const { cluster, rpc } = this.#node;
    const group = (): number | undefined => this.groups.idOf(name);
    const barriers = new Barriers(this.#node, group);
    const gateway = new Gateway({
      platform,
      tuning: this.#node.tuning,
      account,
      group,
      settings: () => this.#settings,
      format: () => directory.format,
      isCaptured: (subject) => outboxes.locate(name, subject) !== undefined,
      barrier: (toStreams) => barriers.pass(toStreams),
      createGroup: () => this.groups.create(name, this.#settings.replicas || REPLICAS_DEFAULT),
      send: (frame) => this.#send(rpc.leaderOf(frame.group), frame),
      isCutOff: () => {
        const members = cluster?.members() ?? [];
        const unreachable = members.filter((each) => each !== rpc.self && !cluster?.mesh.peers.has(each));
        return unreachable.length > members.length / 2;
      },
      onClosed: () => this.#gateways.delete(name),
    });
    this.#gateways.set(name, gateway);
    return gateway;
  }

  #gatewayOf(group: number): Gateway | undefined {
    const definition = this.groups.definitionOf(group);
    return definition && this.#gateways.get(definition.spec.account);
  }

  #send(node: string | undefined, frame: GatewayFrame): void {
    if (node === this.#node.rpc.self) this.#receive(node, frame);
    else if (node !== undefined) this.#node.cluster?.mesh.send(node, "sessions", encodeGatewayFrame(frame));
  }

  #receive(from: string, frame: GatewayFrame): void {
    const { group } = frame;
    if (frame.kind === "notices") return this.#gatewayOf(group)?.onNotices(frame.link, frame.notices);
    if (frame.kind === "run") return this.served.get(group)?.submit(from, frame.run);
    const peer = this.#node.cluster?.mesh.peers.get(from);
    const channel: Channel = {
      get congested() {
        return peer?.congested("core") === true;
      },
      whenDrained: (callback) => peer?.whenDrained("core", callback),
      send: (notices) => this.#send(from, { group, kind: "notices", link: frame.link, notices }),
    };
    const served = this.served.get(group);
    served?.leader.group.guard(() => served.greet(from, frame.greeting, channel));
  }
}
