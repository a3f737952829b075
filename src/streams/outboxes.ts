// Takes messages from groups' outboxes to the streams that capture their subjects, on whichever node.
//
// Sending again is safe as long as it goes to the same stream, but subjects can pass to another stream between two
// attempts. So a sender records the destination in its own log before it sends, and keeps to it, through restarts
// too, until a receipt says `moved`. By then the old stream has told how far it got, and will never store more.
import type { RpcMethod } from "../mesh/rpc.js";
import type { Clock } from "../platform/clock.js";
import {
  NO_RECEIPT,
  type OutboxBatch,
  type OutboxDestination,
  type OutboxMessage,
  type OutboxSource,
  type OutboxTransport,
  type Receipt,
} from "../replica/outbox.js";
import { subjectMatches } from "../subject/syntax.js";
import { ByteReader, ByteWriter } from "../support/bytes.js";
import { type Content, readContent, writeContent } from "../support/headers.js";
import { Refusal, UNAVAILABLE } from "../support/refusal.js";
import { decodeJson, encodeJson } from "../support/stored-json.js";
import { Watchers } from "../support/watchers.js";
import type { StreamDefinition } from "./definition.js";
import { type Directory, LEADER_WAIT_MS } from "./directory.js";
import { rewritten } from "./features/transforms/config.js";
import type { StreamLog } from "./leader/log.js";
import { OUTDATED, type ReceiveCommand } from "./machine/outbox.js";

/** A source that is gone is remembered this long after its last message, since a repeat may be on its way. */
const LINGER_MS = 10 * 60_000;

const STORE_BATCH: RpcMethod<OutboxBatch, Receipt> = {
  name: "jetstream.carry",
  request: { encode: encodeBatch, decode: decodeBatch },
  answer: { encode: encodeJson, decode: decodeReceipt },
  timeoutMs: 10_000,
};

export class StreamOutboxes implements OutboxTransport {
  /** A stream's definition or leader may have changed. */
  readonly changed = new Watchers<[group: number]>();
  readonly #clock: Clock;
  readonly #directory: Directory;
  readonly #hooks = new Set<(definition: StreamDefinition) => Promise<void>>();
  readonly #stopWatching: (() => void) | undefined;

  constructor(clock: Clock, directory: Directory) {
    this.#clock = clock;
    this.#directory = directory;
    this.#stopWatching = directory.node.rpc.leaders?.changed.add((group) => this.changed.notify(group));
    directory.node.rpc.serve(STORE_BATCH, (batch) => this.#receive(batch));
  }

  close(): void {
    this.#stopWatching?.();
  }

  watch(callback: (group: number) => void): () => void {
    return this.changed.add(callback);
  }

  /** For a sender that acknowledges messages for streams, and must judge a client's next publish by what it was told. */
  onAnnounce(hook: (definition: StreamDefinition) => Promise<void>): () => void {
    this.#hooks.add(hook);
    return () => void this.#hooks.delete(hook);
  }

  /** To be awaited before a client is told that a stream has been made or changed. */
  async announce(definition: StreamDefinition): Promise<void> {
    for (const hook of this.#hooks) await hook(definition);
  }

  /** The stream that captures the subject, as far as this node's copy of the catalog has got. */
  locate(account: string, subject: string): OutboxDestination | undefined {
    for (const name of this.#directory.claims.capturing(account, subject)) {
      const definition = this.#directory.definitions(account).get(name);
      if (definition && captures(definition, subject))
        return { id: definition.id, name, version: definition.version };
    }
    return undefined;
  }

  /** Sends the first message, and those straight after it that the same stream captures. */
  async send(account: string, batch: OutboxBatch): Promise<Receipt> {
    const { destination } = batch;
    const { id, version } = destination;
    if (!(await this.#catchUpWith(account, destination))) return NO_RECEIPT;
    const definition = this.#definitionOf(account, destination);
    if (definition === undefined) return { outcome: "moved", through: 0 };
    const end = batch.messages.findIndex(
      ({ subject }) => subject !== batch.messages[0]!.subject && !captures(definition, subject),
    );
    const sent = end < 0 ? batch : { ...batch, messages: batch.messages.slice(0, end) };
    const receipt = (await this.#directory.node.rpc.callLeader(id, STORE_BATCH, sent)) ?? NO_RECEIPT;
    if (receipt.outcome !== "moved") return receipt;
    // Until this node's catalog has the change, the sender would be given the same destination again.
    await this.#catchUpWith(account, { ...destination, version: version + 1 });
    const isBehind = this.#definitionOf(account, destination)?.version === version;
    return isBehind ? { ...receipt, outcome: "unknown" } : receipt;
  }

  /** A recovery can take the catalog back, and then the id may have gone to another stream. */
  #definitionOf(account: string, { id, name }: OutboxDestination): StreamDefinition | undefined {
    const definition = this.#directory.definitions(account).get(name);
    return definition?.id === id ? definition : undefined;
  }

  /** Whether this node's catalog is as new as the destination, which an earlier leader of the sender may have found. */
  async #catchUpWith(account: string, destination: OutboxDestination): Promise<boolean> {
    const version = this.#definitionOf(account, destination)?.version ?? 0;
    return (
      version >= destination.version || this.#directory.isDeleted(destination.id) || this.#directory.sync()
    );
  }

  async #receive(batch: OutboxBatch): Promise<Receipt> {
    const log = (await this.#directory.whenServed(batch.destination, LEADER_WAIT_MS))?.log;
    if (log === undefined) return NO_RECEIPT;
    try {
      if (log.state.sources.through(batch.source) === 0) this.#forgetDeparted(log, batch);
      return await storeFromOutbox(log, batch);
    } catch (error) {
      // A sender on this node would take the fault for its own.
      log.group.quarantine(error);
      return NO_RECEIPT;
    }
  }

  /** Only a new source makes the stream's table grow, so that is when it is weeded. */
  #forgetDeparted(log: StreamLog, { source, liveParts }: OutboxBatch): void {
    const living = new Set(liveParts?.living);
    const isGone = ({ group, part }: OutboxSource): boolean =>
      this.#directory.isDeleted(group) ||
      (group === source.group && part <= (liveParts?.last ?? -1) && !living.has(part));
    const beforeMs = this.#clock.nowMs() - LINGER_MS;
    const sources = [...log.state.sources.all()]
      .filter((mark) => mark.storedMs < beforeMs && isGone(mark))
      .map(({ group, part }) => ({ group, part }));
    if (sources.length > 0) log.send({ kind: "forgetSources", sources });
  }
}

function captures({ config }: StreamDefinition, subject: string): boolean {
  return config.subjects.some((filter) => subjectMatches(filter, subject));
}

/** Stores, in order, the messages that the stream does not have yet, and stops at the first that it refuses. */
export async function storeFromOutbox(log: StreamLog, batch: OutboxBatch): Promise<Receipt> {
  const { source, destination, isPromised = false } = batch;
  const { version } = destination;
  const { sources, config } = log.state;
  const known = sources.through(source);
  const fresh = batch.messages.filter(({ position }) => position > known);
  const commands = fresh.map((message, at): ReceiveCommand<Content> => ({
    kind: "receive",
    source,
    version,
    after: fresh[at - 1]?.position ?? 0,
    position: message.position,
    isPromised,
    message: rewritten(config.subject_transform, message, log.random),
  }));
  // An old version is answered without the log, so that a full disk cannot keep a sender from moving on.
  const refusal = version < log.state.version ? OUTDATED : await log.sendEach(commands);
  const stored = { through: sources.through(source), ...(log.isVolatile && { isVolatile: true }) };
  // The sender gives up what the receipt covers, so a stream that acks before the sync waits for it here.
  if (!(await log.synced())) return NO_RECEIPT;
  if (refusal === undefined) return { outcome: "stored", ...stored };
  if (refusal === UNAVAILABLE) return { outcome: "unknown", ...stored };
  return refusal === OUTDATED ? { outcome: "moved", ...stored } : { outcome: "refused", ...stored, refusal };
}

/** What precedes a batch's messages between nodes, under the names that format 1 gave it. */
interface BatchHeading extends Pick<OutboxBatch, "source" | "isPromised"> {
  readonly address: OutboxDestination;
  readonly roster: OutboxBatch["liveParts"];
}

function encodeBatch({ source, destination, liveParts, isPromised, messages }: OutboxBatch): Buffer {
  const heading: BatchHeading = { source, address: destination, roster: liveParts, isPromised };
  const writer = new ByteWriter().bytes(encodeJson(heading));
  for (const message of messages) writeContent(writer.count(message.position), message);
  return writer.view();
}

function decodeBatch(request: Buffer): OutboxBatch {
  const reader = new ByteReader(request);
  const { source, address, roster, isPromised } = decodeJson<BatchHeading>(reader.bytes());
  const messages: OutboxMessage[] = [];
  while (!reader.done) messages.push({ position: reader.count(), ...readContent(reader) });
  return { source, destination: address, liveParts: roster, isPromised, messages };
}

function decodeReceipt(answer: Buffer): Receipt {
  const receipt = decodeJson<Receipt>(answer);
  if (receipt.outcome !== "refused") return receipt;
  const { status, code, description } = receipt.refusal;
  return { ...receipt, refusal: new Refusal(status, code, description) };
}
