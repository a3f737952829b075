export interface Random {
  /** Uniform in [0, 1). Not for secrets. */
  fraction(): number;
  /** Unpredictable bytes. */
  bytes(length: number): Buffer;
}
