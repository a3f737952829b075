// The differences that are meant. Each names its row in docs/compatibility.md, and excuses no more than that says.
import { CONSUMER_EXCUSES } from "./deliberate-consumers.js";
import {
  codeOf,
  codes,
  isRequest,
  bodyOf,
  lastOf,
  MESSAGE_BYTES_MAX,
  type Case,
  type Excuse,
} from "./excuse.js";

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
    row: "The API level in `_nats.level`",
    covers: ({ path, ours, theirs }) =>
      path.endsWith("config.metadata._nats.level") && ours === "4" && theirs === "5",
  },
  {
    row: "A duplicate that is larger than `max_msg_size`",
    covers: ({ path }, facts) =>
      /^(seq|duplicate|error)$/.test(path) &&
      facts.ours.duplicate === true &&
      codes(facts) === "ok 10054" &&
      hasFault(10054, facts),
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
    row: "An atomic batch that exceeds a limit under `discard: new`",
    parts: true,
    covers: ({ path }, facts) =>
      /^(stream|consumers)\./.test(path) && codes(facts) === "10077 10077" && facts.headers.length > 1,
  },
  {
    row: "An atomic batch that replaces messages in a full stream",
    parts: true,
    covers: (_, facts) =>
      codes(facts) === "ok 10077" &&
      Number(facts.after.stream!.config.max_msgs_per_subject) > 0 &&
      facts.after.stream!.state.messages - facts.before.stream!.state.messages < Number(facts.ours.count),
  },
  {
    row: "A `republish` into a stream's own subjects, with a transform",
    parts: true,
    covers: (_, facts) =>
      Boolean(bodyOf(facts).subject_transform && facts.theirs.error?.description.endsWith("forms a cycle")),
  },
  {
    row: "An update of a sealed stream that has counters or schedules",
    parts: true,
    covers: (_, facts) =>
      bodyOf(facts).sealed === true &&
      Boolean(facts.theirs.error?.description.endsWith("cannot use discard new")),
  },
  {
    row: "A roll-up into a full stream",
    parts: true,
    covers: ({ path }, { headers, ours, before }) => {
      const { config, state } = before.stream ?? {};
      const added = headers.length;
      const isFull = (limit: unknown, used = 0) => Number(limit) > 0 && used > Number(limit);
      return (
        /^(stream|consumers)\./.test(path) &&
        headers.some((each) => each["Nats-Rollup"] === "sub") &&
        !ours.error &&
        config?.discard === "old" &&
        (isFull(config.max_msgs, state!.messages + added) ||
          isFull(config.max_bytes, state!.bytes + added * MESSAGE_BYTES_MAX))
      );
    },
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

export const EXCUSES: readonly Excuse[] = [...WORDING, ...STREAMS, ...CONSUMER_EXCUSES];
