// What `jetstream { limits }` says to a new or changed stream or consumer.
import type { ServerLimits } from "../../config/jetstream-limits.js";
import type { ConsumerConfig, StreamConfig } from "../machine/config.js";
import { Refusal } from "../../support/refusal.js";
import { formatGoDuration } from "../../support/go-duration.js";
import { msToNanoseconds } from "../../support/time.js";
import { invalidConfig } from "./errors.js";

/** A stream that asked for no window gets the limit, if that is shorter than the default. */
export function withinDuplicateWindow(
  { duplicateWindowMsMax }: ServerLimits,
  asked: bigint,
  config: StreamConfig | Refusal,
): StreamConfig | Refusal {
  if (config instanceof Refusal || duplicateWindowMsMax === Infinity) return config;
  const limit = msToNanoseconds(duplicateWindowMsMax);
  if (config.duplicate_window <= limit) return config;
  if (asked === 0n) return { ...config, duplicate_window: limit };
  return invalidConfig(`duplicates window can not be larger then server limit of ${formatGoDuration(limit)}`);
}

/** A pull consumer that asked for no `max_batch` gets the limit. */
export function withinRequestBatch(
  { requestBatchMax: limit }: ServerLimits,
  config: ConsumerConfig | Refusal,
): ConsumerConfig | Refusal {
  if (config instanceof Refusal || config.deliver_subject !== undefined || limit === Infinity) return config;
  if (config.max_batch === undefined) return { ...config, max_batch: limit };
  if (config.max_batch <= limit) return config;
  return new Refusal(400, 10125, `consumer max request batch exceeds server limit of ${limit}`);
}
