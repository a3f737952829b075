// One seed: each step goes to both servers, whose answers must agree, and then so must their streams.
import { setTimeout as sleep } from "node:timers/promises";
import { type Difference, differences } from "./compare.js";
import type { Case } from "./excuse.js";
import { haveParted, Judge, type Verdict } from "./judge.js";
import type { Peer } from "./peer.js";
import { Script } from "./script.js";
import { api, type Step, STREAM, type View } from "./steps.js";

const STEPS = 150;

/** nats-server answers before its consumers have noticed. Only a run that fails waits this long. */
const SETTLE_MS_MAX = 5000;

/** How many steps were compared, and how often each deliberate difference was met. */
export class Tally extends Map<string, number> {
  add(name: string): void {
    this.set(name, (this.get(name) ?? 0) + 1);
  }
}

/** Gives a report on each difference that has no excuse. */
export async function* runSeed(seed: number, ours: Peer, theirs: Peer, tally: Tally): AsyncGenerator<string> {
  await Promise.all([clear(ours), clear(theirs)]);
  const script = new Script(seed);
  const trace: string[] = [];
  let view: View = { consumers: [] };
  let judge = new Judge();
  const history: Step[] = [];
  const subjects = new Map<number, string>();

  while (trace.length < STEPS) {
    const headers: Record<string, string>[] = [];
    for (const step of script.next(view)) {
      const [our, their] = await Promise.all([ours.perform(step), theirs.perform(step)]);
      trace.push(`${describe(step)} -> ${brief(our)}`);
      script.heard(our);
      if (step.kind === "publish") headers.push(step.headers);

      const after: View = isRead(step) ? view : await ours.view();
      history.push(step);
      await updateSubjects(ours, after, subjects);
      const facts: Case = { step, headers, history, subjects, ours: our, theirs: their, before: view, after };
      // An answer that shows a consumer is compared under the path that the consumer has in a view.
      const root = "delivered" in our && "delivered" in their ? ["consumers", String(our.name)] : [];
      const verdicts = [judge.judge(differences(our, their, root), facts)];
      if (!isRead(step) && !verdicts.some(haveParted)) verdicts.push(await settle(theirs, judge, facts));

      const unexcused = verdicts.flatMap((verdict) => verdict.unexcused);
      if (unexcused.length > 0) yield report(seed, trace, facts, unexcused);
      tally.add("steps");
      for (const { row } of new Set(verdicts.flatMap(({ excuses }) => excuses))) tally.add(row);

      view = after;
      if (!verdicts.some(haveParted)) continue;
      await Promise.all([clear(ours), clear(theirs)]);
      trace.push("(streams deleted)");
      view = { consumers: [] };
      judge = new Judge();
      history.length = 0;
      break;
    }
  }
}

export async function clear(peer: Peer): Promise<void> {
  for (const name of [STREAM, "T"]) await peer.perform(api(`STREAM.DELETE.${name}`));
}

async function updateSubjects(ours: Peer, { stream }: View, subjects: Map<number, string>): Promise<void> {
  const { first_seq = 0, last_seq = 0, deleted = [] } = stream?.state ?? {};
  const exists = (seq: number) => seq > 0 && seq >= first_seq && seq <= last_seq && !deleted.includes(seq);
  for (const seq of subjects.keys()) if (!exists(seq)) subjects.delete(seq);
  for (let seq = first_seq; seq <= last_seq; seq++) {
    if (!exists(seq) || subjects.has(seq)) continue;
    const { message } = await ours.api(`STREAM.MSG.GET.${STREAM}`, { seq });
    subjects.set(seq, (message as { subject: string }).subject);
  }
}

async function settle(theirs: Peer, judge: Judge, facts: Case): Promise<Verdict> {
  const started = performance.now();
  for (let pauseMs = 1; ; pauseMs *= 2) {
    const verdict = judge.judge(differences(facts.after, await theirs.view()), facts);
    if (verdict.unexcused.length === 0 || performance.now() - started > SETTLE_MS_MAX) return verdict;
    await sleep(pauseMs);
  }
}

function isRead(step: Step): boolean {
  return step.kind === "direct" || (step.kind === "api" && /\b(INFO|LIST|NAMES|GET)\b/.test(step.subject));
}

function describe(step: Step): string {
  return Object.values(step).map(text).join(" ");
}

function brief(answer: Case["ours"]): string {
  return text({ ...answer, type: undefined, config: undefined, created: undefined }).slice(0, 240);
}

function text(value: unknown): string {
  return (typeof value === "string" ? value : (JSON.stringify(value) ?? "nothing")).slice(0, 1000);
}

function report(seed: number, trace: string[], { before }: Case, found: Difference[]): string {
  return [
    `seed ${seed} differs at step ${trace.length}; replay it with SEEDS=${seed}`,
    ...found.map(
      ({ path, ours, theirs }) => `  ${path}: Holdfast ${text(ours)}, nats-server ${text(theirs)}`,
    ),
    `the step: ${trace.at(-1)}`,
    `the stream before it: ${text(before.stream?.config)} ${text(before.stream?.state)}`,
    ...before.consumers.map((consumer) => `a consumer before it: ${text(consumer)}`),
    "the steps, with Holdfast's answers:",
    ...trace,
  ].join("\n");
}
