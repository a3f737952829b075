// What an account's limits say to a new or changed stream or consumer, and how they are shown.
import { NO_SPACE } from "../../node/catalog/placement.js";
import { reservationOf } from "../definition.js";
import type { JetStreamLimits } from "../../config/account-options.js";
import type { ConsumerConfig, StreamConfig } from "../machine/config.js";
import { Refusal } from "../../support/refusal.js";
import type { Stream } from "../leader/stream.js";
import type { ApiContext } from "./endpoint.js";
import { NOT_ENABLED_FOR_ACCOUNT, TOO_MANY_CONSUMERS } from "./errors.js";
import { withinRequestBatch } from "./server-limits.js";

const TOO_MANY_STREAMS = new Refusal(400, 10027, "maximum number of streams reached");
const MAX_BYTES_REQUIRED = new Refusal(400, 10113, "account requires a stream config to have max bytes set");
const STREAM_TOO_LARGE = new Refusal(400, 10122, "stream max bytes exceeds account limit max stream bytes");

/** Call it from the directory's `decide`. A stream that a lowered limit has overtaken may still change otherwise. */
export function checkStreamLimits(context: ApiContext, config: StreamConfig): Refusal | undefined {
  const limits = context.limits();
  if (!limits) return NOT_ENABLED_FOR_ACCOUNT;
  const definitions = context.directory.definitions(context.account);
  const before = definitions.get(config.name)?.config;
  const { storage, max_bytes } = config;
  if (!before && definitions.size >= limits.streamsMax) return TOO_MANY_STREAMS;
  if (limits.requiresMaxBytes && max_bytes <= 0) return MAX_BYTES_REQUIRED;
  if (max_bytes > Math.max(limits.streamBytesMax[storage], before?.max_bytes ?? 0)) return STREAM_TOO_LARGE;

  const bytesMax = limits.bytesMax[storage];
  if (bytesMax === Infinity || (before && reservedBy(config) <= reservedBy(before))) return undefined;
  let reserved = reservedBy(config);
  for (const { config: other } of definitions.values()) {
    if (other !== before && other.storage === storage) reserved += reservedBy(other);
  }
  return reserved > bytesMax || bytesMax === 0 ? NO_SPACE[storage] : undefined;
}

export function checkConsumerCount(context: ApiContext, stream: Stream): Refusal | undefined {
  return stream.consumers.size >= (context.limits()?.consumersMax ?? 0) ? TOO_MANY_CONSUMERS : undefined;
}

/** Holds a consumer to its account's limits, and to the server's. */
export function withinLimits(
  context: ApiContext,
  askedAckPending: number | undefined,
  config: ConsumerConfig | Refusal,
): ConsumerConfig | Refusal {
  return withinRequestBatch(context.serverLimits(), withinAckPending(context, askedAckPending, config));
}

/** A consumer that asked for no number, or for no limit, gets the limit if that is lower. */
function withinAckPending(
  context: ApiContext,
  asked: number | undefined,
  config: ConsumerConfig | Refusal,
): ConsumerConfig | Refusal {
  const limit = Math.min(context.limits()?.ackPendingMax ?? Infinity, context.serverLimits().ackPendingMax);
  if (config instanceof Refusal || config.ack_policy === "none" || limit === Infinity) return config;
  if ((asked ?? 0) > limit) {
    return new Refusal(400, 10121, `consumer max ack pending exceeds system limit of ${limit}`);
  }
  const settled = config.max_ack_pending ?? -1;
  return settled > 0 && settled <= limit ? config : { ...config, max_ack_pending: limit };
}

export function limitsView(limits: JetStreamLimits): object {
  const shown = (limit: number): number => (limit === Infinity ? -1 : limit);
  return {
    max_memory: shown(limits.bytesMax.memory),
    max_storage: shown(limits.bytesMax.file),
    max_streams: shown(limits.streamsMax),
    max_consumers: shown(limits.consumersMax),
    max_ack_pending: shown(limits.ackPendingMax),
    memory_max_stream_bytes: shown(limits.streamBytesMax.memory),
    storage_max_stream_bytes: shown(limits.streamBytesMax.file),
    max_bytes_required: limits.requiresMaxBytes,
  };
}

function reservedBy(config: StreamConfig): number {
  return reservationOf(config) * config.num_replicas;
}
