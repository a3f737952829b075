// Each reader gives an entry's value as one type, or throws a `ConfigError` that says what was expected.
import { isLiteralSubject, isValidSubject } from "../subject/syntax.js";
import { TransformError } from "../subject/transform.js";
import { parseGoDuration } from "../support/go-duration.js";
import { classify } from "./language/parser.js";
import { type ConfigEntry, ConfigError, type Entries, locate, type Value } from "./language/tree.js";
import { ANY_HOST, isServerName, optionalPort, type Overrides, PORT_MAX } from "./options.js";

const URL_CREDENTIALS = /(?<=^|\/\/)[^:/]*:(?!\/\/).*@/s;
/** PEM or a creds file, an nkey's seed, or a JWT. */
const SECRET_FILE_TEXT = /-----BEGIN|\bS[A-Z2-7]{57}\b|^\s*eyJ[\w-]+\.eyJ/;
const HOST_AND_PORT = /^(?:\[([^\]]+)\]|([^\s:/[\]]*)):(-?\d+)$/;

export function mismatch({ key, value, position }: ConfigEntry, expected: string): ConfigError {
  const found =
    "text" in value ? JSON.stringify(value.text.replace(URL_CREDENTIALS, "[REDACTED]@")) : `a ${value.kind}`;
  return ConfigError.at(position, `${key} must be ${expected}, but is ${found}`);
}

/** Never quotes the value, which may hold a password. */
export function readBlock({ key, value, position }: ConfigEntry): Entries {
  if (value.kind === "block") return value.entries;
  throw ConfigError.at(position, `${key} must be a block in braces`);
}

export function readText(entry: ConfigEntry): string {
  if ("text" in entry.value) return entry.value.text;
  throw mismatch(entry, "text");
}

/** One item may stand without brackets. */
export function readTexts(entry: ConfigEntry): string[] {
  const items = entry.value.kind === "list" ? entry.value.items : [entry.value];
  return items.map((value) => readText({ ...entry, value }));
}

/** Empty text is the same as saying nothing. */
export function readPath(entry: ConfigEntry): string | undefined {
  const path = readText(entry);
  if (SECRET_FILE_TEXT.test(path))
    throw ConfigError.at(entry.position, `${entry.key} must be the path of a file, and not what it holds`);
  if (/\p{Cc}/u.test(path)) throw mismatch(entry, "a path (put one with backslashes in single quotes)");
  return path === "" ? undefined : path;
}

export function readBoolean(entry: ConfigEntry): boolean {
  const value = unquoted(entry.value);
  if (value.kind === "boolean") return value.value;
  throw mismatch(entry, "true or false");
}

export function readInteger(
  entry: ConfigEntry,
  least: number,
  most: number = Number.MAX_SAFE_INTEGER,
): number {
  const value = unquoted(entry.value);
  if (value.kind === "integer" && value.value >= least && value.value <= most) return Number(value.value);
  const range = most === Number.MAX_SAFE_INTEGER ? `of at least ${least}` : `from ${least} to ${most}`;
  throw mismatch(entry, `a whole number ${range}`);
}

/** Negative sizes are the caller's to interpret. A size too great for a number is as good as the greatest. */
export function readBytes(entry: ConfigEntry): number {
  // In quotes "1G" is 2^30, and without them 10^9. That is nats-server's reading.
  const isQuotedBinary = entry.value.kind === "string" && /^\d+[KMGT]$/.test(entry.value.text);
  const value = isQuotedBinary ? classify(`${readText(entry)}B`) : unquoted(entry.value);
  if (value.kind !== "integer") throw mismatch(entry, "a size in whole units, such as 65536, 512MB or 10GB");
  return Math.min(Number(value.value), Number.MAX_SAFE_INTEGER);
}

/** Go's syntax, such as "1m30s", or a number of seconds. Read from the text, since a bare 2m is two million. */
export function readDurationMs(entry: ConfigEntry): number {
  const durationMs = parseDurationMs("text" in entry.value ? entry.value.text : "");
  if (durationMs !== undefined) return durationMs;
  throw mismatch(entry, `a duration, such as "500ms", "10s" or "1h30m"`);
}

export function parseDurationMs(text: string): number | undefined {
  if (/^\d+(?:\.\d+)?$/.test(text)) return Number(text) * 1000;
  const nanoseconds = /^[+-]/.test(text) ? undefined : parseGoDuration(text);
  return nanoseconds === undefined ? undefined : Number(nanoseconds) / 1e6;
}

/** As written: see `clientPort` and `optionalPort` for what 0 and -1 mean. */
export function readPort(entry: ConfigEntry): number {
  return readInteger(entry, -1, PORT_MAX);
}

function readHost(entry: ConfigEntry): string {
  const host = readText(entry).replace(/^\[(.*)\]$/, "$1");
  if (/[\s/]|^[^:]*:[^:]*$/.test(host)) throw mismatch(entry, "a host name or an IP address, without a port");
  return host || ANY_HOST;
}

export function readServerName(entry: ConfigEntry): string | undefined {
  const name = readText(entry);
  if (name === "" || isServerName(name)) return name || undefined;
  throw mismatch(entry, "a name of up to 255 characters without spaces");
}

/** A duration of 0 is the same as saying nothing, as in nats-server. */
export function readOptionalMs(entry: ConfigEntry): number | undefined {
  return readDurationMs(entry) || undefined;
}

/** "host:port", ":port" or a port alone. */
export function readListen(entry: ConfigEntry): { host: string | undefined; port: number } {
  if (unquoted(entry.value).kind === "integer") return { host: undefined, port: readPort(entry) };
  const [, bracketed, plain, digits] =
    HOST_AND_PORT.exec("text" in entry.value ? entry.value.text : "") ?? [];
  const port = Number(digits);
  if (port >= -1 && port <= PORT_MAX) return { host: bracketed ?? (plain || undefined), port };
  throw mismatch(entry, `a port up to ${PORT_MAX} or host:port, such as 127.0.0.1:4222`);
}

/** Templates quote everything, and "4222" can mean only one thing where a number is expected. */
function unquoted(value: Value): Value {
  return value.kind === "string" ? classify(value.text) : value;
}

/** A key of a config file. */
export interface Setting {
  /** Its name and aliases, in lower case. */
  readonly keys: readonly string[];
  /** Throws `ConfigError` for a bad value. */
  read(entry: ConfigEntry, reading: ConfigReading): void;
}

/** A setting that sets options and does nothing else. */
export function setting(keys: readonly string[], toOptions: (entry: ConfigEntry) => Overrides): Setting {
  return { keys, read: (entry, reading) => reading.set(entry, toOptions(entry)) };
}

/** A setting that sets one option to what the reader gives. */
export function option<Name extends keyof Overrides>(
  keys: readonly string[],
  name: Name,
  read: (entry: ConfigEntry) => Overrides[Name],
): Setting {
  return setting(keys, (entry) => ({ [name]: read(entry) }));
}

/** The three ways to say where a listener is. */
export function addressSettings(
  hostName: "host" | `${"cluster" | "leaf" | "mqtt" | "websocket"}Host`,
  portName: "port" | `${"cluster" | "leaf" | "mqtt" | "websocket"}Port`,
  toPort: (written: number) => number | undefined = optionalPort,
): Setting[] {
  return [
    setting(["listen"], (entry) => {
      const { host, port } = readListen(entry);
      return { ...(host !== undefined && { [hostName]: host }), [portName]: toPort(port) };
    }),
    option(["host", "net"], hostName, readHost),
    option(["port"], portName, (entry) => toPort(readPort(entry))),
  ];
}

/** What has been learned from a file so far. It goes on after a mistake, so that one run shows them all. */
export class ConfigReading {
  readonly options: Overrides = {};
  readonly warnings: string[] = [];
  readonly problems: string[] = [];
  readonly #sources = new Map<string, ConfigEntry>();

  /** Of two settings with the same key, the earlier is used. */
  block(entries: Entries, settings: readonly Setting[]): void {
    for (const entry of entries.values()) {
      const key = entry.key.toLowerCase();
      const known = settings.find(({ keys }) => keys.includes(key));
      if (known !== undefined) this.#entry(entry, known);
      else if (!entry.usedAsVariable) this.refuse(entry, `unknown field ${JSON.stringify(entry.key)}`);
    }
  }

  set(entry: ConfigEntry, options: Overrides): void {
    Object.assign(this.options, options);
    for (const name of Object.keys(options)) this.#sources.set(name, entry);
  }

  /** The entry that last set an option. */
  source(name: keyof Overrides): ConfigEntry | undefined {
    return this.#sources.get(name);
  }

  warn(entry: ConfigEntry, text: string): void {
    this.warnings.push(locate(entry.position, text));
  }

  refuse(entry: ConfigEntry, cause: string): void {
    this.problems.push(locate(entry.position, cause));
  }

  #entry(entry: ConfigEntry, known: Setting): void {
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

// For blocks that stand for one value, such as an import, where a mistake spoils the whole.

/** A block's entries, found by any of their names. A key that is not listed is a mistake. */
export class BlockFields<Name extends string> {
  readonly #block: ConfigEntry;
  readonly #entries = new Map<string, ConfigEntry>();

  constructor(block: ConfigEntry, keysByName: Readonly<Record<Name, readonly string[]>>) {
    this.#block = block;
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
    throw ConfigError.at(this.#block.position, `${name} is missing from ${this.#block.key}`);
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
