import { type BatchLimits, DEFAULT_SERVER_LIMITS, type ServerLimits } from "../jetstream-limits.js";
import type { Entry } from "../language/tree.js";
import { mismatch, readDurationMs, readInteger } from "../values.js";
import { Fields } from "./fields.js";

/** No stream may have a shorter one. */
const DUPLICATE_WINDOW_MS_MIN = 100;

const KEYS = {
  ackPending: ["max_ack_pending"],
  requestBatch: ["max_request_batch"],
  duplicateWindow: ["duplicate_window"],
  replicated: ["max_ha_assets"],
  batch: ["batch"],
};

const BATCH_KEYS = {
  perStream: ["max_inflight_per_stream"],
  perNode: ["max_inflight_total"],
  messages: ["max_msgs"],
  idle: ["timeout"],
};

/** As in nats-server, 0 and -1 mean the same as saying nothing. */
export function readServerLimits(entry: Entry): ServerLimits {
  const fields = new Fields(entry, KEYS);
  return {
    ackPendingMax: fields.read("ackPending", readCount, 0) || Infinity,
    requestBatchMax: fields.read("requestBatch", readCount, 0) || Infinity,
    duplicateWindowMsMax: fields.read("duplicateWindow", readWindowMs, 0) || Infinity,
    replicatedStreamsMax: fields.read("replicated", readCount, 0) || Infinity,
    batch: fields.read("batch", readBatchLimits, DEFAULT_SERVER_LIMITS.batch),
  };
}

function readBatchLimits(entry: Entry): BatchLimits {
  const fields = new Fields(entry, BATCH_KEYS);
  const defaults = DEFAULT_SERVER_LIMITS.batch;
  return {
    perStreamMax: fields.read("perStream", readCount, 0) || undefined,
    perNodeMax: fields.read("perNode", readCount, 0) || undefined,
    messagesMax: fields.read("messages", readCount, 0) || defaults.messagesMax,
    idleMsMax: fields.read("idle", readDurationMs, 0) || defaults.idleMsMax,
  };
}

function readWindowMs(entry: Entry): number {
  const windowMs = Math.ceil(readDurationMs(entry));
  if (windowMs === 0 || windowMs >= DUPLICATE_WINDOW_MS_MIN) return windowMs;
  throw mismatch(entry, `at least ${DUPLICATE_WINDOW_MS_MIN}ms`);
}

function readCount(entry: Entry): number {
  return Math.max(0, readInteger(entry, -1));
}
