import { ByteReader, ByteWriter } from "../../support/bytes.js";
import { FILE_HEADER_BYTES, frameHeader, scanFrames } from "../format.js";

/** Fixed, as there is no other file to keep it in. It is not UTF-8, so no name or setting can contain it. */
export const SALT = Buffer.from([0xff, 0x48, 0xfe, 0x4d, 0xc0, 0x9e, 0xf8, 0x01]);

/** Without a value it deletes the record, and without a key all of the owner's. */
export interface Change {
  readonly owner: number;
  readonly key?: string;
  readonly value?: Buffer | undefined;
}

export interface ManifestFrame {
  /** Counts saves. A snapshot has the serial of the last save that it includes. */
  readonly serial: number;
  readonly snapshot: boolean;
  readonly body: Buffer;
}

const DROP = 0;
const DELETE = 1;
const PUT = 2;

export function encodeFrame(serial: number, snapshot: boolean, changes: Iterable<Change>): ManifestFrame {
  const writer = beginFrame(serial, snapshot);
  for (const change of changes) writeChange(writer, change);
  return decodeFrame(writer.view());
}

export function beginFrame(serial: number, snapshot: boolean): ByteWriter {
  return new ByteWriter().count(serial).byte(Number(snapshot));
}

export function writeChange(writer: ByteWriter, { owner, key, value }: Change): void {
  if (key === undefined) writer.byte(DROP).count(owner);
  else if (value === undefined) writer.byte(DELETE).count(owner).text(key);
  else writer.byte(PUT).count(owner).text(key).bytes(value);
}

export function decodeFrame(body: Buffer): ManifestFrame {
  const reader = new ByteReader(body);
  return { serial: reader.count(), snapshot: reader.byte() === 1, body };
}

export function* changesOf(frame: ManifestFrame): Generator<Change> {
  const reader = new ByteReader(frame.body);
  reader.count();
  reader.byte();
  while (!reader.done) {
    const operation = reader.byte();
    const owner = reader.count();
    if (operation === DROP) yield { owner };
    else yield { owner, key: reader.text(), value: operation === PUT ? reader.bytes() : undefined };
  }
}

export function partsOf(frames: readonly ManifestFrame[]): Buffer[] {
  return frames.flatMap(({ body }) => [frameHeader(SALT, [body]), body]);
}

export interface CopyContents {
  /** Every whole frame, even those after damage. */
  readonly frames: readonly ManifestFrame[];
  /** The last frame that follows from the start of the file without a break, and where it begins. */
  readonly last: { readonly frame: ManifestFrame; readonly offset: number } | undefined;
}

export function readCopy(bytes: Buffer): CopyContents {
  const frames: ManifestFrame[] = [];
  let last: CopyContents["last"];
  let unbrokenEnd = FILE_HEADER_BYTES;
  for (const { offset, end, body } of scanFrames(SALT, bytes)) {
    const frame = decodeFrame(body);
    frames.push(frame);
    if (offset === unbrokenEnd && (frame.snapshot || frame.serial - 1 === last?.frame.serial)) {
      last = { frame, offset };
      unbrokenEnd = end;
    }
  }
  return { frames, last };
}

/** The newest snapshot and every save after it, from whichever copy has each; undefined if one is in neither. */
export function mergeCopies(copies: readonly CopyContents[]): ManifestFrame[] | undefined {
  const frames = copies.flatMap((copy) => copy.frames).sort((a, b) => a.serial - b.serial);
  const snapshot = frames.findLast((frame) => frame.snapshot);
  if (snapshot === undefined) return undefined;
  const history = [snapshot];
  for (const frame of frames) {
    const next = snapshot.serial + history.length;
    if (frame.serial > next) return undefined;
    if (frame.serial === next) history.push(frame);
  }
  return history;
}
