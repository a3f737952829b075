import {
  digestOf,
  type OriginConfig,
  selectionsOf,
  type TransformConfig,
} from "../../stream/copies/origin-config.js";
import { type Chance, rewriteSubject } from "../../stream/copies/rewriting.js";
import type { StoredMessage } from "../../stream/stream.js";
import { subjectMatches } from "../../subject/syntax.js";
import { withHeaders } from "./headers.js";

/** They spoke to the stream that first took the message. */
const SPENT_HEADERS = /\r\nNats-(?:Expected-|Batch-)[^\r\n]*/g;
const SPENT_AND_SOURCE_HEADERS = /\r\nNats-(?:Expected-|Batch-|Stream-Source:)[^\r\n]*/g;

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
    this.#beforeSequence = `Nats-Stream-Source: ${origin.name}${api === "" ? "" : `:${digestOf(api, 8)}`} `;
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
      ? withHeaders(message, SPENT_HEADERS, "")
      : withHeaders(
          message,
          SPENT_AND_SOURCE_HEADERS,
          `${this.#beforeSequence}${sequence}${this.#afterSequence}${message.subject}\r\n`,
        );
    return { sequence, seconds, nanoseconds, subject, bytes, start, end, headerBytes };
  }
}
