import { ByteReader, ByteWriter } from "../../support/bytes.js";

/** Ends the interest with which a link begins. A route's frames of messages are numbered from 0, across its links. */
export interface Resume {
  /** Differs from that of any earlier route between the same runs of the two nodes. */
  readonly routeId: number;
  /** The number of the frame that comes next. */
  readonly next: number;
  /** Frames below this number were given to an earlier link, which may have delivered them. */
  readonly sentEnd: number;
  /** Frames below this number were made before this link. */
  readonly lateEnd: number;
}

export function writeResume({ routeId, next, sentEnd, lateEnd }: Resume): Buffer {
  return new ByteWriter(32).count(routeId).count(next).count(sentEnd).count(lateEnd).view();
}

/** Throws if the frame is malformed. */
export function readResume(frame: Buffer): Resume {
  const reader = new ByteReader(frame);
  const resume = {
    routeId: reader.count(),
    next: reader.count(),
    sentEnd: reader.count(),
    lateEnd: reader.count(),
  };
  if (!Object.values(resume).every(Number.isSafeInteger)) throw new Error("a route resumes at no number");
  return resume;
}

/** As `ByteWriter.text` does, but allocating nothing. */
export function writeText(writer: ByteWriter, text: string): void {
  const mark = writer.length;
  const start = writer.count(text.length).skip(text.length);
  const { buffer } = writer;
  let allBits = 0;
  for (let index = 0; index < text.length; index++) allBits |= buffer[start + index] = text.charCodeAt(index);
  if (allBits < 0x80) return;
  writer.length = mark;
  const size = Buffer.byteLength(text);
  const at = writer.count(size).skip(size);
  writer.buffer.write(text, at);
}

/** As `ByteReader.text` does, but allocating only the string. */
export function readText(reader: ByteReader): string {
  const start = reader.skip(reader.count());
  return reader.buffer.toString("utf8", start, reader.at);
}

export function readFlag(reader: ByteReader): boolean {
  const byte = reader.byte();
  if (byte > 1) throw new Error(`a flag is ${byte}`);
  return byte === 1;
}
