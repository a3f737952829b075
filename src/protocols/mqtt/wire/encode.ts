// What the server sends. mqtt-packet makes the packets that go once in a while. PUBLISH and its acknowledgements
// are written straight into a connection's output, which also keeps user properties in their order.

import { type IConnackPacket, generate, writeToStream } from "mqtt-packet";
import { ByteWriter } from "../../../support/bytes.js";
import { putBytes, putText } from "../../../support/put.js";
import type { Output } from "../../connection/output.js";
import { FAILURE_MIN, Reason } from "../reasons.js";
import type { DeviceDelivery } from "../sessions/sessions.js";
import { Property, USER_PROPERTY, type Version } from "./decode.js";
import { PacketType } from "./framer.js";

// Otherwise its first packet makes a buffer for each of 65,536 numbers, and keeps them all.
writeToStream.cacheNumbers = false;

const FIELD_BYTES_MAX = 65_535;
/** A `ByteWriter` wants this much room for a count, however short the count is. */
const COUNT_ROOM_BYTES = 8;
const NO_BYTES = Buffer.alloc(0);

/** What the CONNACK of MQTT 3.1.1 says in place of a reason. Where it has no code, the connection just closes. */
const RETURN_CODES: ReadonlyMap<number, number> = new Map([
  [Reason.unsupportedProtocolVersion, 1],
  [Reason.clientIdentifierNotValid, 2],
  [Reason.unspecifiedError, 3],
  [Reason.serverUnavailable, 3],
  [Reason.serverBusy, 3],
  [Reason.serverShuttingDown, 3],
  [Reason.quotaExceeded, 3],
  [Reason.notAuthorized, 5],
]);

/** CONNACK and DISCONNECT each allow codes that the other does not. */
const CONNACK_STAND_INS: ReadonlyMap<number, number> = new Map([
  [Reason.serverShuttingDown, Reason.serverUnavailable],
  [Reason.keepAliveTimeout, Reason.unspecifiedError],
  [Reason.sessionTakenOver, Reason.unspecifiedError],
  [Reason.topicFilterInvalid, Reason.protocolError],
  [Reason.receiveMaximumExceeded, Reason.protocolError],
  [Reason.topicAliasInvalid, Reason.protocolError],
]);
const DISCONNECT_STAND_INS = new Map<number, number>([[Reason.serverUnavailable, Reason.serverBusy]]);

export const PINGRESP = generate({ cmd: "pingresp" });

export type ConnackProperties = NonNullable<IConnackPacket["properties"]>;

export function connack(version: Version, sessionPresent: boolean, properties: ConnackProperties): Buffer {
  const packet = { cmd: "connack", sessionPresent, returnCode: 0, reasonCode: 0, properties } as const;
  return generate(packet, { protocolVersion: version });
}

/** The last packet of a connection that the server ends. MQTT 3.1.1 often has none. */
export function closingPacket(
  version: Version,
  accepted: boolean,
  reason: number,
  reasonString: string | undefined,
): Buffer {
  const refusal = { cmd: "connack", sessionPresent: false } as const;
  if (version === 4) {
    const returnCode = accepted ? undefined : RETURN_CODES.get(reason);
    return returnCode === undefined ? NO_BYTES : generate({ ...refusal, returnCode });
  }
  const standIns = accepted ? DISCONNECT_STAND_INS : CONNACK_STAND_INS;
  const packet = accepted ? ({ cmd: "disconnect" } as const) : refusal;
  const reasonCode = standIns.get(reason) ?? reason;
  return generate({ ...packet, reasonCode, properties: { reasonString } }, { protocolVersion: version });
}

export function suback(version: Version, messageId: number, reasons: readonly number[]): Buffer {
  const granted = reasons.map((reason) => (version === 4 ? Math.min(reason, FAILURE_MIN) : reason));
  return generate({ cmd: "suback", messageId, granted }, { protocolVersion: version });
}

export function unsuback(version: Version, messageId: number, reasons: readonly number[]): Buffer {
  return generate({ cmd: "unsuback", messageId, granted: [...reasons] }, { protocolVersion: version });
}

/** PUBACK, PUBREC, PUBREL or PUBCOMP. Success is the reason that goes without saying. */
export function writeAcknowledgement(output: Output, type: number, packetId: number, reason: number): void {
  const out = output.reserve(5);
  out.byte((type << 4) | (type === PacketType.pubrel ? 2 : 0)).byte(reason === Reason.success ? 2 : 3);
  writeTwoBytes(out, packetId);
  if (reason !== Reason.success) out.byte(reason);
}

/** A PUBLISH that can be measured before it is written. */
export class PublishPacket {
  readonly #delivery: DeviceDelivery;
  readonly #topic: string;
  readonly #topicBytes: number;
  readonly #properties: Buffer | undefined;
  readonly #bodyBytes: number;

  /** The topic is empty if the alias is known to the device. An alias of 0 is none. */
  constructor(delivery: DeviceDelivery, version: Version, topic: string, alias: number) {
    this.#delivery = delivery;
    this.#topic = topic;
    this.#topicBytes = Buffer.byteLength(topic);
    const properties = (this.#properties = version === 5 ? encodeProperties(delivery, alias) : undefined);
    const propertyBytes = properties === undefined ? 0 : withLength(properties.length);
    const packetIdBytes = delivery.qos === 0 ? 0 : 2;
    this.#bodyBytes = 2 + this.#topicBytes + packetIdBytes + propertyBytes + delivery.payload.length;
  }

  /** A subject from NATS may be longer than any topic. */
  fits(packetBytesMax: number): boolean {
    return this.#topicBytes <= FIELD_BYTES_MAX && 1 + withLength(this.#bodyBytes) <= packetBytesMax;
  }

  writeTo(output: Output): void {
    const { qos, duplicate, retain, packetId, payload } = this.#delivery;
    const flags = (duplicate && qos > 0 ? 8 : 0) | (qos << 1) | (retain ? 1 : 0);
    const packetBytes = 1 + withLength(this.#bodyBytes) + COUNT_ROOM_BYTES;
    const out = output.reserve(packetBytes - payload.length, packetBytes);
    out.byte((PacketType.publish << 4) | flags).count(this.#bodyBytes);
    writeText(out, this.#topic, this.#topicBytes);
    if (qos > 0) writeTwoBytes(out, packetId);
    if (this.#properties !== undefined) out.bytes(this.#properties);
    if (out.length + payload.length <= out.buffer.length)
      out.length = putBytes(out.buffer, out.length, payload);
    else output.add(payload);
  }
}

function encodeProperties({ properties, subscriptionIds }: DeviceDelivery, alias: number): Buffer {
  const { payloadIsText, expirySeconds, contentType, responseTopic, correlationData, user = [] } = properties;
  const out = new ByteWriter(32);
  if (alias !== 0) writeTwoBytes(out.byte(Property.topicAlias.id), alias);
  for (const id of subscriptionIds) out.byte(Property.subscriptionId.id).count(id);
  if (payloadIsText !== undefined) out.byte(Property.payloadIsText.id).byte(payloadIsText ? 1 : 0);
  if (expirySeconds !== undefined) {
    const at = out.byte(Property.expirySeconds.id).skip(4);
    out.buffer.writeUInt32BE(expirySeconds, at);
  }
  if (contentType !== undefined) writeText(out.byte(Property.contentType.id), contentType);
  if (responseTopic !== undefined) writeText(out.byte(Property.responseTopic.id), responseTopic);
  if (correlationData !== undefined) {
    writeTwoBytes(out.byte(Property.correlationData.id), correlationData.length).raw(correlationData);
  }
  for (const [name, value] of user) writeText(writeText(out.byte(USER_PROPERTY), name), value);
  return out.view();
}

function writeTwoBytes(out: ByteWriter, value: number): ByteWriter {
  return out.byte(value >> 8).byte(value & 255);
}

function writeText(out: ByteWriter, text: string, textBytes = Buffer.byteLength(text)): ByteWriter {
  const at = writeTwoBytes(out, textBytes).skip(textBytes);
  putText(out.buffer, at, text);
  return out;
}

/** So many bytes, and the variable-length integer that counts them. */
function withLength(bytes: number): number {
  return bytes + (bytes < 2 ** 7 ? 1 : bytes < 2 ** 14 ? 2 : bytes < 2 ** 21 ? 3 : 4);
}

/** A longer topic is always sent in full, which bounds what a connection remembers. */
const ALIASED_TOPIC_LENGTH_MAX = 1024;

/** The first topics that a device is sent keep their aliases: replacing them would thrash under a wildcard. */
export class OutboundAliases {
  readonly #aliasesMax: number;
  readonly #aliases = new Map<string, number>();

  constructor(aliasesMax: number) {
    this.#aliasesMax = aliasesMax;
  }

  /** The packet must then be sent. Undefined if there is no alias for it, or no room for one. */
  abbreviate(delivery: DeviceDelivery, packetBytesMax: number): PublishPacket | undefined {
    const { topic } = delivery;
    const known = this.#aliases.get(topic);
    const isFull = this.#aliases.size >= this.#aliasesMax;
    if (known === undefined && (isFull || topic.length > ALIASED_TOPIC_LENGTH_MAX)) return undefined;
    const alias = known ?? this.#aliases.size + 1;
    const packet = new PublishPacket(delivery, 5, known === undefined ? topic : "", alias);
    if (!packet.fits(packetBytesMax)) return undefined;
    if (known === undefined) this.#aliases.set(topic, alias);
    return packet;
  }
}
