import { type CommandBatch, decodeCommandBatch } from "../../replica/command-batch.js";
import { Group } from "../../replica/group.js";
import type { Machine } from "../../replica/machine.js";
import { isSameSet } from "../../replica/membership-steps.js";
import { type RecoveredLog, orphanedLog, recoveredLog, wholeLog } from "../../replica/recovered-log.js";
import { membersOf } from "../../raft/membership.js";
import type { RecordChanges } from "../../store/group-files.js";
import type { JournalRecovery } from "../../store/journal/recovery.js";
import { ByteReader } from "../../support/bytes.js";
import { decodeJson, encodeJson } from "../../support/stored-json.js";
import { CATALOG_GROUP, type CatalogCommand, type GroupDefinition, type Member } from "../definition.js";
import { hasReplica } from "../../replica/group-store.js";
import { Slot } from "../../replica/slot.js";
import { Watchers } from "../../support/watchers.js";
import type { NodeCore } from "../core.js";
import {
  DEFINITION_KEY_PREFIX,
  type Format1Command,
  type Format1Definition,
  fromFormat1,
  fromFormat1Command,
  toFormat1,
  toFormat1Command,
} from "./format-1.js";

const LAST_ID_KEY = "lastId";
const FORMAT_KEY = "format";
const MEMBERS_KEY = "members";

type Waiter = (applied: boolean) => void;

export interface CatalogContents {
  readonly definitions: Map<number, GroupDefinition>;
  readonly members: Map<string, Member>;
  /** The highest group id ever given out. A lower one that has no definition was deleted. */
  lastId: number;
  /** The store format that every member has offered, and that groups may therefore write. */
  format: number;
}

export function readCatalog(records: ReadonlyMap<string, Buffer>): CatalogContents {
  const contents: CatalogContents = {
    definitions: new Map(),
    members: new Map(),
    lastId: CATALOG_GROUP,
    format: 1,
  };
  for (const [key, value] of records) {
    if (key === LAST_ID_KEY) contents.lastId = decodeJson<number>(value);
    if (key === FORMAT_KEY) contents.format = decodeJson<number>(value);
    if (key === MEMBERS_KEY)
      for (const member of decodeJson<Member[]>(value)) contents.members.set(member.name, member);
    if (!key.startsWith(DEFINITION_KEY_PREFIX)) continue;
    const stored = decodeJson<GroupDefinition | Format1Definition>(value);
    const definition = "spec" in stored ? stored : fromFormat1(stored);
    contents.definitions.set(definition.id, definition);
  }
  return contents;
}

/** The members that have not been removed, whether they are up or not. */
export function memberNames({ members }: CatalogContents): string[] {
  return [...members.values()].filter(({ removed }) => !removed).map(({ name }) => name);
}

/** The group that says which nodes and groups exist, and where each group is. Its leader has checked every command. */
export class Catalog implements Machine<Waiter, number[]> {
  readonly group: Group<Waiter>;
  contents = readCatalog(new Map());
  readonly mark = 0;
  readonly hasGarbage = false;
  readonly sound = true;

  readonly #unsaved = new Set<number>();
  readonly #host: CatalogHost;
  readonly #core: NodeCore;

  constructor(core: NodeCore, host: CatalogHost) {
    this.#core = core;
    this.#host = host;
    this.group = new Group(core.groupSetup(CATALOG_GROUP, false), this);
  }

  /**
   * Makes the changes together. False if they may not have happened. Otherwise they are in a checkpoint as well
   * as the journal, so the loss of no one file can undo them.
   */
  async change(commands: readonly CatalogCommand[]): Promise<boolean> {
    if (!this.group.leading) return false;
    const bytes = encodeJson(this.#core.format < 2 ? commands.map(toFormat1Command) : commands);
    if (!(await new Promise<boolean>((resolve) => this.group.command(resolve).bytes(bytes)))) return false;
    await this.group.checkpoint();
    return true;
  }

  /** Takes up what the store holds. `alone` overrides what that says of the other members. */
  async recover(recovery: JournalRecovery, alone: true | undefined): Promise<void> {
    const { group } = this;
    const log = await recoveredLog(recovery, group.store);
    const members = membersOf(group.store.base?.membership ?? group.store.founders);
    // A second member begins from a checkpoint that names it, so a lost journal cannot hide one that votes.
    const isOnlyMember =
      isSameSet(members, [this.#core.self]) &&
      !log.entries.some(({ kind, index }) => kind === "membership" && index > 1);
    return group.recover(alone ? orphanedLog(log) : log, alone ?? isOnlyMember);
  }

  close(): Promise<void> {
    return this.group.close();
  }

  load(records: ReadonlyMap<string, Buffer>): Promise<void> {
    this.contents = readCatalog(records);
    return Promise.resolve();
  }

  /** Nothing after the checkpoint was ever acknowledged, so what damage has taken is not missed. */
  replay({ entries, intactCount }: RecoveredLog): Promise<void> {
    for (const { kind, data } of entries.slice(0, intactCount)) {
      if (kind === "command") this.apply(decodeCommandBatch(data));
    }
    return Promise.resolve();
  }

  prepare(): undefined {
    return undefined;
  }

  /** Gives the groups whose definitions have changed. */
  apply(batch: CommandBatch): number[] {
    const changed: number[] = [];
    for (const reader = new ByteReader(batch.commands); !reader.done;) {
      for (const command of decodeJson<(CatalogCommand | Format1Command)[]>(reader.bytes()))
        this.#applyOne(fromFormat1Command(command), changed);
    }
    return changed;
  }

  perform(changed: readonly number[], waiters: readonly Waiter[]): void {
    this.#host.show(this, changed);
    for (const waiter of waiters) waiter(true);
  }

  abandon(waiters: readonly Waiter[]): void {
    for (const waiter of waiters) waiter(false);
  }

  onLeading(): void {}

  onProgress(): void {
    this.#host.onProgress(this);
  }

  compact(): Promise<void> {
    return Promise.resolve();
  }

  freeze(changes: RecordChanges): void {
    const { definitions, members, lastId, format } = this.contents;
    changes.set(FORMAT_KEY, encodeJson(format));
    changes.set(LAST_ID_KEY, encodeJson(lastId));
    changes.set(MEMBERS_KEY, encodeJson([...members.values()]));
    for (const id of this.#unsaved) {
      const definition = definitions.get(id);
      changes.set(
        DEFINITION_KEY_PREFIX + id,
        definition && encodeJson(this.#core.format < 2 ? toFormat1(definition) : definition),
      );
    }
    this.#unsaved.clear();
  }

  #applyOne(command: CatalogCommand, changed: number[]): void {
    const { contents } = this;
    if (command.kind === "putMember") {
      contents.members.set(command.member.name, command.member);
      return;
    }
    if (command.kind === "raiseFormat") {
      contents.format = command.format;
      return;
    }
    const id = command.kind === "putGroup" ? command.definition.id : command.id;
    if (command.kind === "putGroup") contents.definitions.set(id, command.definition);
    else if (command.kind === "deleteGroup") contents.definitions.delete(id);
    else throw new Error("the catalog's log holds a command that this release does not know");
    contents.lastId = Math.max(contents.lastId, id);
    this.#unsaved.add(id);
    changed.push(id);
  }
}

/** This node's place in the catalog's group. It outlasts the replica, which another's checkpoint may replace. */
export class CatalogHost {
  /** As far as this node has got. */
  readonly definitions = new Map<number, GroupDefinition>();
  /** An entry of `definitions` has been added, changed or deleted. */
  readonly defined = new Watchers<
    [before: GroupDefinition | undefined, after: GroupDefinition | undefined]
  >();
  /** A whole state was loaded, from this node's store or from another's checkpoint. */
  readonly loaded = new Watchers();
  /** The catalog's group has taken a step. */
  readonly progressed = new Watchers<[catalog: Catalog]>();
  readonly #core: NodeCore;
  #slot: Slot<Catalog> | undefined;

  constructor(core: NodeCore) {
    this.#core = core;
  }

  /** Undefined until the cluster has formed, or this node has joined it. */
  get current(): Catalog | undefined {
    return this.#slot?.current;
  }

  /** Does nothing if the store has no catalog yet. */
  async load(recovery: JournalRecovery, alone?: true): Promise<void> {
    if (!hasReplica(this.#core.store, CATALOG_GROUP)) return;
    await this.#add().recover(recovery, alone);
    this.#showAll();
  }

  /** With no founders, this node is joining a catalog that exists. False if it has a replica already. */
  async found(founders: readonly string[]): Promise<boolean> {
    if (this.#slot !== undefined) return false;
    const { group } = this.#add();
    await Promise.all([
      founders.length > 0 && this.#core.records.save("joinedAfterId", 0),
      group.store.create(founders),
    ]);
    await group.recover(wholeLog([]), false);
    group.start();
    return true;
  }

  /** Brings these entries of `definitions` up to the replica's. */
  show({ contents }: Catalog, ids: readonly number[]): void {
    const exists = (id: number): number => Number(contents.definitions.has(id));
    // Deletions go first, since a kind's name for one group may have passed to another.
    for (const id of ids.toSorted((one, other) => exists(one) - exists(other))) {
      const [before, after] = [this.definitions.get(id), contents.definitions.get(id)];
      if (after === undefined) this.definitions.delete(id);
      else this.definitions.set(id, after);
      if (before !== after) this.defined.notify(before, after);
    }
  }

  onProgress(catalog: Catalog): void {
    this.#core.raiseFormat(catalog.contents.format);
    this.progressed.notify(catalog);
  }

  #add(): Catalog {
    this.#slot = new Slot(
      this.#core,
      () => new Catalog(this.#core, this),
      () => this.#showAll(),
    );
    this.#core.slots.set(CATALOG_GROUP, this.#slot);
    return this.#slot.current;
  }

  #showAll(): void {
    const catalog = this.#slot!.current;
    this.show(catalog, [...this.definitions.keys(), ...catalog.contents.definitions.keys()]);
    this.#core.raiseFormat(catalog.contents.format);
    this.loaded.notify();
  }
}
