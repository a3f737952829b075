import type { Address } from "../../platform/network.js";
import type { SocketLimits } from "../connection/socket.js";

export interface NatsSettings extends SocketLimits {
  readonly address: Address;
  readonly serverId: string;
  readonly serverName: string;
  readonly holdfastVersion: string;
  readonly jetstream: boolean;
  /** Of one message, headers included. */
  readonly maxPayloadBytes: number;
  /** Of the arguments of one operation. */
  readonly maxControlLineBytes: number;
  /** 0 for no limit. */
  readonly maxConnections: number;
  /** Of one connection; 0 for no limit. */
  readonly maxSubscriptions: number;
  /** Of a subscription's subject. Undefined is no limit. */
  readonly maxSubscriptionTokens?: number | undefined;
  readonly pingIntervalMs: number;
  /** Takes its place over WebSocket, where a proxy may close a connection that is quiet. */
  readonly websocketPingIntervalMs?: number | undefined;
  /** A client that leaves more pings than this unanswered is dropped as stale. */
  readonly pingsOutstandingMax: number;
  /** Of a message, in the protocol trace. Undefined is the trace's own limit. */
  readonly tracedBytesMax?: number | undefined;
  readonly traceHeadersOnly?: boolean | undefined;
}
