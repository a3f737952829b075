// What an MQTT connection on any node may ask of its account's sessions, and what it is told. The front end
// parses and validates; whatever outlasts a packet is kept on this side.
import type { Account } from "../../../routing/account.js";
import type { Endpoint } from "../../../routing/message.js";
import type {
  ConnectRequest,
  DeviceDelivery,
  Publication,
  SessionStats,
  SubscribeRequest,
} from "./sessions.js";

/**
 * A connection, as its session sees it. Answers come in the order of the requests, once a majority has synced
 * them, and never within the call that asked. Nothing is called after `close` or `Attachment.disconnect`.
 */
export interface Device extends Endpoint {
  /** CONNACK. It comes before anything else but `close`. */
  connected(sessionPresent: boolean): void;
  /** Answers `subscribe` or `unsubscribe`, with a reason for each filter. */
  filtersAnswered(reasons: readonly number[]): void;
  /** PUBACK or PUBREC. An MQTT 3.1.1 device is closed instead of being given a reason of 0x80 or more. */
  published(packetId: number, qos: 1 | 2, reason: number): void;
  /** PUBCOMP. */
  completed(packetId: number, reason: number): void;
  /**
   * PUBLISH. False if it is larger than the device takes, and then it counts as delivered. The publisher is held
   * for a moment if the device is far behind.
   */
  deliver(delivery: DeviceDelivery, publisher?: Endpoint): boolean;
  /** Counts against `max_pending` the bytes that wait for the device elsewhere; or, if negative, that no longer do. */
  weigh(bytes: number, publisher?: Endpoint): void;
  /** PUBREL. */
  release(packetId: number, reason: number): void;
  /** The connection must end: with a CONNACK that refuses it, if `connected` has not been called. */
  close(reason: number, explanation: string): void;
}

/** A connection's hold on its session. It may be used at once, before `Device.connected`. */
export interface Attachment {
  /** What the session subscribes to, as far as it has answered. */
  readonly filters: Iterable<string>;
  subscribe(requests: readonly SubscribeRequest[]): void;
  unsubscribe(filters: readonly string[]): void;
  /** The packet id is 0 at QoS 0. */
  publish(packetId: number, publication: Publication): void;
  /** Ends a delivery. `discard` is for a PUBREC with a reason of 0x80 or more. */
  finish(packetId: number, kind: "puback" | "pubcomp" | "discard"): void;
  pubrec(packetId: number): void;
  pubrel(packetId: number): void;
  /** The connection has ended, however it did. A second call, or one after `Device.close`, does nothing. */
  disconnect(how: { readonly sendWill: boolean; readonly expirySeconds?: number | undefined }): void;
}

/** The front end's view of `SessionService`. */
export interface Sessions {
  /** Why the account's sessions cannot be served, if a fault has stopped them. */
  faultOf(account: string): string | undefined;
  /** Takes the client id over from any connection that has it, on any node. */
  connect(account: Account, request: ConnectRequest, device: Device): Attachment;
  stats(): SessionStats;
}
