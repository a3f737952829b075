import { SOURCE_HEADER } from "./counting.js";
import { digestOf, type OriginConfig, selectionsOf, type TransformConfig } from "./origin-config.js";
import { type Chance, rewriteSubject } from "./rewriting.js";
import { type Content, headerOf, rewrite } from "../../../support/headers.js";
import type { StoredMessage } from "../../leader/stream.js";
import { subjectMatches } from "../../../subject/syntax.js";

/** They spoke to the stream that first took the message. */
const SPENT_HEADERS = ["Nats-Expected-", "Nats-Batch-"];
const EMPTY_HEADER_BYTES = "NATS/1.0\r\n\r\n".length;

/** Gives an origin's messages the subjects and headers that their copies have. */
export class Labeller {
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
