// Messages that another group's outbox sends to this stream. The stream remembers how far it has got in each
// outbox, so a sender that never heard the answer can send again.
import type { RecordChanges } from "../../store/group-files.js";
import type { Row } from "../../store/segments/record.js";
import { ByteReader, ByteWriter } from "../../support/bytes.js";
import { isHeld } from "./config.js";
import { Directives } from "./directives.js";
import { INCREMENT_MISSING } from "../features/refusals.js";
import { checkLimits, checkRoom } from "./limits.js";
import type { StatePart } from "./part.js";
import { Refusal } from "../../support/refusal.js";
import { HELD, SEALED } from "./refusals.js";
import type { MachineState } from "./state.js";
import { store } from "./store.js";

/** Outboxes that one stream remembers. */
export const SOURCES_MAX = 65_536;

export const TOO_MANY_SOURCES = new Refusal(503, 10077, "too many senders");
/** Final: no message that is addressed to this version of the stream will ever be stored. */
export const OUTDATED = new Refusal(503, 10077, "the stream has changed");
const OUT_OF_TURN = new Refusal(503, 10077, "an earlier message was refused");

/** Headers spoke to the stream that first took the message, and here they are only text. */
const NO_DIRECTIVES = new Directives();

/** An outbox. */
export interface Source {
  readonly group: number;
  /** Which of the group's outboxes, and which incarnation of it: a consumer's id, say. */
  readonly part: number;
}

/** A message with its place in an outbox. Positions start above 0, go up, may skip, and are never used again. */
export interface Parcel {
  readonly position: number;
  readonly subject: string;
  /** The header block, if any, and then the payload lie in `bytes` from `start` to `end`. */
  readonly bytes: Buffer;
  readonly start: number;
  readonly end: number;
  readonly headerBytes: number;
  /**
   * From format 2, and the same for a whole run. Its publisher was acknowledged while the stream would have taken
   * it, so a seal or a lower `max_msg_size` that came since does not keep it out.
   */
  readonly isPromised?: boolean | undefined;
}

export interface Intake {
  /** The highest position of the source that the stream has stored, now or earlier; 0 if none. */
  readonly through: number;
  /** Why it stored no more of the run. */
  readonly refusal: Refusal | undefined;
}

export interface SourceMark extends Source {
  readonly position: number;
  readonly storedMs: number;
}

/** One parcel in the log. Each is a command, so that a command still takes at most one sequence. */
export interface CarryCommand {
  readonly kind: "carry";
  readonly source: Source;
  /** The stream's version in which the sender found that it captures the subject. */
  readonly version: number;
  /** The position before this one in its run; 0 for the first. */
  readonly after: number;
  readonly position: number;
  readonly isPromised: boolean;
  readonly row: Row;
}

const RECORD_KEY = "sources";

const keyOf = ({ group, part }: Source): string => `${group}/${part}`;

/** How far the stream has got in each outbox. */
export class SourceMarks implements StatePart {
  /** Since the last checkpoint. */
  changed = false;
  readonly #marks = new Map<string, SourceMark>();

  get size(): number {
    return this.#marks.size;
  }

  all(): Iterable<SourceMark> {
    return this.#marks.values();
  }

  through(source: Source): number {
    return this.#marks.get(keyOf(source))?.position ?? 0;
  }

  raise(source: Source, position: number, storedMs: number): void {
    this.#marks.set(keyOf(source), { group: source.group, part: source.part, position, storedMs });
    this.changed = true;
  }

  forget(source: Source): void {
    if (this.#marks.delete(keyOf(source))) this.changed = true;
  }

  freeze(changes: RecordChanges): void {
    if (!this.changed) return;
    this.changed = false;
    const writer = new ByteWriter();
    for (const { group, part, position, storedMs } of this.all())
      writer.count(group).count(part).count(position).float(storedMs);
    changes.set(RECORD_KEY, writer.view());
  }

  restore(records: ReadonlyMap<string, Buffer>): void {
    for (const reader = new ByteReader(records.get(RECORD_KEY) ?? Buffer.alloc(0)); !reader.done;)
      this.raise({ group: reader.count(), part: reader.count() }, reader.count(), reader.float());
    this.changed = false;
  }
}

/** Gives the new sequence; or undefined if the message is here already; or why it was refused. */
export function takeCarried(state: MachineState, command: CarryCommand): number | Refusal | undefined {
  const through = state.sources.through(command.source);
  if (command.position <= through) return undefined;
  if (command.version < state.version) return OUTDATED;
  if (command.after > through) return OUT_OF_TURN;
  if (through === 0 && state.sources.size >= SOURCES_MAX) return TOO_MANY_SOURCES;
  const { isPromised, row } = command;
  if (state.config.sealed && !isPromised) return SEALED;
  if (isHeld(state.config)) return HELD;
  if (state.config.allow_msg_counter === true) return INCREMENT_MISSING;
  // A sealed stream never makes room, so the message is stored though the stream is full.
  if (state.config.sealed) return storeCarried(state, command);
  const refusal = isPromised ? checkRoom(state, row, undefined) : checkLimits(state, row, undefined);
  return refusal ?? storeCarried(state, command);
}

/** Stores a message that has passed every check, and gives its sequence. */
export function storeCarried(state: MachineState, { source, position, row }: CarryCommand): number {
  state.sources.raise(source, position, state.wallMs);
  return store(state, row, NO_DIRECTIVES);
}
