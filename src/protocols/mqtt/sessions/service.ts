import { isDeepStrictEqual } from "node:util";
import type { Authenticator } from "../../../auth/authenticator.js";
import type { Logger } from "../../../platform/logger.js";
import type { Platform } from "../../../platform/platform.js";
import type { Account, Accounts } from "../../../routing/account.js";
import type { Directory } from "../../../streams/directory.js";
import type { StreamOutboxes } from "../../../streams/outboxes.js";
import { type Led, SessionCalls } from "./calls.js";
import { Carrier } from "./carrier.js";
import type { Channel } from "./downlink.js";
import { toNats } from "./envelope.js";
import { Eviction } from "./eviction.js";
import { decodeFrame, encodeFrame, type Frame } from "./frames.js";
import { Gateway } from "./gateway.js";
import type { SessionGroups } from "./kind.js";
import { hasMessages, type SessionsLeader } from "./leader.js";
import { LimitLog } from "./limit-log.js";
import type { Session } from "./machine/rows.js";
import type { SessionsReplicas } from "./replica.js";
import { withdrawRevokedWills } from "./rights.js";
import type {
  Attachment,
  ConnectRequest,
  Device,
  Sessions,
  SessionSettings,
  SessionStats,
} from "./sessions.js";
import type { Route } from "./uplink.js";

const REPLICAS_DEFAULT = 3;
const PREPARE_MS_MAX = 2000;

export interface SessionServiceSetup {
  readonly platform: Platform;
  readonly logger: Logger;
  readonly accounts: Accounts;
  readonly authenticator: Authenticator;
  readonly directory: Directory;
  readonly groups: SessionGroups;
  readonly outboxes: StreamOutboxes;
  readonly replicas: SessionsReplicas;
  readonly settings: SessionSettings;
}

/**
 * Joins this node's gateways, and the leaders that it has, to those of the others. Every server with a store has
 * one, since it may come to lead sessions though it takes no MQTT connections. Unused, it does nothing.
 */
export class SessionService implements Sessions {
  readonly groups: SessionGroups;
  readonly #gateways = new Map<string, Gateway>();
  readonly #led = new Map<number, Led>();
  readonly #limits: LimitLog;
  readonly #calls: SessionCalls;
  readonly #eviction: Eviction;
  readonly #self: string;
  #settings: SessionSettings;
  readonly #stopWatching: (() => void)[] = [];
  #onLeading: (() => void) | undefined;
  #closed = false;

  constructor(private readonly setup: SessionServiceSetup) {
    const { platform, groups, accounts, replicas, outboxes } = setup;
    const { cluster, node } = setup.directory;
    const { clock } = platform;
    this.groups = groups;
    this.#settings = setup.settings;
    this.#limits = new LimitLog(clock, setup.logger);
    this.#self = cluster?.mesh.self ?? "";
    const tokenOf = (group: number): number | undefined => this.#gatewayOf(group)?.uplink.token;
    const calls = (this.#calls = new SessionCalls({ clock, cluster, led: this.#led, tokenOf }));
    this.#eviction = new Eviction({
      clock,
      accounts,
      replicas,
      replicaCountOf: (group) => groups.definitionOf(group)?.placement.replicas.length ?? 1,
      hasLeader: (group) => calls.leaderOf(group) !== undefined,
      evict: (group, command) => calls.evict(group, command),
    });
    this.#stopWatching.push(
      outboxes.onAnnounce(async (definition) => {
        const group = groups.idOf(definition.account);
        if (group !== undefined) await calls.takeUp(group, definition);
      }),
    );
    for (const [group, leader] of groups.served) this.#onServing(group, leader);
    this.#stopWatching.push(
      groups.created.add((account) => this.#gateways.get(account)?.uplink.relink()),
      groups.serving.add((group, leader) => this.#onServing(group, leader)),
      setup.authenticator.watch(() => this.#led.forEach(({ leader }) => this.#reviewWills(leader))),
      node.catalog.watchFormat(() => clock.defer(() => this.#onFormat())),
      node.quarantines.watch((group) => clock.defer(() => this.#closeIfFaulty(group))),
    );
    if (cluster === undefined) return;
    cluster.mesh.receive("sessions", (from, bytes) => this.#receive(from.name, decodeFrame(bytes)));
    this.#stopWatching.push(
      cluster.watchLeaders((group) => {
        this.#gatewayOf(group)?.uplink.relink();
        this.#closeIfFaulty(group);
      }),
      cluster.mesh.watch({
        onPeerDown: ({ name }) => this.#led.forEach(({ leader }) => leader.unlink(name)),
      }),
    );
  }

  /** A group goes on without the replicas that are quarantined, for as long as the others are a majority. */
  faultOf(account: string): string | undefined {
    const group = this.groups.idOf(account) ?? -1;
    const { quarantines, cluster } = this.setup.directory.node;
    const cause = quarantines.outage(group, this.groups.definitionOf(group)?.placement.replicas ?? []);
    if (cause === undefined || cluster?.leaderOf(group) !== undefined) return undefined;
    return `the MQTT sessions are quarantined: ${cause}`;
  }

  connect(account: Account, request: ConnectRequest, device: Device): Attachment {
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
  prepare(account: Account): Promise<void> {
    const { directory, platform } = this.setup;
    const exists = this.groups.idOf(account.name) !== undefined;
    if (directory.cluster !== undefined || exists) return Promise.resolve();
    return new Promise((resolve) => {
      const timer = platform.clock.after(PREPARE_MS_MAX, resolve);
      this.#onLeading = () => {
        timer.cancel();
        resolve();
      };
      this.#openGateway(account);
    });
  }

  stats(): SessionStats {
    const total = (count: (leader: SessionsLeader) => number): number =>
      [...this.#led.values()].reduce((sum, { leader }) => sum + count(leader), 0);
    return {
      sessions: total(({ state }) => state.sessions.size),
      subscriptions: total(({ state }) => state.subscriptions.count),
      storedMessages: total(({ state }) => state.index.count),
      retainedMessages: total(({ state }) => state.retained.count),
      limitsReached: { ...this.#limits.counts },
      evictedSessions: this.#limits.evictedSessions,
    };
  }

  /** Those of the groups that this node leads. */
  *all(): Iterable<{ readonly account: string; readonly session: Session }> {
    for (const { leader } of this.#led.values())
      for (const session of leader.state.sessions.values()) yield { account: leader.account, session };
  }

  /** Sends at once what connections have asked, such as their disconnects, so that a stop does not leave it behind. */
  flush(): void {
    for (const { uplink } of this.#gateways.values()) uplink.flush();
  }

  close(): void {
    this.#closed = true;
    for (const stop of this.#stopWatching) stop();
    for (const gateway of this.#gateways.values()) gateway.close("the server is stopping");
    for (const { carrier } of this.#led.values()) carrier.stop();
    this.#led.clear();
    this.#eviction.close();
    this.#calls.close();
  }

  #closeIfFaulty(group: number): void {
    const account = this.groups.definitionOf(group)?.spec.account;
    const fault = account && this.faultOf(account);
    if (fault !== undefined) this.#gatewayOf(group)?.close(fault);
  }

  #onFormat(): void {
    for (const { leader, carrier } of this.#led.values()) {
      leader.beginIncarnation();
      carrier.review();
    }
    for (const gateway of this.#gateways.values()) gateway.onFormat();
  }

  #openGateway(account: Account): Gateway {
    const { name, router } = account;
    const { platform, directory, outboxes } = this.setup;
    const gateway = new Gateway({
      platform,
      router,
      settings: () => this.#settings,
      format: () => directory.format,
      isCaptured: (subject) => outboxes.locate(name, subject) !== undefined,
      barrier: (toStreams) => this.#calls.barrier(this.groups.idOf(name) ?? 0, toStreams),
      subscriptionsMax: () => account.settings.limits.subscriptionsMax,
      route: this.#routeFor(name),
      onClosed: () => this.#gateways.delete(name),
    });
    this.#gateways.set(name, gateway);
    return gateway;
  }

  #routeFor(account: string): Route {
    const { groups } = this;
    const { cluster } = this.setup.directory;
    return {
      group: () => groups.idOf(account),
      create: () => groups.create(account, this.#settings.replicas || REPLICAS_DEFAULT),
      send: (frame) => {
        const leader = cluster === undefined ? this.#self : cluster.leaderOf(frame.group);
        if (leader === this.#self) this.#receive(leader, frame);
        else if (leader !== undefined) cluster?.mesh.send(leader, "sessions", encodeFrame(frame));
      },
      isCutOff: () => {
        const members = cluster?.members() ?? [];
        const unreachable = members.filter((name) => name !== this.#self && !cluster?.mesh.peers.has(name));
        return unreachable.length > members.length / 2;
      },
    };
  }

  #gatewayOf(group: number): Gateway | undefined {
    const definition = this.groups.definitionOf(group);
    return definition && this.#gateways.get(definition.spec.account);
  }

  #receive(from: string, frame: Frame): void {
    const { group } = frame;
    if (this.#closed) return;
    if (frame.kind === "notices") return this.#gatewayOf(group)?.onNotices(frame.link, frame.notices);
    const leader = this.#led.get(group)?.leader;
    if (frame.kind === "run") leader?.submit(from, frame.run);
    else leader?.greet(from, frame.greeting, this.#channelTo(from, group, frame.link));
  }

  #channelTo(node: string, group: number, link: number): Channel {
    const mesh = this.setup.directory.cluster?.mesh;
    const peer = mesh?.peers.get(node);
    return {
      get congested() {
        return peer?.congested("core") === true;
      },
      whenDrained: (callback) => peer?.whenDrained("core", callback),
      send: (notices) => {
        const frame = { group, kind: "notices", link, notices } as const;
        if (node === this.#self) this.#receive(node, frame);
        else mesh?.send(node, "sessions", encodeFrame(frame));
      },
    };
  }

  #onServing(group: number, leader: SessionsLeader | undefined): void {
    const { platform, logger, accounts, directory, outboxes } = this.setup;
    this.#led.get(group)?.carrier.stop();
    this.#led.delete(group);
    if (directory.cluster === undefined) this.#gatewayOf(group)?.uplink.relink();
    if (leader === undefined) return;
    const account = accounts.get(leader.account);
    const { router } = account;
    const replica = [...this.setup.replicas.open].find((each) => each.leader === leader)!;
    if (directory.format >= 2) leader.beginIncarnation();
    const onLeftOut = (): void => this.#limits.count("stream");
    const { tuning } = replica.group.store.store.context;
    const carrier = new Carrier(
      { platform, logger, tuning, directory, outboxes, account, onLeftOut },
      leader,
    );
    const eviction = this.#eviction;
    leader.serve({
      onWill: (will) => {
        const message = toNats(will.message, undefined);
        if (message !== undefined) router.publishLogged(message);
      },
      onOutbox: (outbox) => carrier.wake(outbox),
      onLimit: (limit, clientId) => this.#limits.note(limit, leader.account, clientId),
      onEviction: (evicted) => this.#limits.noteEviction(leader.account, evicted),
      whenReady: (run) => {
        const { length } = run.requests;
        const needsRoom = eviction.isShort(replica, length) && hasMessages(run);
        if (!needsRoom) return carrier.whenReady(false);
        // Runs count in full until they are applied, though no session may want their messages.
        return leader.whenRunsApplied() ?? carrier.whenReady(true) ?? eviction.makeRoom(replica, length);
      },
      hasRoom: (bytes) => eviction.canStore(replica, bytes),
      hasEnded: (node, token) => this.#calls.hasEnded(node, group, token),
    });
    this.#led.set(group, { leader, carrier });
    this.#reviewWills(leader);
    this.#onLeading?.();
  }

  #reviewWills(leader: SessionsLeader): void {
    const { accounts, authenticator } = this.setup;
    withdrawRevokedWills(leader, accounts.get(leader.account), authenticator);
  }
}
