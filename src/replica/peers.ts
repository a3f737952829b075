import type { RaftMessage } from "../raft/raft.js";

export interface EntrySender {
  resume(): void;
}

/** The other nodes, as every group on this one sees them. */
export interface Peers {
  /** This node is about to stop, and would rather not lead. */
  readonly leaving: boolean;
  /** Those that are up, and have no room for more messages. */
  readonly full: ReadonlySet<string>;
  /** Those that are up, and hold more state than their memory budgets allow. */
  readonly overdrawn: ReadonlySet<string>;
  isUp(node: string): boolean;
  /** It is up, and not about to stop. */
  mayLead(node: string): boolean;
  /** Whether the node may be sent more entries now. If not, the sender is resumed when it may. */
  mayAppend(node: string, sender: EntrySender): boolean;
  send(group: number, message: RaftMessage): void;
  /** Has the node fetch this replica's checkpoint. True if it has installed it, or had no need to. */
  offerCheckpoint(group: number, to: string): Promise<boolean>;
}

/** For a standalone server, whose groups have one member each. */
export const NO_PEERS: Peers = {
  leaving: false,
  full: new Set(),
  overdrawn: new Set(),
  isUp: () => false,
  mayLead: () => false,
  mayAppend: () => true,
  send: () => {},
  offerCheckpoint: () => Promise.resolve(false),
};
