import { Eraser } from "../../replica/eraser.js";
import { Watchers } from "../../support/watchers.js";
import type { CatalogHost } from "../catalog/catalog.js";
import { CATALOG_GROUP, type GroupDefinition, hostsOf } from "../definition.js";
import { type HostedReplica, isOfKind, type RecoveredReplica } from "../kind.js";
import { GroupStore, hasReplica } from "../../replica/group-store.js";
import { isWhole, orphanedLog, recoveredLog, wholeLog } from "../../replica/recovered-log.js";
import { removeLeftovers } from "../../store/group-files.js";
import type { JournalRecovery } from "../../store/journal/recovery.js";
import { isStoreFault } from "../../store/errors.js";
import { assert } from "../../support/assert.js";
import { Serial, forEachLimited } from "../../support/serial.js";
import type { NodeCore } from "../core.js";
import { Slot } from "../../replica/slot.js";

const CONCURRENT_CHANGES = 32;
const SPACE_RETRY_MS = 5000;
const RESTART_RETRY_MS = 250;

export interface HostedGroup {
  readonly slot: Slot<HostedReplica>;
  /** As of a checkpoint of the catalog, so that no crash can take back what was done because of it. */
  definition: GroupDefinition;
}

/** Keeps this node's replicas in step with the catalog. */
export class Hosting {
  /** Every group that has a replica here, but the catalog. */
  readonly groups = new Map<number, HostedGroup>();
  readonly eraser: Eraser;
  /** A group's leader or its definition has changed, or its replica is gone. */
  readonly changed = new Watchers<[id: number]>();
  /** A replica has started, perhaps in the place of another. */
  readonly started = new Watchers<[id: number]>();
  readonly damaged = new Watchers<[id: number]>();
  /** The node has been seen to serve, so a replica made from now on is news and not a backlog. */
  established = false;

  readonly #core: NodeCore;
  readonly #catalog: CatalogHost;
  readonly #stale = new Set<number>();
  readonly #restarting = new Set<number>();
  readonly #passes = new Serial();
  #passesDue = 0;
  #running = false;
  #holdsLeaders = false;

  constructor(core: NodeCore, catalog: CatalogHost) {
    this.#core = core;
    this.#catalog = catalog;
    this.eraser = new Eraser(core, (id) => {
      const hosted = this.groups.get(id);
      return hosted && core.kinds.of(hosted.definition).erasable?.(hosted.slot.current);
    });
    this.started.add((id) => this.eraser.note(id));
    this.started.add((id) => this.#noteIndexFault(id));
    catalog.defined.add((before, after) => this.#note((after ?? before)!.id));
    catalog.loaded.add(() => {
      for (const id of [...catalog.definitions.keys(), ...this.groups.keys()]) this.#note(id);
    });
  }

  /** Whether `start` has been called. */
  get running(): boolean {
    return this.#running;
  }

  /** Whether every change of the catalog has been acted on. */
  get inStep(): boolean {
    return this.#stale.size === 0 && this.#passesDue === 0 && !this.#holdsLeaders;
  }

  /** Whether the group has no replica here, not even one that is being made or removed, as far as the catalog is known. */
  isGone(id: number): boolean {
    const definition = this.#catalog.definitions.get(id);
    const isWanted = definition !== undefined && hostsOf(definition).includes(this.#core.self);
    return this.#running && !isWanted && !this.#core.slots.has(id);
  }

  /** Loads the replicas that the store holds, without starting them. `alone` overrides what the catalog says. */
  async load(recovery: JournalRecovery, alone?: true): Promise<void> {
    const { self, store, records, kinds } = this.#core;
    const { platform, layout } = store.context;
    const names = await platform.disk.list(layout.streams);
    const rolledBack = new Set(records.get("rolledBack"));
    const recovered: RecoveredReplica[] = [];
    await forEachLimited(this.#catalog.definitions.values(), CONCURRENT_CHANGES, async (definition) => {
      const { id, placement } = definition;
      if (!hostsOf(definition).includes(self) || placement.volatile || !hasReplica(store, id)) return;
      const { slot } = this.#add(definition);
      const log = await recoveredLog(recovery, slot.current.group.store);
      // An old copy's catalog may not know of the replicas that a group has been given since.
      const isAlone = alone ?? (this.#isAlone(definition) && !rolledBack.has(id));
      await slot.recover(alone ? orphanedLog(log) : log, isAlone);
      const replica = slot.current;
      // As for any other file that a start needs, unless other replicas can serve meanwhile.
      if (isAlone && replica.group.indexFault !== undefined) throw replica.group.indexFault;
      if (replica.group.quarantineCause === undefined)
        recovered.push({ definition, replica, isAlone, isLogWhole: isWhole(log) });
    });
    for (const kind of kinds.all)
      await kind.onRecovered?.(
        recovered.filter(({ definition }) => isOfKind(kind, definition)),
        store,
      );
    await this.#removeLeftovers(names);
  }

  /** Acts on the catalog's changes, as far as it can. */
  catchUp(): void {
    if (!this.#running) return;
    this.#passesDue++;
    this.#core.spawn(this.#passes.run(() => this.#pass()).finally(() => this.#passesDue--));
  }

  start(): void {
    this.#running = true;
    for (const [id, { slot }] of this.groups) {
      slot.current.group.start();
      this.started.notify(id);
    }
    this.catchUp();
  }

  /**
   * Leads no group until `synced` has resolved and its news is acted on, or the time is up. A limit may have been
   * raised while this node was down, and a leader would remove messages by the old one.
   */
  async holdLeadersUntil(synced: Promise<unknown>, timeoutMs: number): Promise<void> {
    this.#holdsLeaders = true;
    await this.#core.within(
      timeoutMs,
      synced.then(() => this.idle()),
    );
    this.#holdsLeaders = false;
    if (this.#core.stopping) return;
    for (const { slot } of this.groups.values()) {
      const replica = slot.current;
      const lead = (): void => {
        if (replica.group.leading && replica.leader === undefined) replica.onLeading(true);
      };
      if (replica.group.leading) this.#core.enqueue(() => replica.group.guard(lead));
    }
  }

  /** Resolves once the catalog's changes so far have been acted on. */
  idle(): Promise<void> {
    return this.#passes.idle();
  }

  #note(id: number): void {
    this.#stale.add(id);
    if (this.#stale.size === 1) this.catchUp();
  }

  async #pass(): Promise<void> {
    const catalog = this.#catalog.current;
    const joinedAfterId = this.#core.records.get("joinedAfterId");
    if (catalog === undefined || joinedAfterId === undefined || this.#core.stopping) return;
    const changes = [...this.#stale].map((id) => ({ id, definition: catalog.contents.definitions.get(id) }));
    this.#stale.clear();
    await catalog.group.checkpoint();
    // It is being replaced, after which every group is noted again.
    if (catalog.group.stopped) return;

    await forEachLimited(changes, CONCURRENT_CHANGES, async ({ id, definition }) => {
      const hosted = this.groups.get(id);
      if (definition === undefined || !hostsOf(definition).includes(this.#core.self)) await this.#remove(id);
      else if (hosted === undefined) await this.#create(definition, joinedAfterId);
      else if (hosted.definition.placement.volatile && !definition.placement.volatile)
        await this.#moveToDisk(hosted, definition);
      else {
        hosted.definition = definition;
        this.changed.notify(id);
      }
    });
  }

  async #create(definition: GroupDefinition, joinedAfterId: number): Promise<void> {
    const { self, store, kinds, clock } = this.#core;
    const { id } = definition;
    const { founders, departed, volatile } = definition.placement;
    const alone = this.#isAlone(definition);
    const mayHaveBeenHere = id <= joinedAfterId;
    const isLost = alone && mayHaveBeenHere && !volatile;
    const bound = isLost ? kinds.of(definition).marks?.bound(definition, clock.nowMs()) : undefined;
    const skipsAhead = bound !== undefined;
    if (skipsAhead) await new GroupStore(store, id, false).saveCeiling(bound);
    if (isLost) {
      store.context.logger.error(
        `The only replica of ${kinds.titleOf(definition)} was on this node's earlier store. It starts again empty`,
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
    if (this.#core.stopping) return;
    group.start();
    this.started.notify(id);
  }

  /** Other replicas can be made only from a checkpoint, so a volatile group that is to have them is given one. */
  async #moveToDisk(hosted: HostedGroup, definition: GroupDefinition): Promise<void> {
    const core = this.#core;
    const { slot } = hosted;
    const { space, logger } = core.store.context;
    const replica = slot.current;
    assert(replica.saveTo !== undefined, "a kind that may be volatile can be saved");
    if ((replica.bytes ?? 0) > space.spareBytes) {
      const title = core.kinds.titleOf(definition).replace(/^./, (first) => first.toUpperCase());
      logger.warn(`${title} cannot be moved or replicated until the disk has room for it`);
      space.refresh();
      core.after(SPACE_RETRY_MS, () => this.#note(definition.id));
      return;
    }
    replica.group.stop();
    // Its state may be half changed. It ends with the process, as it would have without the move.
    if (replica.group.quarantineCause !== undefined) return;
    const { store } = core.groupSetup(definition.id, false);
    try {
      await store.create([core.self]);
      await replica.saveTo(store).catch((error: unknown) => {
        if (isStoreFault(error)) throw error;
        replica.group.quarantine(error);
      });
    } finally {
      await store.close();
    }
    if (replica.group.quarantineCause !== undefined) return store.destroy();
    hosted.definition = definition;
    await slot.reload(await store.readCheckpoint());
  }

  #noteIndexFault(id: number): void {
    const hosted = this.groups.get(id);
    if (!this.#running || hosted?.slot.current.group.indexFault === undefined || this.#restarting.has(id))
      return;
    this.#restarting.add(id);
    this.#core.spawn(this.#restart(hosted).finally(() => this.#restarting.delete(id)));
  }

  /** An only replica waits until the file can be read, or it would just stop again. */
  async #restart(hosted: HostedGroup): Promise<void> {
    const core = this.#core;
    const { faults } = core.store.context;
    const { id } = hosted.definition;
    const isAlone = (): boolean =>
      this.#isAlone(hosted.definition) && core.records.get("rolledBack")?.includes(id) !== true;
    for (let pauseMs = 0; await core.sleep(pauseMs); pauseMs = RESTART_RETRY_MS) {
      const fault = hosted.slot.current.group.indexFault;
      if (fault === undefined || this.groups.get(id) !== hosted) return;
      if (!fault.isDamage && faults.has(fault.path) && isAlone()) continue;
      await hosted.slot.restart(isAlone);
    }
  }

  async #remove(id: number): Promise<void> {
    const hosted = this.groups.get(id);
    if (hosted === undefined) return;
    this.groups.delete(id);
    this.changed.notify(id);
    await hosted.slot.destroy();
    this.#core.slots.delete(id);
    const { definition } = hosted;
    // A replica that shared its log may have missed an erasure, whatever its storage.
    const mayHaveLeftSome =
      this.#core.kinds.needsOf(definition).storage === "memory" || hostsOf(definition).length > 1;
    if (!definition.placement.volatile && mayHaveLeftSome) this.eraser.sweepJournal();
  }

  #add(definition: GroupDefinition): HostedGroup {
    const core = this.#core;
    const { id, spec } = definition;
    const kind = core.kinds.of(definition);
    const isAlone = (): boolean => this.#isAlone(hosted.definition);
    const make = (): HostedReplica =>
      kind.open(
        {
          usage: core.usage[kind.needs(spec).storage],
          isAlone,
          format: () => core.format,
          mayLead: () => !this.#holdsLeaders,
          onLeader: () => this.changed.notify(id),
          onIndexFault: () => this.#noteIndexFault(id),
          onUnsound: () => this.damaged.notify(id),
          onErasure: () => this.eraser.note(id),
          // Last, because V8 gives an object that begins with a spread a shape of its own, and each publish reads this.
          ...core.groupSetup(
            id,
            (this.groups.get(id)?.definition ?? definition).placement.volatile,
            kind.title(spec),
          ),
        },
        definition,
      );
    const hosted: HostedGroup = { slot: new Slot(core, make, () => this.started.notify(id)), definition };
    this.groups.set(id, hosted);
    core.slots.set(id, hosted.slot);
    return hosted;
  }

  #isAlone(definition: GroupDefinition): boolean {
    return hostsOf(definition).every((node) => node === this.#core.self);
  }

  /** Only the catalog's word counts as a deletion: a group that it has never heard of is left alone. */
  async #removeLeftovers(names: readonly string[]): Promise<void> {
    const { store } = this.#core;
    const lastId = this.#catalog.current?.contents.lastId ?? CATALOG_GROUP;
    const isKnown = (group: number): boolean => group > CATALOG_GROUP && group <= lastId;
    const inUse = new Set(
      [...this.groups.values()].flatMap(({ slot }) => slot.current.group.store.files?.names() ?? []),
    );
    await removeLeftovers(
      store.context,
      names.filter((name) => !inUse.has(name)),
      isKnown,
    );
    const deleted = store.groups().filter((owner) => isKnown(owner) && !this.groups.has(owner));
    await Promise.all(deleted.map((group) => store.dropGroup(group)));
  }
}
