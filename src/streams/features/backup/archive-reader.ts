import { isUtf8 } from "node:buffer";
import { crc32 } from "node:zlib";
import type { z } from "zod";
import {
  forEachRecord,
  isStorableSubject,
  LENGTHS_BYTES,
  Row,
  STAMP_BYTES,
  writeStamped,
} from "../../../store/segments/record.js";
import type { RecentId } from "./capture.js";
import type { ConsumerPosition } from "./position.js";
import { ByteWriter } from "../../../support/bytes.js";
import { parseJson } from "../../../support/json.js";
import { Unwrapper } from "./envelope.js";
import * as format from "./format.js";
import { ArchiveError } from "./format.js";
import { Intake } from "./intake.js";

export type ArchivePart =
  | { readonly kind: "header"; readonly header: format.ArchiveHeader }
  | { readonly kind: "ids"; readonly ids: readonly RecentId[] }
  | { readonly kind: "messages"; readonly records: Buffer }
  /** The configuration is JSON that has yet to be checked. */
  | {
      readonly kind: "consumer";
      readonly config: Buffer;
      readonly created: bigint;
      readonly position: ConsumerPosition;
    };

/** These would break the line of the protocol that delivers the message. */
const NOT_IN_A_SUBJECT = [" ", "\t", "\r", "\n"].map((character) => character.charCodeAt(0));

/** Takes an archive in pieces of any size. It trusts nothing, and throws an `ArchiveError` at the first fault. */
export class ArchiveReader {
  readonly #unwrapper = new Unwrapper();
  readonly #intake = new Intake();
  #hasPreamble = false;
  #recordHeader: Buffer | undefined;
  #checksum = 0;
  #lastKind = 0;
  #sequence = 0;
  #lastSequence = 0;

  /** Gives the parts that these bytes complete. The bytes must not change afterwards. */
  *push(bytes: Buffer): Generator<ArchivePart> {
    const intake = this.#intake;
    for (const data of this.#unwrapper.push(bytes)) intake.add(data);
    if (!this.#hasPreamble && !this.#readPreamble()) return;
    while ((this.#recordHeader ??= intake.take(format.RECORD_HEADER_BYTES)) !== undefined) {
      const header = this.#recordHeader;
      if (header.readUInt32LE(1) > format.RECORD_BYTES_MAX) throw invalid("a record is too large");
      const body = intake.take(header.readUInt32LE(1));
      if (body === undefined) return;
      if (body.length === 0) throw invalid("a record is empty");
      this.#recordHeader = undefined;
      const part = this.#read(header[0]!, body);
      this.#checksum = crc32(body, crc32(header, this.#checksum));
      if (part !== undefined) yield part;
    }
  }

  /** There is no more. */
  finish(): void {
    if (this.#lastKind !== format.END) throw new ArchiveError("the archive is cut short: its end is missing");
    if (this.#intake.length > 0 || this.#recordHeader !== undefined || !this.#unwrapper.isBetweenFrames)
      throw invalid("something follows its end");
  }

  #readPreamble(): boolean {
    const preamble = this.#intake.take(format.PREAMBLE_BYTES);
    if (preamble === undefined) return false;
    if (!preamble.subarray(0, format.ARCHIVE_MAGIC.length).equals(format.ARCHIVE_MAGIC))
      throw new ArchiveError("this is not a Holdfast backup");
    const version = preamble.readUInt32LE(format.ARCHIVE_MAGIC.length);
    if (version > format.ARCHIVE_VERSION) {
      throw new ArchiveError(
        `the archive has version ${version}, and this release of Holdfast reads up to version ${format.ARCHIVE_VERSION}`,
      );
    }
    this.#checksum = crc32(preamble);
    return (this.#hasPreamble = true);
  }

  #read(kind: number, body: Buffer): ArchivePart | undefined {
    const before = this.#lastKind;
    if ((kind === format.HEADER) !== (before === 0) || kind < before || before === format.END)
      throw invalid("its records are out of order");
    this.#lastKind = kind;
    switch (kind) {
      case format.HEADER: {
        const header = parse(format.headerSchema, body, "its header");
        this.#lastSequence = header.lastSequence;
        return { kind: "header", header };
      }
      case format.IDS: {
        const ids = parse(format.idsSchema, body, "its message ids");
        if (ids.some(([sequence]) => sequence > this.#lastSequence))
          throw invalid("an id is past its last sequence");
        return { kind: "ids", ids };
      }
      case format.MESSAGES:
        return { kind: "messages", records: this.#checkedMessages(body) };
      case format.CONSUMER: {
        const lineEnd = body.indexOf("\n");
        const placement = parse(format.placementSchema, body.subarray(lineEnd + 1), "a consumer's position");
        return { kind: "consumer", config: body.subarray(0, Math.max(0, lineEnd)), ...placement };
      }
      case format.END:
        if (body.length === 4 && body.readUInt32LE() === this.#checksum) return undefined;
        throw new ArchiveError("the archive is damaged: a part of it is missing or out of place");
      default:
        throw invalid(`it has a record of unknown kind ${kind}`);
    }
  }

  #checkedMessages(records: Buffer): Buffer {
    const row = new Row();
    let isText = true;
    for (let at = 0; at < records.length; at = row.end) {
      if (at + STAMP_BYTES + LENGTHS_BYTES > records.length) throw invalid("a message is cut short");
      row.readRecord(records, at);
      const { sequence } = row;
      if (row.end > records.length) throw invalid("a message is cut short");
      if (!Number.isInteger(sequence) || sequence <= this.#sequence || sequence > this.#lastSequence)
        throw invalid(`sequence ${sequence} is out of order`);
      if (!isWellFormed(row)) throw invalid(`message ${sequence} has a bad subject or time`);
      this.#sequence = sequence;
      isText &&= isUtf8(records.subarray(row.subjectStart, row.subjectEnd));
    }
    return isText ? records : withTextSubjects(records);
  }
}

/** Bytes of a subject that are not UTF-8 become U+FFFD, which is how a client would be sent them. */
function withTextSubjects(records: Buffer): Buffer {
  const writer = new ByteWriter(records.length);
  forEachRecord(records, (row) => {
    const message = row.toMessage();
    if (!isStorableSubject(message.subject)) throw invalid(`message ${row.sequence} has a bad subject`);
    writeStamped(writer, message);
  });
  return writer.view();
}

function isWellFormed({ bytes, subjectStart, subjectEnd, nanoseconds }: Row): boolean {
  for (let at = subjectStart; at < subjectEnd; at++)
    if (bytes[at]! <= 32 && NOT_IN_A_SUBJECT.includes(bytes[at]!)) return false;
  return subjectEnd > subjectStart && nanoseconds < 1e9;
}

function parse<Schema extends z.ZodType>(schema: Schema, json: Buffer, what: string): z.output<Schema> {
  try {
    return schema.parse(parseJson(json.toString()));
  } catch {
    throw invalid(`${what} cannot be read`);
  }
}

function invalid(why: string): ArchiveError {
  return new ArchiveError(`the archive is not valid: ${why}`);
}
