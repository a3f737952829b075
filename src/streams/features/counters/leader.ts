// Sourcing into counters (ADR-49). A copy adds what its origin's counter has gained since the last one, and not its
// own increment, so the total comes right even if the origin no longer has every message.
import { z } from "zod";
import type { StoredMessage } from "../../../store/segments/stored-message.js";
import { headerOf, rewrite } from "../../../support/headers.js";
import { Refusal } from "../../../support/refusal.js";
import { COUNTER_BROKEN } from "../../machine/refusals.js";
import { type Count, type CounterReading, countOf, SOURCES_HEADER } from "./machine.js";

export const SOURCE_HEADER = "Nats-Stream-Source";

const NOT_A_COUNTER = new Refusal(400, 10172, "it does not hold a counter's total");

/** By origin and then by the subject there, the total last seen. */
const seenSchema = z.record(z.string(), z.record(z.string(), z.string().regex(/^[+-]?\d+$/)));

interface Summed {
  readonly messages: readonly StoredMessage[];
  /** Why there are no more. */
  readonly refusal: Refusal | undefined;
}

/** The copies as they are to be stored, with the totals that they bring the counters to. */
export function summed(copies: readonly StoredMessage[], readings: readonly CounterReading[]): Summed {
  const counts = new Map<string, Count>(readings.map((reading) => [reading.subject, reading]));
  const messages: StoredMessage[] = [];
  for (const copy of copies) {
    const theirs = countOf(copy).total;
    if (theirs === undefined) return { messages, refusal: NOT_A_COUNTER };
    const before = counts.get(copy.subject);
    const seen = parseSeen(before?.sources);
    if (before?.total === undefined || seen === undefined) return { messages, refusal: COUNTER_BROKEN };

    const fields = (headerOf(copy, SOURCE_HEADER) ?? "").split(" ");
    const [origin, subject] = [fields[0]!, fields.at(-1)!];
    const totals = seen.get(origin) ?? new Map<string, string>();
    const gain = BigInt(theirs) - BigInt(totals.get(subject) ?? 0);
    seen.set(origin, totals.set(subject, theirs));
    const total = String(BigInt(before.total) + gain);
    const sources = JSON.stringify(
      Object.fromEntries([...seen].map(([name, each]) => [name, Object.fromEntries(each)])),
    );
    counts.set(copy.subject, { total, sources });
    const set = { "Nats-Incr": String(gain), [SOURCES_HEADER]: sources };
    messages.push({ ...copy, ...rewrite(copy, { set, payload: Buffer.from(`{"val":"${total}"}`) }) });
  }
  return { messages, refusal: undefined };
}

function parseSeen(text = "{}"): Map<string, Map<string, string>> | undefined {
  try {
    const seen: unknown = JSON.parse(text);
    seenSchema.parse(seen);
    // Read from what was parsed, since the schema's copy would lose a key named `__proto__`.
    const entries = Object.entries(seen as z.output<typeof seenSchema>);
    return new Map(entries.map(([origin, totals]) => [origin, new Map(Object.entries(totals))]));
  } catch {
    return undefined;
  }
}
