// A fast batch is told by its reply subjects: <prefix>.<id>.<flow>.<ok or fail>.<place>.<operation>.$FI

const SUFFIX = ".$FI";
const SUFFIX_LAST = SUFFIX.charCodeAt(SUFFIX.length - 1);
const PATTERN = /\.([^.]+)\.(\d{1,15})\.(ok|fail)\.(\d{1,15})\.([0-4])\.\$FI$/;
const OPERATIONS = ["start", "append", "commit", "end", "ping"] as const;
const FLOW_DEFAULT = 10;
const FLOW_MAX = 0xffff;

export interface FastReply {
  readonly id: string;
  /** The most messages that the publisher wants to one ack. */
  readonly flowMax: number;
  readonly allowsGaps: boolean;
  /** In the batch, from 1. A ping repeats the last. */
  readonly place: number;
  /** `commit` has a message to store, and `end` has none. */
  readonly operation: (typeof OPERATIONS)[number];
}

/** The look at one character spares nearly every publish the comparison. */
export function isFastReply(reply: string): boolean {
  return reply.charCodeAt(reply.length - 1) === SUFFIX_LAST && reply.endsWith(SUFFIX);
}

export function parseFastReply(reply: string): FastReply | undefined {
  const [, id, flow, gaps, placeText, code] = PATTERN.exec(reply) ?? [];
  const operation = OPERATIONS[Number(code)];
  const place = Number(placeText);
  if (id === undefined || operation === undefined || place === 0) return undefined;
  if (
    (operation === "start" && place !== 1) ||
    ((operation === "append" || operation === "end") && place === 1)
  )
    return undefined;
  const flowMax = Math.min(Number(flow) || FLOW_DEFAULT, FLOW_MAX);
  return { id, flowMax, allowsGaps: gaps === "ok", place, operation };
}
