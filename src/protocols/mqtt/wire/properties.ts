// The properties of MQTT 5. mqtt-packet gathers them in an object, which loses the order of user properties
// and cannot show every repeat, so they are read here.

import { malformed, protocolError } from "../reasons.js";
import { type Fields, checkTopic } from "./fields.js";

export const Property = {
  payloadFormat: 0x01,
  messageExpiry: 0x02,
  contentType: 0x03,
  responseTopic: 0x08,
  correlationData: 0x09,
  subscriptionId: 0x0b,
  sessionExpiry: 0x11,
  authenticationMethod: 0x15,
  authenticationData: 0x16,
  requestProblemInformation: 0x17,
  willDelay: 0x18,
  requestResponseInformation: 0x19,
  serverReference: 0x1c,
  reasonString: 0x1f,
  receiveMaximum: 0x21,
  topicAliasMaximum: 0x22,
  topicAlias: 0x23,
  user: 0x26,
  maximumPacketSize: 0x27,
} as const;

const OF_A_MESSAGE = [
  Property.payloadFormat,
  Property.messageExpiry,
  Property.contentType,
  Property.responseTopic,
  Property.correlationData,
];

/** What a client may put in each place, besides user properties. */
const ALLOWED: Readonly<Record<Place, readonly number[]>> = {
  CONNECT: [
    Property.sessionExpiry,
    Property.authenticationMethod,
    Property.authenticationData,
    Property.requestProblemInformation,
    Property.requestResponseInformation,
    Property.receiveMaximum,
    Property.topicAliasMaximum,
    Property.maximumPacketSize,
  ],
  "a will": [...OF_A_MESSAGE, Property.willDelay],
  PUBLISH: [...OF_A_MESSAGE, Property.topicAlias],
  "an acknowledgement": [Property.reasonString],
  SUBSCRIBE: [Property.subscriptionId],
  UNSUBSCRIBE: [],
  DISCONNECT: [Property.sessionExpiry, Property.reasonString, Property.serverReference],
};

type Place =
  "CONNECT" | "a will" | "PUBLISH" | "an acknowledgement" | "SUBSCRIBE" | "UNSUBSCRIBE" | "DISCONNECT";

/** Those that the server acts on. A message's have the names that sessions know them by. */
export interface ReadProperties {
  payloadIsText?: boolean;
  expirySeconds?: number;
  contentType?: string;
  responseTopic?: string;
  correlationData?: Buffer;
  user?: [name: string, value: string][];
  subscriptionId?: number;
  sessionExpirySeconds?: number;
  authenticationMethod?: string;
  authenticationData?: Buffer;
  willDelaySeconds?: number;
  receiveMaximum?: number;
  topicAliasMaximum?: number;
  topicAlias?: number;
  packetBytesMax?: number;
}

export const NO_PROPERTIES: Readonly<ReadProperties> = Object.freeze({});

/** Throws `Violation`. */
export function readProperties(fields: Fields, place: Place): Readonly<ReadProperties> {
  const length = fields.variableInteger();
  if (length === 0) return NO_PROPERTIES;
  const block = fields.take(length);
  const properties: ReadProperties = {};
  const seen: number[] = [];
  while (!block.done) {
    const id = block.variableInteger();
    if (id === Property.user) {
      (properties.user ??= []).push([block.text(), block.text()]);
      continue;
    }
    if (!ALLOWED[place].includes(id)) throw misplaced(id, place);
    if (seen.includes(id)) throw protocolError(`property ${id} is repeated in ${place}`);
    seen.push(id);
    readValue(block, id, properties);
  }
  return properties;
}

function misplaced(id: number, place: Place): Error {
  const isTheServers = id === Property.subscriptionId && place === "PUBLISH";
  return (isTheServers ? protocolError : malformed)(`property ${id} has no place in ${place}`);
}

function readValue(block: Fields, id: number, into: ReadProperties): unknown {
  switch (id) {
    case Property.payloadFormat:
      return (into.payloadIsText = readFlag(block, id));
    case Property.messageExpiry:
      return (into.expirySeconds = block.fourBytes());
    case Property.contentType:
      return (into.contentType = block.text());
    case Property.responseTopic:
      return (into.responseTopic = checkTopic(block.text()));
    case Property.correlationData:
      return (into.correlationData = block.binary());
    case Property.subscriptionId:
      return (into.subscriptionId = nonZero(block.variableInteger(), id));
    case Property.sessionExpiry:
      return (into.sessionExpirySeconds = block.fourBytes());
    case Property.authenticationMethod:
      return (into.authenticationMethod = block.text());
    case Property.authenticationData:
      return (into.authenticationData = block.binary());
    case Property.willDelay:
      return (into.willDelaySeconds = block.fourBytes());
    case Property.receiveMaximum:
      return (into.receiveMaximum = nonZero(block.twoBytes(), id));
    case Property.topicAliasMaximum:
      return (into.topicAliasMaximum = block.twoBytes());
    case Property.topicAlias:
      return (into.topicAlias = block.twoBytes());
    case Property.maximumPacketSize:
      return (into.packetBytesMax = nonZero(block.fourBytes(), id));
    case Property.requestProblemInformation:
    case Property.requestResponseInformation:
      return readFlag(block, id);
    default:
      return block.text();
  }
}

function readFlag(block: Fields, id: number): boolean {
  const value = block.byte();
  if (value > 1) throw protocolError(`property ${id} is neither 0 nor 1`);
  return value === 1;
}

function nonZero(value: number, id: number): number {
  if (value === 0) throw protocolError(`property ${id} is 0`);
  return value;
}
