import type { BatchLimits } from "../../../config/jetstream-limits.js";
import type { Clock } from "../../../platform/clock.js";
import type { Receipt } from "./runs.js";
import type { Refusal } from "../../../support/refusal.js";
import type { Stream } from "../../leader/stream.js";
import type { Advisories } from "../../advisories.js";

export const BATCH_ID_LENGTH_MAX = 64;
/** Of all the messages that a node holds for batches and has not given to their streams. */
export const HELD_BYTES_MAX = 256 * 1024 * 1024;
/** What holding a message costs besides its bytes. */
export const HELD_OVERHEAD_BYTES = 200;

/** What the open batches of all of a node's streams add up to. */
export class BatchTotals {
  atomic = 0;
  fast = 0;
  heldBytes = 0;

  constructor(public limits: BatchLimits) {}
}

export interface PublishingContext {
  readonly clock: Clock;
  readonly stream: Stream;
  readonly advisories: Advisories;
  readonly totals: BatchTotals;
  /** These three send nothing where no answer is wanted. */
  readonly send: (reply: string, text: string) => void;
  readonly confirm: (reply: string, receipt: Receipt, batch?: { id: string; count: number }) => void;
  readonly refuse: (reply: string, refusal: Refusal) => void;
}
