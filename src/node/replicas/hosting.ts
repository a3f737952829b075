import { isDeepStrictEqual } from "node:util";
import { GroupStore } from "../../replica/group-store.js";
import { isWhole, orphanedLog, recoveredLog, wholeLog } from "../../replica/recovered-log.js";
import { filesNamedBy } from "../../store/checkpoint-files.js";
import { removeLeftovers } from "../../store/group-files.js";
import type { JournalRecovery } from "../../store/journal/recovery.js";
import type { Usage } from "../../streams/leader/admission.js";
import type { StreamConfig } from "../../streams/machine/config.js";
import { StreamReplica } from "../../streams/replica.js";
import { assert } from "../../support/assert.js";
import { Serial, forEachLimited } from "../../support/serial.js";
import type { Catalog } from "../catalog/catalog.js";
import type { NodeCore } from "../core.js";
import { type StreamDefinition, hostsOf, sequenceBound, titleOf } from "../definition.js";
import { CATALOG_GROUP } from "../directory.js";
import type { NodeRecords } from "../node-records.js";
import type { HostedReplica, MakeReplica } from "../session-groups.js";
import { Slot } from "../../replica/slot.js";

const CONCURRENT_CHANGES = 32;
const SPACE_RETRY_MS = 5000;

export interface HostedStream {
  readonly slot: Slot<HostedReplica>;
  /** As of a checkpoint of the catalog, so that no crash can take back what was done because of it. */
  definition: StreamDefinition;
}

export interface HostingEvents {
  /** Its leader or its definition has changed, or it is gone. */
  onChanged(id: number): void;
  onStarted(id: number): void;
  onUnsound(id: number): void;
  onErasure(id: number): void;
  /** Its files are gone. */
  onRemoved(definition: StreamDefinition): void;
}

/** Keeps this node's replicas of streams in step with the catalog. */
export class Hosting {
  readonly streams = new Map<number, HostedStream>();
  /** The node has been seen to serve, so a replica made from now on is news and not a backlog. */
  established = false;

  readonly #stale = new Set<number>();
  readonly #passes = new Serial();
  #passesDue = 0;
  #running = false;
  #holdsLeaders = false;

  constructor(
    private readonly core: NodeCore,
    private readonly records: NodeRecords,
    private readonly usage: Record<StreamConfig["storage"], Usage>,
    private readonly catalog: () => Catalog | undefined,
    private readonly makeReplica: MakeReplica,
    private readonly events: HostingEvents,
  ) {}

  /** Whether every change of the catalog has been acted on. */
  get inStep(): boolean {
    return this.#stale.size === 0 && this.#passesDue === 0 && !this.#holdsLeaders;
  }

  /** Loads the replicas that the store holds, without starting them. `alone` overrides what the catalog says. */
  async load(recovery: JournalRecovery, alone?: true): Promise<void> {
    const { platform, layout } = this.core.store.context;
    const names = await platform.disk.list(layout.streams);
    const definitions = [...(this.catalog()?.contents.definitions.values() ?? [])];
    const rolledBack = new Set(this.records.get("rolledBack"));
    const savedCeilings = this.records.get("mirrorCeilings") ?? {};
    const ceilings: Record<number, number> = {};
    await forEachLimited(definitions, CONCURRENT_CHANGES, async (definition) => {
      if (
        !hostsOf(definition).includes(this.core.self) ||
        !this.core.groupSetup(definition.id, definition.volatile).store.exists
      )
        return;
      const replica = this.#add(definition).slot.current;
      const { group } = replica;
      const log = await recoveredLog(recovery, group.store);
      // An old copy's catalog may not know of the replicas that a stream has been given since.
      const isAlone = alone ?? (this.#isAlone(definition) && !rolledBack.has(definition.id));
      await group.recover(alone ? orphanedLog(log) : log, isAlone);
      const { mirror, persist_mode } = definition.config;
      if (mirror === undefined || !(replica instanceof StreamReplica)) return;
      const mayBeCut = isAlone && (persist_mode === "async" || !isWhole(log));
      const ceiling = Math.max(mayBeCut ? group.store.ceiling : 0, savedCeilings[group.id] ?? 0);
      if (ceiling > replica.mark) ceilings[group.id] = ceiling;
    });
    if (!isDeepStrictEqual(ceilings, savedCeilings)) await this.records.save("mirrorCeilings", ceilings);
    await this.#removeLeftovers(names);
  }

  /** The stream's definition has changed. */
  note(id: number): void {
    this.#stale.add(id);
    if (this.#stale.size === 1) this.catchUp();
  }

  /** Acts on what has been noted, as far as it can. */
  catchUp(): void {
    if (!this.#running) return;
    this.#passesDue++;
    this.core.spawn(this.#passes.run(() => this.#pass()).finally(() => this.#passesDue--));
  }

  start(): void {
    this.#running = true;
    for (const [id, { slot }] of this.streams) {
      slot.current.group.start();
      this.events.onStarted(id);
    }
    this.catchUp();
  }

  /**
   * Leads no stream until `synced` has resolved and its news is acted on, or the time is up. A limit may have been
   * raised while this node was down, and a leader would remove messages by the old one.
   */
  async holdLeadersUntil(synced: Promise<unknown>, timeoutMs: number): Promise<void> {
    this.#holdsLeaders = true;
    await this.core.within(
      timeoutMs,
      synced.then(() => this.idle()),
    );
    this.#holdsLeaders = false;
    if (this.core.stopping) return;
    for (const { slot } of this.streams.values()) {
      const replica = slot.current;
      if (replica instanceof StreamReplica && replica.group.leading) replica.onLeading(true);
    }
  }

  /** Resolves once what has been noted so far has been acted on. */
  idle(): Promise<void> {
    return this.#passes.idle();
  }

  async #pass(): Promise<void> {
    const catalog = this.catalog();
    const joinedAfterId = this.records.get("joinedAfterId");
    if (catalog === undefined || joinedAfterId === undefined || this.core.stopping) return;
    const changes = [...this.#stale].map((id) => ({ id, definition: catalog.contents.definitions.get(id) }));
    this.#stale.clear();
    await catalog.group.checkpoint();
    // It is being replaced, after which every stream is noted again.
    if (catalog.group.stopped) return;

    await forEachLimited(changes, CONCURRENT_CHANGES, async ({ id, definition }) => {
      const hosted = this.streams.get(id);
      if (definition === undefined || !hostsOf(definition).includes(this.core.self)) await this.#remove(id);
      else if (hosted === undefined) await this.#create(definition, joinedAfterId);
      else if (hosted.definition.volatile && !definition.volatile) await this.#moveToDisk(hosted, definition);
      else {
        hosted.definition = definition;
        this.events.onChanged(id);
      }
    });
  }

  async #create(definition: StreamDefinition, joinedAfterId: number): Promise<void> {
    const { self, store } = this.core;
    const { id, founders, departed } = definition;
    const alone = this.#isAlone(definition);
    const mayHaveBeenHere = id <= joinedAfterId;
    const isLost = alone && mayHaveBeenHere && !definition.volatile;
    const skipsAhead = isLost && definition.kind === undefined;
    if (skipsAhead)
      await new GroupStore(store, id, false).saveCeiling(sequenceBound(definition, this.core.clock.nowMs()));
    if (isLost) {
      store.context.logger.error(
        `The only replica of ${titleOf(definition)} was on this node's earlier store. It starts again empty`,
      );
    }
    const isFounder = founders.includes(self) && !departed.includes(self) && !mayHaveBeenHere;
    const { slot } = this.#add(definition);
    const { group } = slot.current;
    slot.isNew = this.established;
    // The replica exists only from `create` on, so a crash cannot leave it without the jump past its ceiling.
    if (skipsAhead) {
      await group.recover(orphanedLog(wholeLog([])), true);
      await store.context.space.persist(() => group.checkpoint());
    }
    await group.store.create(alone ? [self] : isFounder ? founders : []);
    if (!skipsAhead) await group.recover(wholeLog([]), alone);
    if (this.core.stopping) return;
    group.start();
    this.events.onStarted(id);
  }

  /** Other replicas can be made only from a checkpoint, so a volatile stream that is to have them is given one. */
  async #moveToDisk(hosted: HostedStream, definition: StreamDefinition): Promise<void> {
    const { core } = this;
    const { slot } = hosted;
    const { space, logger } = core.store.context;
    const replica = slot.current;
    assert(replica instanceof StreamReplica, "only a stream is volatile");
    if (replica.bytes > space.spareBytes) {
      const { account, config } = definition;
      logger.warn(
        `Stream '${account} > ${config.name}' cannot be moved or replicated until the disk has room for it`,
      );
      space.refresh();
      core.after(SPACE_RETRY_MS, () => this.note(definition.id));
      return;
    }
    const { store } = core.groupSetup(definition.id, false);
    try {
      await store.create([core.self]);
      await replica.saveTo(store);
    } finally {
      await store.close();
    }
    hosted.definition = definition;
    await slot.reload(await store.readCheckpoint());
  }

  async #remove(id: number): Promise<void> {
    const hosted = this.streams.get(id);
    if (hosted === undefined) return;
    this.streams.delete(id);
    this.events.onChanged(id);
    await hosted.slot.destroy();
    this.core.slots.delete(id);
    this.events.onRemoved(hosted.definition);
  }

  #add(definition: StreamDefinition): HostedStream {
    const { core, events } = this;
    const { id } = definition;
    const isAlone = (): boolean => this.#isAlone(hosted.definition);
    const make = (): HostedReplica =>
      this.makeReplica(
        {
          usage: this.usage[definition.config.storage],
          isAlone,
          format: () => core.format,
          mayLead: () => !this.#holdsLeaders,
          onLeader: () => events.onChanged(id),
          onUnsound: () => events.onUnsound(id),
          onErasure: () => events.onErasure(id),
          // Last, because V8 gives an object that begins with a spread a shape of its own, and each publish reads this.
          ...core.groupSetup(
            id,
            (this.streams.get(id)?.definition ?? definition).volatile,
            titleOf(definition),
          ),
        },
        definition,
      );
    const hosted: HostedStream = { slot: new Slot(core, make), definition };
    hosted.slot.onReplaced = () => events.onStarted(id);
    this.streams.set(id, hosted);
    core.slots.set(id, hosted.slot);
    return hosted;
  }

  #isAlone(definition: StreamDefinition): boolean {
    return hostsOf(definition).every((node) => node === this.core.self);
  }

  /** Only the catalog's word counts as a deletion: a group that it has never heard of is left alone. */
  async #removeLeftovers(names: readonly string[]): Promise<void> {
    const { store } = this.core;
    const lastId = this.catalog()?.contents.lastId ?? CATALOG_GROUP;
    const isKnown = (group: number): boolean => group > CATALOG_GROUP && group <= lastId;
    const named = (group: number): string[] =>
      filesNamedBy(group, store.checkpoints.fileRecords(group)).map((file) => file.name);
    const inUse = new Set(
      [...this.streams].flatMap(([id, { slot }]) => [
        ...named(id),
        ...(slot.current.group.store.files?.names() ?? []),
      ]),
    );
    await removeLeftovers(
      store.context,
      names.filter((name) => !inUse.has(name)),
      isKnown,
    );
    const deleted = store.groups().filter((owner) => isKnown(owner) && !this.streams.has(owner));
    await Promise.all(deleted.map((group) => store.dropGroup(group)));
  }
}
