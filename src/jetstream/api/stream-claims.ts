import type { Directory } from "../../cluster/directory.js";
import type { StreamConfig } from "../../stream/config.js";
import { Refusal } from "../../stream/refusal.js";
import type { Stream } from "../../stream/stream.js";
import { SubjectTrie } from "../../subject/trie.js";

const SUBJECTS_TAKEN = new Refusal(400, 10065, "subjects overlap with an existing stream");
const NO_ROOM = {
  file: new Refusal(500, 10047, "insufficient storage resources available"),
  memory: new Refusal(500, 10028, "insufficient memory resources available"),
};

/**
 * What streams hold against one another: subjects within an account, and the storage that `max_bytes`
 * reserves on the server. It is an index, so that checking one stream does not visit all the others.
 */
export class StreamClaims {
  readonly #directory: Directory;
  /** The configuration under which each stream is indexed. */
  readonly #indexed = new Map<Stream, StreamConfig>();
  readonly #subjectsByAccount = new Map<string, SubjectTrie<Stream>>();
  readonly #reservedBytes = { file: 0, memory: 0 };
  /** The directory does not announce updates. It makes one at a time, so only this stream can be stale. */
  #lastUpdated: Stream | undefined;

  constructor(directory: Directory) {
    this.#directory = directory;
  }

  add(stream: Stream): void {
    const { config } = stream;
    this.#indexed.set(stream, config);
    this.#reservedBytes[config.storage] += reservationOf(config);
    for (const subject of config.subjects) this.#subjects(stream.account).insert(subject, stream);
  }

  remove(stream: Stream): void {
    const config = this.#indexed.get(stream);
    if (!config) return;
    this.#indexed.delete(stream);
    this.#reservedBytes[config.storage] -= reservationOf(config);
    for (const subject of config.subjects) this.#subjects(stream.account).remove(subject, stream);
    if (this.#lastUpdated === stream) this.#lastUpdated = undefined;
  }

  /** The streams that capture some subject which the valid filter matches. */
  capturing(account: string, filter: string): Set<Stream> {
    this.#catchUp();
    return new Set(this.#subjects(account).overlapping(filter));
  }

  /** Gives the configuration if it clashes with no other stream's. Call it from the directory's `decide`. */
  admit(account: string, config: StreamConfig, updated: Stream | undefined): StreamConfig | Refusal {
    this.#catchUp();
    const subjects = this.#subjects(account);
    const isTaken = (subject: string): boolean => subjects.overlapping(subject).some((by) => by !== updated);
    if (config.subjects.some(isTaken)) return SUBJECTS_TAKEN;

    const growthBytes = reservationOf(config) - (updated ? reservationOf(updated.config) : 0);
    const freeBytes = this.#directory.usage(config.storage).bytesMax - this.#reservedBytes[config.storage];
    if (growthBytes > 0 && growthBytes > freeBytes) return NO_ROOM[config.storage];
    this.#lastUpdated = updated;
    return config;
  }

  #catchUp(): void {
    const stream = this.#lastUpdated;
    if (!stream || this.#indexed.get(stream) === stream.config) return;
    this.remove(stream);
    this.add(stream);
    this.#lastUpdated = stream;
  }

  #subjects(account: string): SubjectTrie<Stream> {
    let subjects = this.#subjectsByAccount.get(account);
    if (!subjects) this.#subjectsByAccount.set(account, (subjects = new SubjectTrie()));
    return subjects;
  }
}

export function reservationOf(config: StreamConfig): number {
  return Math.max(0, config.max_bytes);
}
