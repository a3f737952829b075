// How far a stream has got in each of its sources. nats-server keeps that nowhere but in the headers of the copies.
import { digestOf } from "../../streams/features/mirrors/config.js";
import { STREAM_NOT_FOUND, unless } from "../client/api-error.js";
import type { Api } from "./api.js";
import { headersOf } from "./compare.js";
import type { Message, Origin, StreamInfo } from "./shapes.js";

const SOURCE_HEADER = /\r\nNats-Stream-Source:[ \t]*([^\r]*)/;
/** A source has surely caught up if it reported no lag this long after its origin's last message. */
const SETTLED_MS = 1000;

/** What a header says. Before 2.10 it has no filters. */
interface Label {
  readonly name: string;
  readonly isExternal: boolean;
  readonly digest: string;
  readonly filters: string | undefined;
  readonly sequence: number;
}

export class OriginMarks {
  /** By all of a label but its sequence. */
  readonly #newest = new Map<string, Label>();

  /** In the stream's order. */
  note(messages: readonly Message[]): void {
    for (const message of messages) {
      const label = labelOf(SOURCE_HEADER.exec(headersOf(message))?.[1] ?? "");
      if (label) this.#newest.set(`${label.name}:${label.digest} ${label.filters}`, label);
    }
  }

  /** The last sequence taken from the origin; 0 if no copy says. */
  of(origin: Origin, all: readonly Origin[]): number {
    const namesakes = all.filter(
      (other) => other.name === origin.name && isExternal(other) === isExternal(origin),
    );
    const labels = [...this.#newest.values()].filter(
      ({ name, isExternal: external }) => name === origin.name && external === isExternal(origin),
    );
    const own = labels.filter((label) => namesakes.length === 1 || isOf(origin, label));
    return Math.max(0, ...own.map(({ sequence }) => sequence));
  }
}

/**
 * For a stream whose newest copies may have been consumed: its origin's last sequence, if the server says that it
 * has caught up with that. Otherwise 0, and what was consumed is taken again rather than anything skipped.
 */
export async function caughtUpThrough(source: Api, taker: StreamInfo, origin: Origin): Promise<number> {
  const reports = taker.sources?.filter(({ name }) => name === origin.name) ?? [];
  const isHealthy =
    reports.length > 0 && reports.every(({ lag, active, error }) => lag === 0 && active >= 0 && !error);
  if (!isHealthy || isExternal(origin) || taker.state.messages === taker.state.last_seq || !taker.ts)
    return 0;
  const state = (await source.streamInfo(origin.name).catch(unless(STREAM_NOT_FOUND)))?.state;
  const heardAtMs = Date.parse(taker.ts) - Math.max(...reports.map(({ active }) => Number(active) / 1e6));
  return state && Date.parse(state.last_ts) + SETTLED_MS < heardAtMs ? state.last_seq : 0;
}

function isExternal(origin: Origin): boolean {
  return Boolean(origin.external?.api);
}

/** Two sources of one name differ in their filters, or in where they are. */
function isOf(origin: Origin, { filters, digest }: Label): boolean {
  const own =
    origin.subject_transforms?.map(({ src }) => src || ">").join("\f") ?? (origin.filter_subject || ">");
  const api = origin.external?.api ?? "";
  return filters === own && (api === "" || digestsOf(api).includes(digest));
}

/** How Holdfast and nats-server shorten an API prefix. The latter writes each byte of the hash as a digit in base 62. */
function digestsOf(api: string): string[] {
  const digits = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
  const hash = Buffer.from(digestOf(api, 16), "hex");
  return [digestOf(api, 8), Array.from(hash, (byte) => digits[byte % digits.length]).join("")];
}

/** `NAME[:digest] sequence [filters destinations [subject]]`, or from the oldest servers an ack subject. */
function labelOf(header: string): Label | undefined {
  const ack = header.startsWith("$JS.ACK.") ? header.split(".") : undefined;
  const [source = "", sequence = "", filters] = ack ? [ack[2], ack[5]] : header.split(" ");
  const [name = "", digest = ""] = source.split(/:(?=\w{8}$)/);
  return /^\d{1,15}$/.test(sequence)
    ? { name, digest, isExternal: digest !== "", filters, sequence: Number(sequence) }
    : undefined;
}
