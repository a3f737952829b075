// A stream's archive, as docs/backup.md lays it out: a header, recent ids, the messages, the consumers, and an end.
import { z } from "zod";
import type { Feeds } from "./capture.js";
import { type ConsumerPosition, STANDINGS } from "./position.js";

export const ARCHIVE_MAGIC = Buffer.from("HOLDFSTA");
export const ARCHIVE_VERSION = 1;
/** The magic, and the version (4). */
export const PREAMBLE_BYTES = 12;
/** The kind (1), and the length of the body (4). */
export const RECORD_HEADER_BYTES = 5;
/** Holds the largest message that a server can be set to take, or a consumer with a million awaiting acks. */
export const RECORD_BYTES_MAX = 65 * 1024 * 1024;

export const HEADER = 1;
export const IDS = 2;
export const MESSAGES = 3;
export const CONSUMER = 4;
export const END = 5;

/** Its message says what is wrong with the archive, to whoever is restoring it. */
export class ArchiveError extends Error {
  override readonly name = "ArchiveError";
}

export interface ArchiveHeader {
  /** As the API shows it. A restore takes the configuration in its request instead. */
  readonly config: object;
  readonly firstSequence: number;
  readonly lastSequence: number;
  /** In nanoseconds since 1970, of the last message stored even if it is gone; 0 if there was none. */
  readonly lastTime: bigint;
  /** By default, that of the last message in the archive. */
  readonly lastId?: string | undefined;
  readonly feeds?: Feeds | undefined;
}

export interface ArchivedConsumer {
  /** As the API shows it, with its name. */
  readonly config: object;
  readonly created: bigint;
  readonly position: ConsumerPosition;
}

/** Leaves as many sequences again before they stop being exact in a `number`. */
const SEQUENCE_MAX = 1.5 * 2 ** 52;

const FEEDS_MAX = 65_536;

const whole = z.int().min(0);
const sequence = whole.max(SEQUENCE_MAX);
const nanoseconds = z
  .string()
  .regex(/^\d{1,19}$/)
  .transform(BigInt)
  .refine((time) => time < 2n ** 32n * 1_000_000_000n);

const id = z.string().max(0xffff);

const feedPosition = z.object({
  turn: sequence,
  originCreatedMs: z.number(),
  sequence,
  seconds: whole.max(2 ** 32 - 1),
  nanoseconds: whole.max(999_999_999),
});

export const headerSchema = z.object({
  config: z.looseObject({}),
  firstSequence: sequence,
  lastSequence: sequence,
  lastTime: nanoseconds,
  lastId: id.optional(),
  feeds: z
    .array(z.tuple([z.string(), feedPosition]))
    .max(FEEDS_MAX)
    .optional(),
});

export const idsSchema = z.array(z.tuple([sequence.min(1), whole, id.min(1)]));

export const placementSchema = z.object({
  created: nanoseconds,
  position: z.object({
    consumerSequence: sequence,
    streamSequence: sequence,
    unacknowledged: z
      .array(z.tuple([sequence, sequence.min(1), sequence, sequence, whole, z.enum(STANDINGS)]))
      .refine((rows) => isAscending(rows.map(([first]) => first))),
    ackFloor: z.object({ consumerSequence: sequence, streamSequence: sequence }).optional(),
    choice: z.object({ through: whole, sequences: z.array(sequence).refine(isAscending) }).optional(),
    lanes: z
      .object({ highestDelivered: sequence, backlogs: z.array(z.tuple([z.string(), sequence.min(1)])) })
      .optional(),
    letters: z.array(z.tuple([sequence, sequence, z.enum(["terminated", "max_deliver"])])).optional(),
  }),
});

function isAscending(values: readonly number[]): boolean {
  return values.every((value, at) => at === 0 || value > values[at - 1]!);
}
