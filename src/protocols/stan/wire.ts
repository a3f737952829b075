// NATS Streaming's messages, which are protocol buffers. The numbers are the fields' own.
import protobuf from "protobufjs/minimal.js";
import type { Message } from "../../routing/message.js";
import { payloadOf } from "../../support/headers.js";

const VARINT = 0;
const DELIMITED = 2;
/** No request has a field above this, so any that a newer client adds is skipped. */
const FIELD_MAX = 12;
const NO_BYTES: Buffer = Buffer.alloc(0);

const START_POSITIONS = ["new", "last", "time", "sequence", "first"] as const;

/** One message's fields. One that is missing has its type's zero value. */
export class ProtobufFields {
  readonly #values: (Buffer | protobuf.Long | undefined)[] = [];

  /** Throws if the bytes are not a protocol buffer. */
  constructor(bytes: Buffer) {
    const reader = protobuf.Reader.create(bytes);
    while (reader.pos < reader.len) {
      const tag = reader.uint32();
      const [field, type] = [tag >>> 3, tag & 7];
      if (field <= FIELD_MAX && type === VARINT) this.#values[field] = reader.int64();
      else if (field <= FIELD_MAX && type === DELIMITED) this.#values[field] = asBuffer(reader.bytes());
      else reader.skipType(type);
    }
  }

  /** A view of the message's own bytes. */
  bytes(field: number): Buffer {
    const value = this.#values[field];
    return Buffer.isBuffer(value) ? value : NO_BYTES;
  }

  text(field: number): string {
    return this.bytes(field).toString();
  }

  int32(field: number): number {
    return this.#integer(field)?.low ?? 0;
  }

  int64(field: number): bigint {
    const value = this.#integer(field);
    return value ? (BigInt(value.high) << 32n) | BigInt(value.low >>> 0) : 0n;
  }

  /** No sequence reaches 2^53, so a larger one means the same as that. */
  sequence(field: number): number {
    const value = this.#integer(field);
    return value ? Math.min((value.high >>> 0) * 2 ** 32 + (value.low >>> 0), Number.MAX_SAFE_INTEGER) : 0;
  }

  #integer(field: number): protobuf.Long | undefined {
    const value = this.#values[field];
    return Buffer.isBuffer(value) ? undefined : value;
  }
}

/** The decoder gives undefined for a payload that is no protocol buffer. */
function decoder<Request>(
  read: (fields: ProtobufFields) => Request,
): (message: Message) => Request | undefined {
  return (message) => {
    try {
      return read(new ProtobufFields(payloadOf(message)));
    } catch {
      return undefined;
    }
  };
}

export const decodeConnect = decoder((fields) => ({
  clientId: fields.text(1),
  heartbeatInbox: fields.text(2),
  protocol: fields.int32(3),
  connectionId: fields.bytes(4).toString("latin1"),
  pingIntervalSeconds: fields.int32(5),
  pingsOutstandingMax: fields.int32(6),
}));

export const decodePublish = decoder((fields) => ({
  clientId: fields.text(1),
  guid: fields.bytes(2),
  channel: fields.text(3),
  data: fields.bytes(5),
  connectionId: fields.bytes(6).toString("latin1"),
}));

export const decodeSubscribe = decoder((fields) => ({
  clientId: fields.text(1),
  channel: fields.text(2),
  group: fields.text(3),
  inbox: fields.text(4),
  inFlightMax: fields.int32(5),
  ackWaitSeconds: fields.int32(6),
  durable: fields.text(7),
  start: START_POSITIONS[fields.int32(10)],
  startSequence: fields.sequence(11),
  startNanosecondsAgo: fields.int64(12),
}));

export const decodeUnsubscribe = decoder((fields) => ({
  clientId: fields.text(1),
  channel: fields.text(2),
  /** The ack inbox; or the subscription's own, from a client that never got the answer to its request. */
  inbox: fields.text(3),
}));

export const decodeAck = decoder((fields) => ({ channel: fields.text(1), sequence: fields.sequence(2) }));
export const decodePing = decoder((fields) => ({ connectionId: fields.bytes(1).toString("latin1") }));
export const decodeClose = decoder((fields) => ({ clientId: fields.text(1) }));

export type StanConnectRequest = NonNullable<ReturnType<typeof decodeConnect>>;
export type StanSubscribeRequest = NonNullable<ReturnType<typeof decodeSubscribe>>;

/** The subjects that a client is told to use. */
export interface Addresses {
  readonly publish: string;
  readonly subscribe: string;
  readonly unsubscribe: string;
  readonly closeSubscription: string;
  readonly close: string;
  readonly ping: string;
}

export function encodeWelcome(addresses: Addresses, request: StanConnectRequest): Buffer {
  // Pings came with version 1.
  const pings = request.protocol >= 1;
  return encode([
    [1, addresses.publish],
    [2, addresses.subscribe],
    [3, addresses.unsubscribe],
    [4, addresses.close],
    [6, addresses.closeSubscription],
    [7, pings ? addresses.ping : ""],
    [8, pings ? request.pingIntervalSeconds : 0],
    [9, pings ? request.pingsOutstandingMax : 0],
    [10, 1],
  ]);
}

export function encodePublishAck(guid: Buffer, error: string): Buffer {
  return encode([
    [1, guid],
    [2, error],
  ]);
}

export const encodeSubscribed = (ackInbox: string): Buffer => encode([[2, ackInbox]]);
export const encodeSubscriptionError = (error: string): Buffer => encode([[3, error]]);
export const encodeConnectError = (error: string): Buffer => encode([[5, error]]);
/** For a ping or a close. */
export const encodeError = (error: string): Buffer => encode([[1, error]]);

/** Every response without an error or any other field. */
export const SUCCESS = NO_BYTES;

interface StanDelivery {
  readonly sequence: number;
  readonly data: Buffer;
  /** Nanoseconds since 1970, in decimal. */
  readonly time: string;
  readonly redeliveries: number;
}

export function encodeDelivery(
  channel: string,
  { sequence, data, time, redeliveries }: StanDelivery,
): Buffer {
  const writer = protobuf.Writer.create();
  writer.uint32(tagOf(1, VARINT)).uint64(sequence);
  writer.uint32(tagOf(2, DELIMITED)).string(channel);
  writer.uint32(tagOf(4, DELIMITED)).bytes(data);
  writer.uint32(tagOf(5, VARINT)).int64(time);
  if (redeliveries > 0)
    writer.uint32(tagOf(6, VARINT)).bool(true).uint32(tagOf(7, VARINT)).uint32(redeliveries);
  return asBuffer(writer.finish());
}

export function encode(
  fields: readonly (readonly [field: number, value: string | Buffer | number])[],
): Buffer {
  const writer = protobuf.Writer.create();
  for (const [field, value] of fields) {
    if (value === "" || value === 0) continue;
    if (typeof value === "number") writer.uint32(tagOf(field, VARINT)).int32(value);
    else if (typeof value === "string") writer.uint32(tagOf(field, DELIMITED)).string(value);
    else writer.uint32(tagOf(field, DELIMITED)).bytes(value);
  }
  return asBuffer(writer.finish());
}

function tagOf(field: number, type: number): number {
  return (field << 3) | type;
}

function asBuffer(bytes: Uint8Array): Buffer {
  return Buffer.isBuffer(bytes) ? bytes : Buffer.from(bytes.buffer, bytes.byteOffset, bytes.byteLength);
}
