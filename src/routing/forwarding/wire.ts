import type { ByteReader, ByteWriter } from "../../support/bytes.js";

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
