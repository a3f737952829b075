// Counters (ADR-49). A subject's total is in the payload of its last message, which the machine cannot read. So
// the leader sends what it read with the increments, and the machine adds them only if that message is still last.
import { HEADER_BYTES_MAX, type Row, rowOf } from "../../../store/segments/record.js";
import { type Content, headerOf, payloadOf, rewrite } from "../../../support/headers.js";
import type { Refusal } from "../../../support/refusal.js";
import { type DirectiveName, Directives } from "../../machine/directives.js";
import * as refusals from "../../machine/refusals.js";
import type { MachineState } from "../../machine/state.js";

export const SOURCES_HEADER = "Nats-Counter-Sources";
const INCREMENT = /^[+-]?\d{1,4096}$/;
const TOTAL = /^[+-]?\d{1,8192}$/;

const CONFLICTING: readonly DirectiveName[] = [
  "Nats-Rollup",
  "Nats-Expected-Stream",
  "Nats-Expected-Last-Sequence",
  "Nats-Expected-Last-Subject-Sequence",
  "Nats-Expected-Last-Subject-Sequence-Subject",
  "Nats-Expected-Last-Msg-Id",
];

export interface Count {
  /** In decimal; absent if the message holds no total. */
  readonly total?: string;
  /** The text of its `Nats-Counter-Sources`. */
  readonly sources?: string;
}

/** A counter as the leader found it. */
export interface CounterReading extends Count {
  readonly subject: string;
  /** The sequence of the subject's last message; 0 if it had none. */
  readonly sequence: number;
}

export const ZERO: Count = { total: "0" };

export function countOf(message: Content): Count {
  const total = /^\s*\{\s*"val"\s*:\s*"([^"]*)"\s*\}\s*$/.exec(payloadOf(message).toString())?.[1];
  const sources = headerOf(message, SOURCES_HEADER);
  return total === undefined || !TOTAL.test(total) ? {} : { total, ...(sources ? { sources } : {}) };
}

export function isCurrent({ messages }: MachineState, { subject, sequence }: CounterReading): boolean {
  const { subjects } = messages.index;
  return subjects.last(subjects.find(subject)) === sequence;
}

/** An increment as it is to be stored. */
interface Counted {
  readonly row: Row;
  readonly value: string;
}

/** The totals of some counters while one command adds to them. */
export class CounterTotals {
  readonly #counts: Map<string, Count>;
  readonly #tentative = new Map<string, Count>();

  constructor(readings: readonly CounterReading[]) {
    this.#counts = new Map(readings.map((reading) => [reading.subject, reading]));
  }

  /** It counts towards later increments, until `settle`. */
  add(row: Row): Counted | Refusal {
    const { others } = Directives.of(row);
    const increment = others?.get("Nats-Incr");
    if (others === undefined || increment === undefined) return refusals.INCREMENT_MISSING;
    if (!INCREMENT.test(increment)) return refusals.INCREMENT_INVALID;
    if (row.payloadBytes > 0) return refusals.INCREMENT_WITH_PAYLOAD;
    if (CONFLICTING.some((name) => others.has(name))) return refusals.INCREMENT_INVALID;

    const message = row.toMessage();
    const before = this.#tentative.get(message.subject) ?? this.#counts.get(message.subject);
    if (before?.total === undefined) return refusals.COUNTER_BROKEN;
    const value = String(BigInt(before.total) + BigInt(increment));
    const payload = Buffer.from(`{"val":"${value}"}`);
    const counted = rewrite(message, { set: { [SOURCES_HEADER]: before.sources }, payload });
    if (counted.headerBytes > HEADER_BYTES_MAX) return refusals.HEADERS_TOO_LARGE;
    this.#tentative.set(message.subject, { ...before, total: value });
    return { row: rowOf(counted), value };
  }

  /** The increments since the last call were all stored, or none was. */
  settle(stored: boolean): void {
    if (stored) for (const [subject, count] of this.#tentative) this.#counts.set(subject, count);
    this.#tentative.clear();
  }
}
