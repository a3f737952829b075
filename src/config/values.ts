// Each reader gives an entry's value as one type, or throws a `ConfigError` that says what was expected.
import { classify } from "./language/scalars.js";
import { ConfigError, type Entries, type ConfigEntry, locate, type Value } from "./language/tree.js";
import { ANY_HOST, type Overrides, PORT_MAX } from "./options.js";

const MS_PER_UNIT = new Map([
  ["ns", 1e-6],
  ["us", 1e-3],
  ["µs", 1e-3],
  ["μs", 1e-3],
  ["ms", 1],
  ["s", 1000],
  ["m", 60_000],
  ["h", 3_600_000],
]);
const DURATION_PART = /(\d+(?:\.\d*)?|\.\d+)([a-zµμ]+)/gy;
const URL_CREDENTIALS = /(?<=^|\/\/)[^:/]*:(?!\/\/).*@/s;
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

  let totalMs = 0;
  let length = 0;
  for (const [part, amount, unit = ""] of text.matchAll(DURATION_PART)) {
    totalMs += Number(amount) * (MS_PER_UNIT.get(unit) ?? NaN);
    length += part.length;
  }
  return length > 0 && length === text.length && Number.isFinite(totalMs) ? totalMs : undefined;
}

/** As written: see `clientPort` and `optionalPort` for what 0 and -1 mean. */
export function readPort(entry: ConfigEntry): number {
  return readInteger(entry, -1, PORT_MAX);
}

export function readHost(entry: ConfigEntry): string {
  const host = readText(entry).replace(/^\[(.*)\]$/, "$1");
  if (/[\s/]|^[^:]*:[^:]*$/.test(host)) throw mismatch(entry, "a host name or an IP address, without a port");
  return host || ANY_HOST;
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

/** What has been learned from a file so far. It goes on after a mistake, so that one run shows them all. */
export class ConfigReading {
  readonly options: Overrides = {};
  readonly warnings: string[] = [];
  readonly problems: string[] = [];
  private readonly sources = new Map<string, ConfigEntry>();

  /** Of two settings with the same key, the earlier is used. */
  block(entries: Entries, settings: readonly Setting[]): void {
    for (const entry of entries.values()) {
      const key = entry.key.toLowerCase();
      const known = settings.find(({ keys }) => keys.includes(key));
      if (known !== undefined) this.entry(entry, known);
      else if (!entry.usedAsVariable) this.refuse(entry, `unknown field ${JSON.stringify(entry.key)}`);
    }
  }

  set(entry: ConfigEntry, options: Overrides): void {
    Object.assign(this.options, options);
    for (const name of Object.keys(options)) this.sources.set(name, entry);
  }

  /** The entry that last set an option. */
  source(name: keyof Overrides): ConfigEntry | undefined {
    return this.sources.get(name);
  }

  warn(entry: ConfigEntry, text: string): void {
    this.warnings.push(locate(entry.position, text));
  }

  refuse(entry: ConfigEntry, cause: string): void {
    this.problems.push(locate(entry.position, cause));
  }

  private entry(entry: ConfigEntry, known: Setting): void {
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
