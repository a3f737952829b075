import { ByteReader, ByteWriter } from "../support/bytes.js";
import { isWellFormed, MEMBERS_MAX } from "./membership.js";
import type { Append, Entry, Envelope, Membership, RaftMessage, Position } from "./types.js";

export class MalformedError extends Error {
  readonly code = "RAFT_MALFORMED";

  constructor(reason: string) {
    super(`Malformed Raft data: ${reason}`);
  }
}

// A kind is encoded as its place in its list, so new kinds go at the end.
const MESSAGE_KINDS: readonly RaftMessage["kind"][] = [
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
const NO_ENTRIES: readonly Entry[] = [];
const GRANTS = [false, true];

/** A number takes up to 8 bytes. An append has the most, ten, and each of its entries has three more. */
const FIELDS_BYTES_MAX = 10 * 8;
const ENTRY_FIELDS_BYTES_MAX = 3 * 8;
const SHARED_DATA_BYTES_MIN = 16 * 1024;

/**
 * Gives the bytes in parts, after the id of a group if there is one. It leaves out `from` and `to`, which the link knows. A large entry's
 * data is a part itself, which spares a copy for each follower.
 */
export function encodeMessage(message: RaftMessage, group?: number): Buffer[] {
  const writer = new ByteWriter(copiedBytesMax(message));
  if (group !== undefined) writer.count(group);
  writeBody(writer.count(MESSAGE_KINDS.indexOf(message.kind)).count(message.term), message);
  const parts: Buffer[] = [];
  let start = 0;
  for (const { term, kind, data } of message.kind === "append" ? message.entries : NO_ENTRIES) {
    writer.count(term).count(ENTRY_KINDS.indexOf(kind)).count(data.length);
    if (data.length < SHARED_DATA_BYTES_MIN) writer.raw(data);
    else parts.push(writer.buffer.subarray(start, (start = writer.length)), data);
  }
  parts.push(writer.buffer.subarray(start, writer.length));
  return parts;
}

/** Entry data are views of `input`. Throws `MalformedError`. */
export function decodeMessage(input: Buffer, from: string, to: string): RaftMessage {
  const reader = new Reader(input);
  const kind = readKind(reader, MESSAGE_KINDS);
  const message = readBody(reader, kind, { from, to, term: reader.count() });
  reader.finish();
  return message;
}

/** With room for all of it from the start, entries are copied only once. */
function copiedBytesMax(message: RaftMessage): number {
  let bytes = FIELDS_BYTES_MAX;
  for (const { data } of message.kind === "append" ? message.entries : NO_ENTRIES)
    bytes += ENTRY_FIELDS_BYTES_MAX + (data.length < SHARED_DATA_BYTES_MIN ? data.length : 0);
  return bytes;
}

function writeBody(writer: ByteWriter, message: RaftMessage): ByteWriter {
  switch (message.kind) {
    case "append":
      return writeAppend(writer, message);
    case "accepted":
      writer.count(message.sequence).count(message.amnesia);
      return writer.count(message.receivedIndex).count(message.savedIndex).count(message.commitIndex);
    case "rejected":
      return writePosition(writer.count(message.sequence).count(message.amnesia), message.hint);
    case "preVote":
    case "vote":
      return writePosition(writer, message.last);
    case "preVoteReply":
    case "voteReply":
      return writer.count(Number(message.granted));
    case "leaderless":
    case "takeOver":
      return writer;
  }
}

function readBody(reader: Reader, kind: RaftMessage["kind"], envelope: Envelope): RaftMessage {
  const { from, to, term } = envelope;
  switch (kind) {
    case "append":
      return readAppend(reader, envelope);
    case "accepted": {
      const sequence = reader.count();
      const amnesia = reader.count();
      const receivedIndex = reader.count();
      const savedIndex = reader.count();
      if (savedIndex > receivedIndex) throw new MalformedError("more is saved than was received");
      const commitIndex = reader.count();
      return { kind, from, to, term, sequence, amnesia, receivedIndex, savedIndex, commitIndex };
    }
    case "rejected": {
      const sequence = reader.count();
      const amnesia = reader.count();
      return { kind, from, to, term, sequence, amnesia, hint: readPosition(reader) };
    }
    case "preVote":
    case "vote":
      return { kind, from, to, term, last: readPosition(reader) };
    case "preVoteReply":
    case "voteReply":
      return { kind, from, to, term, granted: readKind(reader, GRANTS) };
    case "leaderless":
    case "takeOver":
      return { kind, from, to, term };
  }
}

/** All but the entries themselves. */
function writeAppend(
  writer: ByteWriter,
  { sequence, previous, commitIndex, cure, entries }: Append,
): ByteWriter {
  writePosition(writer.count(sequence), previous).count(commitIndex);
  if (cure === null) writer.count(0);
  else writer.count(cure.amnesia).count(cure.index);
  return writer.count(entries.length);
}

function readAppend(reader: Reader, { from, to, term }: Envelope): Append {
  const sequence = reader.count();
  const previous = readPosition(reader);
  const commitIndex = reader.count();
  const amnesia = reader.count();
  const cure = amnesia === 0 ? null : { amnesia, index: reader.count() };
  const entries: Entry[] = [];
  for (let left = reader.count(); left > 0; left--)
    entries.push(readEntry(reader, entries.at(-1) ?? previous));
  if ((entries.at(-1) ?? previous).term > term) throw new MalformedError("an entry is newer than its sender");
  return { kind: "append", from, to, term, sequence, previous, entries, commitIndex, cure };
}

function readEntry(reader: Reader, previous: Position): Entry {
  const term = reader.count();
  if (term < previous.term) throw new MalformedError("the terms of its entries fall");
  const kind = readKind(reader, ENTRY_KINDS);
  const data = reader.bytes();
  // Checked here so that the core never fails with half an append in its log.
  if (kind === "membership") decodeMembership(data);
  return { index: previous.index + 1, term, kind, data };
}

function writePosition(writer: ByteWriter, position: Position): ByteWriter {
  return writer.count(position.index).count(position.term);
}

function readPosition(reader: Reader): Position {
  return { index: reader.count(), term: reader.count() };
}

function readKind<Kind>(reader: Reader, kinds: readonly Kind[]): Kind {
  const kind = kinds[reader.count()];
  if (kind === undefined) throw new MalformedError("a kind is unknown");
  return kind;
}

export function encodeMembership(membership: Membership): Buffer {
  const writer = new ByteWriter();
  for (const ids of [membership.voters, membership.learners]) {
    writer.count(ids.length);
    for (const id of ids) writer.text(id);
  }
  return writer.view();
}

export function decodeMembership(data: Buffer): Membership {
  const reader = new Reader(data);
  const membership = { voters: readIds(reader), learners: readIds(reader) };
  reader.finish();
  if (!isWellFormed(membership)) throw new MalformedError("a member is named twice, or there are too many");
  return membership;
}

function readIds(reader: Reader): string[] {
  const count = reader.count();
  if (count > MEMBERS_MAX) throw new MalformedError("there are too many members");
  return Array.from({ length: count }, () => reader.text());
}

const INTEGER_BYTES_MAX = 8;

/** Its input has passed no checksum, and may be anything. */
class Reader extends ByteReader {
  override skip(bytes: number): number {
    if (bytes > this.buffer.length - this.at) throw new MalformedError("it ends early");
    return super.skip(bytes);
  }

  override count(): number {
    const start = this.at;
    const value = super.count();
    if (this.at - start > INTEGER_BYTES_MAX || !Number.isSafeInteger(value))
      throw new MalformedError("a number is too large");
    return value;
  }

  finish(): void {
    if (!this.done) throw new MalformedError("bytes follow its end");
  }
}
