import { dirname, isAbsolute, join } from "node:path";
import { errorCode } from "../../platform/disk.js";
import { decodeText } from "./decode.js";
import { diskFiles, type Files } from "./files.js";
import { parseEntries, parseValue, type Surroundings } from "./parser.js";
import { ConfigError, type Entries, type Position, type Value } from "./tree.js";

const INCLUDE_DEPTH_MAX = 32;
/** A few files that each include the next many times would otherwise take for ever. */
const INCLUDES_MAX = 100_000;
/** Of a file and its includes together, each counted as often as it is included. */
const BYTES_MAX = 64 * 1024 * 1024;
/** How the value of an environment variable starts when it is meant as syntax. */
const SYNTAX_START = /^\s*[$"'[{]/;

const READ_FAILURES = new Map([
  ["ENOENT", "there is no such file"],
  ["EISDIR", "it is a folder"],
  ["EACCES", "permission is denied"],
]);

export type Environment = Readonly<Record<string, string | undefined>>;

/** Parses a file with everything that it includes. Throws `ConfigError`. */
export function readDocument(path: string, environment: Environment, files: Files = diskFiles): Entries {
  return new Document(environment, files).read(path, (cause) => new ConfigError([cause]));
}

class Document implements Surroundings {
  private readonly openFiles: string[] = [];
  private readonly openVariables = new Set<string>();
  private includes = 0;
  private bytesLeft = BYTES_MAX;

  constructor(
    private readonly environment: Environment,
    private readonly files: Files,
  ) {}

  read(path: string, failure: (cause: string) => ConfigError): Entries {
    const text = this.readText(path, failure);
    const identity = this.files.identify(path);
    if (this.openFiles.includes(identity))
      throw failure(`${path} includes itself, so the includes form a cycle`);
    this.openFiles.push(identity);
    const entries = parseEntries(text, path, this);
    this.openFiles.pop();
    return entries;
  }

  include(path: string, from: Position): Entries {
    const failure = (cause: string): ConfigError => ConfigError.at(from, cause);
    if (this.openFiles.length > INCLUDE_DEPTH_MAX)
      throw failure(`includes go more than ${INCLUDE_DEPTH_MAX} deep`);
    if (++this.includes > INCLUDES_MAX) throw failure(`there are more than ${INCLUDES_MAX} includes`);
    return this.read(isAbsolute(path) ? path : join(dirname(from.file), path), failure);
  }

  /** The text is read as a value, so that it can be a size or a list. If it is not one it stays text. */
  environmentValue(name: string, from: Position): Value | undefined {
    const text = Object.hasOwn(this.environment, name) ? this.environment[name] : undefined;
    if (text === undefined) return undefined;
    if (this.openVariables.has(name)) throw ConfigError.at(from, `the variable $${name} refers to itself`);
    // Backslashes here are a Windows path's, and "C:\temp" holds no tab.
    if (text.includes("\\") && !SYNTAX_START.test(text)) return { kind: "string", text };
    this.openVariables.add(name);
    try {
      return parseValue(text, `$${name}`, this);
    } catch (error) {
      if (!(error instanceof ConfigError)) throw error;
      if (SYNTAX_START.test(text)) throw ConfigError.at(from, `in the environment, ${error.message}`);
      return { kind: "string", text };
    } finally {
      this.openVariables.delete(name);
    }
  }

  private readText(path: string, failure: (cause: string) => ConfigError): string {
    let bytes: Uint8Array;
    try {
      bytes = this.files.read(path, this.bytesLeft);
    } catch (error) {
      throw failure(`cannot read ${path}: ${READ_FAILURES.get(errorCode(error) ?? "") ?? String(error)}`);
    }
    this.bytesLeft -= bytes.length;
    if (this.bytesLeft < 0) throw failure(`with ${path}, the config is over ${BYTES_MAX / 2 ** 20} MiB`);
    return decodeText(bytes);
  }
}
