// Status messages: a header block with a code, and no payload. Clients match on the exact descriptions.
import type { Router } from "../../routing/router.js";
import type { ConsumerContext } from "./context.js";

/** A code and a description, then any header lines, without the final blank line. */
export type Status = string;

export const NO_RESPONDERS: Status = "503";
export const NO_MESSAGES: Status = "404 No Messages";
export const REQUESTS_PENDING: Status = "408 Requests Pending";
export const CONSUMER_DELETED: Status = "409 Consumer Deleted";
export const PUSH_BASED: Status = "409 Consumer is push based";
export const TOO_MANY_WAITING: Status = "409 Exceeded MaxWaiting";
export const REVOKED: Status = "403 Permissions Violation";
export const FLOW_CONTROL_REQUEST: Status = "100 FlowControl Request";

/** The reasons to end a pull that also tell the client how much of it is left. */
export type Unfilled =
  | "408 Request Timeout"
  | "409 Batch Completed"
  | "409 Message Size Exceeds MaxBytes"
  | "409 Server Shutdown"
  | "409 Leadership Change"
  | "423 Nats-Pin-Id mismatch"
  | "423 Nats-Wrong-Pin-Id";

export function unfilled(reason: Unfilled, messagesLeft: number, bytesLeft: number): Status {
  const bytes = bytesLeft === Infinity ? 0 : bytesLeft;
  return `${reason}\r\nNats-Pending-Messages: ${messagesLeft}\r\nNats-Pending-Bytes: ${bytes}`;
}

/** `stalledOn` is the reply subject of a flow control request that has not been answered. */
export function heartbeat({ consumer, sequenceBase }: ConsumerContext, stalledOn?: string): Status {
  const { delivered } = consumer.progress();
  const lines = [
    "100 Idle Heartbeat",
    `Nats-Last-Consumer: ${sequenceBase + delivered.consumerSequence}`,
    `Nats-Last-Stream: ${delivered.streamSequence}`,
  ];
  if (stalledOn !== undefined) lines.push(`Nats-Consumer-Stalled: ${stalledOn}`);
  return lines.join("\r\n");
}

export function sendStatus(router: Router, subject: string, status: Status, reply = ""): void {
  const bytes = Buffer.from(`NATS/1.0 ${status}\r\n\r\n`);
  const end = bytes.length;
  router.publishTo(subject, { subject, reply, bytes, start: 0, end, headerBytes: end, origin: undefined });
}
