import type { Row } from "../../store/segments/record.js";

const CARRIAGE_RETURN = 13;
const LINE_FEED = 10;
const SPACE = 32;
const COLON = 58;
const PREFIX = Buffer.from("Nats-");
const ID_NAME = Buffer.from("Nats-Msg-Id");

const NAMES = [
  "Nats-Expected-Stream",
  "Nats-Expected-Last-Sequence",
  "Nats-Expected-Last-Subject-Sequence",
  "Nats-Expected-Last-Subject-Sequence-Subject",
  "Nats-Expected-Last-Msg-Id",
  "Nats-Rollup",
  "Nats-TTL",
  "Nats-Incr",
  "Nats-Batch-Id",
  "Nats-Schedule",
  "Nats-Schedule-Next",
  "Nats-Scheduler",
  "Nats-Required-Api-Level",
] as const;
export type DirectiveName = (typeof NAMES)[number];
export type Others = ReadonlyMap<DirectiveName, string>;

/** The headers of a publish that tell the stream what to do. */
export class Directives {
  /** Where the message id lies, if it has one. Most publishers set one, so it is never made a string. */
  idStart = 0;
  idEnd = 0;
  /** The rest, if there are any. As on nats-server, the first of a name counts and letter case matters. */
  others: Map<DirectiveName, string> | undefined;

  /** Unlike that of `directivesOf`, the result holds while other messages are read. */
  static of(row: Row): Directives {
    return new Directives().read(row);
  }

  get hasId(): boolean {
    return this.idEnd > this.idStart;
  }

  read({ bytes, subjectEnd: start, headerBytes }: Row): this {
    const end = start + headerBytes;
    this.idStart = this.idEnd = 0;
    this.others = undefined;
    for (let line = start, lineEnd = start; line < end; line = lineEnd + 1) {
      for (lineEnd = line; lineEnd < end && bytes[lineEnd] !== LINE_FEED;) lineEnd++;
      if (startsWith(bytes, line, lineEnd, PREFIX)) this.#readLine(bytes, line, lineEnd);
    }
    return this;
  }

  #readLine(bytes: Buffer, start: number, lineEnd: number): void {
    const end = bytes[lineEnd - 1] === CARRIAGE_RETURN ? lineEnd - 1 : lineEnd;
    let colon = start;
    while (colon < end && bytes[colon] !== COLON) colon++;
    let value = colon + 1;
    while (value < end && bytes[value] === SPACE) value++;
    if (value >= end) return;

    if (colon - start === ID_NAME.length && startsWith(bytes, start, colon, ID_NAME)) {
      if (this.hasId) return;
      this.idStart = value;
      this.idEnd = end;
      return;
    }
    const text = bytes.toString("latin1", start, colon);
    const name = NAMES.find((known) => known === text);
    if (name === undefined || this.others?.has(name) === true) return;
    (this.others ??= new Map()).set(name, bytes.toString("utf8", value, end));
  }
}

// Applying is synchronous, so one of these serves every stream.
const reused = new Directives();

/** The result holds until the next call. */
export function directivesOf(row: Row): Directives {
  return reused.read(row);
}

function startsWith(bytes: Buffer, start: number, end: number, prefix: Buffer): boolean {
  if (end - start < prefix.length) return false;
  for (let at = 0; at < prefix.length; at++) if (bytes[start + at] !== prefix[at]) return false;
  return true;
}
