/** Lines for an operator. The logger escapes control characters, so a line may quote users' text. */
export interface Logger {
  /** Checked before building a protocol trace, which would otherwise cost on every message. */
  readonly tracing: boolean;
  trace(line: string): void;
  debug(line: string): void;
  info(line: string): void;
  warn(line: string): void;
  error(line: string): void;
}

const ignore = (): void => {};

export const silentLogger: Logger = {
  tracing: false,
  trace: ignore,
  debug: ignore,
  info: ignore,
  warn: ignore,
  error: ignore,
};
