// Takes an archive from a client, a request for each chunk and an empty one to end, on the staged stream's leader.
import { CATALOG_GROUP } from "../../../node/definition.js";
import type { Timer } from "../../../platform/clock.js";
import type { Message } from "../../../routing/message.js";
import { randomName } from "../../../support/random-name.js";
import { errorView, Refusal, UNAVAILABLE } from "../../../support/refusal.js";
import { Serial } from "../../../support/serial.js";
import { msToNanoseconds } from "../../../support/time.js";
import { checkAnotherConsumer, consumerWithinLimits } from "../../api/account.js";
import { type ApiContext, findDefinition } from "../../api/context.js";
import { parseRequest, stringify } from "../../api/json.js";
import { askLeader, catalogCall } from "../../api/leader-calls.js";
import { consumerConfig } from "../../api/requests.js";
import { admitNewStream, showChanged } from "../../api/streams.js";
import { listen } from "../../delivery/context.js";
import type { Stream } from "../../leader/stream.js";
import type { StreamConfig } from "../../machine/config.js";
import { ArchiveError, type ArchiveHeader, type ArchivePart, ArchiveReader } from "./archive.js";
import type { RestoreStep } from "./machine.js";
import { type ArchiveTransfer, SILENCE_MS_MAX } from "./transfers.js";

/** What a waiting chunk costs besides its bytes. */
const CHUNK_OVERHEAD_BYTES = 1024;
const REPLICA_POLL_MS = 20;
/** A majority has the stream before this wait begins. */
const REPLICA_WAIT_MS_MAX = 60_000;

const INTERRUPTED = restoreFailure("the stream's leader changed or stopped");
const UNDECIDED = restoreFailure(
  "the cluster did not confirm it; the stream now exists whole, or not at all",
);

export class Restore implements ArchiveTransfer {
  readonly subject: string;
  readonly #loader: ArchiveLoader;
  readonly #chunks = new Serial();
  readonly #started: bigint;
  readonly #stopListening: () => void;
  #silence: Timer | undefined;
  #queuedBytes = 0;
  #receivedBytes = 0;
  #failure: Refusal | undefined;
  readonly #context: ApiContext;

  constructor(
    context: ApiContext,
    readonly stream: Stream,
  ) {
    this.#context = context;
    const { platform, router, features, advisories } = context;
    this.subject = `$JS.SNAPSHOT.RESTORE.${stream.config.name}.${randomName(platform.random, 22)}`;
    this.#loader = new ArchiveLoader(context, stream);
    this.#started = msToNanoseconds(platform.clock.nowMs());
    this.#stopListening = listen(router, this.subject, (message) => this.#onChunk(message));
    this.#watchSilence();
    features.transfers.add(this);
    advisories.restoreCreated(stream.config.name, context.account);
  }

  /** It goes on listening, so that the client's next chunk is told why. */
  interrupt(): void {
    this.#failure ??= INTERRUPTED;
    if (this.#context.features.transfers.stopping) this.#close();
  }

  #onChunk({ reply, bytes, start, end, headerBytes }: Message): void {
    const cost = end - start + CHUNK_OVERHEAD_BYTES;
    const { memory, bytesMax } = this.#context.features.transfers;
    const { restoreQueuedBytes } = this.stream.log.tuning;
    if (this.#queuedBytes + cost > restoreQueuedBytes || memory.bytes + cost > bytesMax) {
      this.#failure ??= restoreFailure("chunks were sent too far ahead of their answers");
      return this.#answer(reply, this.#failure);
    }
    const chunk = Buffer.from(bytes.subarray(start + headerBytes, end));
    this.#queuedBytes += cost;
    memory.draw(cost);
    this.#receivedBytes += chunk.length;
    this.#silence?.cancel();
    const handle = async (): Promise<void> => {
      try {
        this.#answer(reply, await this.#take(chunk));
      } finally {
        this.#queuedBytes -= cost;
        memory.release(cost);
        if (this.#queuedBytes === 0) this.#watchSilence();
      }
    };
    this.#context.features.transfers.spawn(this.#chunks.run(handle));
  }

  /** Undefined for a chunk that was taken. */
  async #take(chunk: Buffer): Promise<object | Refusal | undefined> {
    try {
      if (this.#failure === undefined)
        await (chunk.length > 0 ? this.#loader.add(chunk) : this.#loader.finish());
    } catch (error) {
      this.#failure ??= restoreFailure(
        error instanceof ArchiveError ? error.message : "see the server's log",
      );
      if (!(error instanceof ArchiveError)) throw error;
    }
    if (this.#failure === undefined && chunk.length > 0) return undefined;
    const outcome = this.#failure ?? (await this.#reveal());
    this.#failure ??= restoreFailure("it has ended");
    await this.#end(outcome);
    return outcome;
  }

  async #reveal(): Promise<object | Refusal> {
    const context = this.#context;
    const { stream } = this;
    await this.#awaitReplicas();
    const staged = { id: stream.id, lastSequence: stream.state().lastSequence };
    const definition = await askLeader(context, CATALOG_GROUP, REVEAL_STREAM, staged);
    if (definition instanceof Refusal) return definition === UNAVAILABLE ? UNDECIDED : definition;
    context.advisories.streamCreated(stream.config.name);
    return showChanged(context, definition);
  }

  async #awaitReplicas(): Promise<void> {
    const { directory, features } = this.#context;
    const isBehind = (): boolean =>
      directory.cluster
        ?.report(this.stream.id)
        ?.replicas.some((each) => !each.offline && (each.lag > 0 || !each.current)) === true;
    for (let waitedMs = 0; waitedMs < REPLICA_WAIT_MS_MAX; waitedMs += REPLICA_POLL_MS)
      if (this.stream.stopped || !isBehind() || !(await features.transfers.sleep(REPLICA_POLL_MS))) return;
  }

  async #end(outcome: object | Refusal): Promise<void> {
    const context = this.#context;
    const { stream } = this;
    if (!this.#close()) return;
    const { account, advisories, logger } = context;
    if (!(outcome instanceof Refusal))
      return advisories.restoreCompleted(stream.config.name, account, this.#started, this.#receivedBytes);
    logger.warn(`Stream '${account} > ${stream.config.name}': ${outcome.description}`);
    await askLeader(context, CATALOG_GROUP, DISCARD_STREAM, stream.id);
  }

  /** False if it was closed already. */
  #close(): boolean {
    this.#silence?.cancel();
    this.#stopListening();
    return this.#context.features.transfers.remove(this);
  }

  #watchSilence(): void {
    const { platform } = this.#context;
    const { transfers } = this.#context.features;
    if (!transfers.has(this.stream)) return;
    this.#silence = platform.clock.after(SILENCE_MS_MAX, () =>
      transfers.spawn(this.#end((this.#failure ??= restoreFailure("the client stopped sending")))),
    );
  }

  #answer(reply: string, outcome: object | Refusal | undefined): void {
    if (reply === "") return;
    const fields = outcome instanceof Refusal ? { error: errorView(outcome) } : outcome;
    const type = "io.nats.jetstream.api.v1.stream_create_response";
    this.#context.router.reply(reply, fields === undefined ? "" : stringify({ type, ...fields }));
  }
}

/** Turns an archive into commands of a staged stream. One call at a time; each throws an `ArchiveError` on failure. */
class ArchiveLoader {
  readonly #reader = new ArchiveReader();
  /** Until the stream has been told where its messages end. */
  #header: ArchiveHeader | undefined;
  #refusal: Refusal | undefined;
  readonly #context: ApiContext;
  readonly #stream: Stream;

  constructor(context: ApiContext, stream: Stream) {
    this.#context = context;
    this.#stream = stream;
  }

  /** Resolves once there is room for more, which may be before these bytes are stored. */
  async add(bytes: Buffer): Promise<void> {
    const stream = this.#stream;
    for (const part of this.#reader.push(bytes)) {
      if (part.kind === "header") this.#begin(part.header);
      else if (part.kind === "ids") void this.#send({ kind: "restoreIds", ids: part.ids });
      else if (part.kind === "messages") void this.#send({ kind: "restoreMessages", records: part.records });
      else await this.#addConsumer(part);
    }
    while (stream.ingress.congested && !stream.stopped)
      await new Promise<void>((resolve) => stream.ingress.whenDrained(resolve));
    this.#check();
  }

  /** Resolves once all of it is stored. */
  async finish(): Promise<void> {
    this.#reader.finish();
    this.#endMessages();
    const { log } = this.#stream;
    await log.drained();
    if (log.stopped || !(await log.group.tryCheckpoint()))
      throw new ArchiveError("the stream lost its leader, or its disk is full");
    this.#check();
  }

  #begin(header: ArchiveHeader): void {
    this.#header = header;
    if (header.lastSequence > 0 && header.firstSequence < (this.#stream.config.first_seq ?? 0))
      void this.#send({ kind: "restoreStart" });
  }

  async #addConsumer({ config: json, created, position }: ArchivePart & { kind: "consumer" }): Promise<void> {
    const context = this.#context;
    const stream = this.#stream;
    this.#endMessages();
    const requested = parseRequest(consumerConfig, json);
    if (requested instanceof Refusal) throw new ArchiveError(`a consumer: ${requested.description}`);
    const name = requested.name || requested.durable_name;
    const failure = (why: string): ArchiveError =>
      new ArchiveError(`consumer ${JSON.stringify(name)}: ${why}`);
    if (name === "" || stream.consumers.has(name)) throw failure("it needs a name of its own");
    // The stream may be restored with fewer replicas than it had.
    const num_replicas = requested.num_replicas === stream.config.num_replicas ? requested.num_replicas : 0;
    const config = consumerWithinLimits(context, stream, { ...requested, name, num_replicas }, false);
    if (config instanceof Refusal) throw failure(config.description);
    const refusal = checkAnotherConsumer(context, stream, config);
    if (refusal !== undefined) throw failure(refusal.description);
    await this.#send({ kind: "restoreConsumer", config, created, position });
  }

  #endMessages(): void {
    if (this.#header === undefined) return;
    const { lastSequence, lastTime, lastId, feeds = [] } = this.#header;
    this.#header = undefined;
    void this.#send({ kind: "restoreEnd", lastSequence, lastTime, lastId, feeds });
  }

  async #send(step: RestoreStep): Promise<void> {
    const { log } = this.#stream;
    log.isRestoring = true;
    if (step.kind === "restoreStart" && !log.hasFormat2) return;
    const bytes = step.kind === "restoreMessages" ? step.records.length : 0;
    const keepsPending = step.kind === "restoreConsumer" && log.hasFormat2;
    const refusal =
      (log.stopped ? UNAVAILABLE : log.refuseBytes(bytes)) ??
      (await log.ask(keepsPending ? { ...step, keepsPending } : step));
    this.#refusal ??= refusal;
  }

  #check(): void {
    if (this.#refusal !== undefined) throw new ArchiveError(this.#refusal.description);
  }
}

// A stream that is being restored is in the catalog, so that it has replicas and a leader, but has neither its name
// nor its subjects there until it is whole. A crash at any point therefore leaves all of it or nothing.

/** How often the leader of a staged stream looks whether anyone is still filling it. */
const ORPHAN_CHECK_MS = 15_000;

const NAME_IN_USE = new Refusal(400, 10130, "stream name already in use, cannot restore");

export function restoreFailure(why: string): Refusal {
  return new Refusal(500, 10062, `restore failed: ${why}`);
}

export const STAGE_STREAM = catalogCall("stageStream", "change", (context, config: StreamConfig) =>
  context.directory.stage(context.account, () => admit(context, config)),
);

/** It counts as a read, since asking twice does no harm and it should be tried again through a change of leader. */
export const REVEAL_STREAM = catalogCall(
  "revealStream",
  "read",
  (context, staged: { id: number; lastSequence: number }) =>
    context.directory.reveal(staged.id, staged.lastSequence, (config) => admit(context, config)),
);

export const DISCARD_STREAM = catalogCall("discardStream", "read", (context, id: number) =>
  context.directory.discard(id),
);

/** A restore ends with the leader that began it. This removes what it leaves, and what a client never began to fill. */
export async function discardIfOrphaned(context: ApiContext, stream: Stream): Promise<void> {
  const { transfers } = context.features;
  while ((await transfers.sleep(ORPHAN_CHECK_MS)) && context.directory.staged.get(stream.id) === stream) {
    if (!transfers.has(stream)) await askLeader(context, CATALOG_GROUP, DISCARD_STREAM, stream.id);
  }
}

function admit(context: ApiContext, config: StreamConfig): StreamConfig | Refusal {
  return findDefinition(context, config.name) instanceof Refusal
    ? admitNewStream(context, config)
    : NAME_IN_USE;
}
