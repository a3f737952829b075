import type { StreamDefinition } from "../../cluster/definition.js";
import type { Directory } from "../../cluster/directory.js";
import type { StreamConfig } from "../../stream/config.js";
import { Refusal } from "../../stream/refusal.js";
import { SubjectTrie } from "../../subject/trie.js";

const SUBJECTS_TAKEN = new Refusal(400, 10065, "subjects overlap with an existing stream");
export const NO_ROOM = {
  file: new Refusal(500, 10047, "insufficient storage resources available"),
  memory: new Refusal(500, 10028, "insufficient memory resources available"),
};

/**
 * What streams hold against one another: subjects within an account, and the storage that `max_bytes`
 * reserves on the server. It is an index, so that checking one stream does not visit all the others.
 */
export class StreamClaims {
  readonly #directory: Directory;
  /** The names of the streams, by subject. */
  readonly #subjectsByAccount = new Map<string, SubjectTrie<string>>();
  readonly #ids = new Set<number>();
  readonly #reservedBytes = { file: 0, memory: 0 };

  constructor(directory: Directory) {
    this.#directory = directory;
  }

  /** Adding a stream again changes nothing. */
  add({ id, account, config }: StreamDefinition): void {
    if (this.#ids.has(id)) return;
    this.#ids.add(id);
    this.#reservedBytes[config.storage] += reservationOf(config);
    for (const subject of config.subjects) this.#subjects(account).insert(subject, config.name);
  }

  remove({ id, account, config }: StreamDefinition): void {
    if (!this.#ids.delete(id)) return;
    this.#reservedBytes[config.storage] -= reservationOf(config);
    for (const subject of config.subjects) this.#subjects(account).remove(subject, config.name);
  }

  /** The names of the streams that capture some subject which the valid filter matches. */
  capturing(account: string, filter: string): Set<string> {
    return new Set(this.#subjects(account).overlapping(filter));
  }

  /** Gives the configuration if it clashes with no other stream's. Call it from the directory's `decide`. */
  admit(
    account: string,
    config: StreamConfig,
    updated: StreamDefinition | undefined,
  ): StreamConfig | Refusal {
    const subjects = this.#subjects(account);
    const isTaken = (subject: string): boolean =>
      subjects.overlapping(subject).some((by) => by !== config.name);
    if (config.subjects.some(isTaken)) return SUBJECTS_TAKEN;
    return this.#fits(config, updated ? reservationOf(updated.config) : 0) ? config : NO_ROOM[config.storage];
  }

  #fits(config: StreamConfig, heldBytes: number): boolean {
    const wantedBytes = reservationOf(config);
    if (wantedBytes <= heldBytes) return true;
    // In a cluster the stream's nodes are not chosen yet, so it only has to fit a node like this one by itself.
    const othersBytes = this.#directory.cluster ? 0 : this.#reservedBytes[config.storage] - heldBytes;
    return othersBytes + wantedBytes <= this.#directory.usage(config.storage).bytesMax;
  }

  #subjects(account: string): SubjectTrie<string> {
    let subjects = this.#subjectsByAccount.get(account);
    if (!subjects) this.#subjectsByAccount.set(account, (subjects = new SubjectTrie()));
    return subjects;
  }
}

export function reservationOf(config: StreamConfig): number {
  return Math.max(0, config.max_bytes);
}
