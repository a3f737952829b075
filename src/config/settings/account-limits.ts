// An account's `jetstream`, `limits` and `msg_trace`.
import {
  type ClientLimits,
  type JetStreamLimits,
  NO_JETSTREAM_LIMITS,
  type TraceOptions,
} from "../account-options.js";
import type { Entry } from "../language/tree.js";
import type { Reading } from "../reading.js";
import { readBoolean, readBytes, readInteger } from "../values.js";
import { Fields, readLiteralSubject, readPercent } from "./fields.js";
import { readSwitch } from "./jetstream.js";

const JETSTREAM_KEYS = {
  memory: ["max_memory", "max_mem", "mem", "memory"],
  file: ["max_store", "max_file", "max_disk", "store", "disk"],
  streams: ["max_streams", "streams"],
  consumers: ["max_consumers", "consumers"],
  required: ["max_bytes_required", "max_stream_bytes", "max_bytes"],
  memoryStream: ["mem_max_stream_bytes", "memory_max_stream_bytes"],
  fileStream: ["disk_max_stream_bytes", "store_max_stream_bytes"],
  ackPending: ["max_ack_pending"],
  traffic: ["cluster_traffic"],
};

const LIMITS_KEYS = {
  connections: ["max_connections", "max_conn"],
  subscriptions: ["max_subscriptions", "max_subs"],
  payload: ["max_payload", "max_pay"],
  // There are none, which satisfies any limit.
  leafNodes: ["max_leafnodes", "max_leafs"],
};

/** Undefined if it is switched off. */
export function readJetStreamLimits(entry: Entry, reading: Reading): JetStreamLimits | undefined {
  if (entry.value.kind !== "block") return readSwitch(entry) ? NO_JETSTREAM_LIMITS : undefined;
  const fields = new Fields(entry, JETSTREAM_KEYS);
  const traffic = fields.get("traffic");
  if (traffic) reading.warn(traffic, "Holdfast does not implement cluster_traffic, so it has no effect");
  return {
    bytesMax: {
      file: fields.read("file", readCapacity, Infinity),
      memory: fields.read("memory", readCapacity, Infinity),
    },
    streamBytesMax: {
      file: fields.read("fileStream", readCapacity, 0) || Infinity,
      memory: fields.read("memoryStream", readCapacity, 0) || Infinity,
    },
    streamsMax: fields.read("streams", readCount, 0) || Infinity,
    consumersMax: fields.read("consumers", readCount, 0) || Infinity,
    ackPendingMax: fields.read("ackPending", readCount, 0) || Infinity,
    requiresMaxBytes: fields.read("required", readBoolean, false),
  };
}

export function readClientLimits(entry: Entry): ClientLimits {
  const fields = new Fields(entry, LIMITS_KEYS);
  return {
    connectionsMax: fields.read("connections", readCount, Infinity),
    subscriptionsMax: fields.read("subscriptions", readCount, Infinity),
    payloadBytesMax: fields.read("payload", readCapacity, Infinity),
  };
}

export function readTraceOptions(entry: Entry): TraceOptions {
  if (entry.value.kind !== "block") return { destination: readLiteralSubject(entry), percent: 100 };
  const fields = new Fields(entry, { dest: ["dest"], sampling: ["sampling"] });
  return {
    destination: readLiteralSubject(fields.require("dest")),
    percent: fields.read("sampling", readPercent, 100),
  };
}

function readCapacity(entry: Entry): number {
  const bytes = readBytes(entry);
  return bytes < 0 ? Infinity : bytes;
}

function readCount(entry: Entry): number {
  const count = readInteger(entry, -1);
  return count < 0 ? Infinity : count;
}
