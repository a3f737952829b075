// What channels and subscriptions are called in JetStream. The names are stored, so they must not change.
import { NAME_BYTES_MAX } from "../../streams/api/config.js";
import { isLiteralSubject } from "../../subject/syntax.js";

const STREAM_PREFIX = "STAN_";
const LABEL_PREFIX = "_STAN.own.label.";
const INBOX_LENGTH_MAX = 1024;
/** What a name may not hold, and the two characters that stand in for that. */
const AWKWARD = /[\s.*>/\\\p{Cc}~%]/gu;

export function streamOf(channel: string): string {
  return STREAM_PREFIX + escapeName(channel);
}

/** Not the channel's own name, which as a subject belongs to core NATS and may be another stream's. */
export function channelSubject(channel: string): string {
  return `_STAN.channel.${channel}`;
}

/** Undefined for a stream that is no channel. */
export function channelOf(stream: string): string | undefined {
  if (!stream.startsWith(STREAM_PREFIX)) return undefined;
  try {
    const channel = decodeURIComponent(stream.slice(STREAM_PREFIX.length).replaceAll("~", "."));
    return isChannel(channel) && streamOf(channel) === stream ? channel : undefined;
  } catch {
    return undefined;
  }
}

export function consumerOf(subscription: {
  readonly id: string;
  readonly clientId: string;
  readonly group: string;
  readonly durable: string;
}): string {
  const { id, clientId, group, durable } = subscription;
  if (group === "") return durable === "" ? `sub:${id}` : `durable:${clientId}:${escapeName(durable)}`;
  if (durable === "") return `queue:${escapeName(group)}`;
  return `durable-queue:${escapeName(durable)}:${escapeName(group)}`;
}

export function fitsName(name: string): boolean {
  return Buffer.byteLength(name) <= NAME_BYTES_MAX;
}

export function isChannel(channel: string): boolean {
  return isLiteralSubject(channel) && !/[*>/]/.test(channel) && fitsName(streamOf(channel));
}

export function isClientId(id: string): boolean {
  return /^[\w-]{1,255}$/.test(id);
}

/** Whether a client may have the server send there. */
export function isInbox(subject: string): boolean {
  return subject.length <= INBOX_LENGTH_MAX && isLiteralSubject(subject) && !subject.startsWith("_STAN.own.");
}

/** A subject on which only the server listens. */
export function ownSubject(purpose: string, id: string): string {
  return `_STAN.own.${purpose}.${id}`;
}

/** What a delivery comes from. */
export interface Label {
  readonly channel: string;
  readonly group: string;
}

/** A delivery's reply subject, which clients ignore and none may choose, tells their server what to judge it by. */
export function labelOf({ channel, group }: Label): string {
  return LABEL_PREFIX + Buffer.from(`${channel} ${group}`).toString("base64url");
}

export function readLabel(reply: string): Label | undefined {
  if (!reply.startsWith(LABEL_PREFIX)) return undefined;
  const text = Buffer.from(reply.slice(LABEL_PREFIX.length), "base64url").toString();
  const space = text.indexOf(" ");
  return { channel: text.slice(0, space), group: text.slice(space + 1) };
}

function escapeName(text: string): string {
  return text.replace(AWKWARD, (character) => {
    if (character === ".") return "~";
    return Buffer.from(character).toString("hex").toUpperCase().replace(/../g, "%$&");
  });
}
