import type { CommandBatch } from "../group/command-batch.js";
import { Group, type GroupSetup } from "../group/group.js";
import type { Machine } from "../group/machine.js";
import type { RecoveredLog } from "../group/recovered-log.js";
import type { RecordChanges } from "../storage/group-files.js";
import type { Range } from "../support/ranges.js";
import type { Usage } from "./admission.js";
import type { StreamConfig } from "./config.js";
import { StreamLeader, type Waiter } from "./leader.js";
import { applyBatch } from "./machine.js";
import { StoredStream } from "./stored-stream.js";
import type { Stream } from "./stream.js";

/** A stream as the catalog has it. */
export interface StreamDefinition {
  /** Its group's, never reused. */
  readonly id: number;
  readonly account: string;
  readonly created: bigint;
  /** Counts changes of `config`, from 1. */
  readonly version: number;
  readonly config: StreamConfig;
}

export interface ReplicaSetup extends GroupSetup {
  readonly usage: Usage;
}

/** This node's copy of a stream: the machine that its group runs, and its leader while this node leads. */
export class StreamReplica implements Machine<Waiter> {
  readonly group: Group<Waiter>;
  readonly #stored: StoredStream;
  #leader: StreamLeader | undefined;
  #countedBytes = 0;
  #whenLeading: (() => void)[] = [];

  constructor(
    private readonly setup: ReplicaSetup,
    private readonly definition: StreamDefinition,
  ) {
    this.#stored = new StoredStream(setup.store, definition.account, definition.config);
    this.#stored.payloads.onDamage = (range, path) => this.#onDamage(range, path);
    this.group = new Group(setup, this);
  }

  get mark(): number {
    return this.#stored.state.messages.lastSequence;
  }

  get hasGarbage(): boolean {
    return this.#stored.hasGarbage;
  }

  get fileNames(): string[] {
    return this.setup.store.files?.names() ?? [];
  }

  /** Gives the stream once it is served with this configuration; undefined if the replica stops first. */
  async serve({ version, config }: StreamDefinition): Promise<Stream | undefined> {
    if (this.#leader === undefined) await new Promise<void>((resolve) => this.#whenLeading.push(resolve));
    const leader = this.#leader;
    if (leader !== undefined && this.#stored.state.version < version) await leader.configure(version, config);
    return this.#leader;
  }

  async close(): Promise<void> {
    await this.group.close();
    this.#stored.payloads.close();
    this.#count(0);
    for (const resolve of this.#whenLeading.splice(0)) resolve();
  }

  async destroy(): Promise<void> {
    await this.close();
    await this.setup.store.destroy();
  }

  load(records: ReadonlyMap<string, Buffer>): Promise<void> {
    return this.#stored.load(records);
  }

  async replay(log: RecoveredLog): Promise<void> {
    await this.#stored.replay(log);
    this.#count(this.#stored.state.messages.bytes);
  }

  prepare(batch: CommandBatch): Promise<void> | undefined {
    return this.#stored.prepare(batch);
  }

  apply(batch: CommandBatch, waiters: readonly Waiter[] | undefined): void {
    const { state, payloads } = this.#stored;
    const outcomes = applyBatch(state, batch);
    const effects = state.takeEffects();
    this.#count(state.messages.bytes);
    this.#leader?.onApplied(waiters ?? [], outcomes, effects);
    payloads.settle();
  }

  abandon(waiters: readonly Waiter[]): void {
    this.#leader?.onAbandoned(waiters);
  }

  onLeading(leading: boolean): void {
    this.#leader?.stop();
    this.#leader = leading
      ? new StreamLeader(this.setup, this.definition, this.group, this.#stored)
      : undefined;
    if (leading) for (const resolve of this.#whenLeading.splice(0)) resolve();
  }

  compact(): Promise<void> {
    return this.#stored.payloads.compact();
  }

  freeze(changes: RecordChanges): void {
    this.#stored.freeze(changes);
  }

  #count(bytes: number): void {
    this.setup.usage.bytes += bytes - this.#countedBytes;
    this.#countedBytes = bytes;
  }

  #onDamage(range: Range, path: string): void {
    const lost = this.#stored.state.messages.index.rangesIn(...range);
    if (this.#leader?.lose(range) === true) this.#stored.reportDamage(path, lost);
  }
}
