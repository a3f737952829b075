import type { IndexReadError } from "../store/errors.js";
import type { RecordChanges } from "../store/group-files.js";
import { type MessageOwner, MessageStore } from "../store/segments/message-store.js";
import type { Range } from "../support/ranges.js";
import type { GroupStore } from "./group-store.js";
import type { AnyGroup } from "./group.js";

export interface PayloadsSetup {
  readonly store: GroupStore;
  /** The bytes that all groups with this kind of storage hold. */
  readonly usage: { bytes: number };
  /** Whether there is no other replica to repair it from. */
  readonly isAlone: () => boolean;
  readonly onUnsound: () => void;
}

/** What differs between the kinds of group that keep messages. */
export interface PayloadsOwner extends MessageOwner {
  readonly group: () => AnyGroup;
  /** Says what users have lost with these messages. */
  readonly describeLoss: (lost: readonly Range[]) => string;
  /** Gives the command that records a loss, and calls back once it is applied or given up. False if it does not lead. */
  readonly logLoss: (range: Range, done: () => void) => boolean;
}

/**
 * The messages of one replica, and what is done when they are damaged. A replica that has others stops, and is
 * replaced from one of them. One that is alone records what it has lost, says so, and goes on.
 */
export class Payloads extends MessageStore {
  readonly #setup: PayloadsSetup;
  readonly #owner: PayloadsOwner;
  /** The first sequences of damaged blocks whose loss is on its way through the log. */
  readonly #losing = new Set<number>();
  #sound = true;
  #isSalvaged = false;
  #countedBytes = 0;

  constructor(setup: PayloadsSetup, owner: PayloadsOwner) {
    const { store, files } = setup.store;
    super(owner, files, store.cache, store.indexCache);
    this.#setup = setup;
    this.#owner = owner;
  }

  /** False once it waits to be replaced from another replica. */
  get sound(): boolean {
    return this.#sound;
  }

  /** As last counted against the node's limit. */
  get countedBytes(): number {
    return this.#countedBytes;
  }

  override get hasGarbage(): boolean {
    return this.#sound && (this.#isSalvaged || super.hasGarbage);
  }

  /** Fills the index from a checkpoint, and gives the messages that are lost; or undefined if it awaits repair. */
  async load(records: ReadonlyMap<string, Buffer>, alone: boolean): Promise<Range[] | undefined> {
    const { lost, damaged } = await this.loadSegments(records);
    if (damaged.length === 0) return lost;
    if (!alone) {
      this.becomeUnsound(damaged);
      return undefined;
    }
    this.noteSalvage();
    this.reportLoss(damaged.join(", "), lost);
    return lost;
  }

  /** The state has changed in a way that is in no log entry, so only a checkpoint can record it. */
  noteSalvage(): void {
    this.#isSalvaged = true;
  }

  count(bytes: number): void {
    this.#setup.usage.bytes += bytes - this.#countedBytes;
    this.#countedBytes = bytes;
  }

  /** Stops serving and applying until another replica's checkpoint has taken this one's place. */
  awaitRepair(path: string): void {
    const { consensus } = this.#owner.group();
    this.becomeUnsound([path]);
    consensus?.drive(() => {});
    consensus?.yieldIfReluctant();
    this.#setup.onUnsound();
  }

  /** As `awaitRepair`, for a replica that is still loading. */
  becomeUnsound(paths: readonly string[]): void {
    if (this.#sound)
      this.report(
        `damage in ${paths.join(", ")}. This replica serves nothing until it is repaired from another`,
      );
    this.#sound = false;
  }

  reportLoss(where: string, lost: readonly Range[]): void {
    this.reportDamage(where, lost.length === 0 ? "No message is lost" : this.#owner.describeLoss(lost));
  }

  reportDamage(where: string, cost: string): void {
    const { damaged } = this.#setup.store.store.context.layout;
    this.report(`damage in ${where}. ${cost}. Damaged files are kept in ${damaged}`);
  }

  /** Logs it, and counts it as damage. */
  report(line: string): void {
    const { meters, logger } = this.#setup.store.store.context;
    const { title } = this.#owner;
    meters.noteDamage();
    logger.error(`${title.charAt(0).toUpperCase()}${title.slice(1)}: ${line}`);
  }

  override async compact(): Promise<void> {
    if (this.#sound) await super.compact();
  }

  override freeze(changes: RecordChanges): void {
    this.#isSalvaged = false;
    super.freeze(changes);
  }

  override close(): void {
    super.close();
    this.count(0);
  }

  /** The rest of the state may be half way through a command, and only a load can tell which messages are left. */
  protected override onIndexDamage(error: IndexReadError): void {
    this.#owner.group().quarantine(error);
  }

  protected override onDamage([first, last]: Range, path: string): void {
    if (!this.#setup.isAlone()) return this.awaitRepair(path);
    if (this.#losing.has(first)) return;
    const lost = this.#owner.index.rangesIn(first, last);
    this.#losing.add(first);
    if (this.#owner.logLoss([first, last], () => this.#losing.delete(first))) this.reportLoss(path, lost);
    else this.#losing.delete(first);
  }
}
