// Gathers the messages of atomic batches (ADR-50) on the leader. Nothing enters the log before the commit, and then
// all of a batch does in one command, so no fault can leave a part of one.
import type { Message } from "../../../routing/message.js";
import { checkApiLevel } from "../api-level.js";
import { type Content, copyOf, headerOf, rewrite, sizeOf } from "../../../support/headers.js";
import * as refusals from "../refusals.js";
import { Refusal } from "../../../support/refusal.js";
import { TOO_LARGE_FOR_STREAM } from "../../machine/refusals.js";
import {
  BATCH_ID_LENGTH_MAX,
  HELD_BYTES_MAX,
  HELD_OVERHEAD_BYTES,
  type PublishingContext,
} from "./context.js";
import { OpenBatches } from "./open-batches.js";

const BATCH_BYTES_MAX = 64 * 1024 * 1024;
const PER_STREAM_MAX = 50;
const PER_NODE_MAX = 1000;

export type AbandonReason = "timeout" | "large" | "incomplete" | "unsupported";

interface Batch {
  readonly id: string;
  readonly messages: Content[];
  bytes: number;
}

type Fault = readonly [Refusal, AbandonReason];

export class AtomicBatches {
  readonly #open: OpenBatches<Batch>;

  constructor(private readonly context: PublishingContext) {
    const idleMsMax = (): number => context.totals.limits.idleMsMax;
    this.#open = new OpenBatches(context.clock, idleMsMax, (batch) => this.#abandon(batch, "timeout"));
  }

  take(id: string, message: Message): void {
    const { refuse, send, totals } = this.context;
    const { reply } = message;
    const { max_msg_size } = this.context.stream.config;
    if (max_msg_size > 0 && message.end - message.start > max_msg_size)
      return refuse(reply, TOO_LARGE_FOR_STREAM);
    if (Buffer.byteLength(id) > BATCH_ID_LENGTH_MAX) return refuse(reply, refusals.ATOMIC_ID_INVALID);
    const place = headerOf(message, "Nats-Batch-Sequence") ?? "";
    if (!/^\d+$/.test(place)) return refuse(reply, refusals.ATOMIC_SEQUENCE_MISSING);
    const batch = this.#open.touch(id) ?? this.#begin(id, Number(place));
    if (batch instanceof Refusal) return refuse(reply, batch);

    const commit = headerOf(message, "Nats-Batch-Commit") || undefined;
    const fault = this.#check(batch, message, Number(place), commit);
    if (fault !== undefined) {
      this.#abandon(batch, fault[1]);
      return refuse(reply, fault[0]);
    }
    if (commit === "eob") {
      batch.messages.push(rewrite(batch.messages.pop()!, { set: { "Nats-Batch-Commit": "1" } }));
    } else {
      batch.messages.push(copyOf(message));
      batch.bytes += sizeOf(message) + HELD_OVERHEAD_BYTES;
      totals.heldBytes += sizeOf(message) + HELD_OVERHEAD_BYTES;
    }
    if (commit === undefined) send(reply, "");
    else this.#commit(batch, reply);
  }

  /** The stream has stopped being served here, or no longer allows them. */
  abandonAll(): void {
    for (const batch of this.#open.all()) this.#abandon(batch, "incomplete");
  }

  #begin(id: string, place: number): Batch | Refusal {
    const { totals } = this.context;
    if (place !== 1) return refusals.ATOMIC_INCOMPLETE;
    const { perStreamMax = PER_STREAM_MAX, perNodeMax = PER_NODE_MAX } = totals.limits;
    if (this.#open.size >= perStreamMax || totals.atomic >= perNodeMax) return refusals.ATOMIC_TOO_MANY;
    const batch = { id, messages: [], bytes: 0 };
    this.#open.add(id, batch);
    totals.atomic++;
    return batch;
  }

  #check(batch: Batch, message: Content, place: number, commit: string | undefined): Fault | undefined {
    const unmet = checkApiLevel(headerOf(message, "Nats-Required-Api-Level"));
    if (unmet !== undefined) return [unmet, "unsupported"];
    if (commit !== undefined && commit !== "1" && commit !== "eob")
      return [refusals.ATOMIC_COMMIT_INVALID, "incomplete"];
    if (place !== batch.messages.length + 1) return [refusals.ATOMIC_INCOMPLETE, "incomplete"];
    if (commit === "eob") return place === 1 ? [refusals.ATOMIC_INCOMPLETE, "incomplete"] : undefined;
    const { messagesMax } = this.context.totals.limits;
    if (place > messagesMax) return [refusals.atomicTooLarge(`${messagesMax}`), "large"];
    if (batch.bytes + sizeOf(message) > BATCH_BYTES_MAX)
      return [refusals.atomicTooLarge(`${BATCH_BYTES_MAX} bytes`), "large"];
    const isFull = this.context.totals.heldBytes + sizeOf(message) > HELD_BYTES_MAX;
    return isFull ? [refusals.ATOMIC_TOO_MANY, "large"] : undefined;
  }

  #commit(batch: Batch, reply: string): void {
    const { stream, confirm, refuse } = this.context;
    const { id, messages } = batch;
    this.#close(batch);
    stream.publishRun({ mode: "atomic", messages }, (verdicts) => {
      const last = verdicts.at(-1)!;
      if (last instanceof Refusal) refuse(reply, last);
      else confirm(reply, last, { id, count: verdicts.length });
    });
  }

  #abandon(batch: Batch, reason: AbandonReason): void {
    const { advisories, stream } = this.context;
    this.#close(batch);
    advisories.batchAbandoned(stream.config.name, batch.id, reason);
  }

  #close({ id, bytes }: Batch): void {
    const { totals } = this.context;
    this.#open.delete(id);
    totals.atomic--;
    totals.heldBytes -= bytes;
  }
}
