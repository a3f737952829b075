import { formatAddress } from "../config/addresses.js";
import type { Timer } from "../platform/clock.js";
import type { Logger } from "../platform/logger.js";
import type { Address, Connection, Listener } from "../platform/network.js";
import type { Platform } from "../platform/platform.js";
import { assert } from "../support/assert.js";
import { describeError } from "../support/errors.js";
import { AddressBook, ThrottledLog } from "./address-book.js";
import { clusterConflict, Connector } from "./connector.js";
import type { Handshake, LocalNode, RemoteNode } from "./handshake.js";
import { type LinkOwner, type LinkReport, Liveness, PeerLink } from "./link.js";
import {
  type ClusterSettings,
  type Lane,
  type Mesh,
  type MeshWatcher,
  type Peer,
  type Profile,
  type RouteSurvey,
  type Topic,
  TOPICS,
} from "./mesh.js";
import { PEER_ADDRESSES_MAX, type PeerAddress, RESUMABLE_FORMAT, Signal, toJson } from "./wire.js";

const BOOT_ID_BYTES = 12;
/** How long a stopping node waits for its last frames to be taken. */
const FLUSH_MS_MAX = 2000;
/** nats-server ends a route whose pings go unanswered after 60 to 90 seconds. */
const SILENCE_MS_DEFAULT = 120_000;

const TOPIC_WIRING = new Map(
  TOPICS.map((topic, tag) => [
    topic.name,
    { lane: topic.lane, tag, followsRoute: topic.lane === "core" && !("isRoute" in topic) },
  ]),
);

export interface LinkMeshOptions {
  readonly platform: Platform;
  readonly logger: Logger;
  readonly settings: ClusterSettings;
  readonly profile: Profile;
}

/** The links to one run of a node that have been taken down since it was last heard on a new one. */
interface Absence {
  readonly bootId: string;
  /** Those whose connections are open. There is more than one if a link is made and falls silent at once. */
  readonly links: Set<PeerLink>;
  readonly deadline: Timer;
}

/** The mesh, over the platform's network. */
export class LinkMesh implements Mesh {
  readonly self: string;
  /** Where it listens. */
  readonly address: Address;
  readonly #listener: Listener;
  readonly #platform: Platform;
  readonly #logger: Logger;
  readonly #local: { -readonly [Key in keyof LocalNode]: LocalNode[Key] };
  readonly #links = new Map<string, PeerLink>();
  readonly #absences = new Map<string, Absence>();
  readonly #watchers = new Set<MeshWatcher>();
  readonly #receivers = new Map<number, (from: Peer, bytes: Buffer) => void>();
  readonly #methods = new Map<string, (from: Peer, request: Buffer) => Promise<Buffer>>();
  readonly #liveness: Liveness;
  readonly #connector: Connector;
  readonly #book: AddressBook;
  #state: "listening" | "running" | "closed" = "listening";
  #closing: Promise<void> | undefined;
  /** The most peers that it has had at once. */
  #peersMax = 0;

  static async listen(options: LinkMeshOptions): Promise<LinkMesh> {
    let accept = (connection: Connection): void => connection.destroy();
    const { platform, settings } = options;
    const listener = await platform.network.listen(settings.listen, (connection) => accept(connection));
    const mesh = new LinkMesh(options, listener);
    accept = (connection) => {
      if (mesh.#state === "running") void mesh.#connector.accept(connection);
      else connection.destroy();
    };
    return mesh;
  }

  private constructor({ platform, logger, settings, profile }: LinkMeshOptions, listener: Listener) {
    this.#listener = listener;
    const { clock, random, network } = platform;
    const warnings = new ThrottledLog(logger, clock);
    this.self = settings.serverName;
    this.address = listener.address;
    this.#platform = platform;
    this.#logger = logger;
    const bootId = random.bytes(BOOT_ID_BYTES).toString("hex");
    this.#local = { settings, bootId, address: settings.advertise ?? listener.address, profile };
    this.#liveness = new Liveness(clock, this.#links);
    const shared = { clock, random, network, warnings };
    this.#connector = new Connector({
      ...shared,
      logger,
      self: this.#local,
      links: this.#links,
      onLink: (...made) => this.#link(...made),
    });
    this.#book = new AddressBook(settings, {
      ...shared,
      bound: listener.address,
      self: this.self,
      isLinked: (name) => this.#links.has(name),
      isShortOfPeers: () => this.#links.size < Math.max(this.expectedSize - 1, this.#peersMax),
      dial: (target) => this.#connector.dial(target),
    });
  }

  get clusterName(): string {
    return this.#local.settings.clusterName;
  }

  get expectedSize(): number {
    return this.#book.expectedSize;
  }

  get survey(): RouteSurvey {
    return this.#book.survey;
  }

  get profile(): Profile {
    return this.#local.profile;
  }

  reports(): LinkReport[] {
    return Array.from(this.#links.values(), (link) => link.report());
  }

  get peers(): ReadonlyMap<string, Peer> {
    return this.#links;
  }

  /** No link is made or accepted before this. */
  start(): void {
    if (this.#state !== "listening") return;
    this.#state = "running";
    this.#book.start();
  }

  /** Gives what is queued a moment to leave, and ends every link. */
  close(): Promise<void> {
    return (this.#closing ??= this.#shutDown());
  }

  /**
   * Takes up new settings, but for its own name, where it listens and the cluster's size.
   * Links stay up, except those that this node accepted with a user or password that it has ceased to accept.
   */
  reconfigure(next: ClusterSettings): void {
    const { advertise, authorization } = next;
    const before = this.#local.settings;
    const settings = { ...next, serverName: before.serverName, listen: before.listen, size: before.size };
    this.#local.settings = settings;
    this.#local.address = advertise ?? this.address;
    this.#book.reconfigure(settings);
    if (authorization === undefined) return;
    const { user, password } = authorization;
    if (user === before.authorization?.user && password === before.authorization.password) return;
    this.#connector.abandonHandshakes("the cluster's user or password has changed");
    for (const link of this.#links.values()) {
      if (link.node.role === "dialler")
        this.#platform.clock.defer(() => link.end("the cluster's user or password has changed"));
    }
  }

  rediscover(): void {
    this.#book.rediscover();
  }

  announce(change: Partial<Profile>): void {
    this.#local.profile = { ...this.profile, ...change };
    this.#signalAll(Signal.profile, this.profile);
    for (const link of this.#links.values()) {
      const conflict = clusterConflict(this.profile, link.profile);
      if (conflict !== undefined) this.#platform.clock.defer(() => link.end(conflict));
    }
  }

  watch(watcher: MeshWatcher): () => void {
    this.#watchers.add(watcher);
    return () => void this.#watchers.delete(watcher);
  }

  send(to: string, topic: Topic, parts: readonly Buffer[]): void {
    const { lane, tag, followsRoute } = TOPIC_WIRING.get(topic)!;
    if (followsRoute) this.#beforeSend(to);
    this.#links.get(to)?.writer.send(lane, tag, parts, topic === "messages");
  }

  receive(topic: Topic, handler: (from: Peer, bytes: Buffer) => void): void {
    this.#receivers.set(TOPIC_WIRING.get(topic)!.tag, handler);
  }

  call(
    to: string,
    method: string,
    request: Buffer,
    lane: Lane,
    timeoutMs: number,
  ): Promise<Buffer | undefined> {
    if (lane === "core") this.#beforeSend(to);
    return this.#links.get(to)?.calls.call(method, request, lane, timeoutMs) ?? Promise.resolve(undefined);
  }

  serve(method: string, handler: (from: Peer, request: Buffer) => Promise<Buffer>): void {
    this.#methods.set(method, handler);
  }

  readonly #owner: LinkOwner = {
    onFrame: (link, topicNumber, bytes) => this.#receivers.get(topicNumber)?.(link, bytes),
    onRequest: (link, method, request) => this.#answer(link, method, request),
    onProfile: (link) => this.#onProfile(link),
    onMembers: (members) => {
      for (const member of members) if (!this.#links.has(member.name)) this.#book.learn(member);
    },
    onConfirmed: ({ name }) => this.#endAbsence(name),
    onDown: (link, reason) => this.#unlink(link, reason),
    onClosed: (link) => this.#onClosed(link),
  };

  #link(handshake: Handshake, node: RemoteNode, serial: number): void {
    if (this.#state !== "running") return handshake.finish();
    assert(!this.#links.has(node.name), "a pair has one link");
    if ((this.#absences.get(node.name)?.bootId ?? node.bootId) !== node.bootId) this.#giveUp(node.name);
    const resumable = Math.min(this.profile.format, node.profile.format) >= RESUMABLE_FORMAT;
    const link = new PeerLink(node, serial, resumable, handshake.connection, this.#platform, this.#owner);
    this.#links.set(node.name, link);
    this.#peersMax = Math.max(this.#peersMax, this.#links.size);
    this.#liveness.adjust();
    this.#book.learn(node);
    this.#logger.info(`Linked to ${node.name} at ${formatAddress(handshake.connection.remote)}`);
    // The profile may have changed since the hello.
    link.writer.signal(Signal.profile, toJson(this.profile));
    this.#signalAll(Signal.members, this.#members());
    this.#tell((watcher) => watcher.onPeerUp?.(link));
    handshake.handOver(link);
  }

  #unlink(link: PeerLink, reason: string): void {
    this.#links.delete(link.name);
    this.#liveness.adjust();
    this.#book.onPeerDown(link.name);
    if (this.#state === "running") this.#logger.warn(`Lost the link to ${link.name}: ${reason}`);
    this.#absenceOf(link).links.add(link);
    this.#tell((watcher) => watcher.onPeerDown?.(link));
    if (this.#state === "closed") link.end(reason);
  }

  #absenceOf({ name, node }: PeerLink): Absence {
    const known = this.#absences.get(name);
    if (known !== undefined) return known;
    const silenceMs = Math.max(this.#local.settings.silenceMsMax ?? 0, SILENCE_MS_DEFAULT);
    const deadline = this.#platform.clock.after(silenceMs, () => this.#giveUp(name));
    const absence = { bootId: node.bootId, links: new Set<PeerLink>(), deadline };
    this.#absences.set(name, absence);
    return absence;
  }

  /** One connection's close says nothing while another is open: the node may have given it up for that one. */
  #onClosed(link: PeerLink): void {
    const links = this.#absences.get(link.name)?.links;
    if (links?.delete(link) && links.size === 0) this.#giveUp(link.name);
  }

  #giveUp(name: string): void {
    this.#endAbsence(name);
    if (!this.#links.has(name)) this.#tell((watcher) => watcher.onPeerGone?.(name));
  }

  #endAbsence(name: string): void {
    const absence = this.#absences.get(name);
    this.#absences.delete(name);
    absence?.deadline.cancel();
    for (const link of absence?.links ?? []) link.end("it is not waited for");
  }

  #onProfile(link: PeerLink): void {
    const conflict = clusterConflict(this.profile, link.profile);
    if (conflict === undefined) this.#tell((watcher) => watcher.onProfile?.(link));
    else link.end(conflict);
  }

  async #answer(link: PeerLink, method: string, request: Buffer): Promise<Buffer | undefined> {
    try {
      return await this.#methods.get(method)?.(link, request);
    } catch (error) {
      this.#logger.debug(`A call of ${method} from ${link.name} failed: ${describeError(error)}`);
      return undefined;
    } finally {
      this.#beforeSend(link.name);
    }
  }

  #beforeSend(to: string): void {
    for (const watcher of this.#watchers) watcher.beforeSend?.(to);
  }

  #members(): PeerAddress[] {
    return [...this.#links.values()]
      .slice(0, PEER_ADDRESSES_MAX)
      .map(({ node: { name, address } }) => ({ name, address }));
  }

  #signalAll(tag: number, value: unknown): void {
    const body = toJson(value);
    for (const link of this.#links.values()) link.writer.signal(tag, body);
  }

  /** A watcher that is added meanwhile has seen the change in `peers`, and is not told of it. */
  #tell(event: (watcher: MeshWatcher) => void): void {
    for (const watcher of Array.from(this.#watchers)) if (this.#watchers.has(watcher)) event(watcher);
  }

  #shutDown(): Promise<void> {
    this.#state = "closed";
    this.#listener.close();
    this.#book.stop();
    this.#connector.stop();
    for (const name of this.#absences.keys()) this.#giveUp(name);
    if (this.#links.size === 0) return Promise.resolve();
    // The peer closes on reading the goodbye. Closing here could reset the connection with frames unread.
    for (const link of this.#links.values()) link.writer.finish();
    const deadline = this.#platform.clock.after(FLUSH_MS_MAX, () => {
      for (const link of this.#links.values()) link.end("this node is stopping");
    });
    return new Promise((resolve) => {
      const onPeerDown = (): void => {
        if (this.#links.size > 0) return;
        deadline.cancel();
        resolve();
      };
      this.watch({ onPeerDown });
    });
  }
}
