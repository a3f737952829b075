import { execFileSync } from "node:child_process";
import { fileURLToPath } from "node:url";

/** What the checker takes. `value` and `revision` are what was written, or what was read. */
export interface Operation {
  readonly client: number;
  readonly kind: "put" | "swap" | "refused-swap" | "get";
  readonly key: string;
  readonly expected: number;
  readonly value: string;
  readonly revision: number;
  readonly callUs: number;
  readonly returnUs: number;
}

/** A write that got no answer, or one that does not say whether it was stored. */
export type Unsettled = Omit<Operation, "revision" | "returnUs">;

export function nowUs() {
  return Math.round(performance.now() * 1000);
}

export class History {
  readonly answered: Operation[] = [];
  readonly unsettled: Unsettled[] = [];

  /**
   * An unsettled write may take effect at any later time, or never. Trying both for each would take the checker
   * too long, so the stream's final contents choose. A wrong choice can only make a good history fail.
   */
  settle(revisionsByValue: ReadonlyMap<string, number>): Operation[] {
    const returnUs = nowUs();
    const stored = this.unsettled.flatMap((write) => {
      const revision = revisionsByValue.get(write.value);
      return revision === undefined ? [] : [{ ...write, revision, returnUs }];
    });
    return [...this.answered, ...stored];
  }
}

export function isWrite({ kind }: Operation) {
  return kind === "put" || kind === "swap";
}

/** The same history, but one read gives a value that had been replaced before the read began. */
export function withStaleRead(history: readonly Operation[]): Operation[] {
  const writes = history.filter(isWrite);
  for (const read of history.slice(history.length >> 1).filter(({ kind }) => kind === "get")) {
    const stale = writes
      .filter(({ key, returnUs }) => key === read.key && returnUs < read.callUs)
      .sort((a, b) => a.revision - b.revision)
      .at(-2);
    if (stale === undefined) continue;
    const { value, revision } = stale;
    return history.map((operation) => (operation === read ? { ...read, value, revision } : operation));
  }
  throw new Error("the history has no read after two writes");
}

/** Porcupine's verdict: "Ok", "Illegal", or "Unknown" if it ran out of time. */
export function judge(history: readonly Operation[], picture = "") {
  return execFileSync("go", ["run", ".", `-picture=${picture}`], {
    cwd: fileURLToPath(new URL("checker", import.meta.url)),
    input: JSON.stringify(history),
    encoding: "utf8",
  }).trim();
}
