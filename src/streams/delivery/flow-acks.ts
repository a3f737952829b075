// `ack_policy: flow_control`. The answer to a flow control request says how far its sender has stored.
import type { Message } from "../../routing/message.js";
import type { OutletHost } from "./outlet.js";

const LAST_STREAM_HEADER = /\r\nNats-Last-Stream: *(\d{1,15})\r\n/;

export function awaitsFlowAck({ consumer }: OutletHost): boolean {
  return consumer.config.ack_policy === "flow_control" && consumer.ackPendingCount > 0;
}

/** Nothing more can be delivered until there is an answer. */
export function needsFlowAck(host: OutletHost): boolean {
  return (
    awaitsFlowAck(host) && host.consumer.ackPendingCount >= (host.consumer.config.max_ack_pending ?? Infinity)
  );
}

export function takeFlowAck(host: OutletHost, { bytes, start, headerBytes }: Message): void {
  if (!awaitsFlowAck(host)) return;
  const [, sequence] = LAST_STREAM_HEADER.exec(bytes.toString("latin1", start, start + headerBytes)) ?? [];
  if (sequence !== undefined)
    host.context.stream.acknowledge(host.consumer, { kind: "ack", sequence: Number(sequence) });
}
