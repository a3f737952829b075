import { SubjectTrie } from "../../../../subject/trie.js";
import { isHiddenFrom, patternToKeys } from "../topics.js";
import { Deadlines, type Scheduled } from "./deadlines.js";
import type { Held } from "./rows.js";

const PAGE_SEQUENCES = 1024;

export interface RetainedRow extends Scheduled {
  readonly key: string;
  readonly message: Held;
}

/** The retained message of each topic. They are saved in pages, so a checkpoint writes only near what changed. */
export class Retained {
  bytes = 0;
  readonly byKey = new Map<string, RetainedRow>();
  readonly deadlines = new Deadlines<RetainedRow>();
  readonly pages = new Map<number, Set<RetainedRow>>();
  readonly unsavedPages = new Set<number>();
  readonly #trie = new SubjectTrie<RetainedRow>();

  /** The topic must have none. */
  add(key: string, message: Held): void {
    const row: RetainedRow = { key, message, dueAtMs: Infinity, place: -1 };
    const page = pageOf(message);
    this.byKey.set(key, row);
    this.#trie.insert(key, row);
    this.deadlines.set(row, message.expiresAtMs);
    this.pages.set(page, (this.pages.get(page) ?? new Set<RetainedRow>()).add(row));
    this.unsavedPages.add(page);
    this.bytes += message.bytes;
  }

  remove(row: RetainedRow): void {
    const page = pageOf(row.message);
    const neighbours = this.pages.get(page);
    this.byKey.delete(row.key);
    this.#trie.remove(row.key, row);
    this.deadlines.set(row, Infinity);
    if (neighbours?.delete(row) === true && neighbours.size === 0) this.pages.delete(page);
    this.unsavedPages.add(page);
    this.bytes -= row.message.bytes;
  }

  /** Oldest first. */
  matching(pattern: string): Held[] {
    if (this.byKey.size === 0) return [];
    return patternToKeys(pattern)
      .flatMap((key) => this.#trie.overlapping(key))
      .filter(({ key }) => !isHiddenFrom(pattern, key))
      .map(({ message }) => message)
      .sort((a, b) => a.sequence - b.sequence);
  }
}

function pageOf({ sequence }: Held): number {
  return Math.floor(sequence / PAGE_SEQUENCES);
}
