import { isUtf8 } from "node:buffer";
import { spellsAscii } from "../../../support/text-cache.js";
import { Reason, Violation, malformed, protocolError } from "../reasons.js";
import { parseFilter } from "../sessions/topics.js";

/** Reads the fields of one packet, and throws `Violation` at the first that is cut short or ill-formed. */
export class Fields {
  constructor(
    readonly bytes: Buffer,
    public at: number,
    readonly end: number,
  ) {}

  get done(): boolean {
    return this.at === this.end;
  }

  /** Passes over bytes, and gives the offset of the first. */
  skip(length: number): number {
    if (this.at + length > this.end) throw malformed("a field runs past the end of its packet");
    this.at += length;
    return this.at - length;
  }

  /** The next bytes, as fields of their own. */
  take(length: number): Fields {
    return new Fields(this.bytes, this.skip(length), this.at);
  }

  byte(): number {
    return this.bytes[this.skip(1)]!;
  }

  twoBytes(): number {
    const at = this.skip(2);
    return (this.bytes[at]! << 8) | this.bytes[at + 1]!;
  }

  fourBytes(): number {
    return this.bytes.readUInt32BE(this.skip(4));
  }

  variableInteger(): number {
    let value = 0;
    for (let shift = 0; shift < 28; shift += 7) {
      const byte = this.byte();
      if (byte === 0 && shift > 0) throw malformed("a number takes more bytes than it needs");
      value |= (byte & 127) << shift;
      if (byte < 128) return value;
    }
    throw malformed("a number runs past four bytes");
  }

  packetId(): number {
    const packetId = this.twoBytes();
    if (packetId === 0) throw protocolError("a packet id is 0");
    return packetId;
  }

  /** A view, which keeps the whole read alive. */
  binary(): Buffer {
    return this.bytes.subarray(this.skip(this.twoBytes()), this.at);
  }

  /** `likely` is a string that this has given before. */
  text(likely = ""): string {
    const start = this.skip(this.twoBytes());
    if (spellsAscii(this.bytes, start, this.at, likely)) return likely;
    const text = this.bytes.toString("utf8", start, this.at);
    if (text.includes("\0")) throw malformed("a string holds a null character");
    // Decoding puts this character for whatever is ill-formed, but a client may also mean it.
    if (text.includes("\uFFFD") && !isUtf8(this.bytes.subarray(start, this.at))) {
      throw malformed("a string is not UTF-8");
    }
    return text;
  }

  finish(): void {
    if (!this.done) throw malformed("bytes follow the last field of a packet");
  }
}

const WILDCARD = /[+#]/;
const MISPLACED_WILDCARD = /[^/][+#]|\+[^/]|#[^]/;
const TOPIC_LEVELS_MAX = 256;
const QUOTED_LENGTH_MAX = 100;

/** Gives back the topic, or throws `Violation`. */
export function checkTopic(topic: string): string {
  const fault = WILDCARD.test(topic) ? "holds a wildcard" : sizeFault(topic);
  if (fault === undefined) return topic;
  throw new Violation(Reason.topicNameInvalid, `the topic ${quote(topic)} ${fault}`);
}

/** Gives back the filter, or throws `Violation`. */
export function checkFilter(filter: string): string {
  const fault = filterFault(filter);
  if (fault === undefined) return filter;
  throw new Violation(Reason.topicFilterInvalid, `the filter ${quote(filter)} ${fault}`);
}

/** For the log and for a reason string, neither of which has room for all that a client may send. */
export function quote(text: string): string {
  return JSON.stringify(text.length > QUOTED_LENGTH_MAX ? `${text.slice(0, QUOTED_LENGTH_MAX)}...` : text);
}

function filterFault(filter: string): string | undefined {
  const { share, pattern } = parseFilter(filter);
  if (share === undefined ? filter.startsWith("$share/") : share === "" || WILDCARD.test(share)) {
    return "is not of the form $share/NAME/FILTER";
  }
  return MISPLACED_WILDCARD.test(pattern) ? "has a wildcard out of place" : sizeFault(pattern);
}

function sizeFault(text: string): string | undefined {
  if (text === "") return "is empty";
  const isTooDeep = text.length >= TOPIC_LEVELS_MAX && text.split("/").length > TOPIC_LEVELS_MAX;
  return isTooDeep ? `has more than ${TOPIC_LEVELS_MAX} levels` : undefined;
}
