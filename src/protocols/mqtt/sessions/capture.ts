import type { TaskScope } from "../../../platform/task-scope.js";
import {
  Blockage,
  INCARNATION_MAX,
  type OutboxBatch,
  type OutboxMessage,
  OutboxSender,
  type Receipt,
} from "../../../replica/outbox.js";
import type { Account } from "../../../routing/account.js";
import type { StreamDefinition } from "../../../streams/definition.js";
import type { Directory } from "../../../streams/directory.js";
import { rewriteSubject } from "../../../streams/features/transforms/config.js";
import { overheadWithHeaders } from "../../../streams/machine/messages.js";
import {
  HEADERS_TOO_LARGE,
  INCREMENT_MISSING,
  MAX_BYTES,
  SEALED,
  TOO_LARGE_FOR_STREAM,
  TOO_LARGE_TO_STORE,
} from "../../../streams/machine/refusals.js";
import type { StreamOutboxes } from "../../../streams/outboxes.js";
import type { Refusal } from "../../../support/refusal.js";
import type { LimitLog } from "./limit-log.js";
import type { StreamLimits } from "./machine/commands.js";
import type { OutboxRow } from "./machine/rows.js";
import type { SessionsLeader } from "./replica.js";
import { NO_LIMIT } from "./sessions.js";

const RETRY_MS = 250;
const CATALOG_WAIT_MS = 2000;
/** Publishers are held for a congested outbox for at most this long at a time. */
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

export interface CaptureSetup {
  readonly directory: Directory;
  readonly outboxes: StreamOutboxes;
  readonly limitLog: LimitLog;
}

/**
 * Takes what devices publish to the streams that capture it. The log says which stream each message is for, and
 * the stream tells a repeat by the message's incarnation and sequence, so any leader may send it again.
 */
export class StreamCapture {
  readonly #setup: CaptureSetup;
  readonly #leader: SessionsLeader;
  readonly #account: Account;
  readonly #tasks: TaskScope;
  readonly #senders = new Map<OutboxRow, OutboxSender>();
  /** Those that may hold messages, so that a publish need not look at the others. */
  readonly #woken = new Set<OutboxRow>();
  /** For an outbox that publishers have waited for in vain, the message that was its oldest then. */
  readonly #stuckAt = new WeakMap<OutboxRow, number>();
  /** What was last logged of a refusal, until the stream takes a message. */
  readonly #refusing = new WeakMap<OutboxRow, string>();
  /** The streams' subjects and limits as the log has been told of them, in JSON. */
  readonly #told = new Map<number, string>();
  /** The last sequence given out before this leader sent anything. */
  readonly #lastPosition: number;
  /** Until this node's catalog is known to have every stream that was made before it came to lead. */
  #catchingUp: Promise<unknown> | undefined;

  constructor(setup: CaptureSetup, leader: SessionsLeader, account: Account, tasks: TaskScope) {
    this.#setup = setup;
    this.#leader = leader;
    this.#account = account;
    this.#tasks = tasks;
    const { directory, outboxes } = setup;
    const { state } = leader;
    this.#lastPosition = state.lastSequence;
    tasks.stopped.add(outboxes.watch(leader.group.guarded((stream: number) => this.#follow(stream))));
    tasks.stopped.add(account.watchSettings(leader.group.guarded(() => this.review())));
    tasks.stopped.add(() => this.#senders.forEach((sender) => sender.stop()));
    for (const { stream, subjects, limits } of state.outboxes.values())
      this.#told.set(stream, JSON.stringify([subjects, limits]));
    this.review();
    if (directory.cluster !== undefined)
      tasks.spawn((this.#catchingUp = this.#catchUp(directory.cluster.syncCatalog(CATALOG_WAIT_MS))));
    for (const outbox of state.outboxes.values()) if (outbox.queue.length > 0) this.wake(outbox);
  }

  /** Tells the log of whatever has changed about the account's streams. */
  review(): void {
    const definitions = this.#setup.directory.definitions(this.#leader.account);
    for (const stream of this.#told.keys()) this.#follow(stream);
    for (const { id } of definitions.values()) this.#follow(id);
  }

  wake(outbox: OutboxRow): void {
    if (this.#tasks.stopping) return;
    if (!this.#senders.has(outbox)) this.#senders.set(outbox, this.#senderFor(outbox));
    this.#senders.get(outbox)!.wake();
    this.#woken.add(outbox);
  }

  /**
   * What publishes have to wait for: to be judged by every stream there is, or for a stream to catch up. When space is
   * short, whatever is in an outbox that is moving is worth the wait.
   */
  whenReady(isSpaceShort: boolean): Promise<unknown> | undefined {
    if (this.#catchingUp !== undefined) return this.#catchingUp;
    const { outboxCongestedMessages, outboxCongestedBytes } = this.#leader.context.tuning;
    const isBehind = ({ queue, bytes }: OutboxRow): boolean =>
      isSpaceShort
        ? queue.length > 0
        : bytes > outboxCongestedBytes || queue.length > outboxCongestedMessages;
    for (const outbox of this.#woken) {
      const sender = this.#senders.get(outbox);
      if (!sender?.isSending) this.#woken.delete(outbox);
      if (!sender?.isSending || sender.failure !== undefined || !isBehind(outbox)) continue;
      const { sequence } = outbox.queue.peek()!;
      if (this.#stuckAt.get(outbox) === sequence) continue;
      const relieved = sender.drainWhile(() => isBehind(outbox));
      return this.#tasks.within(HOLD_MS_MAX, relieved).then(() => this.#stuckAt.set(outbox, sequence));
    }
    return undefined;
  }

  /** Resolves once the streams have all that is in the outboxes now, or have failed to take it. */
  whenStored(outboxes: Iterable<OutboxRow> = this.#woken): Promise<unknown> {
    const { lastSequence } = this.#leader.state;
    const holdsOld = ({ queue }: OutboxRow): boolean => (queue.peek()?.sequence ?? Infinity) <= lastSequence;
    return Promise.all(
      Array.from(outboxes, async (outbox) => this.#senders.get(outbox)?.drainWhile(() => holdsOld(outbox))),
    );
  }

  /** Resolves once later publishes are judged by this version of the stream, and it has those from before. */
  async takeUp({ id, version }: Pick<StreamDefinition, "id" | "version">): Promise<void> {
    const { directory } = this.#setup;
    if ((directory.definitionOf(id)?.version ?? 0) < version)
      await directory.cluster?.syncCatalog(CATALOG_WAIT_MS);
    if (this.#tasks.stopping) return;
    this.#leader.group.guard(() => this.#follow(id));
    await this.#leader.group.drained();
    const outbox = this.#leader.state.outboxes.get(id);
    if (outbox !== undefined) await this.whenStored([outbox]);
  }

  async #catchUp(synced: Promise<boolean>): Promise<void> {
    const isCurrent = await synced;
    this.#catchingUp = undefined;
    if (this.#tasks.stopping) return;
    this.review();
    // A recovery can take the catalog back to before a stream was made.
    for (const stream of isCurrent ? this.#told.keys() : [])
      if (this.#setup.directory.definitionOf(stream) === undefined) this.#forget(stream);
  }

  /** Undefined unless it is one of this account's streams, and has been revealed if it was restored. */
  #definitionOf(stream: number): StreamDefinition | undefined {
    const definition = this.#setup.directory.definitionOf(stream);
    const isOurs = definition?.account === this.#leader.account;
    return isOurs && definition.staged !== true ? definition : undefined;
  }

  #follow(stream: number): void {
    const { directory } = this.#setup;
    const definition = this.#definitionOf(stream);
    if (definition === undefined) {
      const isAnothers =
        (directory.definitionOf(stream)?.account ?? this.#leader.account) !== this.#leader.account;
      if (isAnothers || directory.isDeleted(stream)) this.#forget(stream);
      return;
    }
    const { subjects } = definition.config;
    const limits = this.#leader.hasIncarnation ? this.#limitsOf(definition) : undefined;
    const terms = JSON.stringify([subjects, limits]);
    if (this.#told.get(stream) !== terms) this.#leader.command({ kind: "capture", stream, subjects, limits });
    this.#told.set(stream, terms);
  }

  #forget(stream: number): void {
    for (const [outbox, sender] of this.#senders) {
      if (outbox.stream !== stream) continue;
      sender.stop();
      this.#senders.delete(outbox);
    }
    if (this.#told.delete(stream)) this.#leader.command({ kind: "capture", stream, subjects: undefined });
  }

  #limitsOf({ config }: StreamDefinition): StreamLimits {
    const accountBytes = this.#account.settings.jetstream?.bytesMax[config.storage];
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

  #senderFor(outbox: OutboxRow): OutboxSender {
    const leader = this.#leader;
    const { logger, tuning } = leader.context;
    return new OutboxSender(
      { clock: leader.group.clock, logger, tuning, transport: this.#setup.outboxes },
      {
        account: leader.account,
        title: `The MQTT sessions of account '${leader.account}'`,
        lastPosition: this.#lastPosition,
        retryMsMax: RETRY_MS,
        target: outbox.stream,
        get isEmpty() {
          return outbox.queue.length === 0;
        },
        read: (countMax, softBytes) => this.#read(outbox, countMax, softBytes),
        settle: (batch, receipt) => this.#settle(outbox, batch, receipt),
        stillLeads: () => !leader.stopped && leader.group.barrier(),
        onError: (error) => leader.group.quarantine(error),
      },
    );
  }

  /** A batch ends with its incarnation, and before a message that is about to be repaired or recorded as lost. */
  async #read(
    { stream, queue, limits }: OutboxRow,
    countMax: number,
    softBytes: number,
  ): Promise<OutboxBatch | Blockage> {
    const { incarnations } = this.#leader.state;
    const next = incarnations.findIndex(({ after }) => after >= queue.peek()!.sequence);
    const part = (next < 0 ? incarnations.at(-1) : incarnations[next - 1])?.id ?? 0;
    const sequences: number[] = [];
    let bytes = 0;
    for (const message of queue) {
      if (message.sequence > (incarnations[next]?.after ?? Infinity)) break;
      sequences.push(message.sequence);
      if (sequences.length === countMax || (bytes += message.bytes) >= softBytes) break;
    }
    const messages: OutboxMessage[] = [];
    for (const message of await this.#leader.payloads.read(sequences)) {
      if (message === undefined) break;
      messages.push({ ...message, position: message.sequence });
    }
    const definition = this.#definitionOf(stream);
    if (definition === undefined) return new Blockage("their stream is not known here");
    if (messages.length === 0) return new Blockage("the oldest cannot be read");
    return {
      source: { group: this.#leader.group.id, part },
      destination: { id: stream, version: definition.version, name: definition.config.name },
      messages,
      liveParts: { last: INCARNATION_MAX, living: [0, ...incarnations.map((each) => each.id)] },
      isPromised: limits !== undefined,
    };
  }

  async #settle(
    outbox: OutboxRow,
    { messages, destination }: OutboxBatch,
    receipt: Receipt,
  ): Promise<boolean> {
    const definition = this.#definitionOf(outbox.stream);
    if (definition === undefined) return false;
    // The stream may have more of this incarnation than the sessions remember, and that says nothing of the next.
    const through = Math.min(
      this.#progressOf(outbox, definition, messages[0]!, receipt),
      messages.at(-1)!.position,
    );
    if (through === 0) return definition.version !== destination.version;
    await new Promise((resolve) =>
      this.#leader.command({ kind: "carried", stream: outbox.stream, through }, resolve),
    );
    return true;
  }

  /** Gives the last message that is done with, or 0 if there is none. */
  #progressOf(
    outbox: OutboxRow,
    definition: StreamDefinition,
    first: OutboxMessage,
    receipt: Receipt,
  ): number {
    if (receipt.through >= first.position) {
      this.#refusing.delete(outbox);
      return receipt.through;
    }
    if (receipt.outcome !== "refused") return 0;
    const isFinal = this.#isFinal(receipt.refusal, definition, first);
    const outcome = isFinal
      ? "Such messages are left out of it"
      : "They wait, and publishers are refused if too many do";
    const name = `${this.#leader.account} > ${definition.config.name}`;
    const line = `Stream '${name}' refuses MQTT publishes: ${receipt.refusal.description}. ${outcome}`;
    if (this.#refusing.get(outbox) !== line) this.#leader.context.logger.warn(line);
    this.#refusing.set(outbox, line);
    if (isFinal) this.#setup.limitLog.counts.stream++;
    return isFinal ? first.position : 0;
  }

  /** A refusal from another node is a copy, and many share one code. */
  #isFinal(
    { description }: Refusal,
    { config }: StreamDefinition,
    { subject, start, end }: OutboxMessage,
  ): boolean {
    if (description !== MAX_BYTES.description)
      return FINAL_REFUSALS.some((final) => final.description === description);
    const stored = rewriteSubject(config.subject_transform, subject, this.#leader.context.platform.random);
    const bytes = overheadWithHeaders(config.storage) + Buffer.byteLength(stored) + end - start;
    return config.max_bytes > 0 && bytes > config.max_bytes;
  }
}
