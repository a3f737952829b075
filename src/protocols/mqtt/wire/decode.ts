// What clients send. Every function throws `Violation`.
//
// mqtt-packet decodes the packets that come once in a while, and checks their flags. It lets ill-formed text,
// bad properties and trailing bytes through, so their layout is walked first. PUBLISH and its acknowledgements
// are read in place, since they come with every message.

import { type IConnectPacket, type Packet, parser } from "mqtt-packet";
import { Reason, Violation, malformed, protocolError } from "../reasons.js";
import {
  type ConnectRequest,
  type LastWill,
  NEVER_EXPIRES,
  type Qos,
  type SubscribeRequest,
} from "../sessions/sessions.js";
import { parseFilter } from "../sessions/topics.js";
import { type Fields, checkFilter, checkTopic, quote } from "./fields.js";
import { PacketType } from "./framer.js";
import { NO_PROPERTIES, type ReadProperties, readProperties } from "./properties.js";

export type Version = ConnectRequest["version"];

const ConnectFlag = { will: 0x04, willQos: 0x18, password: 0x40, username: 0x80 } as const;
const PublishFlag = { retain: 0x01, duplicate: 0x08 } as const;
const RECEIVE_MAXIMUM_DEFAULT = 65_535;
const PUBLISH_REASONS = [0x00, 0x10, 0x80, 0x83, 0x87, 0x90, 0x91, 0x97, 0x99];
const RELEASE_REASONS = [0x00, 0x92];

/** The client id may be empty. */
export interface ConnectPacket extends Omit<ConnectRequest, "will" | "silenceMsMax"> {
  readonly will: LastWill | undefined;
  readonly user: string | undefined;
  readonly password: string | undefined;
  readonly keepAliveSeconds: number;
  readonly packetBytesMax: number;
  readonly topicAliasesMax: number;
}

interface DecodedPublish {
  readonly packetId: number;
  /** Empty when an alias stands for it. */
  topic: string;
  readonly payload: Buffer;
  readonly qos: Qos;
  readonly retain: boolean;
  readonly properties: Readonly<ReadProperties>;
}

/** The start of CONNECT, which says in what version to refuse the rest. */
export function readVersion(fields: Fields): Version {
  const name = fields.text();
  if (name !== "MQTT" && name !== "MQIsdp") throw malformed(`${quote(name)} is not the protocol's name`);
  const level = fields.byte();
  if (name === "MQTT" && (level === 4 || level === 5)) return level;
  throw new Violation(Reason.unsupportedProtocolVersion, `level ${level} is neither MQTT 3.1.1 nor 5`);
}

/** Goes on from `readVersion`. */
export function readConnect(packet: Buffer, fields: Fields, version: Version): ConnectPacket {
  const { properties, willProperties } = walkConnect(fields, version);
  const {
    clientId,
    clean = false,
    keepalive = 0,
    will,
    username,
    password,
  } = decode(packet, "connect", version);
  if (properties.authenticationMethod !== undefined) {
    const method = quote(properties.authenticationMethod);
    throw new Violation(Reason.badAuthenticationMethod, `there is no authentication method ${method}`);
  }
  if (properties.authenticationData !== undefined) throw protocolError("authentication data has no method");
  return {
    version,
    clientId,
    cleanStart: clean,
    expirySeconds: version === 4 && !clean ? NEVER_EXPIRES : (properties.sessionExpirySeconds ?? 0),
    receiveMaximum: properties.receiveMaximum ?? RECEIVE_MAXIMUM_DEFAULT,
    will: will && toWill(will, willProperties),
    user: username,
    password: password?.toString(),
    keepAliveSeconds: keepalive,
    packetBytesMax: properties.packetBytesMax ?? Infinity,
    topicAliasesMax: properties.topicAliasMaximum ?? 0,
  };
}

export function readPublish(firstByte: number, fields: Fields, version: Version): DecodedPublish {
  const qos = (firstByte >> 1) & 3;
  if (qos !== 0 && qos !== 1 && qos !== 2) throw malformed("a PUBLISH has QoS 3");
  if (qos === 0 && firstByte & PublishFlag.duplicate) throw malformed("a PUBLISH at QoS 0 has the DUP flag");
  const topic = fields.text();
  const packetId = qos === 0 ? 0 : fields.packetId();
  const properties = version === 5 ? readProperties(fields, "PUBLISH") : NO_PROPERTIES;
  if (topic !== "") checkTopic(topic);
  else if (properties.topicAlias === undefined) throw protocolError("a PUBLISH has no topic");
  const payload = fields.bytes.subarray(fields.at, fields.end);
  return { packetId, topic, payload, qos, retain: (firstByte & PublishFlag.retain) !== 0, properties };
}

/** What follows the packet id in PUBACK, PUBREC, PUBREL or PUBCOMP. Gives the reason code. */
export function readAcknowledgement(type: number, fields: Fields, version: Version): number {
  const reason = version === 5 && !fields.done ? fields.byte() : Reason.success;
  if (version === 5 && !fields.done) readProperties(fields, "an acknowledgement");
  fields.finish();
  const allowed = type <= PacketType.pubrec ? PUBLISH_REASONS : RELEASE_REASONS;
  if (!allowed.includes(reason)) throw protocolError(`an acknowledgement has the reason code ${reason}`);
  return reason;
}

/** Goes on from the packet id. */
export function readSubscribe(packet: Buffer, fields: Fields, version: Version): SubscribeRequest[] {
  const { subscriptionId = 0 } = version === 5 ? readProperties(fields, "SUBSCRIBE") : NO_PROPERTIES;
  walkFilters(fields, 1);
  return decode(packet, "subscribe", version).subscriptions.map(({ topic, qos, nl, rap, rh }) => {
    if (nl && parseFilter(topic).share !== undefined) throw protocolError("a shared filter has No Local");
    return {
      filter: topic,
      qos,
      noLocal: nl ?? false,
      retainAsPublished: rap ?? false,
      retainHandling: rh === 1 || rh === 2 ? rh : 0,
      id: subscriptionId,
    };
  });
}

/** Goes on from the packet id. */
export function readUnsubscribe(packet: Buffer, fields: Fields, version: Version): string[] {
  if (version === 5) readProperties(fields, "UNSUBSCRIBE");
  walkFilters(fields, 0);
  return decode(packet, "unsubscribe", version).unsubscriptions;
}

export function readDisconnect(
  packet: Buffer,
  fields: Fields,
  version: Version,
): { readonly sendWill: boolean; readonly expirySeconds: number | undefined } {
  if (version === 5 && !fields.done) fields.byte();
  const properties = version === 5 && !fields.done ? readProperties(fields, "DISCONNECT") : NO_PROPERTIES;
  fields.finish();
  const { reasonCode = Reason.success } = decode(packet, "disconnect", version);
  return { sendWill: reasonCode !== Reason.success, expirySeconds: properties.sessionExpirySeconds };
}

function walkConnect(
  fields: Fields,
  version: Version,
): Record<"properties" | "willProperties", Readonly<ReadProperties>> {
  const flags = fields.byte();
  if ((flags & ConnectFlag.willQos) === ConnectFlag.willQos) throw malformed("a will has QoS 3");
  if (version === 4 && flags & ConnectFlag.password && !(flags & ConnectFlag.username)) {
    throw malformed("a password has no user name");
  }
  fields.twoBytes();
  const properties = version === 5 ? readProperties(fields, "CONNECT") : NO_PROPERTIES;
  fields.text();
  let willProperties = NO_PROPERTIES;
  if (flags & ConnectFlag.will) {
    if (version === 5) willProperties = readProperties(fields, "a will");
    checkTopic(fields.text());
    fields.binary();
  }
  if (flags & ConnectFlag.username) fields.text();
  if (flags & ConnectFlag.password) fields.binary();
  fields.finish();
  return { properties, willProperties };
}

function walkFilters(fields: Fields, optionBytes: number): void {
  if (fields.done) throw protocolError("a request names no filter");
  while (!fields.done) {
    checkFilter(fields.text());
    fields.skip(optionBytes);
  }
}

function toWill(will: NonNullable<IConnectPacket["will"]>, properties: Readonly<ReadProperties>): LastWill {
  const { topic, payload, qos = 0, retain = false } = will;
  const delaySeconds = properties.willDelaySeconds ?? 0;
  return { topic, payload: Buffer.from(payload), qos, retain, properties, delaySeconds };
}

/** A parser for each packet, so that a connection carries none. */
function decode<Name extends Packet["cmd"]>(
  bytes: Buffer,
  name: Name,
  protocolVersion: Version,
): Extract<Packet, { cmd: Name }> {
  const packets: Packet[] = [];
  parser({ protocolVersion })
    .on("packet", (packet) => packets.push(packet))
    .on("error", (error: Error) => {
      throw malformed(error.message);
    })
    .parse(bytes);
  const packet = packets.find((each): each is Extract<Packet, { cmd: Name }> => each.cmd === name);
  if (packet === undefined) throw malformed(`a ${name.toUpperCase()} cannot be read`);
  return packet;
}

/** The aliases that a device has given to topics. They last as long as its connection. */
export class InboundAliases {
  readonly #topics = new Map<number, string>();

  constructor(private readonly aliasesMax: number) {}

  /** A topic sets the alias, and an empty one is looked up. Throws `Violation`. */
  resolve(alias: number, topic: string): string {
    if (alias === 0 || alias > this.aliasesMax) {
      const text = `topic alias ${alias} is not from 1 to the max_topic_aliases of ${this.aliasesMax}`;
      throw new Violation(Reason.topicAliasInvalid, text, "topicAliases");
    }
    if (topic !== "") this.#topics.set(alias, topic);
    const known = this.#topics.get(alias);
    if (known === undefined) throw protocolError(`topic alias ${alias} was never set`);
    return known;
  }
}
