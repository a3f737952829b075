// What clients ask of one stream. Settings have the JetStream API's names and units, and are sent as they are.
import type { Message } from "./message.js";

export interface StreamSettings {
  readonly retention: "limits" | "interest" | "workqueue";
  readonly storage: "file" | "memory";
  readonly compression?: "none" | "s2";
  readonly discard: "old" | "new";
  readonly discard_new_per_subject: boolean;
  readonly max_msgs: number;
  readonly max_bytes: number;
  readonly max_msgs_per_subject: number;
  readonly max_msg_size: number;
  readonly max_age: number;
  readonly duplicate_window: number;
  readonly allow_rollup_hdrs: boolean;
}

export interface ConsumerSettings {
  readonly deliver_policy: "all" | "last" | "new" | "by_start_sequence" | "last_per_subject";
  readonly opt_start_seq?: number;
  readonly ack_policy: "none" | "all" | "explicit";
  readonly ack_wait?: number;
  readonly backoff?: readonly number[];
  readonly max_deliver: number;
  readonly max_ack_pending?: number;
  readonly filter_subjects?: readonly string[];
  readonly deliver_subject?: string;
  readonly metadata?: { readonly "holdfast.order": "stream" | "subject" };
}

export interface Publish {
  readonly kind: "publish";
  readonly message: Message;
}

export interface Purge {
  readonly kind: "purge";
  readonly request: { readonly filter?: string; readonly seq?: number; readonly keep?: number };
}

export interface Acknowledge {
  readonly kind: "acknowledge";
  readonly consumer: string;
  readonly sequence: number;
  readonly verb: "ack" | "nak" | "term" | "progress";
  /** Of a nak; 0 for none. */
  readonly delayTicks: number;
  readonly replySubject: string;
  readonly confirmed: boolean;
}

export type Operation =
  | Publish
  | Purge
  | Acknowledge
  | { readonly kind: "createStream" | "updateStream"; readonly settings: StreamSettings }
  | { readonly kind: "deleteStream" }
  | { readonly kind: "streamInfo" }
  | { readonly kind: "get"; readonly sequence: number }
  | { readonly kind: "deleteMessage"; readonly sequence: number; readonly erase?: boolean }
  | { readonly kind: "getNext"; readonly sequence: number; readonly filter: string }
  | { readonly kind: "getLast"; readonly filter: string }
  | { readonly kind: "putConsumer"; readonly consumer: string; readonly settings: ConsumerSettings }
  | { readonly kind: "resetConsumer"; readonly consumer: string; readonly sequence: number }
  | { readonly kind: "deleteConsumer" | "consumerInfo" | "why"; readonly consumer: string };

export function describeOperation(operation: Operation): string {
  if (operation.kind === "publish") return `publish ${operation.message.digest}`;
  const { kind, ...details } = operation;
  return `${kind} ${JSON.stringify(details)}`;
}
