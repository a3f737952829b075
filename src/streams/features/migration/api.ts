// `$JS.API.STREAM.IMPORT.<stream>`: the steps by which `holdfast migrate` fills a stream. Each may be repeated.
import { z } from "zod";
import type { StoredMessage } from "../../../store/segments/stored-message.js";
import { Refusal } from "../../../support/refusal.js";
import { firstIndexWhere } from "../../../support/search.js";
import { NANOSECONDS_PER_SECOND } from "../../../support/time.js";
import { type ApiContext, type ApiRequest, findStream } from "../../api/context.js";
import { NOT_LEADER } from "../../api/errors.js";
import { CONSUMER_NOT_FOUND, SEALED } from "../../machine/refusals.js";
import { flag, nonZeroTime, parseRequest, text } from "../../api/json.js";
import type { Stream } from "../../leader/stream.js";
import { filtersOf, isHeld } from "../../machine/config.js";
import type { Consumer } from "../../machine/consumer/consumer.js";
import { originKeyOf, originsOf } from "../mirrors/config.js";
import { storeCopies } from "../mirrors/copies.js";
import { MIGRATED, MIGRATION_KEY } from "./machine.js";
import { decodeMessages, importFailure, REMOVALS_MAX, SEQUENCE_MAX } from "./wire.js";

const sequence = z.int().min(0).max(SEQUENCE_MAX);

const importRequest = z.discriminatedUnion("step", [
  z.strictObject({ step: z.literal("status") }),
  z.strictObject({ step: z.literal("messages"), offset: z.int(), records: z.base64(), more: flag }),
  z.strictObject({ step: z.literal("end"), last_seq: sequence, last_ts: nonZeroTime }),
  z.strictObject({ step: z.literal("trim"), below: sequence.min(1) }),
  z.strictObject({ step: z.literal("remove"), seqs: z.array(sequence).max(REMOVALS_MAX) }),
  /** `index` counts the stream's sources, and is 0 for a mirror. */
  z.strictObject({ step: z.literal("origin"), index: z.int().min(0), seq: sequence }),
  z.strictObject({
    step: z.literal("consumer"),
    name: text,
    /** It is done with every message through this one. */
    stream_seq: sequence,
    consumer_seq: sequence,
    /** Except for so many of the last of them that match its filter, and lie above the floor. */
    unacknowledged: sequence.default(0),
    ack_floor: sequence.default(0),
  }),
]);

export type ImportStep = z.input<typeof importRequest>;
type Step = z.output<typeof importRequest>;

export async function importStream(context: ApiContext, request: ApiRequest): Promise<object | Refusal> {
  const step = parseRequest(importRequest, request.payload);
  if (step instanceof Refusal) return step;
  const stream = findStream(context, request.stream);
  if (stream instanceof Refusal) return stream;
  if (step.step === "status" && !(await stream.barrier())) return NOT_LEADER;
  const outcome =
    step.step === "status" ? undefined : (checkFitness(stream, step) ?? (await take(stream, step)));
  if (outcome instanceof Refusal) return outcome;
  return {
    migrated: stream.log.state.positions.get(MIGRATION_KEY) !== undefined,
    written: hasOwnMessages(stream),
  };
}

function checkFitness(stream: Stream, { step }: Step): Refusal | undefined {
  if (!isHeld(stream.config)) return importFailure("the stream is not held for a migration");
  if (hasOwnMessages(stream)) return importFailure("the stream has stored messages of its own");
  return stream.config.sealed && step !== "consumer" ? SEALED : undefined;
}

/** Their sequences mean something else at the source. A mirror's do not, since its origin gives them out. */
function hasOwnMessages(stream: Stream): boolean {
  const { mirror, first_seq = 1 } = stream.config;
  const migratedThrough = stream.log.state.positions.get(MIGRATION_KEY)?.sequence ?? first_seq - 1;
  return mirror === undefined && stream.state().lastSequence > migratedThrough;
}

async function take(stream: Stream, step: Exclude<Step, { step: "status" }>): Promise<unknown> {
  const { log } = stream;
  switch (step.step) {
    case "messages": {
      const all = assemble(stream, step.offset, Buffer.from(step.records, "base64"), step.more);
      if (all instanceof Refusal || all.length === 0) return all;
      const { lastSequence } = stream.state();
      const messages = all.filter((message) => message.sequence > lastSequence);
      return storeCopies(stream, {
        originKey: MIGRATION_KEY,
        originCreatedMs: MIGRATED,
        keepsStamps: true,
        messages,
      });
    }
    case "end":
      return end(stream, Math.max(step.last_seq, stream.state().lastSequence), step.last_ts ?? 0n);
    case "trim":
      return stream.messages.purge({ below: step.below });
    case "remove": {
      const outcomes = await Promise.all(step.seqs.map((each) => stream.messages.delete(each)));
      return outcomes.find((outcome) => outcome instanceof Refusal);
    }
    case "origin": {
      const origin = originsOf(stream.config)[step.index];
      if (origin === undefined) return importFailure("the stream has no such mirror or source");
      return log.ask({ kind: "placeFeed", feed: originKeyOf(origin), sequence: step.seq });
    }
    case "consumer": {
      const consumer = stream.consumers.get(step.name);
      if (consumer === undefined) return CONSUMER_NOT_FOUND;
      const sequence = Math.max(
        step.ack_floor + 1,
        startOf(stream, consumer, step.stream_seq, step.unacknowledged),
      );
      return log.ask({
        kind: "placeConsumer",
        consumer: consumer.id,
        sequence,
        deliveries: step.consumer_seq,
      });
    }
  }
}

/** The position goes first, so that a crash between the two does not look like a message of the stream's own. */
async function end({ log }: Stream, sequence: number, lastTime: bigint): Promise<Refusal | undefined> {
  const seconds = Number(lastTime / NANOSECONDS_PER_SECOND);
  if (lastTime < 0n || seconds >= 2 ** 32) return importFailure("last_ts is out of range");
  return (
    (await log.ask({ kind: "placeFeed", feed: MIGRATION_KEY, sequence })) ??
    log.skipTo({ sequence, seconds, nanoseconds: Number(lastTime % NANOSECONDS_PER_SECOND) })
  );
}

/** The latest start that takes in the last `count` matches through `through`, or as many as there are. */
function startOf(stream: Stream, consumer: Consumer, through: number, count: number): number {
  if (count === 0) return through + 1;
  const matches = stream.messages.matching(filtersOf(consumer.config));
  const wanted = matches.countFrom(through + 1) + count;
  const low = Math.max(
    1,
    firstIndexWhere(through, (at) => matches.countFrom(at + 1) < wanted),
  );
  return Math.min(matches.next(low) || Infinity, through + 1);
}

/** The largest `max_payload`, and room for the rest of a run. */
const RUN_BYTES_MAX = 72 * 1024 * 1024;

const PARTS_MAX = 65_536;

/** At most one run for each stream, which goes with its leader. */
const unfinished = new WeakMap<Stream, { readonly parts: Buffer[]; bytes: number }>();

/** The leader has changed, or another run has come between. The client should send the run again. */
const PART_OUT_OF_TURN = new Refusal(503, 10008, "import failed: a part is out of turn");

/** Gives the run's messages with its last part, and none before. */
function assemble(stream: Stream, offset: number, part: Buffer, more: boolean): StoredMessage[] | Refusal {
  const run = offset === 0 ? { parts: [], bytes: 0 } : unfinished.get(stream);
  unfinished.delete(stream);
  if (run?.bytes !== offset) return PART_OUT_OF_TURN;
  run.bytes += part.length;
  if (run.parts.push(part) > PARTS_MAX || run.bytes > RUN_BYTES_MAX)
    return importFailure(`a run may have ${RUN_BYTES_MAX} bytes, in ${PARTS_MAX} parts`);
  if (!more) return decodeMessages(Buffer.concat(run.parts));
  unfinished.set(stream, run);
  return [];
}
