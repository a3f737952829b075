import type { StreamDefinition } from "../cluster/definition.js";
import type { Directory } from "../cluster/directory.js";
import { type Courier, RUN_BYTES, RUN_PARCELS_MAX, type Receipt } from "../jetstream/courier.js";
import type { Clock } from "../platform/clock.js";
import type { Logger } from "../platform/logger.js";
import type { Parcel } from "../stream/carried.js";
import type { Refusal } from "../stream/refusal.js";
import type { SessionsLeader } from "./leader.js";
import type { Outbox } from "./state/rows.js";

const RETRY_MS = 250;
/** Refusals that no wait will change: the message or its headers are too large, or the stream is sealed. */
const FINAL_REFUSALS = new Set([10054, 10097, 10109]);

export interface CarrierSetup {
  readonly clock: Clock;
  readonly logger: Logger;
  readonly directory: Directory;
  readonly courier: Courier;
}

/**
 * Takes what devices publish to the streams that capture it. The log says which stream each message is for, and
 * the stream tells a repeat by the message's sequence, so any leader may send it again.
 */
export class Carrier {
  readonly #busy = new Set<Outbox>();
  /** The code of the refusal last logged, until the stream takes a message. */
  readonly #refusing = new Map<Outbox, number>();
  readonly #stopWatching: () => void;
  /** The streams' definitions as the log has been told of them. */
  readonly #told = new Map<number, StreamDefinition>();
  readonly #sleepers = new Set<() => void>();
  #stopped = false;

  constructor(
    private readonly setup: CarrierSetup,
    private readonly leader: SessionsLeader,
  ) {
    this.#stopWatching = setup.courier.watch((stream) => this.#follow(stream));
    const definitions = [...setup.directory.definitions(leader.account).values()];
    for (const definition of definitions) this.#tell(definition);
    for (const outbox of leader.state.outboxes.values()) {
      if (setup.directory.isDeleted(outbox.stream)) this.#follow(outbox.stream);
      else if (outbox.queue.length > 0) this.wake(outbox);
    }
  }

  wake(outbox: Outbox): void {
    if (this.#busy.has(outbox)) return;
    this.#busy.add(outbox);
    this.#drain(outbox).catch((error: unknown) => this.#stopped || this.leader.halt(error));
  }

  stop(): void {
    this.#stopped = true;
    this.#stopWatching();
    for (const wake of this.#sleepers) wake();
  }

  #follow(stream: number): void {
    const { directory } = this.setup;
    const { account, state } = this.leader;
    if (directory.isDeleted(stream)) {
      if (this.#told.delete(stream) || state.outboxes.has(stream))
        this.leader.command({ kind: "capture", stream, subjects: undefined });
      return;
    }
    const definition = directory.definitionOf(stream);
    if (definition?.account === account && definition.kind === undefined) this.#tell(definition);
  }

  #tell(definition: StreamDefinition): void {
    const { id: stream, config } = definition;
    const known = this.#told.get(stream)?.config.subjects ?? this.leader.state.outboxes.get(stream)?.subjects;
    this.#told.set(stream, definition);
    if (JSON.stringify(known) !== JSON.stringify(config.subjects))
      this.leader.command({ kind: "capture", stream, subjects: config.subjects });
  }

  async #drain(outbox: Outbox): Promise<void> {
    // Begun apart from whatever called, which is the machine in the middle of an entry.
    await Promise.resolve();
    while (outbox.queue.length > 0 && !this.#stopped) {
      const through = await this.#carryRun(outbox);
      if (through === 0) await this.#sleep();
      else
        await new Promise((resolve) =>
          this.leader.command({ kind: "carried", stream: outbox.stream, through }, resolve),
        );
    }
    this.#busy.delete(outbox);
  }

  /** Gives the last message that is done with, or 0 if there is none. */
  async #carryRun(outbox: Outbox): Promise<number> {
    const { account, id: group } = this.leader;
    const parcels = await this.#readRun(outbox);
    const definition = this.setup.directory.definitionOf(outbox.stream);
    if (definition === undefined || parcels.length === 0 || this.#stopped) return 0;
    const { id, version, config } = definition;
    const address = { id, version, name: config.name };
    const receipt = await this.setup.courier.carry({ account, source: { group, part: 0 }, parcels, address });
    return this.#progressOf(outbox, config.name, parcels[0]!, receipt);
  }

  #progressOf(outbox: Outbox, name: string, first: Parcel, receipt: Receipt): number {
    if (receipt.through >= first.position) {
      this.#refusing.delete(outbox);
      return receipt.through;
    }
    if (receipt.outcome !== "refused") return 0;
    const { code } = receipt.refusal;
    const isFinal = FINAL_REFUSALS.has(code);
    if (this.#refusing.get(outbox) !== code) this.#warn(name, receipt.refusal, isFinal);
    this.#refusing.set(outbox, code);
    return isFinal ? first.position : 0;
  }

  /** It ends before a message that cannot be read, which is about to be repaired or recorded as lost. */
  async #readRun({ queue }: Outbox): Promise<Parcel[]> {
    const sequences: number[] = [];
    let bytes = 0;
    for (const message of queue) {
      sequences.push(message.sequence);
      if (sequences.length === RUN_PARCELS_MAX || (bytes += message.bytes) >= RUN_BYTES) break;
    }
    const parcels: Parcel[] = [];
    for (const message of await this.leader.payloads.read(sequences)) {
      if (message === undefined) break;
      parcels.push({ ...message, position: message.sequence });
    }
    return parcels;
  }

  #warn(name: string, { description }: Refusal, isFinal: boolean): void {
    const outcome = isFinal
      ? "Such messages are left out of it"
      : "They wait, and publishers are refused if too many do";
    this.setup.logger.warn(
      `Stream '${this.leader.account} > ${name}' refuses MQTT publishes: ${description}. ${outcome}`,
    );
  }

  #sleep(): Promise<void> {
    if (this.#stopped) return Promise.resolve();
    return new Promise((resolve) => {
      const wake = (): void => {
        timer.cancel();
        this.#sleepers.delete(wake);
        resolve();
      };
      const timer = this.setup.clock.after(RETRY_MS, wake);
      this.#sleepers.add(wake);
    });
  }
}
