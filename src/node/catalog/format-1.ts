// The catalog as format 1 has it, which is still written while a node of that release may have to read it. There a
// definition is flat, has no `kind` if it is a stream's, and carries a stream's configuration if it is of sessions.
// This is the only place below streams/ that knows of either.
import type { CatalogCommand, GroupDefinition, Placement } from "../definition.js";

/** The key of a definition's record is this and its id, in every format. */
export const DEFINITION_KEY_PREFIX = "stream/";

export interface Format1Definition extends Placement, Pick<GroupDefinition, "id" | "created" | "version"> {
  readonly kind?: "sessions";
  readonly account: string;
  readonly config: { readonly num_replicas: number };
}

export type Format1Command =
  | { readonly kind: "putStream"; readonly definition: Format1Definition }
  | { readonly kind: "deleteStream"; readonly id: number };

const SESSIONS_CONFIG = {
  name: "$MQTT",
  subjects: [],
  retention: "interest",
  storage: "file",
  max_consumers: -1,
  max_msgs: -1,
  max_bytes: -1,
  max_msgs_per_subject: -1,
  max_msg_size: -1,
  max_age: 0n,
  discard: "old",
  duplicate_window: 0n,
  sealed: false,
  deny_delete: false,
  deny_purge: false,
  allow_rollup_hdrs: false,
  allow_direct: false,
};

export function fromFormat1(flat: Format1Definition): GroupDefinition {
  const { id, kind, created, version, replicas, leaving, founders, departed, volatile, ...rest } = flat;
  const placement = { replicas, leaving, founders, departed, volatile };
  const spec = kind === "sessions" ? { account: rest.account, replicas: rest.config.num_replicas } : rest;
  return { id, kind: kind ?? "stream", created, version, placement, spec };
}

export function toFormat1({ kind, placement, spec, ...identity }: GroupDefinition): Format1Definition {
  const common = { ...identity, ...placement };
  if (kind !== "sessions") return { ...common, ...(spec as Pick<Format1Definition, "account" | "config">) };
  const { account, replicas } = spec as { account: string; replicas: number };
  return { ...common, kind, account, config: { ...SESSIONS_CONFIG, num_replicas: replicas } };
}

export function fromFormat1Command(command: CatalogCommand | Format1Command): CatalogCommand {
  if (command.kind === "putStream") return { kind: "putGroup", definition: fromFormat1(command.definition) };
  return command.kind === "deleteStream" ? { kind: "deleteGroup", id: command.id } : command;
}

export function toFormat1Command(command: CatalogCommand): CatalogCommand | Format1Command {
  if (command.kind === "putGroup") return { kind: "putStream", definition: toFormat1(command.definition) };
  return command.kind === "deleteGroup" ? { kind: "deleteStream", id: command.id } : command;
}
