import { ConfigError, locate, type Entries, type Entry } from "./language/tree.js";
import type { Overrides } from "./options.js";

/** A key of a config file. */
export interface Setting {
  /** Its name and aliases, in lower case. */
  readonly keys: readonly string[];
  /** Throws `ConfigError` for a bad value. */
  read(entry: Entry, reading: Reading): void;
}

/** A setting that sets options and does nothing else. */
export function setting(keys: readonly string[], toOptions: (entry: Entry) => Overrides): Setting {
  return { keys, read: (entry, reading) => reading.set(entry, toOptions(entry)) };
}

/** What has been learned from a file so far. It goes on after a mistake, so that one run shows them all. */
export class Reading {
  readonly options: Overrides = {};
  readonly warnings: string[] = [];
  readonly problems: string[] = [];
  private readonly sources = new Map<string, Entry>();

  /** Of two settings with the same key, the earlier is used. */
  block(entries: Entries, settings: readonly Setting[]): void {
    for (const entry of entries.values()) {
      const key = entry.key.toLowerCase();
      const known = settings.find(({ keys }) => keys.includes(key));
      if (known !== undefined) this.entry(entry, known);
      else if (!entry.usedAsVariable) this.refuse(entry, `unknown field ${JSON.stringify(entry.key)}`);
    }
  }

  set(entry: Entry, options: Overrides): void {
    Object.assign(this.options, options);
    for (const name of Object.keys(options)) this.sources.set(name, entry);
  }

  /** The entry that last set an option. */
  source(name: keyof Overrides): Entry | undefined {
    return this.sources.get(name);
  }

  warn(entry: Entry, text: string): void {
    this.warnings.push(locate(entry.position, text));
  }

  refuse(entry: Entry, cause: string): void {
    this.problems.push(locate(entry.position, cause));
  }

  private entry(entry: Entry, known: Setting): void {
    if (entry.replaced?.value.kind === "block") {
      this.warn(
        entry.replaced,
        `this ${entry.key} block has no effect, because a later ${entry.key} replaces it`,
      );
    }
    try {
      known.read(entry, this);
    } catch (error) {
      if (!(error instanceof ConfigError)) throw error;
      this.problems.push(...error.problems);
    }
  }
}
