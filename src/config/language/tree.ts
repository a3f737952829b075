export interface SourcePosition {
  readonly file: string;
  /** From 1, as are columns. */
  readonly line: number;
  readonly column: number;
}

/** Every scalar keeps its text, so that a name or a password that happens to be digits is still text. */
export type Scalar =
  | { readonly kind: "string"; readonly text: string }
  | { readonly kind: "integer"; readonly text: string; readonly value: bigint }
  | { readonly kind: "float"; readonly text: string; readonly value: number }
  | { readonly kind: "boolean"; readonly text: string; readonly value: boolean };

export type Value =
  | Scalar
  | { readonly kind: "list"; readonly items: readonly Value[] }
  | { readonly kind: "block"; readonly entries: Entries };

/** By key as written, in the order of the file. */
export type Entries = ReadonlyMap<string, ConfigEntry>;

export interface ConfigEntry {
  readonly key: string;
  readonly value: Value;
  /** Of the key. */
  readonly position: SourcePosition;
  /** An earlier entry with the same key, which no longer counts. */
  readonly replaced: ConfigEntry | undefined;
  /** Any key may define a variable, so an unknown one is a mistake only if nothing refers to it. */
  usedAsVariable: boolean;
}

export function locate({ file, line, column }: SourcePosition, text: string): string {
  return `${file}:${line}:${column}: ${text}`;
}

/** One or more mistakes in a config file, each a line of the message. */
export class ConfigError extends Error {
  override readonly name = "ConfigError";

  constructor(readonly problems: readonly string[]) {
    super(problems.join("\n"));
  }

  static at(position: SourcePosition, cause: string): ConfigError {
    return new ConfigError([locate(position, cause)]);
  }
}
