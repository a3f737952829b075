// What a dead letter looks like: the message, with headers that say how it died put before its own.
import { HEADER_BYTES_MAX } from "../../../store/segments/record.js";

const PREFIX = "Holdfast-Dead-";
const LINE_END = "\r\n";
const OPENING = `NATS/1.0${LINE_END}`;
/** First in a letter's headers when they would not all fit: the body begins with this many bytes that hold them. */
const FOLDED = `${PREFIX}Folded`;
const SUBJECT_BYTES_SHOWN_MAX = 32_768;

/** In the order of their headers. */
const FIELDS = ["Stream", "Consumer", "Sequence", "Subject", "Deliveries", "Reason"] as const;

export type Death = Readonly<Record<(typeof FIELDS)[number], string>>;

export interface LetterContent {
  /** The whole block; empty if there is none. */
  readonly headers: Buffer;
  readonly payload: Buffer;
}

export function wrapDeadLetter(death: Death, original: LetterContent): LetterContent {
  const lines = FIELDS.map((field) => lineOf(PREFIX + field, death[field]));
  const block = original.headers.length === 0 ? OPENING + LINE_END : original.headers.toString("latin1");
  const isWellFormed = block.startsWith("NATS/1.0") && block.endsWith(LINE_END + LINE_END);
  const [opening, rest] = isWellFormed ? splitOpening(block) : [OPENING, block];
  const headers = Buffer.from(opening + lines.join("") + rest, "latin1");
  if (isWellFormed && headers.length <= HEADER_BYTES_MAX) return { headers, payload: original.payload };

  const shown = lines.filter((line) => line.length <= SUBJECT_BYTES_SHOWN_MAX).join("");
  return {
    headers: Buffer.from(OPENING + lineOf(FOLDED, `${headers.length}`) + shown + LINE_END, "latin1"),
    payload: Buffer.concat([headers, original.payload]),
  };
}

/** Undoes `wrapDeadLetter`, except that malformed headers gain an opening line. Undefined if the message is not a dead letter. */
export function unwrapDeadLetter(
  letter: LetterContent,
): { death: Death; original: LetterContent } | undefined {
  const { headers, payload } = unfold(letter);
  const [opening, block] = splitOpening(headers.toString("latin1"));
  const lines = block.split(LINE_END);
  const [Stream, Consumer, Sequence, Subject, Deliveries, Reason] = FIELDS.map((field, at) =>
    valueOf(PREFIX + field, lines[at] ?? ""),
  );
  if (!Stream || !Consumer || !Sequence || !Subject || !Deliveries || !Reason) return undefined;
  const own = opening + lines.slice(FIELDS.length).join(LINE_END);
  return {
    death: { Stream, Consumer, Sequence, Subject, Deliveries, Reason },
    original: { headers: Buffer.from(own === OPENING + LINE_END ? "" : own, "latin1"), payload },
  };
}

/** Whether the message is a dead letter from that stream, at however many removes. */
export function hasDiedIn(stream: string, headers: Buffer): boolean {
  return headers.length > 0 && headers.includes(LINE_END + lineOf(`${PREFIX}Stream`, stream), 0, "latin1");
}

function unfold(letter: LetterContent): LetterContent {
  const [, first = ""] = letter.headers.toString("latin1").split(LINE_END, 2);
  const bytes = Number(valueOf(FOLDED, first));
  if (!(bytes > 0)) return letter;
  return { headers: letter.payload.subarray(0, bytes), payload: letter.payload.subarray(bytes) };
}

function splitOpening(block: string): [opening: string, rest: string] {
  const end = block.indexOf(LINE_END) + LINE_END.length;
  return [block.slice(0, end), block.slice(end)];
}

/** One character to a byte, like the rest of a block. No value can end its line and begin another. */
function lineOf(name: string, value: string): string {
  return Buffer.from(`${name}: ${value.replace(/[\r\n]/g, "\uFFFD")}${LINE_END}`).toString("latin1");
}

function valueOf(name: string, line: string): string | undefined {
  if (!line.startsWith(`${name}: `)) return undefined;
  return Buffer.from(line.slice(name.length + 2), "latin1").toString();
}
