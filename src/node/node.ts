import type { AnyGroup } from "../replica/group.js";
import type { Logger } from "../platform/logger.js";
import type { Platform } from "../platform/platform.js";
import type { StoreContext } from "../store/context.js";
import { FORMAT_VERSION } from "../store/frames.js";
import type { JournalRecovery } from "../store/journal/recovery.js";
import { Store } from "../store/store.js";
import type { StoreTuning } from "../store/tuning.js";
import type { Usage } from "../streams/leader/admission.js";
import type { StreamConfig } from "../streams/machine/config.js";
import type { Refusal } from "../support/refusal.js";
import { StreamReplica } from "../streams/replica.js";
import type { Stream } from "../streams/leader/stream.js";
import { asError } from "../support/errors.js";
import type { Catalog } from "./catalog/catalog.js";
import { Definitions } from "./catalog/definitions.js";
import { CatalogHost } from "./catalog/host.js";
import { Registrar } from "./catalog/registrar.js";
import { NodeCore } from "./core.js";
import { hostsOf, reservationOf, type StreamDefinition } from "./definition.js";
import {
  CATALOG_GROUP,
  type Directory,
  type DirectoryListener,
  type Notes,
  type Staging,
} from "./directory.js";
import { formCluster, savedIdentity } from "../mesh/formation.js";
import type { Mesh } from "../mesh/mesh.js";
import { NodeRecords, notesOf, STANDALONE } from "./node-records.js";
import { breakAway } from "./offline/break-away.js";
import { ClusterMembership, type MembershipParts } from "./peers/membership.js";
import { resumeJournal } from "./recovery.js";
import { Eraser } from "../replica/eraser.js";
import { Hosting } from "./replicas/hosting.js";
import { Reclaimer } from "./replicas/reclaimer.js";
import { Serving } from "./replicas/serving.js";
import { SequenceFloors } from "./sequence-floors.js";
import { type MakeReplica, SessionGroups } from "./session-groups.js";

const CATCH_UP_BYTES_DEFAULT = 128 * 1024 * 1024;
/** How long a stop waits for commands in flight, which on a full disk or in a minority may never be stored. */
const DRAIN_MS_MAX = 3000;

export interface NodeOptions {
  readonly platform: Platform;
  readonly logger: Logger;
  readonly storeDir: string;
  readonly memoryBytesMax: number | undefined;
  /** By default, as much as the disk holds. */
  readonly fileBytesMax: number | undefined;
  /** Without one, the server is standalone. */
  readonly mesh?: Mesh | undefined;
  readonly catchUpBytesMax?: number | undefined;
  /** Makes a new cluster of this member alone, from what it holds. For when the majority is gone for good. */
  readonly recoverAsSoleMember?: boolean | undefined;
  readonly tuning?: Partial<StoreTuning> | undefined;
  /** A node holds its share of MQTT sessions whether or not it takes MQTT connections. */
  readonly makeSessionsReplica: MakeReplica;
  /** Called at most once. Nothing is stored or acknowledged after it, and the node has to be closed. */
  readonly onFailure: (error: Error) => void;
}

/** A member of a cluster, which may be a cluster of one: its store, the catalog, and its replicas of streams. */
export class ClusterNode implements Directory {
  listener: DirectoryListener | undefined;
  originOf: Directory["originOf"];
  readonly cluster: ClusterMembership | undefined;
  readonly sessionGroups: SessionGroups;
  readonly notes: Notes;
  readonly staging: Staging;

  readonly #core: NodeCore;
  readonly #records: NodeRecords;
  readonly #usage: Record<StreamConfig["storage"], Usage>;
  readonly #definitions: Definitions;
  readonly #hosting: Hosting;
  readonly #serving: Serving;
  readonly #eraser: Eraser;
  readonly #reclaimer: Reclaimer;
  readonly #registrar: Registrar;
  readonly #floors: SequenceFloors;
  readonly #catalog: CatalogHost;
  #stopForming = (): void => {};
  #hasStartedGroups = false;
  #failed = false;
  #closing: Promise<void> | undefined;

  private constructor(
    private readonly options: NodeOptions,
    store: Store,
  ) {
    const {
      mesh,
      memoryBytesMax = Infinity,
      fileBytesMax = Infinity,
      catchUpBytesMax = CATCH_UP_BYTES_DEFAULT,
    } = options;
    const core = (this.#core = new NodeCore(mesh?.self ?? STANDALONE, store, mesh));
    if (mesh === undefined) core.raiseFormat(FORMAT_VERSION);
    else core.watchFormat(() => mesh.announce({ clusterFormat: core.format }));
    const records = (this.#records = new NodeRecords(store));
    this.notes = notesOf(store);
    const catalog = (): Catalog | undefined => this.#catalog.current;
    this.#usage = {
      memory: { bytes: 0, bytesMax: memoryBytesMax },
      file: { bytes: 0, bytesMax: fileBytesMax },
    };
    this.#definitions = new Definitions((before, after) => this.#onDefinition(before, after));
    this.#catalog = new CatalogHost(core, records, this.#definitions, {
      onLoaded: ({ contents }) => {
        core.raiseFormat(contents.format);
        for (const id of [...contents.definitions.keys(), ...hosting.streams.keys()]) hosting.note(id);
      },
      onFounded: () => this.cluster?.onCatalogStarted(),
      onProgress: (replica) => {
        core.raiseFormat(replica.contents.format);
        if (options.recoverAsSoleMember !== true) this.cluster?.onCatalogProgress(replica);
      },
    });
    const registrar = (this.#registrar = new Registrar(core, this.#definitions, catalog, () => ({
      memory: this.usage("memory").bytesMax,
      file: this.usage("file").bytesMax,
    })));
    const makeReplica: MakeReplica = (setup, definition) =>
      definition.kind === "sessions"
        ? options.makeSessionsReplica(setup, definition)
        : new StreamReplica(setup, definition);
    this.#eraser = new Eraser(core, (id) => this.replicaOf(id));
    const hosting = (this.#hosting = new Hosting(core, records, this.#usage, catalog, makeReplica, {
      onChanged: (id) => this.#serving.review(id),
      onStarted: (id) => {
        this.cluster?.onGroupStarted(id);
        this.#eraser.note(id);
      },
      onErasure: (id) => this.#eraser.note(id),
      onRemoved: (definition) => {
        // A replica that shared its log may have missed an erasure, whatever its storage.
        const mayHaveLeftSome = definition.config.storage === "memory" || hostsOf(definition).length > 1;
        if (!definition.volatile && mayHaveLeftSome) this.#eraser.sweepJournal();
      },
      onUnsound: (id) => this.cluster?.onUnsound(id),
    }));
    this.#reclaimer = new Reclaimer(core, mesh, hosting);
    this.#serving = new Serving(core, hosting.streams, (id) => this.#definitions.byId.has(id), {
      onStarted: (stream) => {
        this.listener?.onStreamStarted(stream);
        this.cluster?.claim(stream.id, true);
      },
      onStaged: (stream, leads) => {
        if (leads) this.listener?.onStreamStaged(stream);
        else this.listener?.onStreamStopped(stream, "deposed");
        this.cluster?.claim(stream.id, leads);
      },
      onStopped: (stream, cause) => {
        this.cluster?.claim(stream.id, false);
        this.listener?.onStreamStopped(stream, cause);
      },
      onSessions: (id, leader) => {
        if (this.sessionGroups.serve(id, leader)) this.cluster?.claim(id, leader !== undefined);
      },
      reportSettled: async (definition) => this.cluster?.reportSettled(definition),
    });
    this.staging = {
      led: this.#serving.staged,
      stage: (account, decide) => registrar.stage(account, decide),
      reveal: (id, lastSequence, check) => registrar.reveal(id, lastSequence, check),
      discard: (id) => registrar.discard(id),
    };
    const parts = { core, records, hosting, registrar, catalog, capacity: () => this.#capacity() };
    this.cluster = mesh && new ClusterMembership(parts, mesh, catchUpBytesMax);
    this.#floors = new SequenceFloors({
      core,
      records,
      registrar,
      definitions: this.#definitions,
      served: this.#serving.byId,
      cluster: this.cluster,
      originOf: (mirror) => this.originOf?.(mirror),
    });
    this.sessionGroups = new SessionGroups(core, this.#definitions, registrar, this.cluster);
  }

  /** A standalone server is serving every stream by the time this resolves. A member has only loaded its store. */
  static async open(options: NodeOptions): Promise<ClusterNode> {
    const { platform, logger, storeDir: folder, tuning, mesh, recoverAsSoleMember } = options;
    let halt: (error: unknown) => void = () => {};
    const halted = new Promise<never>((_, reject) => (halt = reject));
    halted.catch(() => {});
    const mayStartOver = mesh !== undefined && recoverAsSoleMember !== true;
    const { store, recovery } = await Store.open({
      platform,
      logger,
      folder,
      tuning,
      mayStartOver,
      halt: (error) => halt(error),
    });
    const node = new ClusterNode(options, store);
    try {
      await Promise.race([halted, node.#start(recovery)]);
    } catch (error) {
      node.#fail();
      await node.close().catch(() => {});
      throw error;
    }
    halt = (error) => node.#halt(error);
    return node;
  }

  get storage(): Pick<StoreContext, "meters" | "space"> {
    return this.#core.store.context;
  }

  get format(): number {
    return this.#core.format;
  }

  watchFormat(callback: () => void): () => void {
    return this.#core.watchFormat(callback);
  }

  /** This node's copy of a stream, whoever leads it. */
  replicaOf(group: number): StreamReplica | undefined {
    const replica = this.#hosting.streams.get(group)?.slot.current;
    return replica instanceof StreamReplica ? replica : undefined;
  }

  definitions(account: string): ReadonlyMap<string, StreamDefinition> {
    return this.#definitions.of(account);
  }

  definitionOf(group: number): StreamDefinition | undefined {
    return this.#definitions.byId.get(group);
  }

  isDeleted(group: number): boolean {
    const contents = this.#catalog.current?.contents;
    if (contents === undefined || group <= CATALOG_GROUP) return false;
    return group <= contents.lastId && !contents.definitions.has(group);
  }

  streams(account: string): ReadonlyMap<string, Stream> {
    return this.#serving.of(account);
  }

  whenServed(
    { id, version }: Pick<StreamDefinition, "id" | "version">,
    timeoutMs: number,
  ): Promise<Stream | undefined> {
    return this.#serving.whenServed(id, version, timeoutMs);
  }

  /** They count only while this node leads the catalog. */
  setPlacementRules(replicatedStreamsMax: number, uniqueTag: string | undefined): void {
    this.#registrar.replicatedStreamsMax = replicatedStreamsMax;
    this.#registrar.uniqueTag = uniqueTag;
    this.cluster?.reviewPlacements();
  }

  /** Nothing is removed to meet a lower limit: publishes are refused until there is room. */
  setLimits(memoryBytesMax = Infinity, fileBytesMax = Infinity): void {
    this.#usage.memory.bytesMax = memoryBytesMax;
    this.#usage.file.bytesMax = fileBytesMax;
    this.cluster?.announceCapacity();
  }

  usage(storage: StreamConfig["storage"]): Usage {
    const { bytes, bytesMax } = this.#usage[storage];
    // With no limit set, the disk is the limit, and it may have grown or shrunk since the start.
    const roomBytes =
      storage === "file" ? bytes + this.#core.store.context.space.freeBytes : Number.MAX_SAFE_INTEGER;
    return { bytes, bytesMax: bytesMax === Infinity ? roomBytes : bytesMax };
  }

  putStream(account: string, decide: () => StreamConfig | Refusal): Promise<StreamDefinition | Refusal> {
    return this.#floors.putStream(account, decide);
  }

  async deleteStream(id: number): Promise<boolean | Refusal> {
    const outcome = await this.#floors.deleteStream(id);
    // Whoever deletes a stream to make room expects the room to be there.
    await this.#hosting.idle();
    if (outcome === true) await this.reclaimSpace(CATALOG_GROUP);
    return outcome;
  }

  reclaimSpace(group: number): Promise<void> {
    return this.#reclaimer.afterRemoval(group);
  }

  whenErased(id: number, count: number, timeoutMs: number): Promise<boolean> {
    return this.#eraser.whenErased(id, count, timeoutMs);
  }

  /** Why this node cannot serve; undefined if it can. */
  unhealthy(): string | undefined {
    const { stopping, store } = this.#core;
    return stopping ? "the server is stopping" : (store.context.faults.trouble ?? this.cluster?.unhealthy());
  }

  async handOver(): Promise<void> {
    await this.cluster?.handOver();
  }

  /** Finishes what is in flight, and checkpoints everything so that the next start has nothing to replay. */
  close(): Promise<void> {
    return (this.#closing ??= this.#shutDown());
  }

  async #start(recovery: JournalRecovery): Promise<void> {
    const core = this.#core;
    const { mesh, recoverAsSoleMember } = this.options;
    await this.#records.claim(core.self);
    const alone = recoverAsSoleMember === true || undefined;
    if (alone) await breakAway(core, this.#records);
    await this.#catalog.load(recovery, alone);
    await this.#hosting.load(recovery, alone);
    await resumeJournal(core, recovery);

    if (mesh !== undefined && !alone) return this.#joinCluster(mesh);
    const catalogLeads = this.#catalog.whenLeading();
    this.#startGroups();
    await this.#catalog.found([core.self]);
    await catalogLeads;
    await this.#serveAlone();
  }

  /** Nothing may free the journal before this, since the checkpointer knows only the groups that have started. */
  #startGroups(): void {
    this.#hasStartedGroups = true;
    this.#catalog.current?.group.start();
    this.#hosting.start();
    this.#core.checkpointer.start();
    if (this.options.mesh !== undefined) this.#eraser.sweepJournal();
  }

  /** Deletes what cannot outlive the last run, and waits until the rest is served. */
  async #serveAlone(): Promise<void> {
    const definitions = [...this.#definitions.byId.values()];
    const isHere = ({ id, volatile, replicas }: StreamDefinition): boolean =>
      this.#hosting.streams.has(id) || (volatile && replicas.includes(this.#core.self));
    if (this.options.mesh !== undefined)
      await this.#registrar.keepOnly((id) => isHere(this.#definitions.byId.get(id)!));
    // A memory stream ends with a standalone server's process, as on nats-server.
    else
      await this.#registrar.deleteStreams(definitions.filter(({ volatile }) => volatile).map(({ id }) => id));
    // So does a restore.
    await this.#registrar.deleteStreams(definitions.filter(({ staged }) => staged).map(({ id }) => id));
    const streams = [...this.#definitions.byId.values()].filter(({ kind }) => kind === undefined);
    await Promise.all(streams.map((definition) => this.whenServed(definition, Infinity)));
  }

  #joinCluster(mesh: Mesh): void {
    const { platform, logger } = this.options;
    const cluster = this.cluster!;
    const saved = this.#records.get("formation");
    mesh.announce({
      storeId: this.#records.get("owner")!.storeId,
      clusterId: savedIdentity(saved)?.id ?? "",
    });
    const forming = formCluster({
      platform,
      logger,
      mesh,
      saved,
      save: (state) => this.#records.save("formation", state),
    });
    this.#stopForming = () => forming.stop();
    this.#core.spawn(cluster.start(() => this.#startGroups()));
    const formed = async (): Promise<void> => {
      const identity = await forming.identity;
      if (identity === undefined || this.#core.stopping) return;
      cluster.onIdentified();
      await this.#catalog.found(identity.founders);
    };
    this.#core.spawn(formed());
  }

  #onDefinition(before: StreamDefinition | undefined, after: StreamDefinition | undefined): void {
    const { id, kind, account, staged } = (after ?? before)!;
    if (after === undefined) this.#serving.review(id);
    if (kind !== undefined && before === undefined) this.sessionGroups.listener?.onDefined(account);
    else if (kind === undefined && !staged)
      this.listener?.onDefinition(before?.staged ? undefined : before, after);
    this.#hosting.note(id);
    const freesSpace = before !== undefined && reservationOf(before.config) > 0;
    if (freesSpace && this.#registrar.hasUnmended) this.cluster?.reviewPlacements();
  }

  #capacity(): ReturnType<MembershipParts["capacity"]> {
    const { memory, file } = this.#usage;
    const stated = ({ bytesMax }: Usage): number | undefined =>
      bytesMax === Infinity ? undefined : bytesMax;
    return {
      bytesMax: { memory: stated(memory), file: stated(file) },
      diskBytes: Math.min(file.bytes + this.#core.store.context.space.freeBytes, Number.MAX_SAFE_INTEGER),
    };
  }

  #halt(error: unknown): void {
    // While closing, a write that is given up for want of room costs nothing that was acknowledged.
    const isNews = !this.#failed && this.#closing === undefined;
    this.#fail();
    if (isNews) this.options.onFailure(asError(error));
  }

  #fail(): void {
    this.#failed = true;
    this.#core.stop();
  }

  async #shutDown(): Promise<void> {
    const core = this.#core;
    const { store, checkpointer } = core;
    const groups = (): AnyGroup[] => [...core.slots.values()].map(({ current }) => current.group);
    try {
      this.#stopForming();
      for (const group of groups()) group.noteStopping();
      await core.within(
        DRAIN_MS_MAX,
        Promise.all([this.#registrar.idle(), ...groups().map(async (group) => group.drained())]),
      );
      this.cluster?.flush();
      core.stop();
      await Promise.all([store.context.space.close(), store.journal.stop(), checkpointer.stop()]);
      await Promise.all([core.idle(), this.#registrar.idle()]);
      if (this.#hasStartedGroups && !this.#failed) await checkpointer.finish();
    } finally {
      await Promise.allSettled([...core.slots.values()].map(({ current }) => current.close()));
      await store.close();
    }
  }
}
