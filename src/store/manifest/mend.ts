// Rebuilds frames that are damaged in both of the manifest's files, but at different bytes.
import { FILE_HEADER_BYTES, FRAME_HEADER_BYTES, SALT_BYTES, readFrame, scanFrames } from "../format.js";
import { SALT, decodeFrame } from "./frames.js";

/** Each one doubles the hybrids to try, and with them the chance that a wrong one passes the checksum. */
const DIFFERENCES_MAX = 8;
const FILE_START = -1;

export interface Mended {
  readonly files: readonly Buffer[];
  /** Some frame was whole in neither file, and now is. */
  readonly hasMendedSave: boolean;
  /** Both files begin a save that is still whole in neither. */
  readonly hasBrokenSave: boolean;
}

/** The same place in both files, to their ends, where at least one has no whole frame. */
interface Break {
  readonly one: Buffer;
  readonly other: Buffer;
  readonly isInBoth: boolean;
}

export function mendCopies(first: Buffer, second: Buffer): Mended {
  const files = [Buffer.from(first), Buffer.from(second)] as const;
  let hasMendedSave = false;
  // A mended frame shows where the next begins, which may be damaged too.
  for (;;) {
    const breaks = breaksOf(...files);
    const mended = breaks.find(({ one, other }) => mend(one, other));
    if (mended === undefined) return { files, hasMendedSave, hasBrokenSave: breaks.some(isBrokenSave) };
    hasMendedSave ||= mended.isInBoth;
  }
}

function isBrokenSave({ one, other, isInBoth }: Break): boolean {
  return isInBoth && [one, other].every((rest) => rest.subarray(0, SALT_BYTES).equals(SALT));
}

/** Paired by the save before them and not by offset, since one file may have been compacted without the other. */
function breaksOf(first: Buffer, second: Buffer): Break[] {
  const others = placesOf(second);
  const breaks: Break[] = [];
  for (const [serial, place] of placesOf(first)) {
    const twin = others.get(serial);
    if (twin === undefined || (place.isWhole && twin.isWhole)) continue;
    const isInBoth = !place.isWhole && !twin.isWhole;
    breaks.push({ one: first.subarray(place.offset), other: second.subarray(twin.offset), isInBoth });
  }
  return breaks;
}

/** Where a frame should begin and whether a whole one does, by the serial of the frame before. */
function placesOf(bytes: Buffer): Map<number, { offset: number; isWhole: boolean }> {
  const places = new Map<number, { offset: number; isWhole: boolean }>();
  let [serial, offset] = [FILE_START, FILE_HEADER_BYTES];
  for (const frame of scanFrames(SALT, bytes)) {
    places.set(serial, { offset, isWhole: frame.offset === offset });
    [serial, offset] = [decodeFrame(frame.body).serial, frame.end];
  }
  return places.set(serial, { offset, isWhole: false });
}

/** Writes the frame that they begin with into both, if some hybrid of them is whole. */
function mend(one: Buffer, other: Buffer): boolean {
  const room = Math.min(one.length, other.length);
  if (room < FRAME_HEADER_BYTES) return false;
  for (const lengthField of hybrids(one, other, SALT_BYTES, SALT_BYTES + 4)) {
    const end = FRAME_HEADER_BYTES + lengthField.readUInt32LE();
    for (const frame of end <= room ? hybrids(one, other, 0, end) : []) {
      // A shorter frame may be whole within it, and what follows that one is not vouched for.
      if (readFrame(SALT, frame, 0)?.length !== end - FRAME_HEADER_BYTES) continue;
      frame.copy(one);
      frame.copy(other);
      return true;
    }
  }
  return false;
}

/** Every way of taking each byte from one or the other, in one reused buffer. None if they differ too much. */
function* hybrids(one: Buffer, other: Buffer, start: number, end: number): Generator<Buffer> {
  const differences: number[] = [];
  for (let at = start; at < end; at++) {
    if (one[at] !== other[at] && differences.push(at) > DIFFERENCES_MAX) return;
  }
  const hybrid = Buffer.from(one.subarray(start, end));
  for (let choice = 0; choice < 2 ** differences.length; choice++) {
    for (const [bit, at] of differences.entries())
      hybrid[at - start] = ((choice >> bit) & 1 ? other : one)[at]!;
    yield hybrid;
  }
}
