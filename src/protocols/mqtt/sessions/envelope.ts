// An MQTT message in the form of a NATS one, which is also how it is stored. User properties are headers under
// their own names; the other properties, and any user property that a header cannot hold, go under `Nmqtt-`.
import type { Message } from "../../../routing/message.js";
import { REQUESTER_HEADER } from "../../../routing/publish-rights.js";
import { isReservedReply } from "../../../routing/reserved.js";
import {
  HEADER_BYTES_MAX,
  LENGTHS_BYTES,
  putLengths,
  Row,
  SUBJECT_BYTES_MAX,
} from "../../../store/segments/record.js";
import { headerOf } from "../../../support/headers.js";
import { putBytes, putText } from "../../../support/put.js";
import { spellsAscii } from "../../../support/text-cache.js";
import type { Properties, Publication } from "./sessions.js";
import { keyIsSubject, topicToKey } from "./topics.js";

const OPENING = "NATS/1.0\r\n";
const OWN_PREFIX = "Nmqtt-";
const QOS = "Nmqtt-Pub";
const RETAIN = "Nmqtt-Retain";
const TEXT = "Nmqtt-Text";
const EXPIRY = "Nmqtt-Expiry";
const CONTENT_TYPE = "Nmqtt-Content-Type";
const RESPONSE_TOPIC = "Nmqtt-Response-Topic";
const CORRELATION_DATA = "Nmqtt-Correlation-Data";
const USER = "Nmqtt-User";

const DIGIT_ZERO = 0x30;
const HEADER_NAME = /^[!-9;-~]+$/;
const BREAKS_A_HEADER = /[\r\n]|^\s|\s$/;
const NEEDS_ESCAPE = /[%=\r\n]|^\s|\s$/g;
const EXPIRY_SECONDS = /^\d{1,10}$/;
const EXPIRY_SECONDS_MAX = 0xffff_ffff;
/** Of a string or of binary data in an MQTT packet. */
const FIELD_BYTES_MAX = 0xffff;
const NOT_A_TOPIC = /^$|[+#]/;
const PLAIN_BLOCKS = [0, 1, 2].map((qos) => Buffer.from(`${OPENING}${QOS}:${qos}\r\n\r\n`));
const NO_HEADERS: MessageHeaders = { retain: false, properties: {} };

/** What a message's headers say. */
interface MessageHeaders {
  readonly retain: boolean;
  readonly properties: Properties;
}

const row = new Row();

/** As it lies in a segment. Undefined if its topic or its properties are too long for that. */
export function encodePublication(publication: Publication): Buffer | undefined {
  const { payload, qos } = publication;
  const key = topicToKey(publication.topic);
  const keyBytes = Buffer.byteLength(key);
  const lines = linesOf(publication);
  const headers = lines === "" ? PLAIN_BLOCKS[qos]! : Buffer.from(`${OPENING}${QOS}:${qos}\r\n${lines}\r\n`);
  if (keyBytes > SUBJECT_BYTES_MAX || headers.length > HEADER_BYTES_MAX) return undefined;
  const encoded = Buffer.allocUnsafe(LENGTHS_BYTES + keyBytes + headers.length + payload.length);
  putLengths(encoded, 0, keyBytes, headers.length, payload.length);
  putBytes(encoded, putBytes(encoded, putText(encoded, LENGTHS_BYTES, key), headers), payload);
  return encoded;
}

/** Undefined if its topic has no subject. */
export function toNats(encoded: Buffer, origin: Message["origin"]): Message | undefined {
  row.readMessage(encoded, 0);
  const { subject, start, end, headerBytes } = row.toMessage();
  return keyIsSubject(subject)
    ? { subject, reply: "", bytes: encoded, start, end, headerBytes, origin }
    : undefined;
}

/**
 * A device's publish as it leaves its site, which only the router takes it from. nats-server gives one that claims a higher
 * QoS to no subscriber at QoS 1 or 2, since it expects that to come from its store. Any other message stays as it is.
 */
export function atQos0(message: Message): Message {
  const { bytes, start, end, headerBytes } = message;
  const [nameAt, valueAt] = [start + OPENING.length, start + OPENING.length + QOS.length + 1];
  if (headerBytes < PLAIN_BLOCKS[0]!.length || !spellsAscii(bytes, nameAt, valueAt, `${QOS}:`))
    return message;
  if (bytes[valueAt] !== DIGIT_ZERO + 1 && bytes[valueAt] !== DIGIT_ZERO + 2) return message;
  // A stored message that a stream sends must arrive as it was stored.
  if (message.reply !== "" || headerOf(message, "Nats-Stream") !== undefined) return message;
  const copy = Buffer.from(bytes.subarray(start, end));
  copy[valueAt - start] = DIGIT_ZERO;
  return { ...message, bytes: copy, start: 0, end: copy.length };
}

export function decodePublication(encoded: Buffer): {
  readonly key: string;
  readonly properties: Properties;
} {
  row.readMessage(encoded, 0);
  const { properties } = readHeaders(encoded, row.subjectEnd, row.headerBytes);
  return { key: encoded.toString("utf8", row.subjectStart, row.subjectEnd), properties };
}

/** A NATS client may have written them, so whatever an MQTT packet could not carry is left out. */
export function readHeaders(bytes: Buffer, start: number, headerBytes: number): MessageHeaders {
  if (headerBytes === 0) return NO_HEADERS;
  const qosAt = start + OPENING.length;
  if (headerBytes === PLAIN_BLOCKS[0]!.length && spellsAscii(bytes, qosAt, qosAt + QOS.length, QOS))
    return NO_HEADERS;
  const block = bytes.toString("utf8", start, start + headerBytes);
  const own = new Map<string, string>();
  const user: [string, string][] = [];
  for (const line of block.split("\r\n").slice(1)) {
    const colon = line.indexOf(":");
    if (colon < 1 || !fitsAPacket(line)) continue;
    const [name, value] = [line.slice(0, colon), line.slice(colon + 1).trim()];
    const equals = value.indexOf("=");
    if (name === USER && equals >= 0)
      user.push([unescape(value.slice(0, equals)), unescape(value.slice(equals + 1))]);
    else if (name.startsWith(OWN_PREFIX)) own.set(name, unescape(value));
    else user.push([name, value]);
  }
  return { retain: own.has(RETAIN), properties: propertiesOf(own, user) };
}

export function fitsAPacket(text: string): boolean {
  return (
    !text.includes("\0") && (text.length <= FIELD_BYTES_MAX / 3 || Buffer.byteLength(text) <= FIELD_BYTES_MAX)
  );
}

function propertiesOf(own: ReadonlyMap<string, string>, user: [string, string][]): Properties {
  const expiry = own.get(EXPIRY) ?? "";
  const correlation = own.get(CORRELATION_DATA);
  const responseTopic = own.get(RESPONSE_TOPIC) ?? "";
  const isFit = !NOT_A_TOPIC.test(responseTopic) && !isReservedReply(topicToKey(responseTopic));
  return {
    payloadIsText: own.has(TEXT) ? own.get(TEXT) === "1" : undefined,
    expirySeconds: EXPIRY_SECONDS.test(expiry) ? Math.min(Number(expiry), EXPIRY_SECONDS_MAX) : undefined,
    contentType: own.get(CONTENT_TYPE),
    responseTopic: isFit ? responseTopic : undefined,
    requester: own.get(REQUESTER_HEADER),
    correlationData: correlation === undefined ? undefined : Buffer.from(correlation, "base64"),
    user: user.length > 0 ? user : undefined,
  };
}

function linesOf({ retain, properties }: Publication): string {
  const { payloadIsText, expirySeconds, contentType, responseTopic, correlationData, user } = properties;
  let lines = retain ? `${RETAIN}: 1\r\n` : "";
  if (payloadIsText !== undefined) lines += `${TEXT}: ${Number(payloadIsText)}\r\n`;
  if (expirySeconds !== undefined) lines += `${EXPIRY}: ${expirySeconds}\r\n`;
  if (contentType !== undefined) lines += `${CONTENT_TYPE}: ${escape(contentType, "=")}\r\n`;
  if (responseTopic !== undefined) lines += `${RESPONSE_TOPIC}: ${escape(responseTopic, "=")}\r\n`;
  if (properties.requester !== undefined)
    lines += `${REQUESTER_HEADER}: ${escape(properties.requester, "=")}\r\n`;
  if (correlationData !== undefined)
    lines += `${CORRELATION_DATA}: ${correlationData.toString("base64")}\r\n`;
  for (const [name, value] of user ?? []) {
    const isPlain = HEADER_NAME.test(name) && !name.startsWith(OWN_PREFIX) && !BREAKS_A_HEADER.test(value);
    lines += isPlain ? `${name}: ${value}\r\n` : `${USER}: ${escape(name, "")}=${escape(value, "=")}\r\n`;
  }
  return lines;
}

/** Percent-encodes only what has to be, so that ordinary text reads as it is. */
function escape(text: string, spared: string): string {
  return text.replace(NEEDS_ESCAPE, (found) => (found === spared ? found : encodeURIComponent(found)));
}

function unescape(text: string): string {
  try {
    const plain = decodeURIComponent(text);
    return plain.includes("\0") ? text : plain;
  } catch {
    return text;
  }
}
