// Dead letters are counted in two places: with their consumers while they wait, and then in the stream that stores them.
import { deadLetterSubjectOf } from "../../streams/machine/config.js";
import { SubjectTrie } from "../../subject/trie.js";
import type { Observation } from "../observation.js";
import { Pacing } from "../json-stream.js";
import { clip, idOf } from "./rows.js";
import type { DeadLetterRow } from "./shapes.js";

/** From each server. Those with letters waiting come first. */
const SUBJECTS_MAX = 1000;

interface Destination {
  readonly account: string;
  readonly subject: string;
}

interface Senders extends Destination {
  consumers: number;
  waiting: number;
}

interface Store extends Destination {
  readonly stream: string;
  readonly stored: number;
}

export async function deadLetterSenders({ store, clock }: Observation): Promise<Senders[]> {
  function* all(): Iterable<Senders | undefined> {
    for (const stream of store?.streams() ?? []) {
      for (const { config, deadLetters } of stream.led?.consumers.values() ?? []) {
        const waiting = deadLetters?.size ?? 0;
        const subject = waiting > 0 ? deadLetters?.subject : deadLetterSubjectOf(config);
        yield subject === undefined ? undefined : { account: stream.account, subject, consumers: 1, waiting };
      }
    }
  }
  const found: Senders[] = [];
  await new Pacing(clock).each(all(), (senders) => senders && found.push(senders));
  return bySubject(found)
    .sort((a, b) => b.waiting - a.waiting)
    .slice(0, SUBJECTS_MAX);
}

export async function deadLetterStores(
  { store, clock }: Observation,
  destinations: readonly Destination[],
): Promise<Store[]> {
  const trie = new SubjectTrie<Destination>();
  for (const destination of destinations) trie.insert(destination.subject, destination);
  const stores: Store[] = [];
  await new Pacing(clock).each(store?.streams() ?? [], ({ account, name, led }) => {
    for (const destination of led?.config.subjects.flatMap((filter) => [...trie.overlapping(filter)]) ?? []) {
      const { subject } = destination;
      if (destination.account !== account) continue;
      stores.push({
        account,
        subject,
        stream: name,
        stored: led?.messages.matching([subject]).countFrom(1) ?? 0,
      });
    }
  });
  return stores;
}

export function bySubject(all: readonly Senders[]): Senders[] {
  const totals = new Map<string, Senders>();
  for (const senders of all) {
    const total = totals.get(keyOf(senders));
    if (total === undefined) totals.set(keyOf(senders), { ...senders });
    else {
      total.consumers += senders.consumers;
      total.waiting += senders.waiting;
    }
  }
  return [...totals.values()];
}

export function deadLetterRows(senders: readonly Senders[], stores: readonly Store[]): DeadLetterRow[] {
  const storeOf = new Map(stores.map((store) => [keyOf(store), store]));
  return senders.map(({ account, subject, consumers, waiting }) => {
    const id = keyOf({ account, subject });
    const { stream, stored = 0 } = storeOf.get(id) ?? {};
    const trouble = stream === undefined ? 2 + Number(waiting > 0) : Number(waiting + stored > 0);
    return { id, account, name: clip(subject), trouble, consumers, waiting, stream, stored };
  });
}

function keyOf({ account, subject }: Destination): string {
  return idOf(account, subject);
}
