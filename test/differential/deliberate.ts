// The differences that are meant. Each names its row in docs/compatibility.md, and excuses no more than that says.
import { subjectMatches } from "../../src/subject/syntax.js";
import type { Difference } from "./compare.js";
import { STILL_WAITING } from "./peer.js";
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

/** The header that an error code complains of. */
const CAUSES: Record<number, RegExp> = {
  10060: /Expected-Stream/,
  10070: /Expected-Last-Msg-Id/,
  10177: /Expected-Last-Msg-Id/,
  10071: /Expected-Last.*Sequence/,
  10164: /Expected-Last.*Sequence/,
  10111: /Rollup/,
  10165: /TTL/,
  10166: /TTL/,
  10170: /Incr/,
  10171: /Incr/,
  10174: /Batch-Id/,
  10201: /Nats-Msg-Id/,
};

function hasFault(code: number | undefined, { step, headers, before }: Case): boolean {
  const { allow_msg_counter, max_msg_size, max_bytes, discard } = before.stream?.config ?? {};
  if (step.kind !== "publish" || code === undefined) return false;
  if (code === 10169) return allow_msg_counter === true && headers.some((each) => !each["Nats-Incr"]);
  if (code === 10054) return Number(max_msg_size) > 0;
  if (code === 10077) return discard === "new" || Number(max_bytes) > 0;
  return headers.flatMap((each) => Object.keys(each)).some((name) => CAUSES[code]?.test(name));
}

const codeOf = (answer: Answer) => answer.error?.err_code;
const codes = ({ ours, theirs }: Case) => `${codeOf(ours) ?? "ok"} ${codeOf(theirs) ?? "ok"}`;
const isRequest = ({ step }: Case, name: string) => step.kind === "api" && step.subject.startsWith(name);
const bodyOf = ({ step }: Case): Fields => ("body" in step && typeof step.body === "object" ? step.body : {});
const isNak = (step: Step) => step.kind === "ack" && step.payload === "-NAK";
const lastOf = (view: View) => view.stream?.state.last_seq ?? 0;
const isAhead = ({ ours, theirs }: Difference) => Number(theirs) > Number(ours);
const isProgress = ({ path }: Difference) => /^consumers\.\w+\.(delivered|ack_floor|num_)/.test(path);

function consumerIn(view: View, { path }: Difference) {
  return view.consumers.find(({ name }) => path.startsWith(`consumers.${name}.`));
}

function lostPending(difference: Difference, { before, after }: Case): boolean {
  const [earlier, later] = [before, after].map((view) => consumerIn(view, difference)?.num_ack_pending ?? 0);
  return later! < earlier!;
}

/** Where the step tells a consumer to start; NaN if it does not. */
function startOf(step: Step): number {
  if (step.kind !== "api" || typeof step.body === "string" || !step.subject.startsWith("CONSUMER."))
    return NaN;
  return Number(step.body.seq ?? (step.body.config as Fields | undefined)?.opt_start_seq);
}

function purges(step: Step): boolean {
  return step.kind === "publish"
    ? "Nats-Rollup" in step.headers
    : step.kind === "api" && /PURGE/.test(step.subject);
}

/** Their stream sequences. */
function redeliveriesIn({ received = [] }: Answer): number[] {
  const numbers = received.map(({ reply = "" }) => reply.split(".").slice(4, 6).map(Number));
  return numbers.filter(([count]) => count! > 1).map(([, sequence]) => sequence!);
}

const TOO_LARGE = "409 Message Size Exceeds MaxBytes";

const WORDING: Excuse[] = [
  {
    row: "The descriptions of errors 10025, 10094 and 10095",
    covers: ({ path }, facts) =>
      path === "error.description" && /^(10025|10094|10095) \1$/.test(codes(facts)),
  },
  {
    row: "Deleting a sequence that a file stream never had",
    covers: ({ path }, facts) => path.startsWith("error.") && codes(facts) === "10043 10057",
  },
  {
    row: "An error in answer to a list or names request",
    covers: ({ path }, { ours }) => /^(streams|consumers)$/.test(path) && ours.error !== undefined,
  },
  {
    row: "`_nats.ver` and `_nats.level` in a list's metadata",
    covers: ({ path, theirs }) =>
      /^(streams|consumers)\.\w+\.config\.metadata\._nats\.(ver|level)$/.test(path) && !theirs,
  },
  {
    row: "A publish with two faults",
    covers: ({ path }, facts) => {
      const [ours, theirs] = [codeOf(facts.ours), codeOf(facts.theirs)];
      // In a batch there may be two of a kind.
      const areTwo = ours !== theirs || (ours === 10077 && facts.headers.length > 1);
      return path.startsWith("error.") && areTwo && hasFault(ours, facts) && hasFault(theirs, facts);
    },
  },
];

const STREAMS: Excuse[] = [
  {
    row: "A stream that has had no message",
    covers: ({ path, theirs }, { after }) =>
      /state\.(deleted|num_deleted|first_seq)$/.test(path) && Number(theirs) <= 1 && lastOf(after) === 0,
  },
  {
    row: "A purge up to a sequence beyond the stream's end",
    parts: true,
    covers: (difference, facts) =>
      isRequest(facts, "STREAM.PURGE") &&
      Number(bodyOf(facts).seq) > lastOf(facts.before) + 1 &&
      /(first|last|stream)_seq$|_ts$/.test(difference.path),
  },
  {
    row: "A message larger than `max_bytes`",
    parts: true,
    covers: (_, facts) => {
      const { max_bytes, discard } = facts.before.stream?.config ?? {};
      return codes(facts) === "10077 ok" && discard === "old" && Number(max_bytes) > 0;
    },
  },
  {
    row: "A message that replaces a smaller one, under `discard: new`",
    parts: true,
    covers: (_, { ours, theirs, before, after }) =>
      !ours.error &&
      theirs.error?.description === "maximum bytes exceeded" &&
      Number(after.stream!.config.max_msgs_per_subject) > 0 &&
      after.stream!.state.messages - before.stream!.state.messages < Number(ours.count ?? 1) &&
      after.stream!.state.bytes <= Number(after.stream!.config.max_bytes),
  },
  {
    row: "An invalid `Nats-TTL` on a message that no consumer has interest in",
    parts: true,
    covers: (_, facts) => codes(facts) === "10165 ok" && facts.before.stream?.config.retention === "interest",
  },
  {
    row: "The ack of an atomic batch of increments",
    covers: ({ path, theirs }, { ours }) => path === "val" && theirs === undefined && "batch" in ours,
  },
  {
    row: "Counters with `subject_delete_marker_ttl`",
    parts: true,
    covers: (_, facts) =>
      facts.ours.error?.description === "counter stream cannot use message TTLs" &&
      Boolean(bodyOf(facts).subject_delete_marker_ttl && !bodyOf(facts).allow_msg_ttl),
  },
  {
    row: "A direct get with `up_to_seq` beyond a file stream's end",
    covers: (_, facts) =>
      facts.theirs.received?.[0]?.status === "404 No Results" &&
      Number(bodyOf(facts).up_to_seq) > lastOf(facts.before),
  },
];

const CONSUMERS: Excuse[] = [
  {
    row: "A consumer's position among messages that it will never get",
    covers: (difference, facts) => {
      if (!/^consumers.*(\.stream_seq|reset_seq)$/.test(difference.path)) return false;
      const shift = Number(difference.path.endsWith("reset_seq"));
      const ends = [difference.ours, difference.theirs].map((sequence) => Number(sequence) - shift);
      const [low, high] = [Math.min(...ends), Math.max(...ends)];
      const { filter_subject = ">", filter_subjects = [filter_subject] } = consumerIn(
        facts.after,
        difference,
      )!.config;
      const isWanted = (subject: string) =>
        (filter_subjects as string[]).some((filter) => subjectMatches(filter, subject));
      return (
        high <= lastOf(facts.after) &&
        ![...facts.subjects].some(([at, subject]) => at > low && at <= high && isWanted(subject))
      );
    },
  },
  {
    row: "A consumer that starts beyond the stream's end",
    parts: true,
    covers: ({ path }, { step, history, before, after }) =>
      path.startsWith("stream.") &&
      (step.kind === "publish" || startOf(step) > 0) &&
      after.stream?.config.retention === "interest" &&
      history.some((earlier) => startOf(earlier) > lastOf(before) + 1),
  },
  {
    row: "The order of redeliveries",
    parts: true,
    covers: ({ path }, { ours, theirs }) => {
      const [our, their] = [redeliveriesIn(ours), redeliveriesIn(theirs)];
      const isAscending = our.every((sequence, at) => sequence > (our[at - 1] ?? 0));
      return (
        path.startsWith("received.") &&
        our.length === their.length &&
        isAscending &&
        our[our.findIndex((sequence, at) => sequence !== their[at])]! < Math.max(...their)
      );
    },
  },
  {
    row: "A purge after a nak",
    parts: true,
    covers: ({ path }, { ours, theirs, history }) => {
      const nak = history.findIndex(isNak);
      const isForgotten = redeliveriesIn(ours).some((sequence) => !redeliveriesIn(theirs).includes(sequence));
      return path.startsWith("received.") && isForgotten && nak >= 0 && history.slice(nak).some(purges);
    },
  },
  {
    row: "A redelivery too large for a pull's `max_bytes`",
    parts: true,
    covers: (difference, { ours }) =>
      difference.path.endsWith("num_redelivered") &&
      isAhead(difference) &&
      ours.received?.at(-1)?.status === TOO_LARGE,
  },
  {
    row: "A `no_wait` pull at `max_ack_pending`",
    covers: ({ path }, { theirs }) =>
      theirs.received?.at(-1)?.status === STILL_WAITING &&
      path.startsWith(`received.${theirs.received.length - 1}.`),
  },
  {
    row: "A consumer that starts beyond the stream's end",
    covers: (difference, facts) => {
      const isStart = (step: Step) =>
        startOf(step) === Number(difference.theirs) + Number(!difference.path.endsWith("reset_seq"));
      return (
        /\.(stream|reset)_seq$/.test(difference.path) && isAhead(difference) && facts.history.some(isStart)
      );
    },
  },
  {
    row: "Removing a message that awaits an ack",
    covers: (difference, facts) =>
      difference.path.endsWith("ack_floor.last_active") && !difference.ours && lostPending(difference, facts),
  },
  {
    row: "A purge with a filter, or a roll-up of a subject",
    parts: true,
    covers: (difference, facts) =>
      isProgress(difference) &&
      ((isRequest(facts, "STREAM.PURGE") && "filter" in bodyOf(facts)) ||
        facts.headers.some((each) => each["Nats-Rollup"] === "sub")),
  },
  {
    row: "A nak of a message's last delivery, or a lower `max_deliver`",
    parts: true,
    covers: (difference, facts) =>
      (isNak(facts.step) || (isRequest(facts, "CONSUMER.CREATE") && facts.history.some(isNak))) &&
      isProgress(difference) &&
      Number(consumerIn(facts.after, difference)?.config.max_deliver) > 0 &&
      lostPending(difference, facts),
  },
  {
    row: "A new filter that leaves out a message awaiting an ack",
    parts: true,
    covers: (difference, facts) => {
      const [earlier, later] = [facts.before, facts.after].map(
        (view) => consumerIn(view, difference)?.config,
      );
      const filters = (config: Fields = {}) => String([config.filter_subject, config.filter_subjects]);
      return isProgress(difference) && filters(earlier) !== filters(later) && lostPending(difference, facts);
    },
  },
];

export const EXCUSES: readonly Excuse[] = [...WORDING, ...STREAMS, ...CONSUMERS];
