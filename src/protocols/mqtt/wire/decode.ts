// What clients send. Every function throws `Violation`.
//
// Packets are read in place. mqtt-packet's parser lets ill-formed text, bad properties and trailing bytes through, and
// gathers properties in an object, which loses the order of user properties.

import { FAILURE_MIN, Reason, Violation, malformed, protocolError } from "../reasons.js";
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

export type Version = ConnectRequest["version"];

const ConnectFlag = {
  reserved: 0x01,
  cleanStart: 0x02,
  will: 0x04,
  willRetain: 0x20,
  password: 0x40,
  username: 0x80,
} as const;
const SubscribeFlag = { noLocal: 0x04, retainAsPublished: 0x08 } as const;
const PublishFlag = { retain: 0x01, duplicate: 0x08 } as const;
const RECEIVE_MAXIMUM_DEFAULT = 65_535;
const PUBLISH_REASONS = [0x00, 0x10, 0x80, 0x83, 0x87, 0x90, 0x91, 0x97, 0x99];
const RELEASE_REASONS = [0x00, 0x92];
/** Among the failures up to 0xA2, these are the codes that DISCONNECT may not have. */
const NOT_DISCONNECT_REASONS = [0x84, 0x85, 0x86, 0x88, 0x8a, 0x8c, 0x91, 0x92];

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
export function readConnect(fields: Fields, version: Version): ConnectPacket {
  const flags = fields.byte();
  const cleanStart = (flags & ConnectFlag.cleanStart) !== 0;
  if (flags & ConnectFlag.reserved) throw malformed("CONNECT has the reserved flag");
  if (version === 4 && flags & ConnectFlag.password && !(flags & ConnectFlag.username))
    throw malformed("a password has no user name");
  const keepAliveSeconds = fields.twoBytes();
  const properties = readProperties(fields, version, "CONNECT");
  const clientId = fields.text();
  const will = readLastWill(flags, fields, version);
  const user = flags & ConnectFlag.username ? fields.text() : undefined;
  const password = flags & ConnectFlag.password ? fields.binary().toString() : undefined;
  fields.finish();
  if (properties.authenticationMethod !== undefined) {
    const method = quote(properties.authenticationMethod);
    throw new Violation(Reason.badAuthenticationMethod, `there is no authentication method ${method}`);
  }
  if (properties.authenticationData !== undefined) throw protocolError("authentication data has no method");
  return {
    version,
    clientId,
    cleanStart,
    expirySeconds: version === 4 && !cleanStart ? NEVER_EXPIRES : (properties.sessionExpirySeconds ?? 0),
    receiveMaximum: properties.receiveMaximum ?? RECEIVE_MAXIMUM_DEFAULT,
    will,
    user,
    password,
    keepAliveSeconds,
    packetBytesMax: properties.packetBytesMax ?? Infinity,
    topicAliasesMax: properties.topicAliasMaximum ?? 0,
  };
}

/** A device mostly keeps to one topic, so its `lastTopic` is neither decoded nor checked again. */
export function readPublish(
  firstByte: number,
  fields: Fields,
  version: Version,
  lastTopic = "",
): DecodedPublish {
  const qos = levelIn(firstByte >> 1, "a PUBLISH has QoS 3");
  if (qos === 0 && firstByte & PublishFlag.duplicate) throw malformed("a PUBLISH at QoS 0 has the DUP flag");
  const topic = fields.text(lastTopic);
  const packetId = qos === 0 ? 0 : fields.packetId();
  const properties = readProperties(fields, version, "PUBLISH");
  if (topic === "" && properties.topicAlias === undefined) throw protocolError("a PUBLISH has no topic");
  if (topic !== "" && topic !== lastTopic) checkTopic(topic);
  const payload = fields.bytes.subarray(fields.at, fields.end);
  return { packetId, topic, payload, qos, retain: (firstByte & PublishFlag.retain) !== 0, properties };
}

/** What follows the packet id in PUBACK, PUBREC, PUBREL or PUBCOMP. Gives the reason code. */
export function readAcknowledgement(type: number, fields: Fields, version: Version): number {
  const reason = version === 5 && !fields.done ? fields.byte() : Reason.success;
  if (!fields.done) readProperties(fields, version, "an acknowledgement");
  fields.finish();
  const allowed = type <= PacketType.pubrec ? PUBLISH_REASONS : RELEASE_REASONS;
  if (!allowed.includes(reason)) throw protocolError(`an acknowledgement has the reason code ${reason}`);
  return reason;
}

/** Goes on from the packet id. */
export function readSubscribe(fields: Fields, version: Version): SubscribeRequest[] {
  const { subscriptionId: id = 0 } = readProperties(fields, version, "SUBSCRIBE");
  return readFilters(fields, (filter) => {
    const options = fields.byte();
    const noLocal = (options & SubscribeFlag.noLocal) !== 0;
    if (options >> (version === 5 ? 6 : 2) !== 0) throw malformed("a subscription has reserved bits");
    if (noLocal && parseFilter(filter).share !== undefined)
      throw protocolError("a shared filter has No Local");
    const qos = levelIn(options, "a subscription has QoS 3");
    const retainHandling = levelIn(options >> 4, "a subscription has Retain Handling 3");
    const retainAsPublished = (options & SubscribeFlag.retainAsPublished) !== 0;
    return { filter, qos, noLocal, retainAsPublished, retainHandling, id };
  });
}

/** Goes on from the packet id. */
export function readUnsubscribe(fields: Fields, version: Version): string[] {
  readProperties(fields, version, "UNSUBSCRIBE");
  return readFilters(fields, (filter) => filter);
}

export function readDisconnect(
  fields: Fields,
  version: Version,
): { sendWill: boolean; expirySeconds: number | undefined } {
  const reason = version === 5 && !fields.done ? fields.byte() : Reason.success;
  const properties = fields.done ? NO_PROPERTIES : readProperties(fields, version, "DISCONNECT");
  fields.finish();
  const isFailure = reason >= FAILURE_MIN && reason <= 0xa2 && !NOT_DISCONNECT_REASONS.includes(reason);
  if (reason !== Reason.success && reason !== Reason.disconnectWithWill && !isFailure)
    throw malformed(`DISCONNECT has the reason code ${reason}`);
  return { sendWill: reason !== Reason.success, expirySeconds: properties.sessionExpirySeconds };
}

function readLastWill(flags: number, fields: Fields, version: Version): LastWill | undefined {
  const qos = levelIn(flags >> 3, "a will has QoS 3");
  const retain = (flags & ConnectFlag.willRetain) !== 0;
  if (!(flags & ConnectFlag.will)) {
    if (qos > 0 || retain) throw malformed("CONNECT has a will's flags and no will");
    return undefined;
  }
  const properties = readProperties(fields, version, "a will");
  const delaySeconds = properties.willDelaySeconds ?? 0;
  const topic = checkTopic(fields.text());
  return { topic, payload: fields.binary(), qos, retain, properties, delaySeconds };
}

function readFilters<Item>(fields: Fields, read: (filter: string) => Item): Item[] {
  if (fields.done) throw protocolError("a request names no filter");
  const items: Item[] = [];
  while (!fields.done) items.push(read(checkFilter(fields.text())));
  return items;
}

/** The lowest two bits, which may not both be set. */
function levelIn(bits: number, complaint: string): 0 | 1 | 2 {
  const level = bits & 3;
  if (level !== 0 && level !== 1 && level !== 2) throw malformed(complaint);
  return level;
}

/** The aliases that a device has given to topics. They last as long as its connection. */
export class InboundAliases {
  readonly #aliasesMax: number;
  readonly #keep: (bytes: number) => boolean;
  readonly #topics = new Map<number, string>();

  /** `keep` is asked for the memory by which the topics grow. */
  constructor(aliasesMax: number, keep: (bytes: number) => boolean) {
    this.#aliasesMax = aliasesMax;
    this.#keep = keep;
  }

  /** A topic sets the alias, and an empty one is looked up. Throws `Violation`. */
  resolve(alias: number, topic: string): string {
    if (alias === 0 || alias > this.#aliasesMax) {
      const text = `topic alias ${alias} is not from 1 to the max_topic_aliases of ${this.#aliasesMax}`;
      throw new Violation(Reason.topicAliasInvalid, text, "topicAliases");
    }
    const known = this.#topics.get(alias) ?? "";
    if (topic === "") {
      if (known === "") throw protocolError(`topic alias ${alias} was never set`);
      return known;
    }
    // A character may take two bytes.
    if (!this.#keep(2 * (topic.length - known.length)))
      throw new Violation(
        Reason.quotaExceeded,
        "the server has no memory for its topic aliases",
        "topicAliases",
      );
    this.#topics.set(alias, topic);
    return topic;
  }
}

type Place =
  "CONNECT" | "a will" | "PUBLISH" | "an acknowledgement" | "SUBSCRIBE" | "UNSUBSCRIBE" | "DISCONNECT";
type Read<Value> = (block: Fields, id: number) => Value;

const utf8: Read<string> = (block) => block.text();
const topicName: Read<string> = (block) => checkTopic(block.text());
const binary: Read<Buffer> = (block) => block.binary();
const twoBytes: Read<number> = (block) => block.twoBytes();
const fourBytes: Read<number> = (block) => block.fourBytes();
const variableInteger: Read<number> = (block) => block.variableInteger();

function flag(block: Fields, id: number): boolean {
  const value = block.byte();
  if (value > 1) throw protocolError(`property ${id} is neither 0 nor 1`);
  return value === 1;
}

function nonZero(read: Read<number>): Read<number> {
  return (block, id) => {
    const value = read(block, id);
    if (value === 0) throw protocolError(`property ${id} is 0`);
    return value;
  };
}

function property<Value>(id: number, read: Read<Value>, ...places: Place[]) {
  return { id, read, places };
}

/** A user property may be in any place, any number of times. */
export const USER_PROPERTY = 0x26;

/** The others that a client may send, and where. A message's have the names that sessions know them by. */
export const Property = {
  payloadIsText: property(0x01, flag, "PUBLISH", "a will"),
  expirySeconds: property(0x02, fourBytes, "PUBLISH", "a will"),
  contentType: property(0x03, utf8, "PUBLISH", "a will"),
  responseTopic: property(0x08, topicName, "PUBLISH", "a will"),
  correlationData: property(0x09, binary, "PUBLISH", "a will"),
  subscriptionId: property(0x0b, nonZero(variableInteger), "SUBSCRIBE"),
  sessionExpirySeconds: property(0x11, fourBytes, "CONNECT", "DISCONNECT"),
  authenticationMethod: property(0x15, utf8, "CONNECT"),
  authenticationData: property(0x16, binary, "CONNECT"),
  requestProblemInformation: property(0x17, flag, "CONNECT"),
  willDelaySeconds: property(0x18, fourBytes, "a will"),
  requestResponseInformation: property(0x19, flag, "CONNECT"),
  serverReference: property(0x1c, utf8, "DISCONNECT"),
  reasonString: property(0x1f, utf8, "an acknowledgement", "DISCONNECT"),
  receiveMaximum: property(0x21, nonZero(twoBytes), "CONNECT"),
  topicAliasMaximum: property(0x22, twoBytes, "CONNECT"),
  topicAlias: property(0x23, twoBytes, "PUBLISH"),
  packetBytesMax: property(0x27, nonZero(fourBytes), "CONNECT"),
};

type ReadProperties = { [Name in keyof typeof Property]?: ReturnType<(typeof Property)[Name]["read"]> } & {
  user?: [name: string, value: string][];
};

const PROPERTIES_BY_ID = new Map(Object.entries(Property).map(([name, row]) => [row.id, { name, ...row }]));
const NO_PROPERTIES: Readonly<ReadProperties> = Object.freeze({});

/** MQTT 3.1.1 has none, and no length of them either. */
function readProperties(fields: Fields, version: Version, place: Place): Readonly<ReadProperties> {
  const length = version === 5 ? fields.variableInteger() : 0;
  if (length === 0) return NO_PROPERTIES;
  const block = fields.take(length);
  const properties: ReadProperties & Record<string, unknown> = {};
  while (!block.done) {
    const id = block.variableInteger();
    if (id === USER_PROPERTY) {
      (properties.user ??= []).push([block.text(), block.text()]);
      continue;
    }
    const row = PROPERTIES_BY_ID.get(id);
    if (!row?.places.includes(place)) {
      const isTheServers = id === Property.subscriptionId.id && place === "PUBLISH";
      throw (isTheServers ? protocolError : malformed)(`property ${id} has no place in ${place}`);
    }
    if (row.name in properties) throw protocolError(`property ${id} is repeated in ${place}`);
    properties[row.name] = row.read(block, id);
  }
  return properties;
}
