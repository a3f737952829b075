// What an excuse for a difference is, and the facts of a step that excuses go by.
import type { Difference } from "./compare.js";
import type { Answer, Fields, Step, View } from "./steps.js";

export interface Case {
  readonly step: Step;
  /** The headers of the step, and of the steps before it in its batch. */
  readonly headers: readonly Record<string, string>[];
  /** Every step since the streams were last deleted, this one last. */
  readonly history: readonly Step[];
  /** The subject of each message in `after`. */
  readonly subjects: ReadonlyMap<number, string>;
  readonly ours: Answer;
  readonly theirs: Answer;
  /** Holdfast's stream, before the step and after it. */
  readonly before: View;
  readonly after: View;
}

export interface Excuse {
  /** The first cell of the row. */
  readonly row: string;
  /** Whether the two streams differ from here on, so that the run has to go on with new ones. */
  readonly parts?: true;
  readonly covers: (difference: Difference, facts: Case) => boolean;
}

export const codeOf = (answer: Answer) => answer.error?.err_code;
export const codes = ({ ours, theirs }: Case) => `${codeOf(ours) ?? "ok"} ${codeOf(theirs) ?? "ok"}`;
export const isRequest = ({ step }: Case, name: string) =>
  step.kind === "api" && step.subject.startsWith(name);
export const bodyOf = ({ step }: Case): Fields =>
  "body" in step && typeof step.body === "object" ? step.body : {};
export const isNak = (step: Step) => step.kind === "ack" && step.payload === "-NAK";
export const lastOf = (view: View) => view.stream?.state.last_seq ?? 0;
export const isAhead = ({ ours, theirs }: Difference) => Number(theirs) > Number(ours);
export const isProgress = ({ path }: Difference) => /^consumers\.\w+\.(delivered|ack_floor|num_)/.test(path);

export function consumerIn(view: View, { path }: Difference) {
  return view.consumers.find(({ name }) => path.startsWith(`consumers.${name}.`));
}

export function lostPending(difference: Difference, { before, after }: Case): boolean {
  const [earlier, later] = [before, after].map((view) => consumerIn(view, difference)?.num_ack_pending ?? 0);
  return later! < earlier!;
}

/** Where the step tells a consumer to start; NaN if it does not. */
export function startOf(step: Step): number {
  if (step.kind !== "api" || typeof step.body === "string" || !step.subject.startsWith("CONSUMER."))
    return NaN;
  return Number(step.body.seq ?? (step.body.config as Fields | undefined)?.opt_start_seq);
}

export function purges(step: Step): boolean {
  return step.kind === "publish"
    ? "Nats-Rollup" in step.headers
    : step.kind === "api" && /PURGE/.test(step.subject);
}

/** Their stream sequences. */
export function redeliveriesIn({ received = [] }: Answer): number[] {
  const numbers = received.map(({ reply = "" }) => reply.split(".").slice(4, 6).map(Number));
  return numbers.filter(([count]) => count! > 1).map(([, sequence]) => sequence!);
}

/** Of those that a script publishes. */
export const MESSAGE_BYTES_MAX = 300;
export const TOO_LARGE = "409 Message Size Exceeds MaxBytes";
