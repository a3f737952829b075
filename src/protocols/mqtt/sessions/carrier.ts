import type { Logger } from "../../../platform/logger.js";
import type { Platform } from "../../../platform/platform.js";
import type { Account } from "../../../routing/account.js";
import {
  type Courier,
  INCARNATION_MAX,
  RUN_BYTES,
  RUN_PARCELS_MAX,
  type Receipt,
  type SenderHistory,
} from "../../../streams/courier.js";
import type { StreamDefinition } from "../../../streams/definition.js";
import type { Directory } from "../../../streams/directory.js";
import { rewriteSubject } from "../../../streams/features/transforms/config.js";
import { overheadWithHeaders } from "../../../streams/machine/messages.js";
import type { Parcel } from "../../../streams/machine/outbox.js";
import {
  HEADERS_TOO_LARGE,
  INCREMENT_MISSING,
  MAX_BYTES,
  SEALED,
  TOO_LARGE_FOR_STREAM,
  TOO_LARGE_TO_STORE,
} from "../../../streams/machine/refusals.js";
import type { Refusal } from "../../../support/refusal.js";
import type { SessionsLeader } from "./leader.js";
import type { Outbox, StreamLimits } from "./machine/rows.js";
import { NO_LIMIT } from "./sessions.js";
import { Waits } from "./waits.js";

const RETRY_MS = 250;
const CATALOG_WAIT_MS = 2000;
/** With this much in an outbox that is moving, publishers are held, for at most this long at a time. */
const CONGESTED_BYTES = 16 * 1024 * 1024;
const CONGESTED_MESSAGES = 50_000;
const HOLD_MS_MAX = 1000;
/** Refusals that no wait will change. */
const FINAL_REFUSALS = [
  TOO_LARGE_FOR_STREAM,
  TOO_LARGE_TO_STORE,
  HEADERS_TOO_LARGE,
  SEALED,
  INCREMENT_MISSING,
];
const TAKES_NOTHING: StreamLimits = { messageBytesMax: 0, storedBytesMax: 0 };

export interface CarrierSetup {
  readonly platform: Platform;
  readonly logger: Logger;
  readonly directory: Directory;
  readonly courier: Courier;
  readonly account: Account;
  /** A message that was acknowledged is left out of its stream. */
  readonly onLeftOut: () => void;
}

/** An outbox that is being emptied. */
interface Drain {
  /** The last run got nowhere, or is taking too long. */
  isStalled: boolean;
  /** Told whether the next run to end got anywhere. */
  readonly waiters: ((progressed: boolean) => void)[];
  /** Cuts short the wait before the next run. */
  retryNow: () => void;
}

/**
 * Takes what devices publish to the streams that capture it. The log says which stream each message is for, and
 * the stream tells a repeat by the message's incarnation and sequence, so any leader may send it again.
 */
export class Carrier {
  readonly #drains = new Map<Outbox, Drain>();
  /** What was last logged of a refusal, until the stream takes a message. */
  readonly #refusing = new WeakMap<Outbox, string>();
  readonly #stopWatching: (() => void)[];
  /** The streams' subjects and limits as the log has been told of them, in JSON. */
  readonly #told = new Map<number, string>();
  readonly #history: SenderHistory;
  readonly #waits: Waits;
  /** Until this node's catalog is known to have every stream that was made before it came to lead. */
  #catchingUp: Promise<unknown> | undefined;
  #stopped = false;

  constructor(
    private readonly setup: CarrierSetup,
    private readonly leader: SessionsLeader,
  ) {
    const { platform, directory, courier, account } = setup;
    const { state } = leader;
    this.#waits = new Waits(platform.clock);
    this.#history = {
      name: `The MQTT sessions of account '${leader.account}'`,
      lastPosition: state.lastSequence,
      sources: new Map(),
      stillLeads: () => leader.confirm(),
    };
    this.#stopWatching = [
      courier.watch((stream) => this.#follow(stream)),
      account.watchSettings(() => this.review()),
    ];
    for (const { stream, subjects, limits } of state.outboxes.values())
      this.#told.set(stream, JSON.stringify([subjects, limits]));
    this.review();
    if (directory.cluster !== undefined)
      this.#catchingUp = this.#catchUp(directory.cluster.syncCatalog(CATALOG_WAIT_MS));
    for (const outbox of state.outboxes.values()) if (outbox.queue.length > 0) this.wake(outbox);
  }

  /** Tells the log of whatever has changed about the account's streams. */
  review(): void {
    const definitions = this.setup.directory.definitions(this.leader.account);
    for (const stream of this.#told.keys()) this.#follow(stream);
    for (const { id } of definitions.values()) this.#follow(id);
  }

  wake(outbox: Outbox): void {
    if (this.#drains.has(outbox)) return;
    const drain = { isStalled: false, waiters: [], retryNow: () => {} };
    this.#drains.set(outbox, drain);
    this.#drain(outbox, drain).catch((error: unknown) => this.#stopped || this.leader.fail(error));
  }

  /**
   * What publishes have to wait for: to be judged by every stream there is, or for a stream to catch up. When room is
   * short, whatever is in an outbox that is moving is worth the wait.
   */
  whenReady(isRoomShort: boolean): Promise<unknown> | undefined {
    if (this.#catchingUp !== undefined) return this.#catchingUp;
    const isBehind = isRoomShort ? ({ queue }: Outbox): boolean => queue.length > 0 : isCongested;
    for (const [outbox, drain] of this.#drains) {
      if (drain.isStalled || !isBehind(outbox)) continue;
      const { sequence } = outbox.queue.peek()!;
      const relieved = this.#drainWhile(outbox, () => isBehind(outbox));
      return this.#waits
        .within(HOLD_MS_MAX, relieved)
        .then(() => (drain.isStalled = outbox.queue.peek()?.sequence === sequence));
    }
    return undefined;
  }

  /** Resolves once the streams have all that is in the outboxes now, or have failed to take it. */
  whenCarried(outboxes: Iterable<Outbox> = this.#drains.keys()): Promise<unknown> {
    const { lastSequence } = this.leader.state;
    const holdsOld = ({ queue }: Outbox): boolean => (queue.peek()?.sequence ?? Infinity) <= lastSequence;
    return Promise.all(Array.from(outboxes, (outbox) => this.#drainWhile(outbox, () => holdsOld(outbox))));
  }

  /** Resolves once later publishes are judged by this version of the stream, and it has those from before. */
  async takeUp({ id, version }: Pick<StreamDefinition, "id" | "version">): Promise<void> {
    const { directory } = this.setup;
    if ((directory.definitionOf(id)?.version ?? 0) < version)
      await directory.cluster?.syncCatalog(CATALOG_WAIT_MS);
    if (this.#stopped) return;
    this.#follow(id);
    await this.leader.whenApplied();
    const outbox = this.leader.state.outboxes.get(id);
    if (outbox !== undefined) await this.whenCarried([outbox]);
  }

  stop(): void {
    this.#stopped = true;
    for (const stop of this.#stopWatching) stop();
    this.#waits.close();
  }

  async #catchUp(synced: Promise<boolean>): Promise<void> {
    const isCurrent = await synced;
    this.#catchingUp = undefined;
    if (this.#stopped) return;
    this.review();
    // A recovery can take the catalog back to before a stream was made.
    for (const stream of isCurrent ? this.#told.keys() : [])
      if (this.setup.directory.definitionOf(stream) === undefined) this.#forget(stream);
  }

  /** Undefined unless it is one of this account's streams, and has been revealed if it was restored. */
  #definitionOf(stream: number): StreamDefinition | undefined {
    const definition = this.setup.directory.definitionOf(stream);
    const isOurs = definition?.account === this.leader.account;
    return isOurs && definition.staged !== true ? definition : undefined;
  }

  #follow(stream: number): void {
    const { directory } = this.setup;
    const definition = this.#definitionOf(stream);
    if (definition === undefined) {
      const isAnothers =
        (directory.definitionOf(stream)?.account ?? this.leader.account) !== this.leader.account;
      if (isAnothers || directory.isDeleted(stream)) this.#forget(stream);
      return;
    }
    const { subjects } = definition.config;
    const limits = this.leader.hasIncarnation ? this.#limitsOf(definition) : undefined;
    const terms = JSON.stringify([subjects, limits]);
    if (this.#told.get(stream) !== terms) this.leader.command({ kind: "capture", stream, subjects, limits });
    this.#told.set(stream, terms);
    const outbox = this.leader.state.outboxes.get(stream);
    if (outbox !== undefined) this.#drains.get(outbox)?.retryNow();
  }

  #forget(stream: number): void {
    if (this.#told.delete(stream)) this.leader.command({ kind: "capture", stream, subjects: undefined });
  }

  #limitsOf({ config }: StreamDefinition): StreamLimits {
    const accountBytes = this.setup.account.settings.jetstream?.bytesMax[config.storage];
    if (config.sealed || config.allow_msg_counter === true || accountBytes === undefined)
      return TAKES_NOTHING;
    const streamBytes =
      config.max_bytes > 0 ? config.max_bytes - overheadWithHeaders(config.storage) : NO_LIMIT;
    return {
      messageBytesMax: config.max_msg_size >= 0 ? Math.min(config.max_msg_size, NO_LIMIT) : NO_LIMIT,
      storedBytesMax: Math.max(
        0,
        Math.min(NO_LIMIT, streamBytes, Math.floor(accountBytes / config.num_replicas)),
      ),
      transform: config.subject_transform,
    };
  }

  /** It gives up after two runs in a row get nowhere, since the first may have begun before whatever was mended. */
  async #drainWhile(outbox: Outbox, holds: () => boolean): Promise<void> {
    for (let failures = 0; failures < 2 && holds();) {
      const drain = this.#drains.get(outbox);
      if (drain === undefined) return;
      drain.retryNow();
      failures = (await new Promise<boolean>((resolve) => drain.waiters.push(resolve))) ? 0 : failures + 1;
    }
  }

  async #drain(outbox: Outbox, drain: Drain): Promise<void> {
    // Begun apart from whatever called, which is the machine in the middle of an entry.
    await Promise.resolve();
    while (outbox.queue.length > 0 && !this.#stopped) {
      const version = this.#definitionOf(outbox.stream)?.version;
      const through = await this.#carryRun(outbox, drain);
      if (through > 0)
        await new Promise((resolve) =>
          this.leader.command({ kind: "carried", stream: outbox.stream, through }, resolve),
        );
      drain.isStalled = through === 0;
      for (const waiter of drain.waiters.splice(0)) waiter(through > 0);
      if (drain.isStalled && version === this.#definitionOf(outbox.stream)?.version)
        await this.#waits.within(RETRY_MS, new Promise<void>((resolve) => (drain.retryNow = resolve)));
    }
    this.#drains.delete(outbox);
    for (const waiter of drain.waiters) waiter(false);
  }

  /** Gives the last message that is done with, or 0 if there is none. */
  async #carryRun(outbox: Outbox, { isStalled }: Drain): Promise<number> {
    const { account, id: group, state } = this.leader;
    const { incarnations } = state;
    const next = incarnations.findIndex(({ after }) => after >= outbox.queue.peek()!.sequence);
    const part = (next < 0 ? incarnations.at(-1) : incarnations[next - 1])?.id ?? 0;
    // A refused message still takes room in its stream's log, so one is enough to find out.
    const countMax = isStalled && this.#refusing.has(outbox) ? 1 : RUN_PARCELS_MAX;
    const parcels = await this.#readRun(outbox, incarnations[next]?.after ?? Infinity, countMax);
    const definition = this.#definitionOf(outbox.stream);
    if (definition === undefined || parcels.length === 0 || this.#stopped) return 0;
    const { id, version, config } = definition;
    const receipt = await this.setup.courier.carry({
      account,
      source: { group, part },
      history: this.#history,
      parcels,
      address: { id, version, name: config.name },
      roster: { last: INCARNATION_MAX, living: [0, ...incarnations.map((each) => each.id)] },
    });
    // The stream may have more of this incarnation than the sessions remember, and that says nothing of the next.
    return Math.min(this.#progressOf(outbox, definition, parcels[0]!, receipt), parcels.at(-1)!.position);
  }

  #progressOf(outbox: Outbox, definition: StreamDefinition, first: Parcel, receipt: Receipt): number {
    if (receipt.through >= first.position) {
      this.#refusing.delete(outbox);
      return receipt.through;
    }
    if (receipt.outcome !== "refused") return 0;
    const isFinal = this.#isFinal(receipt.refusal, definition, first);
    const outcome = isFinal
      ? "Such messages are left out of it"
      : "They wait, and publishers are refused if too many do";
    const name = `${this.leader.account} > ${definition.config.name}`;
    const line = `Stream '${name}' refuses MQTT publishes: ${receipt.refusal.description}. ${outcome}`;
    if (this.#refusing.get(outbox) !== line) this.setup.logger.warn(line);
    this.#refusing.set(outbox, line);
    if (isFinal) this.setup.onLeftOut();
    return isFinal ? first.position : 0;
  }

  /** A refusal from another node is a copy, and many share one code. */
  #isFinal({ description }: Refusal, { config }: StreamDefinition, { subject, start, end }: Parcel): boolean {
    if (description !== MAX_BYTES.description)
      return FINAL_REFUSALS.some((final) => final.description === description);
    const stored = rewriteSubject(config.subject_transform, subject, this.setup.platform.random);
    const bytes = overheadWithHeaders(config.storage) + Buffer.byteLength(stored) + end - start;
    return config.max_bytes > 0 && bytes > config.max_bytes;
  }

  /** It ends before a message that cannot be read, which is about to be repaired or recorded as lost. */
  async #readRun({ queue, limits }: Outbox, lastSequence: number, countMax: number): Promise<Parcel[]> {
    const sequences: number[] = [];
    let bytes = 0;
    for (const message of queue) {
      if (message.sequence > lastSequence) break;
      sequences.push(message.sequence);
      if (sequences.length === countMax || (bytes += message.bytes) >= RUN_BYTES) break;
    }
    const parcels: Parcel[] = [];
    for (const message of await this.leader.payloads.read(sequences)) {
      if (message === undefined) break;
      parcels.push({ ...message, position: message.sequence, isPromised: limits !== undefined });
    }
    return parcels;
  }
}

function isCongested({ queue, bytes }: Outbox): boolean {
  return bytes > CONGESTED_BYTES || queue.length > CONGESTED_MESSAGES;
}
