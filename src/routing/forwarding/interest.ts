// What nodes tell each other of their subscriptions. A frame is a run of records:
//   kind (a byte: 0 for clients, 1 for shared, 2 for shared and elected), weight, account, subject, queue
import { isValidSubject } from "../../subject/syntax.js";
import type { ByteReader, ByteWriter } from "../../support/bytes.js";
import type { Subscription } from "../message.js";
import { writeText } from "./wire.js";

/** Far above the members that one node can hold, and low enough that weights add up exactly. */
const WEIGHT_MAX = 2 ** 32;
const CLIENTS = 0;
const SHARED = 1;
const ELECTED = 2;

export interface Interest {
  readonly account: string;
  readonly subject: string;
  readonly queue: string;
  /** Whether it is of the server's shared subscriptions rather than of clients'. */
  readonly shared: boolean;
  /** Whether every subscription that it stands for is `elected`. */
  elected: boolean;
  /** How many subscriptions there are, which is kept up to date only for a queue group. 0 withdraws it. */
  weight: number;
}

/** Unique within an account, since a subject has no blank. */
export function keyOf({ shared, subject, queue }: Pick<Interest, "shared" | "subject" | "queue">): string {
  return `${shared ? "s" : "c"}${subject} ${queue}`;
}

/** A pull never waits for a link, since its client's node ends it when the link goes down. */
export function isForPulls({ subject, elected }: Pick<Subscription, "subject" | "elected">): boolean {
  return elected === true && subject.startsWith("$JS.API.");
}

/** Counts one account's subscriptions on this node. */
export class LocalInterest {
  readonly #account: string;
  readonly #byKey = new Map<string, Interest & { electedCount: number }>();

  constructor(account: string) {
    this.#account = account;
  }

  all(): Iterable<Interest> {
    return this.#byKey.values();
  }

  /** Gives what other nodes have to be told, if anything. */
  count({ subject, queue, endpoint, shared, elected }: Subscription, change: number): Interest | undefined {
    if (!endpoint && !shared) return undefined;
    const fresh = {
      account: this.#account,
      subject,
      queue,
      shared: !endpoint,
      weight: 0,
      elected: false,
      electedCount: 0,
    };
    const key = keyOf(fresh);
    const interest = this.#byKey.get(key) ?? fresh;
    const wasElected = interest.elected;
    interest.weight += change;
    if (elected) interest.electedCount += change;
    interest.elected = interest.shared && interest.electedCount === interest.weight;
    if (interest.weight === 0) this.#byKey.delete(key);
    else if (interest === fresh) this.#byKey.set(key, interest);
    else if (interest.elected !== wasElected) return interest;
    // One more client may be one that has come back, which a consumer in stream order must hear of.
    else if (queue === "" && (change < 0 || !endpoint)) return undefined;
    return interest;
  }
}

/** A peer that is not `resumable` does not know the third kind. */
export function writeInterest(writer: ByteWriter, interest: Interest, resumable = true): void {
  const sharedKind = interest.elected && resumable ? ELECTED : SHARED;
  writer.byte(interest.shared ? sharedKind : CLIENTS).count(interest.weight);
  writeText(writer, interest.account);
  writeText(writer, interest.subject);
  writeText(writer, interest.queue);
}

/** Throws if the record is malformed. */
export function readInterest(reader: ByteReader): Interest {
  const kind = reader.byte();
  if (kind > ELECTED) throw new Error(`no interest has the kind ${kind}`);
  const [shared, elected] = [kind !== CLIENTS, kind === ELECTED];
  const weight = reader.count();
  const interest = {
    account: reader.text(),
    subject: reader.text(),
    queue: reader.text(),
    shared,
    elected,
    weight,
  };
  if (!Number.isInteger(weight) || weight > WEIGHT_MAX) throw new Error(`interest has a weight of ${weight}`);
  if (!isValidSubject(interest.subject)) throw new Error("interest has an invalid subject");
  return interest;
}
