import type { StreamDefinition } from "../definition.js";

const NONE: ReadonlyMap<string, StreamDefinition> = new Map();

/** The catalog's streams by account and name. It outlasts the catalog's replica, which may be replaced. */
export class Definitions {
  readonly byId = new Map<number, StreamDefinition>();
  readonly sessionsByAccount = new Map<string, StreamDefinition>();
  readonly #byAccount = new Map<string, Map<string, StreamDefinition>>();

  constructor(
    private readonly onChange: (
      before: StreamDefinition | undefined,
      after: StreamDefinition | undefined,
    ) => void,
  ) {}

  of(account: string): ReadonlyMap<string, StreamDefinition> {
    return this.#byAccount.get(account) ?? NONE;
  }

  set(id: number, after: StreamDefinition | undefined): void {
    const before = this.byId.get(id);
    if (before === after) return;
    if (after?.staged) this.byId.set(id, after);
    else if (before?.staged && after === undefined) this.byId.delete(id);
    else if (after?.kind === "sessions") {
      this.sessionsByAccount.set(after.account, after);
      this.byId.set(id, after);
    } else if (before?.kind === "sessions") {
      this.sessionsByAccount.delete(before.account);
      this.byId.delete(id);
    } else if (after !== undefined) {
      const named = this.#byAccount.get(after.account) ?? new Map<string, StreamDefinition>();
      this.#byAccount.set(after.account, named.set(after.config.name, after));
      this.byId.set(id, after);
    } else if (before !== undefined) {
      this.#byAccount.get(before.account)?.delete(before.config.name);
      this.byId.delete(id);
    }
    this.onChange(before, after);
  }

  /** Deletions go first, since a name may have passed to another stream. */
  setAll(definitions: ReadonlyMap<number, StreamDefinition>): void {
    for (const id of this.byId.keys()) if (!definitions.has(id)) this.set(id, undefined);
    for (const [id, definition] of definitions) this.set(id, definition);
  }
}
