// An archive travels in Snappy's framing format, uncompressed. The `nats` command reads a backup as an S2 stream
// while it arrives, to show progress, and gives up on anything else.
import { crc32c } from "../../../support/crc32c.js";
import { ArchiveError } from "./format.js";
import { Intake } from "./intake.js";

export const ENVELOPE_START = Buffer.from("\xff\x06\0\0sNaPpY", "latin1");
const S2_START = Buffer.from("\xff\x06\0\0S2sTwO", "latin1");
const UNCOMPRESSED = 1;
const DATA_BYTES_MAX = 65_536;
const CHECKSUM_BYTES = 4;
/** The kind (1), the length of the rest (3), and the checksum. */
const HEADER_BYTES = 8;

export function wrap(bytes: Buffer): Buffer[] {
  const parts: Buffer[] = [];
  for (let at = 0; at < bytes.length; at += DATA_BYTES_MAX) {
    const data = bytes.subarray(at, at + DATA_BYTES_MAX);
    parts.push(headerOf(data), data);
  }
  return parts;
}

function headerOf(data: Buffer): Buffer {
  const header = Buffer.allocUnsafe(HEADER_BYTES);
  const sum = crc32c(data);
  header[0] = UNCOMPRESSED;
  header.writeUIntLE(CHECKSUM_BYTES + data.length, 1, 3);
  header.writeUInt32LE((((sum >>> 15) | (sum << 17)) + 0xa282ead8) >>> 0, 4);
  return header;
}

export class Unwrapper {
  readonly #intake = new Intake();
  #hasStarted = false;
  #header: Buffer | undefined;

  /** It is not in the middle of a frame. */
  get isBetweenFrames(): boolean {
    return this.#header === undefined && this.#intake.length === 0;
  }

  /** Gives the data of the frames that these bytes complete, each checked. */
  *push(bytes: Buffer): Generator<Buffer> {
    const intake = this.#intake;
    intake.add(bytes);
    if (!this.#hasStarted && !this.#start()) return;
    while ((this.#header ??= intake.take(HEADER_BYTES)) !== undefined) {
      const length = this.#header.readUIntLE(1, 3) - CHECKSUM_BYTES;
      if (this.#header[0] !== UNCOMPRESSED || length < 0 || length > DATA_BYTES_MAX) throw this.#damage();
      const data = intake.take(length);
      if (data === undefined) return;
      if (!headerOf(data).equals(this.#header)) throw this.#damage();
      this.#header = undefined;
      yield data;
    }
  }

  #start(): boolean {
    const start = this.#intake.take(ENVELOPE_START.length);
    if (start === undefined) return false;
    if (start.equals(S2_START)) {
      throw new ArchiveError(
        "this backup was made by nats-server, and Holdfast reads only its own. " +
          "Restore it to a nats-server, and migrate the stream from there",
      );
    }
    if (!start.equals(ENVELOPE_START)) throw new ArchiveError("this is not a Holdfast backup");
    return (this.#hasStarted = true);
  }

  #damage(): ArchiveError {
    return new ArchiveError(`the archive is damaged, in the 64 KB around byte ${this.#intake.takenBytes}`);
  }
}
