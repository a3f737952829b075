import type { ConfigEntry } from "../language/tree.js";
import { ANY_HOST, DEFAULT_OPTIONS, optionalPort, type ServerOptions } from "../options.js";
import {
  mismatch,
  readBlock,
  readBoolean,
  readBytes,
  readDurationMs,
  readHost,
  type ConfigReading,
  readInteger,
  readListen,
  readPort,
  setting,
  type Setting,
} from "../values.js";
import { listenerAccessSettings } from "./users.js";
import { tlsSetting } from "./tls.js";
import { ignored } from "./unimplemented.js";

/** What the protocol's two-byte fields hold. */
const TWO_BYTES_MAX = 65_535;
const REPLICAS_MAX = 5;

/** nats-server's keys. As there, a duration or `max_ack_pending` of 0 means the default. */
const SHARED_SETTINGS: readonly Setting[] = [
  setting(["listen"], (entry) => {
    const { host, port } = readListen(entry);
    const mqttPort = optionalPort(port);
    return host === undefined ? { mqttPort } : { mqttHost: host, mqttPort };
  }),
  setting(["host", "net"], (entry) => ({ mqttHost: readHost(entry) })),
  setting(["port"], (entry) => ({ mqttPort: optionalPort(readPort(entry)) })),
  setting(["ack_wait", "ackwait"], (entry) => ({ mqttAckWaitMs: readDurationMs(entry) || undefined })),
  setting(["max_ack_pending", "max_pending", "max_inflight"], (entry) => ({
    mqttInFlightMax: readInteger(entry, 0, TWO_BYTES_MAX) || undefined,
  })),
  setting(["stream_replicas"], (entry) => ({
    mqttReplicas: Math.max(readInteger(entry, -1, REPLICAS_MAX), 0),
  })),
  setting(["reject_qos2_publish"], (entry) => ({ mqttRejectQos2Publish: readBoolean(entry) })),
  setting(["downgrade_qos2_subscribe"], (entry) => ({ mqttDowngradeQos2Subscribe: readBoolean(entry) })),

  // A subscription is a row in its session and has no consumer, so these have nothing to act on.
  { keys: ["consumer_replicas"], read: (entry) => void readInteger(entry, -1) },
  { keys: ["consumer_memory_storage"], read: (entry) => void readBoolean(entry) },

  ...listenerAccessSettings("mqttAccess"),
  tlsSetting("mqttTls"),
  ignored([
    "api_timeout",
    "consumer_auto_cleanup",
    "consumer_inactive_threshold",
    "js_api_timeout",
    "js_domain",
  ]),
];

const LIMIT_SETTINGS: readonly Setting[] = [
  setting(["connect_timeout"], (entry) => ({ mqttConnectTimeoutMs: readDurationMs(entry) || undefined })),
  setting(["max_keepalive"], (entry) => ({ mqttKeepAliveSecondsMax: readKeepAliveSeconds(entry) })),
  setting(["max_packet_size"], (entry) => ({ mqttPacketBytesMax: readPositiveBytes(entry) })),
  setting(["receive_maximum"], (entry) => ({ mqttReceiveMaximum: readInteger(entry, 1, TWO_BYTES_MAX) })),
  setting(["max_topic_aliases"], (entry) => ({ mqttTopicAliasesMax: readInteger(entry, 0, TWO_BYTES_MAX) })),
  setting(["max_sessions"], (entry) => ({ mqttSessionsMax: readInteger(entry, 1) })),
  setting(["max_subscriptions"], (entry) => ({ mqttSubscriptionsMax: readInteger(entry, 1) })),
  setting(["max_queued_messages"], (entry) => ({ mqttQueuedMessagesMax: readInteger(entry, 1) })),
  setting(["max_queued_bytes"], (entry) => ({ mqttQueuedBytesMax: readPositiveBytes(entry) })),
  setting(["max_retained_messages"], (entry) => ({ mqttRetainedMessagesMax: readInteger(entry, 1) })),
  setting(["max_retained_bytes"], (entry) => ({ mqttRetainedBytesMax: readPositiveBytes(entry) })),
];

export const MQTT_SETTINGS: readonly Setting[] = [{ keys: ["mqtt"], read: readMqtt }];

/** A message from a device may go on to NATS clients, which were promised none above `max_payload`. */
export function checkMqttLimits(reading: ConfigReading): void {
  const { maxPayloadBytes, mqttPacketBytesMax = 0 } = { ...DEFAULT_OPTIONS, ...reading.options };
  const entry = reading.source("mqttPacketBytesMax");
  if (entry === undefined || mqttPacketBytesMax <= maxPayloadBytes) return;
  reading.refuse(
    entry,
    `max_packet_size (${mqttPacketBytesMax}) must be at most max_payload (${maxPayloadBytes})`,
  );
}

/** Checked once the file and the flags are both read, since either may turn JetStream on. */
export function mqttProblems({ mqttPort, jetstream }: ServerOptions): string[] {
  if (mqttPort === undefined || jetstream) return [];
  return ["MQTT keeps its sessions in JetStream's store: set jetstream { store_dir } or -js"];
}

function readMqtt(entry: ConfigEntry, reading: ConfigReading): void {
  reading.set(entry, { mqttHost: ANY_HOST });
  reading.block(readBlock(entry), [...SHARED_SETTINGS, ...LIMIT_SETTINGS]);
}

function readKeepAliveSeconds(entry: ConfigEntry): number {
  const seconds = readDurationMs(entry) / 1000;
  if (Number.isInteger(seconds) && seconds <= TWO_BYTES_MAX) return seconds;
  throw mismatch(entry, `whole seconds, up to ${TWO_BYTES_MAX}`);
}

function readPositiveBytes(entry: ConfigEntry): number {
  const bytes = readBytes(entry);
  if (bytes > 0) return bytes;
  throw mismatch(entry, "a positive size");
}
