// What nodes tell each other of their subscriptions. A frame is a run of records:
//   shared (a byte, 0 or 1), weight, account, subject, queue
import { isValidSubject } from "../../subject/syntax.js";
import type { ByteReader, ByteWriter } from "../../support/bytes.js";
import type { Subscription } from "../message.js";
import { readFlag, writeText } from "./wire.js";

/** Far above the members that one node can hold, and low enough that weights add up exactly. */
const WEIGHT_MAX = 2 ** 32;

export interface Interest {
  readonly account: string;
  readonly subject: string;
  readonly queue: string;
  /** Whether it is of the server's shared subscriptions rather than of clients'. */
  readonly shared: boolean;
  /** How many subscriptions there are, which is kept up to date only for a queue group. 0 withdraws it. */
  weight: number;
}

/** Unique within an account, since a subject has no blank. */
export function keyOf({ shared, subject, queue }: Interest): string {
  return `${shared ? "s" : "c"}${subject} ${queue}`;
}

/** Counts one account's subscriptions on this node. */
export class LocalInterest {
  readonly #account: string;
  readonly #byKey = new Map<string, Interest>();

  constructor(account: string) {
    this.#account = account;
  }

  all(): Iterable<Interest> {
    return this.#byKey.values();
  }

  /** Gives what other nodes have to be told, if anything. */
  count({ subject, queue, endpoint, shared }: Subscription, change: number): Interest | undefined {
    if (!endpoint && !shared) return undefined;
    const fresh = { account: this.#account, subject, queue, shared: !endpoint, weight: 0 };
    const key = keyOf(fresh);
    const interest = this.#byKey.get(key) ?? fresh;
    interest.weight += change;
    if (interest.weight === 0) this.#byKey.delete(key);
    else if (interest === fresh) this.#byKey.set(key, interest);
    // One more client may be one that has come back, which a consumer in stream order must hear of.
    else if (queue === "" && (change < 0 || !endpoint)) return undefined;
    return interest;
  }
}

export function writeInterest(writer: ByteWriter, interest: Interest): void {
  writer.byte(interest.shared ? 1 : 0).count(interest.weight);
  writeText(writer, interest.account);
  writeText(writer, interest.subject);
  writeText(writer, interest.queue);
}

/** Throws if the record is malformed. */
export function readInterest(reader: ByteReader): Interest {
  const shared = readFlag(reader);
  const weight = reader.count();
  const interest = { account: reader.text(), subject: reader.text(), queue: reader.text(), shared, weight };
  if (!Number.isInteger(weight) || weight > WEIGHT_MAX) throw new Error(`interest has a weight of ${weight}`);
  if (!isValidSubject(interest.subject)) throw new Error("interest has an invalid subject");
  return interest;
}
