// Puts a consumer's status into words: the figures, and what to do. It decides nothing.
import { unlessUnreadable } from "../../store/errors.js";
import { formatGoDuration } from "../../support/go-duration.js";
import type { Refusal } from "../../support/refusal.js";
import { formatTime, msToNanoseconds } from "../../support/time.js";
import type { Consumer, Obstacle } from "../machine/consumer/consumer.js";
import type { Activity, Standstill } from "./mode.js";

/** What holds work up without being a standstill. */
export type Hindrance =
  | "dead_letter_blocked"
  | "slow_subscriber"
  | "replaying"
  | "not_recording"
  | "unreadable"
  | "awaiting_removal";

export type ConsumerStatus = Standstill | Hindrance | "flowing";

export interface Explanation {
  readonly status: ConsumerStatus | "no_quorum" | "quarantined";
  readonly detail: string;
}

export function explainOutage({ description }: Refusal): Explanation {
  const advice = "Restart the servers that holdfast status names, and upgrade them if the fault recurs.";
  return { status: "quarantined", detail: `The ${description}. ${advice}` };
}

export function describeStatus(
  consumer: Consumer,
  activity: Activity,
  status: ConsumerStatus,
  nowMs: number,
  deadLetterFailure: string | undefined,
): string {
  const { config, pendingCount, ackPendingCount, deadLetters } = consumer;
  const figures = `${count(pendingCount)} waiting and ${ackPendingCount} unacknowledged`;
  const oldest = (obstacle: Obstacle): string => describeOutstanding(consumer, obstacle, nowMs);
  switch (status) {
    case "flowing":
      return `It is delivering, with ${figures}.`;
    case "caught_up":
      return `It has delivered every message that matches, with ${ackPendingCount} unacknowledged; if you expected more, check its filter and deliver policy.`;
    case "paused":
      return `It is paused until ${formatTime(config.pause_until ?? 0n)}, with ${figures}; resume it to deliver sooner.`;
    case "ack_limit":
      return `It has ${figures}, and max_ack_pending is ${config.max_ack_pending}; acknowledge some, starting with ${oldest(status)}, or raise the limit.`;
    case "backing_off":
      return `It has ${figures}, and is waiting out the delay of ${oldest(status)}; wait, or acknowledge or terminate that message.`;
    case "subject_blocked":
      return `It has ${figures}, and each waiting message is behind an unacknowledged one of its subject; acknowledge or terminate those, starting with ${oldest(status)}.`;
    case "dead_letter_blocked":
      return `It has ${figures}, and ${count(deadLetters?.size ?? 0)} that cannot be stored as dead letters on ${deadLetters?.subject}, because ${deadLetterFailure}; see that another stream captures that subject and has room.`;
    case "no_subscriber":
      return `It has ${figures}, and ${describeAbsence(consumer)}.`;
    case "flow_control":
      return `It has ${figures}, and the subscriber has not answered a flow control request; check that it is working through its messages.`;
    case "rate_limited":
      return `It has ${figures}, and is keeping to its rate_limit_bps of ${config.rate_limit_bps}; raise that to deliver faster.`;
    case "below_threshold":
      return `It has ${figures}, which is below the min_pending and min_ack_pending of every waiting pull; start a worker that sets neither, or lower them.`;
    case "pinned_elsewhere":
      return `It has ${figures}, and is ${describePin(consumer, activity)}.`;
    case "slow_subscriber":
      return `It has ${figures}, and a subscriber is not reading its connection; check that client and its network.`;
    case "replaying":
      return `It has ${figures}, and is keeping to their original pace; use replay policy instant to deliver at once.`;
    case "memory_short":
      return `It has ${figures}, and the server is short of memory for more deliveries; acknowledge some, look for clients that are not reading, or give the server more memory.`;
    case "not_recording":
      return `It has ${figures}, and the stream cannot record deliveries; check the server's log and /healthz.`;
    case "awaiting_removal":
      return `It has ${figures}, and the stream is removing many messages; it goes on by itself when that ends.`;
    case "unreadable":
      return `It has ${figures}, and the disk will not give the next of them; it goes on when the disk does, or when they are deleted, and the server's log names them.`;
  }
}

function describeOutstanding(consumer: Consumer, obstacle: Obstacle, nowMs: number): string {
  const message = consumer.outstanding(obstacle);
  if (message === undefined) return "the oldest";
  const { sequence, subject, deliveryCount, deadlineMs } = message;
  const seconds = Math.max(0, Math.ceil((deadlineMs - nowMs) / 1000));
  const delivery = `(delivery ${deliveryCount}, due again in ${seconds} s)`;
  try {
    return `sequence ${sequence} on ${subject()} ${delivery}`;
  } catch (error) {
    unlessUnreadable(error);
    return `sequence ${sequence} ${delivery}`;
  }
}

function describeAbsence({ config: { deliver_subject, deliver_group, sourcing } }: Consumer): string {
  if (sourcing === true)
    return "the mirror or source that it serves is not reading; see that stream's info, and the leaf link if it is at another site";
  if (deliver_subject === undefined)
    return "no client is pulling; start a worker, or check that yours is connected";
  const group = deliver_group === undefined ? "outside any queue group" : `in queue group ${deliver_group}`;
  return `nobody listens; subscribe to exactly ${deliver_subject}, ${group}`;
}

function describePin({ config }: Consumer, { pinning }: Activity): string {
  const pin = pinning?.pin;
  if (pin === undefined) return "about to pin another client";
  const since = formatTime(msToNanoseconds(pin.sinceMs));
  const timeout = formatGoDuration(config.priority_timeout ?? 0n);
  return `pinned since ${since} to client ${pin.id}, which is not pulling; another takes over ${timeout} after its last pull, or at once if you unpin group ${pin.group}`;
}

function count(messages: number): string {
  return messages === 1 ? "1 message" : `${messages} messages`;
}
