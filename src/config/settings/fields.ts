// For blocks that stand for one value, such as an import, where a mistake spoils the whole.
import { isLiteralSubject, isValidSubject } from "../../subject/syntax.js";
import { TransformError } from "../../subject/transform.js";
import { ConfigError, type ConfigEntry } from "../language/tree.js";
import { mismatch, readBlock, readText } from "../values.js";

/** A block's entries, found by any of their names. A key that is not listed is a mistake. */
export class BlockFields<Name extends string> {
  readonly #entries = new Map<string, ConfigEntry>();

  constructor(
    private readonly block: ConfigEntry,
    keysByName: Readonly<Record<Name, readonly string[]>>,
  ) {
    const known = Object.entries<readonly string[]>(keysByName);
    for (const entry of readBlock(block).values()) {
      const name = known.find(([, keys]) => keys.includes(entry.key.toLowerCase()))?.[0];
      if (name !== undefined) this.#entries.set(name, entry);
      else if (!entry.usedAsVariable) {
        throw ConfigError.at(entry.position, `unknown field ${JSON.stringify(entry.key)}`);
      }
    }
  }

  get(name: Name): ConfigEntry | undefined {
    return this.#entries.get(name);
  }

  read<Value>(name: Name, reader: (entry: ConfigEntry) => Value, absent: Value): Value {
    const entry = this.get(name);
    return entry === undefined ? absent : reader(entry);
  }

  require(name: Name): ConfigEntry {
    const entry = this.get(name);
    if (entry !== undefined) return entry;
    throw ConfigError.at(this.block.position, `${name} is missing from ${this.block.key}`);
  }
}

/** Each as an entry of its own. One item may stand without brackets. */
export function itemsOf(entry: ConfigEntry): ConfigEntry[] {
  if (entry.value.kind !== "list") return [entry];
  return entry.value.items.map((value) => {
    const first = value.kind === "block" ? [...value.entries.values()][0] : undefined;
    return { ...entry, value, position: first?.position ?? entry.position };
  });
}

export function readFilter(entry: ConfigEntry): string {
  if (isValidSubject(readText(entry))) return readText(entry);
  throw mismatch(entry, "a subject");
}

export function readLiteralSubject(entry: ConfigEntry): string {
  if (isLiteralSubject(readText(entry))) return readText(entry);
  throw mismatch(entry, "a subject without wildcards");
}

export function readPercent(entry: ConfigEntry): number {
  const percent = Number(/^(\d{1,3})%?$/.exec(readText(entry))?.[1]);
  if (percent <= 100) return percent;
  throw mismatch(entry, "a whole percentage from 0 to 100");
}

export function checkTransform(entry: ConfigEntry, from: string, to: string, compile: () => unknown): void {
  try {
    compile();
  } catch (error) {
    if (!(error instanceof TransformError)) throw error;
    const names = `${JSON.stringify(from)} cannot become ${JSON.stringify(to)}`;
    throw ConfigError.at(entry.position, `${names}: ${error.message}`);
  }
}
