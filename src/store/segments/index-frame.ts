// An index frame describes a run of a segment's blocks and the messages that were live in them when it was
// written, so that they can be found without reading any payload. It lists the blocks, then each subject once, then
// the messages.
import { assert } from "../../support/assert.js";
import { ByteReader, ByteWriter } from "../../support/bytes.js";
import { firstIndexWhere } from "../../support/search.js";
import { BLOCK_OBJECT_BYTES, Block } from "./block.js";
import { Row } from "./record.js";

const INDEX_FRAME = 2;

/** Visits messages in order, each with a number that is the same for the same subject, and is never 0. */
export type ForEachRow = (visit: (row: Row, subjectId: number) => void) => void;

export function encodeIndexFrame(blocks: readonly Block[], forEachRow: ForEachRow): Buffer[] {
  const head = new ByteWriter().byte(INDEX_FRAME).count(blocks.length);
  for (const { first, last, extent } of blocks) {
    head.count(first).count(last - first);
    head.count(extent!.position).count(extent!.length);
  }

  const [subjects, messages] = [new ByteWriter(), new ByteWriter(1024 * blocks.length)];
  const numbers = new Map<number, number>();
  let [sequence, seconds, nanoseconds, lastId, number] = [0, 0, 0, 0, 0];
  forEachRow((row, subjectId) => {
    if (subjectId !== lastId) number = numbers.get((lastId = subjectId)) ?? numbers.size;
    if (number === numbers.size) {
      numbers.set(subjectId, number);
      subjects.bytes(row.bytes, row.subjectStart, row.subjectEnd);
    }
    // Time goes back only in messages from another server. An odd step says that it has, and 0 that only the
    // nanoseconds have moved on.
    const goesBack = (row.seconds - seconds || row.nanoseconds - nanoseconds) < 0;
    const step = 2 * Math.abs(row.seconds - seconds) + Number(goesBack);
    messages.count(row.sequence - sequence).count(step);
    messages.count(step === 0 ? row.nanoseconds - nanoseconds : row.nanoseconds);
    ({ sequence, seconds, nanoseconds } = row);
    messages.count(number).count(row.headerBytes).count(row.payloadBytes);
  });
  return [head.count(numbers.size).view(), subjects.view(), messages.view()];
}

/** The least that a message takes in the frame. */
const ROW_BYTES_MIN = 6;

export class IndexFrame {
  readonly blocks: Block[];
  /** The starts and ends of its subjects in `body`, in turn. */
  readonly bounds: Uint32Array;
  readonly rowCountMax: number;
  readonly #rowsAt: number;

  constructor(readonly body: Buffer) {
    const reader = new ByteReader(body, 1);
    this.blocks = Array.from({ length: reader.count() }, () => {
      const first = reader.count();
      const block = new Block(first, first + reader.count());
      block.extent = { position: reader.count(), length: reader.count() };
      return block;
    });
    const bounds = (this.bounds = new Uint32Array(2 * reader.count()));
    for (let bound = 0; bound < bounds.length; bound += 2) {
      bounds[bound] = reader.skip(reader.count());
      bounds[bound + 1] = reader.at;
    }
    this.#rowsAt = reader.at;
    const span = this.blocks.at(-1)!.last - this.blocks[0]!.first + 1;
    this.rowCountMax = Math.min(span, Math.floor((body.length - reader.at) / ROW_BYTES_MIN));
  }

  /** Visits each message, with the place of its subject among the frame's. */
  forEachRow(visit: (row: Row, subject: number, block: Block) => void): void {
    const { body, blocks, bounds } = this;
    const row = new Row();
    row.bytes = body;
    for (let reader = new ByteReader(body, this.#rowsAt), at = 0; !reader.done;) {
      row.sequence += reader.count();
      const step = reader.count();
      row.seconds += step % 2 === 0 ? step / 2 : (1 - step) / 2;
      row.nanoseconds = (step === 0 ? row.nanoseconds : 0) + reader.count();
      const subject = reader.count();
      row.subjectStart = bounds[2 * subject]!;
      row.subjectBytes = bounds[2 * subject + 1]! - row.subjectStart;
      row.headerBytes = reader.count();
      row.payloadBytes = reader.count();
      while (blocks[at]!.last < row.sequence) at++;
      visit(row, subject, blocks[at]!);
    }
  }
}

// The columns of a decoded row.
const SUBJECT = 0;
const SECONDS = 1;
const NANOSECONDS = 2;
const HEADER = 3;
const PAYLOAD = 4;
const STRIDE = 5;

/** An index frame, decoded so that any of its messages can be read at once. */
export class IndexPage {
  /** By a subject's place in the frame, the id that the index has for it; 0 until the index has noted it. */
  readonly subjectIds: Uint32Array;
  lookupCount = 0;
  readonly #sequences: Float64Array;
  readonly #rows: Uint32Array;

  constructor(readonly frame: IndexFrame) {
    const sequences = new Float64Array(frame.rowCountMax);
    const rows = (this.#rows = new Uint32Array(STRIDE * sequences.length));
    let count = 0;
    frame.forEachRow((row, subject) => {
      const at = STRIDE * count;
      sequences[count++] = row.sequence;
      rows[at + SUBJECT] = subject;
      rows[at + SECONDS] = row.seconds;
      rows[at + NANOSECONDS] = row.nanoseconds;
      rows[at + HEADER] = row.headerBytes;
      rows[at + PAYLOAD] = row.payloadBytes;
    });
    this.#sequences = sequences.subarray(0, count);
    this.subjectIds = new Uint32Array(frame.bounds.length / 2);
  }

  get memoryBytes(): number {
    const { body, bounds, blocks } = this.frame;
    const tableBytes = this.#sequences.buffer.byteLength + this.#rows.byteLength + this.subjectIds.byteLength;
    return body.length + bounds.byteLength + BLOCK_OBJECT_BYTES * blocks.length + tableBytes;
  }

  /** Whether a message that exists would be described here. */
  covers(sequence: number): boolean {
    return sequence >= this.#sequences[0]! && sequence <= this.#sequences[this.#sequences.length - 1]!;
  }

  /** Fills the row with a message that it has, and gives the place of its subject. */
  read(sequence: number, row: Row): number {
    const sequences = this.#sequences;
    const { body, bounds } = this.frame;
    // Right whenever the frame has no gaps before that row, which is nearly always.
    let place = sequence - sequences[0]!;
    if (place >= sequences.length || sequences[place] !== sequence)
      place = firstIndexWhere(sequences.length, (each) => sequences[each]! >= sequence);
    assert(sequences[place] === sequence, "an index frame has each message that exists in its blocks");
    const rows = this.#rows;
    const at = STRIDE * place;
    const subject = rows[at + SUBJECT]!;
    row.sequence = sequence;
    row.seconds = rows[at + SECONDS]!;
    row.nanoseconds = rows[at + NANOSECONDS]!;
    row.bytes = body;
    row.subjectStart = bounds[2 * subject]!;
    row.subjectBytes = bounds[2 * subject + 1]! - row.subjectStart;
    row.headerBytes = rows[at + HEADER]!;
    row.payloadBytes = rows[at + PAYLOAD]!;
    return subject;
  }
}
