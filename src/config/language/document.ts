import { closeSync, openSync, readSync, realpathSync } from "node:fs";
import { dirname, isAbsolute, join } from "node:path";
import { describeReadFailure } from "../../platform/disk.js";
import { parseEntries, parseValue, type ParserContext } from "./parser.js";
import { ConfigError, type Entries, type SourcePosition, type Value } from "./tree.js";

const INCLUDE_DEPTH_MAX = 32;
/** A few files that each include the next many times would otherwise take for ever. */
const INCLUDES_MAX = 100_000;
/** Of a file and its includes together, each counted as often as it is included. */
const BYTES_MAX = 64 * 1024 * 1024;
/** How the value of an environment variable starts when it is meant as syntax. */
const SYNTAX_START = /^\s*[$"'[{]/;

export type Environment = Readonly<Record<string, string | undefined>>;

/** Parses a file with everything that it includes. Throws `ConfigError`. */
export function readDocument(path: string, environment: Environment, files: Files = diskFiles): Entries {
  return new Document(environment, files).read(path, (cause) => new ConfigError([cause]));
}

class Document implements ParserContext {
  readonly #environment: Environment;
  readonly #files: Files;
  readonly #openFiles: string[] = [];
  readonly #openVariables = new Set<string>();
  #includes = 0;
  #bytesLeft = BYTES_MAX;

  constructor(environment: Environment, files: Files) {
    this.#environment = environment;
    this.#files = files;
  }

  read(path: string, failure: (cause: string) => ConfigError): Entries {
    const text = this.#readText(path, failure);
    const identity = this.#files.identify(path);
    if (this.#openFiles.includes(identity))
      throw failure(`${path} includes itself, so the includes form a cycle`);
    this.#openFiles.push(identity);
    const entries = parseEntries(text, path, this);
    this.#openFiles.pop();
    return entries;
  }

  include(path: string, from: SourcePosition): Entries {
    const failure = (cause: string): ConfigError => ConfigError.at(from, cause);
    if (this.#openFiles.length > INCLUDE_DEPTH_MAX)
      throw failure(`includes go more than ${INCLUDE_DEPTH_MAX} deep`);
    if (++this.#includes > INCLUDES_MAX) throw failure(`there are more than ${INCLUDES_MAX} includes`);
    return this.read(isAbsolute(path) ? path : join(dirname(from.file), path), failure);
  }

  /** The text is read as a value, so that it can be a size or a list. If it is not one it stays text. */
  environmentValue(name: string, from: SourcePosition): Value | undefined {
    const text = Object.hasOwn(this.#environment, name) ? this.#environment[name] : undefined;
    if (text === undefined) return undefined;
    if (this.#openVariables.has(name)) throw ConfigError.at(from, `the variable $${name} refers to itself`);
    // Backslashes here are a Windows path's, and "C:\temp" holds no tab.
    if (text.includes("\\") && !SYNTAX_START.test(text)) return { kind: "string", text };
    this.#openVariables.add(name);
    try {
      return parseValue(text, `$${name}`, this);
    } catch (error) {
      if (!(error instanceof ConfigError)) throw error;
      if (SYNTAX_START.test(text)) throw ConfigError.at(from, `in the environment, ${error.message}`);
      return { kind: "string", text };
    } finally {
      this.#openVariables.delete(name);
    }
  }

  #readText(path: string, failure: (cause: string) => ConfigError): string {
    let bytes: Uint8Array;
    try {
      bytes = this.#files.read(path, this.#bytesLeft);
    } catch (error) {
      throw failure(describeReadFailure(path, error));
    }
    this.#bytesLeft -= bytes.length;
    if (this.#bytesLeft < 0) throw failure(`with ${path}, the config is over ${BYTES_MAX / 2 ** 20} MiB`);
    return decodeText(bytes);
  }
}

const READ_BYTES = 64 * 1024;

/** Where a config file and its includes come from. */
export interface Files {
  /** Stops once it has more than `bytesMax`. Throws the system's error. */
  read(path: string, bytesMax: number): Uint8Array;
  /** The same for every path to one file. */
  identify(path: string): string;
}

const diskFiles: Files = {
  // Its size is not asked for, since a pipe or a device has none.
  read(path, bytesMax) {
    const descriptor = openSync(path, "r");
    try {
      const [scratch, parts]: [Buffer, Buffer[]] = [Buffer.allocUnsafe(READ_BYTES), []];
      for (let total = 0; total <= bytesMax;) {
        const length = readSync(descriptor, scratch);
        if (length === 0) break;
        parts.push(Buffer.from(scratch.subarray(0, length)));
        total += length;
      }
      return Buffer.concat(parts);
    } finally {
      closeSync(descriptor);
    }
  },

  identify(path) {
    try {
      return realpathSync(path);
    } catch {
      // A pipe, as in `-c <(command)`, can be read but has no real path.
      return path;
    }
  },
};

/** The text of a file as any common editor saves it, with every line ending in "\n". */
export function decodeText(bytes: Uint8Array): string {
  return new TextDecoder(encodingOf(bytes)).decode(bytes).replace(/\r\n?/g, "\n");
}

/** Without a byte order mark, UTF-16 shows in the zero half of its first character. */
function encodingOf([first, second]: Uint8Array): string {
  if ((first === 0xfe && second === 0xff) || first === 0) return "utf-16be";
  if ((first === 0xff && second === 0xfe) || second === 0) return "utf-16le";
  return "utf-8";
}
