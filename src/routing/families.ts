import type { Audience } from "./audience.js";

/** A connection's traffic alternates between few: its replies, its acks, and what it publishes. */
const FAMILIES_MAX = 4;
const DOT = 0x2e;

interface Family {
  readonly prefix: string;
  /** In what follows the prefix. */
  readonly dots: number;
  readonly audiences: readonly Audience[];
}

/**
 * Matches for subjects that never come twice, such as replies and acks. Where no filter names a token beyond some
 * prefix, every subject with that prefix and as many tokens has the same match, and need not be hashed or split.
 */
export class Families {
  readonly #families: Family[] = [];
  #oldest = 0;

  find(subject: string): readonly Audience[] | undefined {
    for (const { prefix, dots, audiences } of this.#families) {
      if (hasPrefix(subject, prefix) && dotsFrom(subject, prefix.length) === dots) return audiences;
    }
    return undefined;
  }

  add(subject: string, prefixLength: number, audiences: readonly Audience[]): void {
    const prefix = subject.slice(0, prefixLength);
    this.#families[this.#oldest] = { prefix, dots: dotsFrom(subject, prefixLength), audiences };
    this.#oldest = (this.#oldest + 1) % FAMILIES_MAX;
  }

  /** Any new filter may split a family. */
  clear(): void {
    this.#families.length = this.#oldest = 0;
  }
}

/** Compares from the end, where one client's inbox differs from another's. */
function hasPrefix(subject: string, prefix: string): boolean {
  if (subject.length < prefix.length) return false;
  for (let at = prefix.length - 1; at >= 0; at--)
    if (subject.charCodeAt(at) !== prefix.charCodeAt(at)) return false;
  return true;
}

function dotsFrom(subject: string, start: number): number {
  let dots = 0;
  for (let at = start; at < subject.length; at++) if (subject.charCodeAt(at) === DOT) dots++;
  return dots;
}
