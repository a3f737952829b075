// Sends each publish to the feature that has to see it before the stream's log does.
import type { Message } from "../../../routing/message.js";
import { copyOf, headerOf } from "../../../support/headers.js";
import { vetSchedule } from "../schedules/scheduler.js";
import { Refusal } from "../../../support/refusal.js";
import { SEALED } from "../../machine/refusals.js";
import { AtomicBatches } from "./atomic-batches.js";
import type { PublishingContext } from "./context.js";
import { FastBatches } from "./fast-batches.js";
import { isFastReply } from "./fast-reply.js";

export class Intake {
  readonly #atomic: AtomicBatches;
  readonly #fast: FastBatches;
  /** No feature is on that reads a publish's headers here. */
  #isPlain = true;

  constructor(private readonly context: PublishingContext) {
    this.#atomic = new AtomicBatches(context);
    this.#fast = new FastBatches(context);
  }

  configure(): void {
    const { allow_atomic, allow_batched, allow_msg_counter, allow_msg_schedules } =
      this.context.stream.config;
    this.#isPlain = !(allow_atomic || allow_msg_counter || allow_msg_schedules);
    if (!allow_atomic) this.#atomic.abandonAll();
    if (!allow_batched) this.#fast.closeAll();
  }

  take(message: Message): void {
    if (isFastReply(message.reply)) this.#fast.take(message);
    else if (this.#isPlain) this.context.stream.publish(message);
    else this.#sort(message);
  }

  stop(): void {
    this.#atomic.abandonAll();
    this.#fast.closeAll();
  }

  #sort(message: Message): void {
    const { stream, clock, confirm, refuse } = this.context;
    const { config } = stream;
    const { reply } = message;
    if (config.sealed) return refuse(reply, SEALED);
    const batch = config.allow_atomic && headerOf(message, "Nats-Batch-Id");
    if (batch) return this.#atomic.take(batch, message);
    if (config.allow_msg_counter) {
      return stream.publishRun({ mode: "each", messages: [copyOf(message)] }, ([verdict]) =>
        verdict instanceof Refusal ? refuse(reply, verdict) : confirm(reply, verdict!),
      );
    }
    const refusal = vetSchedule(config, message, clock.nowMs());
    if (refusal === undefined) stream.publish(message);
    else refuse(reply, refusal);
  }
}
