import { z } from "zod";
import { Serial } from "../../support/serial.js";
import type { ClusterIdentity } from "./identity.js";

/** Ordered by round, and then by proposer. */
const ballotSchema = z.object({ round: z.int(), proposer: z.string() });
export type Ballot = z.infer<typeof ballotSchema>;

/** A cluster that may come to be. A founder is a store and not only a name, which a wiped node keeps. */
const charterSchema = z.object({
  id: z.string().min(1),
  founders: z.array(z.object({ name: z.string(), storeId: z.string() })),
});
export type Charter = z.infer<typeof charterSchema>;

/** Without a charter it asks for a promise, and with one for acceptance. */
export const requestSchema = z.object({ ballot: ballotSchema, charter: charterSchema.optional() });
export type Request = z.infer<typeof requestSchema>;

const pledgesSchema = z.object({
  promised: ballotSchema.optional(),
  accepted: z.object({ ballot: ballotSchema, charter: charterSchema }).optional(),
});

export const replySchema = pledgesSchema.extend({
  granted: z.boolean(),
  name: z.string(),
  storeId: z.string(),
});
export type Reply = z.infer<typeof replySchema>;

const stateSchema = pledgesSchema.extend({
  identity: z.object({ id: z.string().min(1), founders: z.array(z.string()).readonly() }).optional(),
});
export type FormationState = z.infer<typeof stateSchema>;

export function readState(saved: unknown): FormationState {
  const state = stateSchema.safeParse(saved ?? {});
  if (!state.success)
    throw new Error("The store's record of its cluster cannot be read", { cause: state.error });
  return state.data;
}

export function isLater(ballot: Ballot, other: Ballot | undefined): boolean {
  if (other === undefined) return true;
  return ballot.round === other.round ? ballot.proposer > other.proposer : ballot.round > other.round;
}

export function isFounder({ founders }: Charter, node: { name: string; storeId: string }): boolean {
  return founders.some(({ name, storeId }) => name === node.name && storeId === node.storeId);
}

/** What this store has promised, accepted and joined: Paxos's acceptor. Nothing is told before it is durable. */
export class FormationRecord {
  private readonly serial = new Serial();
  private closed = false;

  constructor(
    private readonly self: { readonly name: string; readonly storeId: string },
    private state: FormationState,
    private readonly save: (state: FormationState) => Promise<void>,
  ) {}

  get promisedRound(): number {
    return this.state.promised?.round ?? 0;
  }

  consider({ ballot, charter }: Request): Promise<Reply> {
    return this.serial.run(async () => {
      const { promised, accepted, identity } = this.state;
      // A ballot is promised only once, so a proposer that forgot using it cannot use it again.
      const inTime =
        charter === undefined
          ? isLater(ballot, promised)
          : promised === undefined || !isLater(promised, ballot);
      const granted = inTime && identity === undefined && !this.closed;
      if (granted)
        await this.write({
          promised: ballot,
          accepted: charter === undefined ? accepted : { ballot, charter },
        });
      return { ...this.self, granted, promised: this.state.promised, accepted };
    });
  }

  decline(): Reply {
    const { promised, accepted } = this.state;
    return { ...this.self, granted: false, promised, accepted };
  }

  /** Gives undefined if it was closed first. */
  join(id: string): Promise<ClusterIdentity | undefined> {
    return this.serial.run(async () => {
      if (this.closed) return undefined;
      const charter = this.state.accepted?.charter;
      const founded = charter?.id === id && isFounder(charter, this.self);
      const identity = { id, founders: founded ? charter.founders.map(({ name }) => name) : [] };
      await this.write({ identity });
      return identity;
    });
  }

  /** Nothing more is saved. */
  close(): void {
    this.closed = true;
  }

  private async write(state: FormationState): Promise<void> {
    await this.save(state);
    this.state = state;
  }
}
