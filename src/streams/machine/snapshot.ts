// The part of a checkpoint that holds a stream's state. Segments and message ids describe themselves.
//
//   stream                          the configuration and counters
//   config                          the configuration instead, if it has sources; from format 2
//   consumer/<id>                   a consumer, with those of its tables that fit in one page
//   page/<id>/<table>/<start>       a page of a larger table; from format 2
//   removals                        the removals that are half done; from format 2
//   counts/<place>                  how many messages filtered consumers have yet to deliver; from format 2
//   ttl/<start>, schedule/<start>   a page of messages' deadlines
import type { Checkpoints } from "../../store/checkpoints/checkpoints.js";
import type { RecordChanges } from "../../store/group-files.js";
import { assert } from "../../support/assert.js";
import { decodeJson, encodeJson } from "../../support/stored-json.js";
import type { StreamConfig } from "./config.js";
import { ConsumerState } from "./consumer/consumer-state.js";
import { concealed } from "./duplicates.js";
import type { PagedTable } from "./paged-table.js";
import type { MachineState } from "./state.js";

const STREAM_KEY = "stream";
const CONFIG_KEY = "config";
const CONSUMER_KEY_PREFIX = "consumer/";
const PAGE_KEY = /^(?:page|ttl|schedule)\//;

type StreamRecord = ReturnType<typeof recordOf>;

function recordOf(state: MachineState) {
  const { version, config, nowMicroseconds, lastConsumerId, lostRanges, lostBytes } = state;
  const { lastSequence, lastSeconds, lastNanoseconds } = state.messages;
  return {
    version,
    config: config === state.savedConfig ? undefined : config,
    nowMicroseconds,
    lastSequence,
    lastSeconds,
    lastNanoseconds,
    lastId: concealed(state.lastId.view()).toString("base64"),
    /** The ids of earlier messages have expired, though their files may remain. */
    oldestIdSequence: oldestIdSequence(state),
    lastConsumerId,
    lostRanges,
    lostBytes,
  };
}

export function oldestIdSequence(state: MachineState): number {
  return Math.min(state.duplicates.oldestSequence, state.messages.lastSequence + 1);
}

/** About this many small consumers take as long to describe as one page. */
const CONSUMERS_PER_STEP = 16;

/**
 * Describes the consumers that have changed, a page or a few small consumers for each step. Commands may be applied between steps, so this
 * can take most of the work out of `freezeStreamState`, which has to do the rest at once. It then ends after about as many
 * pages as each table had, however fast they change.
 */
export function* savePagesAhead(
  state: MachineState,
  changes: RecordChanges,
  pageRows: number,
): Generator<void> {
  takeDroppedPages(state, changes);
  const consumers = [...state.unsavedConsumers].flatMap((id) => state.consumers.get(id) ?? []);
  for (const [place, consumer] of consumers.entries()) {
    for (const [prefix, table] of tablesOf(consumer)) {
      for (let rows = table.size; rows > pageRows; rows -= pageRows) {
        if (state.consumers.get(consumer.id) !== consumer || !table.saveNextPage(changes, prefix, pageRows))
          break;
        yield;
      }
    }
    const isSmall = [...tablesOf(consumer)].every(([, table]) => table.size <= pageRows);
    if (isSmall && state.consumers.get(consumer.id) === consumer)
      saveConsumer(state, consumer.id, changes, pageRows);
    if ((place + 1) % CONSUMERS_PER_STEP === 0) yield;
  }
}

/** With Infinity for `pageRows`, the records are those of format 1. */
export function freezeStreamState(state: MachineState, changes: RecordChanges, pageRows: number): void {
  const hasFormat2 = pageRows !== Infinity;
  // Sources may run to thousands, and would be written again with each change of a counter.
  const apart = hasFormat2 && state.config.sources !== undefined ? state.config : undefined;
  if (apart !== state.savedConfig) changes.set(CONFIG_KEY, apart && encodeJson(apart));
  state.savedConfig = apart;
  changes.set(STREAM_KEY, encodeJson(recordOf(state)));
  if (hasFormat2) state.savedCounts.freeze(changes, state.messages.index, state.consumers.all());
  for (const part of state.parts) part.freeze(changes, hasFormat2);
  state.ageing.ttls.freeze(changes);
  state.schedules.freeze(changes);
  takeDroppedPages(state, changes);
  for (const id of state.unsavedConsumers) saveConsumer(state, id, changes, pageRows);
  state.savedThroughConsumerId = state.lastConsumerId;
  state.unsavedRowCount = 0;
}

function saveConsumer(state: MachineState, id: number, changes: RecordChanges, pageRows: number): void {
  const consumer = state.consumers.get(id);
  for (const [prefix, table] of consumer === undefined ? [] : tablesOf(consumer))
    while (table.saveNextPage(changes, prefix, pageRows));
  changes.set(CONSUMER_KEY_PREFIX + id, consumer?.encode());
  state.unsavedConsumers.delete(id);
  state.savedThroughConsumerId = Math.max(state.savedThroughConsumerId, id);
}

export function dropRecordsOf(state: MachineState, consumer: ConsumerState): void {
  // A volatile stream takes no checkpoint, and would remember every consumer that it ever had.
  if (consumer.id > state.savedThroughConsumerId) state.unsavedConsumers.delete(consumer.id);
  for (const [prefix, table] of tablesOf(consumer)) table.dropPages(state.droppedPages, prefix);
}

/** Before any page is saved, since a new consumer may have the id of one that has gone. */
function takeDroppedPages({ droppedPages }: MachineState, changes: RecordChanges): void {
  for (const key of droppedPages.keys()) changes.set(key, undefined);
  droppedPages.clear();
}

function* tablesOf({ id, tables }: ConsumerState): Generator<[prefix: string, PagedTable]> {
  for (const [name, table] of Object.entries(tables))
    if (table !== undefined) yield [`page/${id}/${name}/`, table];
}

export async function savedLastSequence(checkpoints: Checkpoints, group: number): Promise<number> {
  const saved = (await checkpoints.read(group, [STREAM_KEY])).get(STREAM_KEY);
  return saved === undefined ? 0 : decodeJson<StreamRecord>(saved).lastSequence;
}

/** Pages are most of a large checkpoint, so they are loaded a few at a time, after the other records. */
export function isPageKey(key: string): boolean {
  return PAGE_KEY.test(key);
}

/** The keys of pages, in the order in which `restoreStreamState` needs them. */
export function pageKeysAmong(keys: Iterable<string>): string[] {
  return [...keys].filter(isPageKey).sort((one, other) => startOf(one) - startOf(other));
}

function startOf(pageKey: string): number {
  return Number(pageKey.slice(pageKey.lastIndexOf("/") + 1));
}

/**
 * The messages must be in the index already, and are `whole` unless some have been lost. Gives the sequence from which
 * message ids still count. `pace` is asked after each consumer, and may have the rest wait for another turn.
 */
export async function restoreStreamState(
  state: MachineState,
  records: ReadonlyMap<string, Buffer>,
  pages: AsyncIterable<ReadonlyMap<string, Buffer>>,
  whole = true,
  pace?: () => Promise<void> | undefined,
): Promise<number> {
  const saved = records.get(STREAM_KEY);
  if (saved === undefined) return 0;
  const record = decodeJson<StreamRecord>(saved);
  const { messages } = state;
  state.version = record.version;
  const apart = records.get(CONFIG_KEY);
  state.savedConfig = apart && decodeJson<StreamConfig>(apart);
  const config = record.config ?? state.savedConfig;
  assert(config !== undefined, "a checkpoint has its stream's configuration");
  state.config = config;
  state.nowMicroseconds = record.nowMicroseconds;
  state.nowMs = record.nowMicroseconds / 1000;
  state.setLastId(Buffer.from(record.lastId, "base64"));
  state.lastConsumerId = state.savedThroughConsumerId = record.lastConsumerId;
  state.lostRanges = record.lostRanges;
  state.lostBytes = record.lostBytes;
  messages.lastSequence = record.lastSequence;
  messages.lastSeconds = record.lastSeconds;
  messages.lastNanoseconds = record.lastNanoseconds;
  for (const part of state.parts) part.restore(records);

  const consumers = new Map<string, ConsumerState>();
  for (const [key, value] of records) {
    if (!key.startsWith(CONSUMER_KEY_PREFIX)) continue;
    const id = key.slice(CONSUMER_KEY_PREFIX.length);
    consumers.set(id, ConsumerState.decode(Number(id), value, messages));
    await pace?.();
  }
  for await (const part of pages) {
    for (const [key, value] of part) {
      const [kind, id = "", name = ""] = key.split("/");
      const deadlines = kind === "ttl" ? state.ageing.ttls : state.schedules;
      const table = kind === "page" ? consumers.get(id)?.tables[name] : deadlines;
      assert(table !== undefined, "every page of a checkpoint has its table");
      table.loadPage(startOf(key), value);
    }
  }
  const counts = state.savedCounts.restore(records);
  for (const consumer of consumers.values()) {
    const isCounted = whole && counts !== undefined && !consumer.cursor.filter.matchesAll;
    consumer.finishLoading(isCounted ? (counts.get(consumer.id) ?? 0) : undefined);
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
    await pace?.();
  }
  return record.oldestIdSequence;
}

/** A checkpoint has only the digest of the last id, which is enough to judge by. A refusal names the id itself. */
export function revealLastId(state: MachineState, id: Buffer): void {
  if (concealed(id).equals(state.lastId.view())) state.setLastId(id);
}
