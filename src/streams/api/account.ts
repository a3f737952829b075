// An account's use of JetStream, as `INFO` shows it, and the limits on it.
import { type JetStreamLimits, NO_JETSTREAM_LIMITS } from "../../config/account-options.js";
import type { ServerLimits } from "../../config/jetstream-limits.js";
import { NO_SPACE } from "../../node/catalog/placement.js";
import { formatGoDuration } from "../../support/go-duration.js";
import { andThen } from "../../support/maybe.js";
import { API_LEVEL } from "../../support/reference.js";
import { Refusal } from "../../support/refusal.js";
import { msToNanoseconds } from "../../support/time.js";
import { reservationOf, type StreamDefinition } from "../definition.js";
import type { Stream } from "../leader/stream.js";
import type { ConsumerConfig, StreamConfig } from "../machine/config.js";
import { OUT_OF_MEMORY } from "../machine/refusals.js";
import { streamBytes } from "../memory.js";
import { checkNewConsumer, resolveConsumerConfig } from "./consumer-config.js";
import type { ApiAnswer, ApiContext } from "./context.js";
import { invalidConfig, NOT_ENABLED_FOR_ACCOUNT, TOO_MANY_CONSUMERS } from "./errors.js";
import { askEachLeader, type LeaderCall, withCurrentCatalog } from "./leader-calls.js";
import type { RequestedConsumer } from "./requests.js";

interface Usage {
  file: number;
  memory: number;
  consumers: number;
}

/** Bytes count once for each replica. A stream that has no leader adds none, and no consumers. */
export function accountInfo(context: ApiContext): ApiAnswer {
  return withCurrentCatalog(context, () => {
    const definitions = [...context.directory.definitions(context.account).values()];
    return andThen(askEachLeader(context, definitions, TOTAL_USAGE), (usages) =>
      infoView(context, definitions, usages),
    );
  });
}

export const TOTAL_USAGE: LeaderCall<readonly string[], Usage> = {
  name: "totalUsage",
  effect: "read",
  run(context, names) {
    const streams = context.directory.streams(context.account);
    const usage = { file: 0, memory: 0, consumers: 0 };
    for (const stream of names.flatMap((name) => streams.get(name) ?? [])) {
      usage[stream.config.storage] += stream.state().bytes * stream.config.num_replicas;
      usage.consumers += stream.consumers.size;
    }
    return usage;
  },
};

function infoView(
  context: ApiContext,
  definitions: readonly StreamDefinition[],
  usages: readonly Usage[],
): object {
  const total = (field: keyof Usage): number => usages.reduce((sum, usage) => sum + usage[field], 0);
  const reserved = { file: 0, memory: 0 };
  for (const { config } of definitions) reserved[config.storage] += reservedBy(config);
  return {
    memory: total("memory"),
    storage: total("file"),
    reserved_memory: reserved.memory,
    reserved_storage: reserved.file,
    streams: definitions.length,
    consumers: total("consumers"),
    limits: limitsView(context.settings().jetstream ?? NO_JETSTREAM_LIMITS),
    domain: context.server.domain,
    api: { level: API_LEVEL, ...context.statistics },
  };
}

// What an account's limits say to a new or changed stream or consumer, and how they are shown.

const TOO_MANY_STREAMS = new Refusal(400, 10027, "maximum number of streams reached");
const MAX_BYTES_REQUIRED = new Refusal(400, 10113, "account requires a stream config to have max bytes set");
const STREAM_TOO_LARGE = new Refusal(400, 10122, "stream max bytes exceeds account limit max stream bytes");

/** Call it from the directory's `decide`. A stream that a lowered limit has overtaken may still change otherwise. */
export function checkStreamLimits(context: ApiContext, config: StreamConfig): Refusal | undefined {
  const limits = context.settings().jetstream;
  if (!limits) return NOT_ENABLED_FOR_ACCOUNT;
  const definitions = context.directory.definitions(context.account);
  const before = definitions.get(config.name)?.config;
  const { storage, max_bytes } = config;
  if (!before && definitions.size >= limits.streamsMax) return TOO_MANY_STREAMS;
  const growthBytes = streamBytes(config) - (before ? streamBytes(before) : 0);
  if (growthBytes > 0 && !context.platform.budget.allocation("streams").admits(growthBytes))
    return OUT_OF_MEMORY;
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

/** Whether the stream may have this consumer as well as those that it has. */
export function checkAnotherConsumer(
  context: ApiContext,
  stream: Stream,
  config: ConsumerConfig,
): Refusal | undefined {
  const isFull = stream.consumers.size >= (context.settings().jetstream?.consumersMax ?? 0);
  return isFull ? TOO_MANY_CONSUMERS : checkNewConsumer(stream, config);
}

/** The configuration that a request stands for, held to its account's limits and to the server's. */
export function consumerWithinLimits(
  context: ApiContext,
  stream: Stream,
  requested: RequestedConsumer,
  pedantic: boolean,
): ConsumerConfig | Refusal {
  const clustered = context.directory.cluster !== undefined;
  const config = resolveConsumerConfig(requested, stream.config, { pedantic, clustered });
  return withinRequestBatch(
    context.server.limits(),
    withinAckPending(context, requested.max_ack_pending, config),
  );
}

/** A consumer that asked for no number, or for no limit, gets the limit if that is lower. */
function withinAckPending(
  context: ApiContext,
  asked: number,
  config: ConsumerConfig | Refusal,
): ConsumerConfig | Refusal {
  const limit = Math.min(
    context.settings().jetstream?.ackPendingMax ?? Infinity,
    context.server.limits().ackPendingMax,
  );
  if (config instanceof Refusal || config.ack_policy === "none" || limit === Infinity) return config;
  if (asked > limit) {
    return new Refusal(400, 10121, `consumer max ack pending exceeds system limit of ${limit}`);
  }
  const settled = config.max_ack_pending ?? -1;
  return settled > 0 && settled <= limit ? config : { ...config, max_ack_pending: limit };
}

function limitsView(limits: JetStreamLimits): object {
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

// What `jetstream { limits }` says to a new or changed stream or consumer.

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
function withinRequestBatch(
  { requestBatchMax: limit }: ServerLimits,
  config: ConsumerConfig | Refusal,
): ConsumerConfig | Refusal {
  if (config instanceof Refusal || config.deliver_subject !== undefined || limit === Infinity) return config;
  if (config.max_batch === undefined) return { ...config, max_batch: limit };
  if (config.max_batch <= limit) return config;
  return new Refusal(400, 10125, `consumer max request batch exceeds server limit of ${limit}`);
}
