import type { ApiContext } from "./endpoint.js";
import { API_LEVEL } from "./metadata.js";
import { reservationOf } from "./stream-claims.js";

/** An account has no limits of its own; the server's apply. */
const NO_LIMITS = {
  max_memory: -1,
  max_storage: -1,
  max_streams: -1,
  max_consumers: -1,
  max_ack_pending: -1,
  memory_max_stream_bytes: -1,
  storage_max_stream_bytes: -1,
  max_bytes_required: false,
};

export function accountInfo(context: ApiContext): object {
  const streams = context.directory.streams(context.account);
  const used = { file: 0, memory: 0 };
  const reserved = { file: 0, memory: 0 };
  let consumers = 0;
  for (const stream of streams.values()) {
    used[stream.config.storage] += stream.state().bytes;
    reserved[stream.config.storage] += reservationOf(stream.config);
    consumers += stream.consumers.size;
  }
  return {
    memory: used.memory,
    storage: used.file,
    reserved_memory: reserved.memory,
    reserved_storage: reserved.file,
    streams: streams.size,
    consumers,
    limits: NO_LIMITS,
    api: { level: API_LEVEL, ...context.statistics },
  };
}
