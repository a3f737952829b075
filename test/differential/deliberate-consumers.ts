// The differences in delivery, and in the progress that consumers show, that are meant.
import { subjectMatches } from "../../src/subject/syntax.js";
import type { Difference } from "./compare.js";
import {
  isRequest,
  bodyOf,
  isNak,
  lastOf,
  isAhead,
  isProgress,
  consumerIn,
  lostPending,
  startOf,
  purges,
  redeliveriesIn,
  TOO_LARGE,
  type Case,
  type Excuse,
} from "./excuse.js";
import { STILL_WAITING } from "./peer.js";
import type { Fields, Step } from "./steps.js";

export const CONSUMER_EXCUSES: Excuse[] = [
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
    row: "Removing a message that awaits an ack",
    covers: (difference, facts) =>
      /ack_floor\.\w+_seq$/.test(difference.path) &&
      !isAhead(difference) &&
      purges(facts.step) &&
      lostPending(difference, facts),
  },
  {
    row: "A new filter that leaves out a message awaiting an ack",
    parts: true,
    covers: (difference, facts) =>
      isProgress(difference) &&
      facts.step.kind !== "ack" &&
      lostPending(difference, facts) &&
      hasHadNewFilter(difference, facts),
  },
  {
    row: "`ack_floor.last_active` of a consumer without acks",
    covers: (difference, { after }) =>
      difference.path.endsWith("ack_floor.last_active") &&
      !difference.ours &&
      consumerIn(after, difference)?.config.ack_policy === "none",
  },
  {
    row: "A `last_per_subject` consumer after a purge or a roll-up",
    parts: true,
    covers: ({ path }, { step, history, before, ours, theirs }) =>
      step.kind === "pull" &&
      path.startsWith("received.") &&
      before.consumers.some(
        ({ name, config }) => name === step.consumer && config.deliver_policy === "last_per_subject",
      ) &&
      history.some(purges) &&
      theirs.received!.filter(({ reply }) => reply).length <
        ours.received!.filter(({ reply }) => reply).length,
  },
  {
    row: "A bare reset of a `last_per_subject` consumer",
    parts: true,
    covers: (difference, facts) =>
      isRequest(facts, "CONSUMER.RESET") &&
      !bodyOf(facts).seq &&
      difference.path.endsWith("num_pending") &&
      consumerIn(facts.after, difference)?.config.deliver_policy === "last_per_subject",
  },
  {
    row: "Lowering `max_deliver` below a message's deliveries",
    parts: true,
    covers: (difference, { before, after }) => {
      const [earlier, later] = [before, after].map(
        (view) => consumerIn(view, difference)?.config.max_deliver,
      );
      return difference.path.endsWith("num_redelivered") && !isAhead(difference) && earlier !== later;
    },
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
    covers: (difference, { before, after }) =>
      difference.path.startsWith("stream.") &&
      after.stream?.config.retention === "interest" &&
      after.consumers.some(({ name, num_ack_pending }) => {
        const own = { ...difference, path: `consumers.${name}.` };
        return num_ack_pending > 0 && isRefiltered(own, { before, after });
      }),
  },
  {
    row: "A new filter that takes in messages after the last delivery",
    parts: true,
    covers: (difference, facts) =>
      difference.path.endsWith("num_pending") && !isAhead(difference) && isRefiltered(difference, facts),
  },
];

function isRefiltered(difference: Difference, { before, after }: Pick<Case, "before" | "after">): boolean {
  const [earlier, later] = [before, after].map((view) => consumerIn(view, difference)?.config);
  const filters = (config: Fields) => String([config.filter_subject, config.filter_subjects]);
  return earlier !== undefined && later !== undefined && filters(earlier) !== filters(later);
}

function hasHadNewFilter({ path }: Difference, { history }: Case): boolean {
  const subject = `CONSUMER.CREATE.S.${path.split(".")[1]}`;
  const filters = history.flatMap((step) => {
    if (step.kind !== "api" || step.subject !== subject || typeof step.body === "string") return [];
    const config = step.body.config as Fields;
    return String([config.filter_subject, config.filter_subjects]);
  });
  return new Set(filters).size > 1;
}
