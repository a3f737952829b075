// Makes copies of an origin's messages, and puts them in the log of the stream that takes them.
import type { StoredMessage } from "../../../store/segments/stored-message.js";
import { subjectMatches } from "../../../subject/syntax.js";
import { type Content, headerOf, rewrite } from "../../../support/headers.js";
import { type Refusal, UNAVAILABLE } from "../../../support/refusal.js";
import type { StreamLog } from "../../leader/log.js";
import type { Stream } from "../../leader/stream.js";
import { SOURCE_HEADER, summed } from "../counters/leader.js";
import type { CounterReading } from "../counters/machine.js";
import { type Chance, rewriteSubject, type TransformConfig } from "../transforms/config.js";
import { digestOf, type OriginConfig, selectionsOf } from "./config.js";
import { SUPERSEDED } from "./machine.js";

/** These headers spoke to the stream that first took the message, so copies go without them. */
const SPENT_HEADERS = ["Nats-Expected-", "Nats-Batch-"];
const EMPTY_HEADER_BYTES = "NATS/1.0\r\n\r\n".length;

/** Gives an origin's messages the subjects and headers that their copies have. */
export class CopyRewriter {
  readonly #selections: readonly TransformConfig[];
  readonly #isMirror: boolean;
  readonly #chance: Chance;
  /** The header `Nats-Stream-Source` names the origin, the sequence, the filters, the destinations and the subject. */
  readonly #beforeSequence: string;
  readonly #afterSequence: string;

  constructor(origin: OriginConfig, isMirror: boolean, chance: Chance) {
    const selections = selectionsOf(origin);
    const api = origin.external?.api ?? "";
    this.#selections = selections;
    this.#isMirror = isMirror;
    this.#chance = chance;
    this.#beforeSequence = `${origin.name}${api === "" ? "" : `:${digestOf(api, 8)}`} `;
    const filters = selections.map(({ src }) => src).join("\f");
    this.#afterSequence = ` ${filters} ${selections.map(({ dest }) => dest || ">").join("\f")} `;
  }

  /** `streamTransform` is the taking stream's own, which comes second. */
  label(message: StoredMessage, streamTransform: TransformConfig | undefined): StoredMessage {
    const { sequence, seconds, nanoseconds } = message;
    const selection = this.#selections.find(({ src }) => subjectMatches(src, message.subject));
    const selected = rewriteSubject(selection, message.subject, this.#chance);
    const subject = rewriteSubject(streamTransform, selected, this.#chance);
    const { bytes, start, end, headerBytes } = this.#isMirror
      ? withoutSpentHeaders(message)
      : rewrite(message, {
          without: SPENT_HEADERS,
          set: {
            [SOURCE_HEADER]: `${this.#beforeSequence}${sequence}${this.#afterSequence}${message.subject}`,
          },
        });
    return { sequence, seconds, nanoseconds, subject, bytes, start, end, headerBytes };
  }

  /** The sequence that a copy has in the origin; undefined if it did not come this way. */
  sequenceIn(copy: StoredMessage): number | undefined {
    const header = headerOf(copy, SOURCE_HEADER) ?? "";
    const sequence = /^\d+/.exec(header.slice(this.#beforeSequence.length))?.[0];
    const isOurs = header.startsWith(`${this.#beforeSequence}${sequence}${this.#afterSequence}`);
    return isOurs && sequence !== undefined ? Number(sequence) : undefined;
  }
}

function withoutSpentHeaders(message: Content): Content {
  if (message.headerBytes === 0) return message;
  const block = message.bytes.toString("latin1", message.start, message.start + message.headerBytes);
  if (!SPENT_HEADERS.some((prefix) => block.includes(`\n${prefix}`))) return message;
  const kept = rewrite(message, { without: SPENT_HEADERS });
  return kept.headerBytes === EMPTY_HEADER_BYTES
    ? { ...kept, start: EMPTY_HEADER_BYTES, headerBytes: 0 }
    : kept;
}

/** Messages in their origin's order, each with the sequence and the time that it has there. */
interface Copies {
  /** Names the position that they move. One set of copies is under way for it at a time. */
  readonly originKey: string;
  readonly originCreatedMs: number;
  /** Whether they keep their sequences, gaps included, and their times. Otherwise they are given new ones. */
  readonly keepsStamps: boolean;
  /** The origin gives them up, so they could not be fetched again. */
  readonly isOnlyCopy?: boolean;
  readonly messages: readonly StoredMessage[];
}

/** Stores them in order, and stops at the first that it refuses. The origin's position tells how far it got. */
export async function storeCopies({ log, ingress }: Stream, copies: Copies): Promise<Refusal | undefined> {
  const { config, version } = log.state;
  if (config.allow_msg_counter !== true || copies.keepsStamps) return sendCopies(log, copies, undefined);
  const subjects = copies.messages.map(({ subject }) => subject);
  const outcome = await ingress.batches.withCounters(subjects, async (readings) => {
    if (log.state.version !== version) return { refusal: SUPERSEDED };
    const { messages, refusal } = summed(copies.messages, readings);
    const bases = readings.map(({ subject, sequence }) => ({ subject, sequence }));
    return { refusal: (await sendCopies(log, { ...copies, messages }, bases)) ?? refusal };
  });
  return outcome === undefined ? UNAVAILABLE : outcome.refusal;
}

async function sendCopies(
  log: StreamLog,
  { originKey, originCreatedMs, keepsStamps, isOnlyCopy = false, messages }: Copies,
  readings: readonly CounterReading[] | undefined,
): Promise<Refusal | undefined> {
  const { version, positions } = log.state;
  const turnBefore = positions.get(originKey)?.turn ?? 0;
  const refusal = await log.sendEach(
    messages.map((message, at) => {
      const { sequence, seconds, nanoseconds } = message;
      return {
        kind: "copy",
        originKey,
        version,
        keepsStamp: keepsStamps,
        isOnlyCopy,
        position: { turn: turnBefore + at + 1, originCreatedMs, sequence, seconds, nanoseconds },
        readings: at === 0 ? readings : undefined,
        message,
      };
    }),
  );
  // A mirror needs no ceiling, since its origin gives out the sequences.
  const unraised =
    keepsStamps && log.state.config.mirror === undefined ? await log.raiseCeiling() : undefined;
  return refusal ?? unraised;
}
