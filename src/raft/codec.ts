import { decodeMembership } from "./membership.js";
import type { Append, Envelope, Message } from "./messages.js";
import type { Entry, Position } from "./types.js";
import { MalformedError, Reader, Writer } from "./wire.js";

export { MalformedError };

// A kind is encoded as its place in its list, so new kinds go at the end.
const MESSAGE_KINDS: readonly Message["kind"][] = [
  "append",
  "accepted",
  "rejected",
  "preVote",
  "preVoteReply",
  "vote",
  "voteReply",
  "leaderless",
  "takeOver",
];
const ENTRY_KINDS: readonly Entry["kind"][] = ["command", "empty", "membership"];

/** Leaves out `from` and `to`, which the link knows. */
export function encodeMessage(message: Message): Buffer {
  const writer = new Writer();
  writer.integer(MESSAGE_KINDS.indexOf(message.kind));
  writer.integer(message.term);
  writeBody(writer, message);
  return writer.finish();
}

/** Entry data are views of `input`. Throws `MalformedError`. */
export function decodeMessage(input: Buffer, from: string, to: string): Message {
  const reader = new Reader(input);
  const kind = readKind(reader, MESSAGE_KINDS);
  const message = readBody(reader, kind, { from, to, term: reader.integer() });
  reader.finish();
  return message;
}

function writeBody(writer: Writer, message: Message): void {
  switch (message.kind) {
    case "append":
      return writeAppend(writer, message);
    case "accepted":
      writer.integer(message.sequence);
      writer.integer(message.amnesia);
      writer.integer(message.receivedIndex);
      writer.integer(message.savedIndex);
      return writer.integer(message.commitIndex);
    case "rejected":
      writer.integer(message.sequence);
      writer.integer(message.amnesia);
      return writePosition(writer, message.hint);
    case "preVote":
    case "vote":
      return writePosition(writer, message.last);
    case "preVoteReply":
    case "voteReply":
      return writer.integer(Number(message.granted));
    case "leaderless":
    case "takeOver":
      return;
  }
}

function readBody(reader: Reader, kind: Message["kind"], envelope: Envelope): Message {
  const { from, to, term } = envelope;
  switch (kind) {
    case "append":
      return readAppend(reader, envelope);
    case "accepted": {
      const sequence = reader.integer();
      const amnesia = reader.integer();
      const receivedIndex = reader.integer();
      const savedIndex = reader.integer();
      if (savedIndex > receivedIndex) throw new MalformedError("more is saved than was received");
      return {
        kind,
        from,
        to,
        term,
        sequence,
        amnesia,
        receivedIndex,
        savedIndex,
        commitIndex: reader.integer(),
      };
    }
    case "rejected": {
      const sequence = reader.integer();
      const amnesia = reader.integer();
      return { kind, from, to, term, sequence, amnesia, hint: readPosition(reader) };
    }
    case "preVote":
    case "vote":
      return { kind, from, to, term, last: readPosition(reader) };
    case "preVoteReply":
    case "voteReply":
      return { kind, from, to, term, granted: reader.flag() };
    case "leaderless":
    case "takeOver":
      return { kind, from, to, term };
  }
}

function writeAppend(writer: Writer, append: Append): void {
  writer.integer(append.sequence);
  writePosition(writer, append.previous);
  writer.integer(append.commitIndex);
  writer.integer(append.cure?.amnesia ?? 0);
  if (append.cure !== null) writer.integer(append.cure.index);
  writer.integer(append.entries.length);
  for (const entry of append.entries) {
    writer.integer(entry.term);
    writer.integer(ENTRY_KINDS.indexOf(entry.kind));
    writer.bytes(entry.data);
  }
}

function readAppend(reader: Reader, { from, to, term }: Envelope): Append {
  const sequence = reader.integer();
  const previous = readPosition(reader);
  const commitIndex = reader.integer();
  const amnesia = reader.integer();
  const cure = amnesia === 0 ? null : { amnesia, index: reader.integer() };
  const entries: Entry[] = [];
  for (let left = reader.integer(); left > 0; left--)
    entries.push(readEntry(reader, entries.at(-1) ?? previous));
  if ((entries.at(-1) ?? previous).term > term) throw new MalformedError("an entry is newer than its sender");
  return { kind: "append", from, to, term, sequence, previous, entries, commitIndex, cure };
}

function readEntry(reader: Reader, previous: Position): Entry {
  const term = reader.integer();
  if (term < previous.term) throw new MalformedError("the terms of its entries fall");
  const kind = readKind(reader, ENTRY_KINDS);
  const data = reader.bytes();
  // Checked here so that the core never fails with half an append in its log.
  if (kind === "membership") decodeMembership(data);
  return { index: previous.index + 1, term, kind, data };
}

function writePosition(writer: Writer, position: Position): void {
  writer.integer(position.index);
  writer.integer(position.term);
}

function readPosition(reader: Reader): Position {
  return { index: reader.integer(), term: reader.integer() };
}

function readKind<Kind>(reader: Reader, kinds: readonly Kind[]): Kind {
  const kind = kinds[reader.integer()];
  if (kind === undefined) throw new MalformedError("a kind is unknown");
  return kind;
}
