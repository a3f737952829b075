import type { StreamDefinition } from "../definition.js";
import type { StreamConfig } from "../machine/config.js";
import { Refusal } from "../../support/refusal.js";
import { SubjectTrie } from "../../subject/trie.js";

const SUBJECTS_TAKEN = new Refusal(400, 10065, "subjects overlap with an existing stream");

/** The subjects that an account's streams hold against one another, indexed so that checking one visits no other. */
export class StreamClaims {
  /** The names of the streams, by subject. */
  readonly #subjectsByAccount = new Map<string, SubjectTrie<string>>();
  readonly #ids = new Set<number>();

  /** Adding a stream again changes nothing. */
  add({ id, account, config }: StreamDefinition): void {
    if (this.#ids.has(id)) return;
    this.#ids.add(id);
    for (const subject of config.subjects) this.#subjects(account).insert(subject, config.name);
  }

  remove({ id, account, config }: StreamDefinition): void {
    if (!this.#ids.delete(id)) return;
    for (const subject of config.subjects) this.#subjects(account).remove(subject, config.name);
  }

  /** The names of the streams that capture some subject which the valid filter matches. */
  capturing(account: string, filter: string): Set<string> {
    return new Set(this.#subjects(account).overlapping(filter));
  }

  /** Gives the configuration if it clashes with no other stream's. Call it from the directory's `decide`. */
  admit(account: string, config: StreamConfig): StreamConfig | Refusal {
    const subjects = this.#subjects(account);
    const isTaken = (subject: string): boolean =>
      subjects.overlapping(subject).some((by) => by !== config.name);
    return config.subjects.some(isTaken) ? SUBJECTS_TAKEN : config;
  }

  #subjects(account: string): SubjectTrie<string> {
    let subjects = this.#subjectsByAccount.get(account);
    if (!subjects) this.#subjectsByAccount.set(account, (subjects = new SubjectTrie()));
    return subjects;
  }
}
