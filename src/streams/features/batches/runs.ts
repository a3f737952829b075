// Messages that are judged together, in one command: an atomic batch, a stretch of a fast batch, or increments.
import type { Row } from "../../../store/segments/record.js";
import { Directives } from "../../machine/directives.js";
import { publish, storePublished } from "../../machine/publish.js";
import { Refusal } from "../../../support/refusal.js";
import type { MachineState } from "../../machine/state.js";
import { checkAtomic } from "./atomic.js";
import { isCurrent, type Reading, Tally } from "../counters/counters.js";

/** What a refusal stops: only its own message, the messages after it too, or all of them. */
export const RUN_MODES = ["each", "prefix", "atomic"] as const;

export interface Run<Message> {
  readonly mode: (typeof RUN_MODES)[number];
  readonly messages: readonly Message[];
}

export interface Receipt {
  readonly sequence: number;
  readonly duplicate: boolean;
  /** A counter's new total. */
  readonly value: string | undefined;
}

/** One to a message, but a refusal that stops others is the last; and of an atomic run, the only one. */
export type Verdicts = readonly (Receipt | Refusal)[];

export interface RunsCommand<Message = Row> {
  readonly kind: "runs";
  /** In a stream of counters, one for each subject. */
  readonly readings: readonly Reading[];
  readonly runs: readonly Run<Message>[];
}

export interface RunsOutcome {
  /** Undefined if a counter has changed since it was read, and so nothing was judged. */
  readonly verdicts: readonly Verdicts[] | undefined;
}

type Prepared = { readonly row: Row; readonly value?: string } | Refusal;

export function applyRuns(state: MachineState, { readings, runs }: RunsCommand): RunsOutcome {
  if (!readings.every((reading) => isCurrent(state, reading))) return { verdicts: undefined };
  const tally = tallyOf(state, readings);
  return {
    verdicts: runs.map((run) => (run.mode === "atomic" ? applyAtomic : applyInTurn)(state, run, tally)),
  };
}

/** For a command of which every message is known to have been stored. */
export function storeRuns(state: MachineState, { readings, runs }: RunsCommand): void {
  const tally = tallyOf(state, readings);
  for (const row of runs.flatMap(({ messages }) => messages)) {
    const counted = tally?.add(row);
    const stored = counted === undefined || counted instanceof Refusal ? row : counted.row;
    storePublished(state, stored, Directives.of(stored));
  }
}

function tallyOf({ config }: MachineState, readings: readonly Reading[]): Tally | undefined {
  return config.allow_msg_counter === true ? new Tally(readings) : undefined;
}

function applyInTurn(state: MachineState, { mode, messages }: Run<Row>, tally: Tally | undefined): Verdicts {
  const verdicts: (Receipt | Refusal)[] = [];
  for (const row of messages) {
    const prepared: Prepared = tally?.add(row) ?? { row };
    const verdict = prepared instanceof Refusal ? prepared : publishOne(state, prepared.row, prepared.value);
    tally?.settle(!(verdict instanceof Refusal || verdict.duplicate));
    verdicts.push(verdict);
    if (verdict instanceof Refusal && mode === "prefix") break;
  }
  return verdicts;
}

function publishOne(state: MachineState, row: Row, value: string | undefined): Receipt | Refusal {
  const outcome = publish(state, row, Directives.of(row));
  if (outcome instanceof Refusal) return outcome;
  return { sequence: Math.abs(outcome), duplicate: outcome < 0, value: outcome < 0 ? undefined : value };
}

function applyAtomic(state: MachineState, { messages }: Run<Row>, tally: Tally | undefined): Verdicts {
  const prepared = messages.map((row): Prepared => tally?.add(row) ?? { row });
  const ready = prepared.flatMap((each) => (each instanceof Refusal ? [] : [each]));
  const refusal =
    prepared.find((each) => each instanceof Refusal) ??
    checkAtomic(
      state,
      ready.map(({ row }) => row),
    );
  tally?.settle(refusal === undefined);
  if (refusal !== undefined) return [refusal];
  return ready.map(({ row, value }) => ({
    sequence: storePublished(state, row, Directives.of(row)),
    duplicate: false,
    value,
  }));
}
