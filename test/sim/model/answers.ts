// The model and the client both put an answer into a line of text, so to compare them is to compare strings.
import type { ConsumerSettings, StreamSettings } from "./operations.js";

export const DONE = "done";
/** The refusal that only a full disk excuses. */
export const NO_ROOM = "refused for lack of room";

export const ErrorCode = {
  unavailable: 10008,
  consumerNotFound: 10014,
  messageNotFound: 10037,
  sequenceNotFound: 10043,
  messageTooLarge: 10054,
  deleteFailed: 10057,
  streamNotFound: 10059,
  wrongLastId: 10070,
  wrongLastSequence: 10071,
  storeFailed: 10077,
  rollupFailed: 10111,
  invalidReset: 10204,
} as const;

export const refused = (code: number): string => `refused ${code}`;
export const refusedWithStatus = (status: string): string => `refused with status ${status}`;
export const isRefusal = (answer: string): boolean => answer.startsWith("refused");
export const stored = (sequence: number): string => `stored as ${sequence}`;
export const duplicate = (sequence: number): string => `duplicate of ${sequence}`;
export const purged = (count: number): string => `purged ${count}`;
export const found = (sequence: number, digest: string): string => `found ${sequence}: ${digest}`;

export interface StreamSummary {
  readonly messages: number;
  readonly bytes: number;
  readonly first_seq: number;
  readonly last_seq: number;
  readonly num_subjects?: number;
  readonly consumer_count: number;
}

export function streamInfo(state: StreamSummary, settings: StreamSettings): string {
  return (
    `messages=${state.messages} bytes=${state.bytes} first=${state.first_seq} last=${state.last_seq} ` +
    `subjects=${state.num_subjects ?? 0} consumers=${state.consumer_count} ${streamSettings(settings)}`
  );
}

export function streamSettings(settings: StreamSettings): string {
  const { retention, storage, discard, max_msgs, max_bytes, max_msgs_per_subject, max_msg_size } = settings;
  const limits = [max_msgs, max_bytes, max_msgs_per_subject, max_msg_size, settings.max_age];
  const perSubject = settings.discard_new_per_subject ? "-per-subject" : "";
  return `(${retention} ${storage} ${settings.compression ?? "none"} ${discard}${perSubject} ${limits.join(" ")})`;
}

export interface ConsumerSummary {
  readonly num_pending: number;
  readonly num_ack_pending: number;
  readonly delivered: { readonly consumer_seq: number };
}

export function consumerInfo(state: ConsumerSummary, settings: ConsumerSettings): string {
  const ackLimit = settings.ack_policy === "none" ? "" : ` ${settings.max_ack_pending}`;
  return (
    `pending=${state.num_pending} ackPending=${state.num_ack_pending} ` +
    `deliveries=${state.delivered.consumer_seq} (${settings.ack_policy}${ackLimit})`
  );
}

export interface Delivery {
  readonly sequence: number;
  readonly consumerSequence: number;
  readonly deliveryCount: number;
  readonly pendingCount: number;
  readonly digest: string;
}

export function delivered(delivery: Delivery | undefined, withPendingCount: boolean): string {
  if (delivery === undefined) return "no delivery";
  const { sequence, consumerSequence, deliveryCount, pendingCount, digest } = delivery;
  const pending = withPendingCount ? ` pending=${pendingCount}` : "";
  return `delivery ${consumerSequence} of ${sequence} attempt=${deliveryCount}${pending}: ${digest}`;
}
