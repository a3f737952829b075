import { Checkpointer } from "../group/checkpointer.js";
import { GroupStore } from "../group/group-store.js";
import type { GroupSetup } from "../group/group.js";
import type { Logger } from "../platform/logger.js";
import type { Platform } from "../platform/platform.js";
import { removeLeftovers } from "../storage/group-files.js";
import type { JournalRecovery } from "../storage/journal/recovery.js";
import { NODE } from "../storage/manifest/manifest.js";
import { Store } from "../storage/store.js";
import type { StoreTuning } from "../storage/tuning.js";
import type { Usage } from "../stream/admission.js";
import type { StreamConfig } from "../stream/config.js";
import { Refusal } from "../stream/refusal.js";
import { UNAVAILABLE } from "../stream/refusals.js";
import { type StreamDefinition, StreamReplica } from "../stream/replica.js";
import type { Stream } from "../stream/stream.js";
import { Serial, forEachLimited } from "../support/serial.js";
import { msToNanoseconds } from "../support/time.js";
import { CATALOG_GROUP, Catalog } from "./catalog.js";
import type { Directory, DirectoryListener } from "./directory.js";

/** The one member of every group on a server that has no cluster. Its `server_name` may change at any start. */
const STANDALONE = "";
const CONCURRENT_LOADS = 8;
/** How long a stop waits for commands in flight, which on a full disk may never be stored. */
const DRAIN_MS_MAX = 5000;

export interface NodeOptions {
  readonly platform: Platform;
  readonly logger: Logger;
  readonly storeDir: string;
  readonly memoryBytesMax: number | undefined;
  /** By default, as much as the disk holds. */
  readonly fileBytesMax: number | undefined;
  readonly tuning?: Partial<StoreTuning> | undefined;
  /** Called at most once. Nothing is stored or acknowledged after it, and the node has to be closed. */
  readonly onFailure: (error: Error) => void;
}

/** A member of a cluster, here a cluster of one: its store, the catalog, and a replica of each stream. */
export class ClusterNode implements Directory {
  listener: DirectoryListener | undefined;

  readonly #checkpointer: Checkpointer;
  readonly #catalog: Catalog;
  readonly #replicas = new Map<number, StreamReplica>();
  readonly #served = new Map<string, Map<string, Stream>>();
  readonly #ids = new Map<Stream, number>();
  readonly #usage: Record<StreamConfig["storage"], Usage>;
  readonly #changes = new Serial();
  #failed = false;
  #closing: Promise<void> | undefined;

  private constructor(
    private readonly options: NodeOptions,
    private readonly store: Store,
  ) {
    this.#checkpointer = new Checkpointer(store);
    this.#catalog = new Catalog(this.#groupSetup(CATALOG_GROUP, false));
    this.#usage = {
      memory: { bytes: 0, bytesMax: options.memoryBytesMax ?? Infinity },
      file: { bytes: 0, bytesMax: options.fileBytesMax ?? Infinity },
    };
  }

  static async open(options: NodeOptions): Promise<ClusterNode> {
    const { platform, logger, storeDir: folder, tuning } = options;
    let halt: (error: unknown) => void = () => {};
    const halted = new Promise<never>((_, reject) => (halt = reject));
    halted.catch(() => {});
    const { store, recovery } = await Store.open({
      platform,
      logger,
      folder,
      tuning,
      halt: (error) => halt(error),
    });
    const node = new ClusterNode(options, store);
    const starting = node.#start(recovery);
    try {
      await Promise.race([halted, starting]);
    } catch (error) {
      node.#fail();
      await node.close().catch(() => {});
      throw error;
    }
    halt = (error) => node.#halt(error);
    return node;
  }

  /** How many streams have lost messages to damage. */
  get losses(): number {
    return [...this.#ids.keys()].filter((stream) => stream.state().lost !== undefined).length;
  }

  streams(account: string): ReadonlyMap<string, Stream> {
    return this.#served.get(account) ?? new Map();
  }

  usage(storage: StreamConfig["storage"]): Usage {
    const { bytes, bytesMax } = this.#usage[storage];
    // With no limit set, the disk is the limit, and it may have grown or shrunk since the start.
    const roomBytes =
      storage === "file" ? bytes + this.store.context.room.freeBytes : Number.MAX_SAFE_INTEGER;
    return { bytes, bytesMax: bytesMax === Infinity ? roomBytes : bytesMax };
  }

  putStream(account: string, decide: () => StreamConfig | Refusal): Promise<Stream | Refusal> {
    return this.#change(async () => {
      const config = decide();
      if (config instanceof Refusal) return config;
      const old = this.#definitionOf(this.streams(account).get(config.name));
      const created = old?.created ?? msToNanoseconds(this.options.platform.clock.nowMs());
      const definition = {
        id: old?.id ?? this.#catalog.lastId + 1,
        account,
        created,
        version: (old?.version ?? 0) + 1,
        config,
      };
      if (!(await this.#stored(this.#catalog.change({ kind: "putStream", definition }))) || this.#failed)
        return UNAVAILABLE;
      if (old === undefined) this.#addReplica(definition).group.start();
      return (await this.#serve(definition)) ?? UNAVAILABLE;
    });
  }

  deleteStream(stream: Stream): Promise<boolean | Refusal> {
    return this.#change(async () => {
      const id = this.#ids.get(stream);
      if (id === undefined) return false;
      if (!(await this.#stored(this.#catalog.change({ kind: "deleteStream", id })))) return UNAVAILABLE;
      const replica = this.#replicas.get(id)!;
      replica.group.stop();
      this.#withdraw(stream, "deleted");
      this.#replicas.delete(id);
      await this.#stored(replica.destroy());
      return true;
    });
  }

  /** Finishes what is in flight, and checkpoints everything so that the next start has nothing to replay. */
  close(): Promise<void> {
    return (this.#closing ??= this.#shutDown());
  }

  async #start(recovery: JournalRecovery): Promise<void> {
    const { store } = this;
    const catalog = this.#catalog;
    const { platform, layout, room, logger } = store.context;
    await catalog.group.recover(recovery);
    await catalog.group.checkpoint();

    // A memory stream ends with the process, as on nats-server.
    const definitions = [...catalog.definitions.values()];
    const kept = definitions.filter(({ config }) => config.storage === "file");
    const names = await platform.disk.list(layout.streams);
    const replicas = kept.map((definition) => this.#addReplica(definition));
    await forEachLimited(replicas, CONCURRENT_LOADS, (replica) => replica.group.recover(recovery));
    await this.#removeLeftovers(names);

    if (recovery.damagedFiles.length > 0) {
      logger.warn(
        `The journal is damaged. Its files are replaced, and the damaged ones kept in ${layout.damaged}`,
      );
      await forEachLimited(replicas, CONCURRENT_LOADS, (replica) => replica.group.checkpoint());
    }
    await store.journal.start(recovery, []);
    room.refresh();
    for (const { group } of [catalog, ...replicas]) group.start();
    this.#checkpointer.start();
    await Promise.all([catalog.ready, ...kept.map((definition) => this.#serve(definition))]);
    const ended = definitions.filter(({ config }) => config.storage === "memory");
    await Promise.all(ended.map(({ id }) => catalog.change({ kind: "deleteStream", id })));
  }

  /** Only the catalog's word counts as a deletion: a group that it has never heard of is left alone. */
  async #removeLeftovers(names: readonly string[]): Promise<void> {
    const { manifest, context } = this.store;
    const isKnown = (group: number): boolean => group > CATALOG_GROUP && group <= this.#catalog.lastId;
    const inUse = new Set([...this.#replicas.values()].flatMap((replica) => replica.fileNames));
    await removeLeftovers(
      context,
      names.filter((name) => !inUse.has(name)),
      isKnown,
    );
    const deleted = manifest
      .owners()
      .filter((owner) => owner !== NODE && isKnown(owner) && !this.#replicas.has(owner));
    if (deleted.length > 0) await manifest.save(deleted.map((owner) => ({ owner })));
  }

  #groupSetup(id: number, volatile: boolean): GroupSetup {
    return {
      self: STANDALONE,
      founders: { voters: [STANDALONE], learners: [] },
      store: new GroupStore(this.store, id, volatile),
      checkpointer: this.#checkpointer,
    };
  }

  #addReplica(definition: StreamDefinition): StreamReplica {
    const { storage } = definition.config;
    const setup = { ...this.#groupSetup(definition.id, storage === "memory"), usage: this.#usage[storage] };
    const replica = new StreamReplica(setup, definition);
    this.#replicas.set(definition.id, replica);
    return replica;
  }

  async #serve(definition: StreamDefinition): Promise<Stream | undefined> {
    const stream = await this.#replicas.get(definition.id)?.serve(definition);
    if (stream === undefined || this.#ids.has(stream)) return stream;
    const streams = this.#served.get(stream.account) ?? new Map<string, Stream>();
    this.#served.set(stream.account, streams.set(stream.config.name, stream));
    this.#ids.set(stream, definition.id);
    this.listener?.onStreamStarted(stream);
    return stream;
  }

  #withdraw(stream: Stream, cause: "deleted" | "shutdown"): void {
    // A stream that is only stopping stays listed, or a client would be told that it does not exist.
    if (cause === "deleted") this.#served.get(stream.account)?.delete(stream.config.name);
    if (this.#ids.delete(stream)) this.listener?.onStreamStopped(stream, cause);
  }

  #definitionOf(stream: Stream | undefined): StreamDefinition | undefined {
    return this.#catalog.definitions.get((stream && this.#ids.get(stream)) ?? NODE);
  }

  #change<T>(change: () => Promise<T>): Promise<T | Refusal> {
    return this.#changes.run(async () =>
      this.#closing === undefined && !this.#failed ? change() : UNAVAILABLE,
    );
  }

  /** A failure to store is the node's, not just the request's. */
  async #stored<T>(work: Promise<T>): Promise<T | undefined> {
    try {
      return await work;
    } catch (error) {
      this.#halt(error);
      return undefined;
    }
  }

  #halt(error: unknown): void {
    // While closing, a write that is given up for want of room costs nothing that was acknowledged.
    const isNews = !this.#failed && this.#closing === undefined;
    this.#fail();
    if (isNews) this.options.onFailure(error instanceof Error ? error : new Error(String(error)));
  }

  #fail(): void {
    this.#failed = true;
    this.#stopGroups();
  }

  #stopGroups(): void {
    for (const { group } of [this.#catalog, ...this.#replicas.values()]) group.stop();
  }

  async #shutDown(): Promise<void> {
    const { store } = this;
    const replicas = (): StreamReplica[] => [...this.#replicas.values()];
    try {
      if (!this.#failed) await this.#drain();
      this.#stopGroups();
      for (const stream of this.#ids.keys()) this.#withdraw(stream, "shutdown");
      const stopping = [store.context.room.close(), store.journal.stop(), this.#checkpointer.stop()];
      await Promise.all(stopping);
      if (!this.#failed) await this.#checkpointer.finish();
    } finally {
      await Promise.allSettled([
        this.#catalog.group.close(),
        ...replicas().map((replica) => replica.close()),
      ]);
      await this.#changes.idle();
      await store.close();
    }
  }

  async #drain(): Promise<void> {
    const barriers = [...this.#replicas.values()].map(async ({ group }) => group.barrier());
    await new Promise<void>((resolve) => {
      const timer = this.options.platform.clock.after(DRAIN_MS_MAX, resolve);
      void Promise.all([this.#changes.idle(), ...barriers]).then(() => {
        timer.cancel();
        resolve();
      });
    });
  }
}
