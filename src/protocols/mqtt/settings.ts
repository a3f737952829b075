import type { Address } from "../../platform/network.js";
import type { SocketLimits } from "../connection/socket.js";

export interface MqttSettings extends SocketLimits {
  readonly address: Address;
  readonly connectionsMax: number;
  /** From accepting a connection until its CONNECT has all come. */
  readonly connectTimeoutMs: number;
  /** 0 for no limit. It binds only MQTT 5 clients, since 3.1.1 has no way to tell one of it. */
  readonly keepAliveSecondsMax: number;
  /** Of a packet from a client, its fixed header included. */
  readonly packetBytesMax: number;
  /** QoS 2 publishes that an MQTT 5 client has begun and not finished. */
  readonly receiveMaximum: number;
  /** Of a filter that is subscribed to. Undefined leaves it at `TOPIC_LEVELS_MAX`. */
  readonly filterLevelsMax?: number | undefined;
  /** Of one connection, in each direction. */
  readonly topicAliasesMax: number;
  readonly rejectQos2Publish: boolean;
  readonly downgradeQos2Subscribe: boolean;
}

export const DEFAULT_MQTT_SETTINGS = {
  connectTimeoutMs: 10_000,
  keepAliveSecondsMax: 0,
  receiveMaximum: 16_384,
  topicAliasesMax: 64,
  rejectQos2Publish: false,
  downgradeQos2Subscribe: false,
} as const satisfies Partial<MqttSettings>;

export const CLIENT_ID_BYTES_MAX = 1024;
export const TOPIC_LEVELS_MAX = 256;
