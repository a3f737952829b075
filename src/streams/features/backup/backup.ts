// Sends a stream's archive to a client, no faster than it acknowledges the chunks.
import { nextTurn } from "../../../platform/clock.js";
import type { Requester } from "../../../routing/message.js";
import { FileAccessError } from "../../../store/errors.js";
import { ByteReader, ByteWriter } from "../../../support/bytes.js";
import { randomName } from "../../../support/random-name.js";
import { Watchers } from "../../../support/watchers.js";
import type { ApiContext } from "../../api/context.js";
import { consumerConfigView, streamConfigView } from "../../api/views.js";
import { listen } from "../../delivery/context.js";
import { REVOKED, sendStatus, type Status } from "../../delivery/status.js";
import type { StreamLog } from "../../leader/log.js";
import type { Stream } from "../../leader/stream.js";
import { ArchiveError, ArchiveWriter, ByteQueue } from "./archive.js";
import { positionOf, type RecentId } from "./machine.js";
import { type ArchiveTransfer, SILENCE_MS_MAX } from "./transfers.js";

/**
 * Clients subscribe only once they have the answer to their request. Until then a wildcard of theirs may match the
 * subject and drop the chunks, so one is trusted only after this long.
 */
const INTEREST_WAIT_MS = 2000;

/** About what an id's sequence and time take. */
const ID_OVERHEAD_BYTES = 32;

const COMPLETE: Status = "204";
const NO_INTEREST: Status = "408 No Interest";
const NO_FLOW: Status = "408 No Flow Response";
const INTERRUPTED: Status = "500 The stream was deleted or changed its leader during the backup";
const UNREADABLE: Status =
  "500 Some of the stream's messages cannot be read from the disk; see the server's log, and try again";
const DAMAGED: Status = "500 Some of the stream's messages are damaged; see the server's log, and try again";
const FAILED: Status = "500 The backup failed; see the server's log";

export interface BackupOptions {
  readonly requester: Requester | undefined;
  readonly target: string;
  readonly withConsumers: boolean;
  readonly chunkBytes: number;
  readonly windowChunks: number;
}

export class Backup implements ArchiveTransfer {
  readonly #capture: ReturnType<typeof capture>;
  readonly #writer: ArchiveWriter;
  readonly #unsent = new ByteQueue();
  readonly #ackPrefix: string;
  #sentCount = 0;
  /** The numbers of chunks, oldest first. One that is lost on its way stays here, and ends the backup. */
  readonly #unacknowledged = new Set<number>();
  /** Why it cannot go on. */
  #failure: Status | undefined;
  /** Something that it may be waiting for has happened. */
  readonly #events = new Watchers();
  readonly #context: ApiContext;
  readonly #options: BackupOptions;

  /** The archive holds the stream as it is during this call. */
  constructor(
    context: ApiContext,
    readonly stream: Stream,
    options: BackupOptions,
  ) {
    this.#context = context;
    this.#options = options;
    const { firstSequence, lastSequence, lastTime = 0n } = stream.state();
    const config = streamConfigView(stream.config);
    this.#capture = capture(stream.log);
    const { feeds, lastId } = this.#capture;
    const header = { config, firstSequence, lastSequence, lastTime, lastId, feeds };
    this.#writer = new ArchiveWriter(header, stream.log.tuning.archiveRunBytes);
    this.#ackPrefix = `$JS.SNAPSHOT.ACK.${stream.config.name}.${randomName(context.platform.random, 22)}`;
  }

  interrupt(): void {
    this.#failure ??= INTERRUPTED;
    this.#events.notify();
  }

  /** Gives whether the client has all of it. */
  async run(): Promise<boolean> {
    const { router } = this.#context;
    const { transfers } = this.#context.features;
    const { target, requester } = this.#options;
    const stopJudging = router.watchRevocations((isRevoked) => {
      if (requester && isRevoked(requester)) this.#failure ??= REVOKED;
      this.#events.notify();
    });
    const stopListening = listen(router, `${this.#ackPrefix}.>`, ({ subject }) => {
      this.#unacknowledged.delete(Number(subject.slice(subject.lastIndexOf(".") + 1)));
      this.#events.notify();
    });
    const stopWatching = router.watchInterest(target, () => this.#events.notify());
    transfers.add(this);
    try {
      await this.#sendAll();
    } catch (error) {
      if (error instanceof FileAccessError) this.#failure ??= UNREADABLE;
      else if (error instanceof ArchiveError) this.#failure ??= `500 ${error.message.replace(/\s+/g, " ")}`;
      else {
        this.#failure ??= FAILED;
        throw error;
      }
    } finally {
      transfers.remove(this);
      stopJudging();
      stopWatching();
      stopListening();
      this.#capture.messages.release();
      sendStatus(router, target, this.#failure ?? COMPLETE);
    }
    return this.#failure === undefined;
  }

  async #sendAll(): Promise<void> {
    const { router, platform } = this.#context;
    const { messages, consumers } = this.#capture;
    const writer = this.#writer;
    // The first chunk must follow the answer to the request, for a client that subscribed first.
    await nextTurn(platform.clock);
    const { target } = this.#options;
    await this.#until(
      () => router.subscribers(target).some(({ subject }) => subject === target),
      INTEREST_WAIT_MS,
    );
    for (const ids of inRuns(this.#capture.ids, this.stream.log.tuning.archiveRunBytes)) {
      if (this.#failure !== undefined) return;
      writer.ids(ids);
      await this.#sendChunks(this.#options.chunkBytes);
    }
    while (!messages.done && this.#failure === undefined) {
      if (!(await messages.readMore((row) => writer.row(row)))) this.#failure ??= DAMAGED;
      await this.#sendChunks(this.#options.chunkBytes);
    }
    for (const consumer of this.#options.withConsumers ? consumers : []) {
      if (this.#failure !== undefined) return;
      writer.consumer({ ...consumer, config: consumerConfigView(consumer.config) });
      await this.#sendChunks(this.#options.chunkBytes);
    }
    writer.end();
    await this.#sendChunks(1);
    await this.#awaitAcknowledgements(0);
  }

  /** Waits until the oldest chunk that the client has not acknowledged is among the last `count` sent. */
  async #awaitAcknowledgements(count: number): Promise<void> {
    const { router } = this.#context;
    const hasInterest = (): boolean => router.hasInterest(this.#options.target) || router.hasSilentClients;
    for (const chunk of this.#unacknowledged) {
      if (chunk > this.#sentCount - count || this.#failure !== undefined) return;
      const isAcknowledged = (): boolean => !this.#unacknowledged.has(chunk);
      await this.#until(() => isAcknowledged() || !hasInterest(), SILENCE_MS_MAX);
      if (!isAcknowledged()) this.#failure ??= hasInterest() ? NO_FLOW : NO_INTEREST;
    }
  }

  /** Sends for as long as `leastBytes` are ready. */
  async #sendChunks(leastBytes: number): Promise<void> {
    const { router } = this.#context;
    const { target, chunkBytes, windowChunks } = this.#options;
    this.#unsent.add(this.#writer.take());
    while (this.#unsent.length >= leastBytes) {
      await this.#awaitAcknowledgements(windowChunks - 1);
      // The window that a client asks for may be more than `max_pending`.
      await this.#until(() => this.#hasRoom(), SILENCE_MS_MAX);
      if (this.#failure !== undefined) return;
      const bytes = this.#unsent.take(Math.min(chunkBytes, this.#unsent.length))!;
      const reply = `${this.#ackPrefix}.${bytes.length}.${++this.#sentCount}`;
      this.#unacknowledged.add(this.#sentCount);
      const chunk = { subject: target, reply, bytes, start: 0, end: bytes.length, headerBytes: 0 };
      if (!router.publishTo(target, { ...chunk, origin: undefined })) this.#failure = NO_INTEREST;
    }
  }

  /** Whether the client's connection has room. If not, there is an event once it has drained. */
  #hasRoom(): boolean {
    const congested = this.#context.router.congestedEndpoint(this.#options.target);
    congested?.whenDrained(() => this.#events.notify());
    return congested === undefined;
  }

  /** Waits until the condition is met, the backup fails or the time runs out. */
  #until(isMet: () => boolean, timeoutMs: number): Promise<boolean> {
    const { transfers } = this.#context.features;
    return transfers.until(this.#events, () => this.#failure !== undefined || isMet(), timeoutMs);
  }
}

function* inRuns(ids: Iterable<RecentId>, runBytes: number): Generator<RecentId[]> {
  let run: RecentId[] = [];
  let bytes = 0;
  for (const id of ids) {
    run.push(id);
    bytes += ID_OVERHEAD_BYTES + id[2].length;
    if (bytes < runBytes) continue;
    yield run;
    [run, bytes] = [[], 0];
  }
  if (run.length > 0) yield run;
}

/** A stream's contents as of one entry of its log, without the leader's own consumers. `messages` has to be released. */
function capture({ state, payloads }: StreamLog) {
  const consumers = Array.from(state.consumers.all(), (consumer) => ({
    config: consumer.config,
    created: consumer.created,
    position: positionOf(consumer),
  }));
  const ids = new ByteWriter();
  state.duplicates.copyTo({
    append: (bytes, start, end, sequence, timeMs) =>
      void ids
        .count(sequence)
        .count(Math.max(0, timeMs + state.messages.clockSteps.offsetMs))
        .bytes(bytes, start, end),
  });
  return {
    consumers,
    feeds: state.positions.all(),
    ids: idsIn(ids.view()),
    lastId: state.lastId.view().toString("latin1"),
    messages: payloads.snapshot(),
  };
}

/** Oldest first. */
function* idsIn(bytes: Buffer): Generator<RecentId> {
  for (const reader = new ByteReader(bytes); !reader.done;)
    yield [reader.count(), reader.count(), reader.bytes().toString("latin1")];
}
