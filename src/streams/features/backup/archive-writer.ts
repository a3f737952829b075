import { crc32 } from "node:zlib";
import { type Row, writeStamped } from "../../../store/segments/record.js";
import type { RecentId } from "./capture.js";
import type { StoredMessage } from "../../leader/stream.js";
import { ByteWriter } from "../../../support/bytes.js";
import { stringify } from "../../api/json.js";
import { ENVELOPE_START, wrap } from "./envelope.js";
import * as format from "./format.js";

/** A record of messages ends once it has this much. It becomes one command of the restored stream's log. */
const RUN_BYTES = 64 * 1024;

/** Makes an archive in memory, a piece at a time: give it messages in order, then consumers, then `end`. */
export class ArchiveWriter {
  #output: Buffer[] = [ENVELOPE_START];
  #run = new ByteWriter();
  #checksum = 0;

  constructor(header: format.ArchiveHeader) {
    const version = Buffer.alloc(4);
    version.writeUInt32LE(format.ARCHIVE_VERSION);
    this.#write(Buffer.concat([format.ARCHIVE_MAGIC, version]));
    this.#record(format.HEADER, Buffer.from(stringify({ ...header, lastTime: `${header.lastTime}` })));
  }

  /** Before any message. Only ids whose messages are not in the archive need to be given. */
  ids(ids: readonly RecentId[]): void {
    this.#record(format.IDS, Buffer.from(JSON.stringify(ids)));
  }

  message(message: StoredMessage): void {
    writeStamped(this.#run, message);
    if (this.#run.length >= RUN_BYTES) this.#endRun();
  }

  /** The same, for a message that is in a block already. */
  row(row: Row): void {
    row.writeRecord(this.#run);
    if (this.#run.length >= RUN_BYTES) this.#endRun();
  }

  consumer({ config, created, position }: format.ArchivedConsumer): void {
    this.#endRun();
    const placement = JSON.stringify({ created: `${created}`, position });
    this.#record(format.CONSUMER, Buffer.from(`${stringify(config)}\n${placement}`));
  }

  end(): void {
    this.#endRun();
    const body = Buffer.alloc(4);
    body.writeUInt32LE(this.#checksum);
    this.#record(format.END, body);
  }

  /** The bytes made since the last call. */
  take(): Buffer {
    return Buffer.concat(this.#output.splice(0));
  }

  #endRun(): void {
    if (this.#run.length > 0) this.#record(format.MESSAGES, this.#run.view());
    this.#run.length = 0;
  }

  #record(kind: number, body: Buffer): void {
    if (body.length > format.RECORD_BYTES_MAX)
      throw new format.ArchiveError(`a message or a consumer takes over ${format.RECORD_BYTES_MAX} bytes`);
    const header = Buffer.alloc(format.RECORD_HEADER_BYTES, kind);
    header.writeUInt32LE(body.length, 1);
    this.#write(Buffer.concat([header, body]));
  }

  #write(bytes: Buffer): void {
    this.#checksum = crc32(bytes, this.#checksum);
    this.#output.push(...wrap(bytes));
  }
}
