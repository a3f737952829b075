// Turns the model's operations into JetStream requests, and the replies into the model's answers.
import * as answers from "../model/answers.js";
import { digestOf } from "../model/message.js";
import type { Acknowledge, ConsumerSettings, Operation, StreamSettings } from "../model/operations.js";
import { toNanoseconds } from "../model/ticks.js";
import type { Outgoing, Received } from "./nats-client.js";

const ACK_WORDS = { ack: "+ACK", nak: "-NAK", term: "+TERM", progress: "+WPI" };
const LACK_OF_ROOM = /insufficient|no space|no room|disk is full/i;

interface Reply {
  readonly error?: { readonly err_code: number; readonly description: string };
}

export interface PublishReply extends Reply {
  readonly seq: number;
  readonly duplicate?: boolean;
}

export interface StreamInfo extends Reply {
  readonly config: StreamSettings;
  readonly state: answers.StreamSummary & { readonly lost?: { readonly msgs: readonly number[] | null } };
}

export interface ConsumerInfo extends Reply, answers.ConsumerSummary {
  readonly config: ConsumerSettings;
  readonly delivered: { readonly consumer_seq: number; readonly stream_seq: number };
  readonly ack_floor: { readonly consumer_seq: number; readonly stream_seq: number };
}

export interface GetReply extends Reply {
  readonly message: { readonly seq: number; readonly subject: string; hdrs?: string; data?: string };
}

export function encode(stream: string, operation: Operation): Outgoing {
  const api = (action: string, body?: object, consumer?: string): Outgoing => ({
    subject: `$JS.API.${action}.${stream}${consumer === undefined ? "" : `.${consumer}`}`,
    // A client that has cut an emoji in two sends U+FFFD in a subject, and the half itself in JSON.
    payload: body === undefined ? "" : JSON.stringify(body).replaceAll("\ufffd", "\\ud83d"),
  });
  switch (operation.kind) {
    case "publish":
      return operation.message;
    case "acknowledge":
      return { subject: operation.replySubject, payload: ackBody(operation) };
    case "createStream":
    case "updateStream": {
      const action = operation.kind === "createStream" ? "STREAM.CREATE" : "STREAM.UPDATE";
      return api(action, { name: stream, subjects: [`${stream}.>`], ...operation.settings });
    }
    case "deleteStream":
      return api("STREAM.DELETE");
    case "streamInfo":
      return api("STREAM.INFO");
    case "purge":
      return api("STREAM.PURGE", operation.request);
    case "deleteMessage":
      return api("STREAM.MSG.DELETE", { seq: operation.sequence, no_erase: operation.erase !== true });
    case "get":
      return api("STREAM.MSG.GET", { seq: operation.sequence });
    case "getNext":
      return api("STREAM.MSG.GET", { seq: operation.sequence, next_by_subj: operation.filter });
    case "getLast":
      return api("STREAM.MSG.GET", { last_by_subj: operation.filter });
    case "putConsumer": {
      const config = { durable_name: operation.consumer, ...operation.settings };
      return api("CONSUMER.CREATE", { stream_name: stream, config }, operation.consumer);
    }
    case "resetConsumer":
      return api("CONSUMER.RESET", { seq: operation.sequence }, operation.consumer);
    case "deleteConsumer":
      return api("CONSUMER.DELETE", undefined, operation.consumer);
    case "consumerInfo":
      return api("CONSUMER.INFO", undefined, operation.consumer);
    case "why":
      return api("CONSUMER.WHY", undefined, operation.consumer);
  }
}

export function decode(operation: Operation, received: Received): string {
  const status = statusOf(received);
  if (status !== undefined) return answers.refusedWithStatus(status);
  if (operation.kind === "acknowledge") return answers.DONE;
  const reply = parse<Reply>(received);
  if (reply.error !== undefined) {
    const { err_code, description } = reply.error;
    return LACK_OF_ROOM.test(description) ? answers.NO_ROOM : answers.refused(err_code);
  }
  switch (operation.kind) {
    case "publish": {
      const { seq, duplicate } = reply as PublishReply;
      return duplicate === true ? answers.duplicate(seq) : answers.stored(seq);
    }
    case "why":
      return (reply as { status: string }).status;
    case "purge":
      return answers.purged((reply as { purged: number }).purged);
    case "streamInfo": {
      const { state, config } = reply as StreamInfo;
      return answers.streamInfo(state, config) + (state.lost ? ` lost=${JSON.stringify(state.lost)}` : "");
    }
    case "consumerInfo":
      return answers.consumerInfo(reply as ConsumerInfo, (reply as ConsumerInfo).config);
    case "get":
    case "getNext":
    case "getLast":
      return answers.found((reply as GetReply).message.seq, digestOfStored(reply as GetReply));
    default:
      return answers.DONE;
  }
}

export function parse<Shape extends Reply>({ payload }: Received): Shape {
  return JSON.parse(payload.toString()) as Shape;
}

export function digestOfStored({ message: { subject, hdrs = "", data = "" } }: GetReply): string {
  return digestOf(subject, Buffer.from(hdrs, "base64"), Buffer.from(data, "base64"));
}

export function decodeDelivery({ subject, reply, headerBlock, payload }: Received): answers.Delivery {
  const token = (index: number): number => Number(reply.split(".")[index]);
  return {
    deliveryCount: token(4),
    sequence: token(5),
    consumerSequence: token(6),
    pendingCount: token(8),
    digest: digestOf(subject, headerBlock, payload),
  };
}

/** The code and text of a status message, such as `503` or `408 Request Timeout`. */
export function statusOf({ headerBlock }: Received): string | undefined {
  return /^NATS\/1\.0 (\d.*)/.exec(headerBlock.toString("latin1"))?.[1];
}

function ackBody({ verb, delayTicks }: Acknowledge): string {
  return delayTicks === 0 ? ACK_WORDS[verb] : `${ACK_WORDS[verb]} {"delay":${toNanoseconds(delayTicks)}}`;
}
