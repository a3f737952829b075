import { type CommandBatch, decodeCommandBatch } from "../../replica/command-batch.js";
import { Group, type GroupSetup } from "../../replica/group.js";
import type { Machine } from "../../replica/machine.js";
import { isSameSet } from "../../replica/membership-steps.js";
import { type RecoveredLog, orphanedLog, recoveredLog } from "../../replica/recovered-log.js";
import { membersOf } from "../../raft/membership.js";
import type { RecordChanges } from "../../store/group-files.js";
import type { JournalRecovery } from "../../store/journal/recovery.js";
import { ByteReader } from "../../support/bytes.js";
import { decodeJson, encodeJson } from "../../support/stored-json.js";
import type { Member, StreamDefinition } from "../definition.js";
import { CATALOG_GROUP } from "../directory.js";

const LAST_ID_KEY = "lastId";
const FORMAT_KEY = "format";
const MEMBERS_KEY = "members";
const STREAM_KEY_PREFIX = "stream/";

export type CatalogCommand =
  | { readonly kind: "putStream"; readonly definition: StreamDefinition }
  | { readonly kind: "deleteStream"; readonly id: number }
  | { readonly kind: "putMember"; readonly member: Member }
  | { readonly kind: "raiseFormat"; readonly format: number };

type Waiter = (applied: boolean) => void;

export interface CatalogContents {
  readonly definitions: Map<number, StreamDefinition>;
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
    if (!key.startsWith(STREAM_KEY_PREFIX)) continue;
    const definition = decodeJson<StreamDefinition>(value);
    contents.definitions.set(definition.id, definition);
  }
  return contents;
}

/** The group that says which nodes and streams exist, and where each stream is. Its leader has checked every command. */
export class Catalog implements Machine<Waiter, number[]> {
  readonly group: Group<Waiter>;
  contents = readCatalog(new Map());
  readonly mark = 0;
  readonly hasGarbage = false;
  readonly sound = true;

  readonly #unsaved = new Set<number>();

  constructor(
    setup: GroupSetup,
    private readonly onStream: (id: number) => void,
    readonly onProgress?: () => void,
  ) {
    this.group = new Group(setup, this);
  }

  /**
   * Makes the changes together. False if they may not have happened. Otherwise they are in a checkpoint as well
   * as the journal, so the loss of no one file can undo them.
   */
  async change(commands: readonly CatalogCommand[]): Promise<boolean> {
    if (!this.group.leading) return false;
    if (!(await new Promise<boolean>((resolve) => this.group.command(resolve).bytes(encodeJson(commands)))))
      return false;
    await this.group.checkpoint();
    return true;
  }

  /** Takes up what the store holds. `alone` overrides what that says of the other members. */
  async recover(recovery: JournalRecovery, self: string, alone?: true): Promise<void> {
    const { group } = this;
    const log = await recoveredLog(recovery, group.store);
    const members = membersOf(group.store.base?.membership ?? group.store.founders);
    // A second member begins from a checkpoint that names it, so a lost journal cannot hide one that votes.
    const isOnlyMember =
      isSameSet(members, [self]) &&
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
      for (const command of decodeJson<CatalogCommand[]>(reader.bytes())) this.#applyOne(command, changed);
    }
    return changed;
  }

  perform(changed: readonly number[], waiters: readonly Waiter[]): void {
    const exists = (id: number): number => Number(this.contents.definitions.has(id));
    // Deletions go first, since a name may have passed to another stream.
    for (const id of changed.toSorted((one, other) => exists(one) - exists(other))) this.onStream(id);
    for (const waiter of waiters) waiter(true);
  }

  abandon(waiters: readonly Waiter[]): void {
    for (const waiter of waiters) waiter(false);
  }

  onLeading(): void {}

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
      changes.set(STREAM_KEY_PREFIX + id, definition && encodeJson(definition));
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
    const id = command.kind === "putStream" ? command.definition.id : command.id;
    if (command.kind === "putStream") contents.definitions.set(id, command.definition);
    else if (command.kind === "deleteStream") contents.definitions.delete(id);
    else throw new Error("the catalog's log holds a command that this release does not know");
    contents.lastId = Math.max(contents.lastId, id);
    this.#unsaved.add(id);
    changed.push(id);
  }
}
