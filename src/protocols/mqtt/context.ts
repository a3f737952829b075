import type { Authenticator } from "../../auth/authenticator.js";
import type { Clock } from "../../platform/clock.js";
import type { Logger } from "../../platform/logger.js";
import type { Address } from "../../platform/network.js";
import type { Random } from "../../platform/random.js";
import type { Accounts } from "../../routing/account.js";
import type { SocketLimits, Sockets } from "../connection/socket.js";
import { NO_OFFENCES } from "./reasons.js";
import type { SessionService } from "./sessions/service.js";
import type { TimerWheel } from "./timer-wheel.js";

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
  /** Of a filter that is subscribed to. Undefined leaves only the limit that every topic has. */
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

/** Since the server started. */
export class MqttCounters {
  totalConnections = 0;
  inMessages = 0;
  inBytes = 0;
  outMessages = 0;
  outBytes = 0;
  /** Not sent, because they exceed the Maximum Packet Size that their device asked for. */
  oversizedDeliveries = 0;
  readonly closedFor = { ...NO_OFFENCES };
}

export interface MqttStats extends Readonly<MqttCounters> {
  readonly connections: number;
}

/** What the connections of one front end share. */
export interface MqttContext {
  readonly clock: Clock;
  readonly random: Random;
  readonly logger: Logger;
  readonly accounts: Accounts;
  readonly authenticator: Authenticator;
  readonly sessions: SessionService;
  readonly sockets: Sockets;
  readonly settings: MqttSettings;
  readonly counters: MqttCounters;
  readonly keepAlives: TimerWheel;
}
