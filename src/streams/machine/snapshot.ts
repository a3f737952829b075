// The part of a checkpoint that holds a stream's state. Segments and message ids describe themselves.
import type { Checkpoints } from "../../store/checkpoints/checkpoints.js";
import type { RecordChanges } from "../../store/group-files.js";
import type { Range } from "../../support/ranges.js";
import { decodeJson, encodeJson } from "../../support/stored-json.js";
import type { StreamConfig } from "./config.js";
import { ConsumerState } from "./consumer/consumer-state.js";
import { concealed } from "./duplicates.js";
import type { MachineState } from "./state.js";

const STREAM_KEY = "stream";
const CONSUMER_KEY_PREFIX = "consumer/";

interface StreamRecord {
  readonly version: number;
  readonly config: StreamConfig;
  readonly nowMicroseconds: number;
  readonly lastSequence: number;
  readonly lastSeconds: number;
  readonly lastNanoseconds: number;
  /** Concealed, and in base 64. */
  readonly lastId: string;
  /** The ids of earlier messages have expired, though their files may remain. */
  readonly oldestIdSequence: number;
  readonly lastConsumerId: number;
  readonly lostRanges: Range[];
  readonly lostBytes: number;
}

export function oldestIdSequence(state: MachineState): number {
  return Math.min(state.duplicates.oldestSequence, state.messages.lastSequence + 1);
}

export function freezeState(state: MachineState, changes: RecordChanges): void {
  const { version, config, nowMicroseconds, lastConsumerId, lostRanges, lostBytes } = state;
  const { lastSequence, lastSeconds, lastNanoseconds } = state.messages;
  const record: StreamRecord = {
    version,
    config,
    nowMicroseconds,
    lastSequence,
    lastSeconds,
    lastNanoseconds,
    lastId: concealed(state.lastId.view()).toString("base64"),
    oldestIdSequence: oldestIdSequence(state),
    lastConsumerId,
    lostRanges,
    lostBytes,
  };
  changes.set(STREAM_KEY, encodeJson(record));
  for (const part of state.parts) part.freeze(changes);
  for (const id of state.unsavedConsumers)
    changes.set(CONSUMER_KEY_PREFIX + id, state.consumers.get(id)?.encode());
  state.unsavedConsumers.clear();
}

export async function savedLastSequence(checkpoints: Checkpoints, group: number): Promise<number> {
  const saved = (await checkpoints.read(group, [STREAM_KEY])).get(STREAM_KEY);
  return saved === undefined ? 0 : decodeJson<StreamRecord>(saved).lastSequence;
}

/** The messages must be in the index already. Gives the sequence from which message ids still count. */
export function restoreState(state: MachineState, records: ReadonlyMap<string, Buffer>): number {
  const saved = records.get(STREAM_KEY);
  if (saved === undefined) return 0;
  const record = decodeJson<StreamRecord>(saved);
  const { messages } = state;
  state.version = record.version;
  state.config = record.config;
  state.nowMicroseconds = record.nowMicroseconds;
  state.nowMs = record.nowMicroseconds / 1000;
  state.lastId.raw(Buffer.from(record.lastId, "base64"));
  state.lastConsumerId = record.lastConsumerId;
  state.lostRanges = record.lostRanges;
  state.lostBytes = record.lostBytes;
  messages.lastSequence = record.lastSequence;
  messages.lastSeconds = record.lastSeconds;
  messages.lastNanoseconds = record.lastNanoseconds;
  for (const part of state.parts) part.restore(records);

  for (const [key, value] of records) {
    if (!key.startsWith(CONSUMER_KEY_PREFIX)) continue;
    const consumer = ConsumerState.decode(Number(key.slice(CONSUMER_KEY_PREFIX.length)), value, messages);
    // Two names of format 1 that differed only in half of a character are one name. The later consumer has it.
    const namesake = state.consumers.byName.get(consumer.config.name);
    if (namesake !== undefined) {
      state.unsavedConsumers.add(Math.min(namesake.id, consumer.id));
      if (namesake.id > consumer.id) continue;
      state.consumers.delete(namesake);
      state.withDeadLetters.delete(namesake);
    }
    state.consumers.add(consumer);
    if ((consumer.deadLetters?.size ?? 0) > 0) state.withDeadLetters.add(consumer);
  }
  return record.oldestIdSequence;
}

/** A checkpoint has only the digest of the last id, which is enough to judge by. A refusal names the id itself. */
export function revealLastId({ lastId }: MachineState, id: Buffer): void {
  if (!concealed(id).equals(lastId.view())) return;
  lastId.length = 0;
  lastId.raw(id);
}
