// A stream's fast-ingest batches (ADR-50): which may begin, and which a message belongs to.
import type { Message } from "../../../routing/message.js";
import * as refusals from "../refusals.js";
import { Refusal } from "../../../support/refusal.js";
import { BATCH_ID_LENGTH_MAX, type PublishingContext } from "./context.js";
import { FastBatch } from "./fast-batch.js";
import { type FastReply, parseFastReply } from "./fast-reply.js";
import { OpenBatches } from "./open-batches.js";

const PER_STREAM_MAX = 1000;
const PER_NODE_MAX = 50_000;

export class FastBatches {
  readonly #open: OpenBatches<FastBatch>;
  /** Until then, a batch that is unknown here may be one that the last leader had open. */
  readonly #inheritsUntilMs: number;

  constructor(private readonly context: PublishingContext) {
    const idleMsMax = (): number => context.totals.limits.idleMsMax;
    this.#open = new OpenBatches(context.clock, idleMsMax, (batch) => batch.busy || batch.close());
    this.#inheritsUntilMs = context.clock.monotonicMs() + idleMsMax();
  }

  take(message: Message): void {
    const { stream, refuse } = this.context;
    if (stream.config.allow_batched !== true) return refuse(message.reply, refusals.FAST_DISABLED);
    const terms = parseFastReply(message.reply);
    if (terms === undefined) return refuse(message.reply, refusals.FAST_PATTERN_INVALID);
    const batch = this.#open.touch(terms.id) ?? this.#begin(terms);
    if (batch instanceof Refusal) refuse(message.reply, batch);
    else batch.take(terms, message);
  }

  closeAll(): void {
    for (const batch of this.#open.all()) batch.close();
  }

  #begin(terms: FastReply): FastBatch | Refusal {
    const { totals, clock, stream } = this.context;
    const { id, place, operation, allowsGaps } = terms;
    if (Buffer.byteLength(id) > BATCH_ID_LENGTH_MAX) return refusals.FAST_ID_INVALID;
    const isNew = place === 1 && (operation === "start" || operation === "commit");
    const isInherited =
      allowsGaps && stream.config.num_replicas > 1 && clock.monotonicMs() < this.#inheritsUntilMs;
    if (!isNew && !isInherited) return refusals.FAST_ID_UNKNOWN;
    const { perStreamMax = PER_STREAM_MAX, perNodeMax = PER_NODE_MAX } = totals.limits;
    if (this.#open.size >= perStreamMax || totals.fast >= perNodeMax) return refusals.FAST_TOO_MANY;
    const batch = new FastBatch(this.context, terms, () => {
      this.#open.delete(id);
      totals.fast--;
    });
    this.#open.add(id, batch);
    totals.fast++;
    return batch;
  }
}
