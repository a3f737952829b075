import * as answers from "./answers.js";
import { DONE, ErrorCode, refused } from "./answers.js";
import type { Entry } from "./consumer-model.js";
import type { Operation } from "./operations.js";
import { StreamModel } from "./stream-model.js";

/** What stands under one stream's name: a stream, or nothing. */
export class State {
  constructor(
    private tick: number,
    /** How many messages of blocked subjects one grant passes over. */
    private readonly passedMax: number,
    public stream?: StreamModel,
  ) {}

  clone(): State {
    return new State(this.tick, this.passedMax, this.stream?.clone());
  }

  passTime(tick: number): void {
    this.tick = tick;
    this.stream?.passTime(tick);
  }

  /** Carries out the operation, and gives every answer that would be right. */
  apply(operation: Operation): string[] {
    const stream = this.stream;
    if (operation.kind === "createStream") {
      this.stream ??= new StreamModel(operation.settings, this.tick);
      return [DONE];
    }
    if (stream === undefined) return [refused(ErrorCode.streamNotFound)];
    switch (operation.kind) {
      case "updateStream":
        stream.update(operation.settings);
        return [DONE];
      case "deleteStream":
        this.stream = undefined;
        return [DONE];
      case "streamInfo":
        return [stream.info()];
      case "publish":
        return stream.publish(operation.message);
      case "purge":
        return [answers.purged(stream.purge(operation.request))];
      case "deleteMessage":
        if (stream.deleteMessage(operation.sequence)) return [DONE];
        return [ErrorCode.sequenceNotFound, ErrorCode.deleteFailed].map(refused);
      case "get":
        return [lookup(stream.entries.find(({ sequence }) => sequence === operation.sequence))];
      case "getNext":
        return [
          lookup(stream.matching(operation.filter).find(({ sequence }) => sequence >= operation.sequence)),
        ];
      case "getLast":
        return [lookup(stream.matching(operation.filter).at(-1))];
      case "putConsumer":
        stream.putConsumer(operation.consumer, operation.settings);
        return [DONE];
      case "resetConsumer":
        return [stream.resetConsumer(operation.consumer, operation.sequence)];
      case "deleteConsumer":
        return [stream.deleteConsumer(operation.consumer) ? DONE : refused(ErrorCode.consumerNotFound)];
      case "consumerInfo":
        return [consumerInfo(stream, operation.consumer)];
      case "why":
        return statuses(stream, operation.consumer, this.passedMax);
      case "acknowledge":
        stream.acknowledge(operation);
        return [DONE];
    }
  }
}

function lookup(entry: Entry | undefined): string {
  if (entry === undefined) return refused(ErrorCode.messageNotFound);
  return answers.found(entry.sequence, entry.message.digest);
}

/** The model does not know whether the server has noticed that a subscriber left. */
function statuses(stream: StreamModel, name: string, passedMax: number): string[] {
  const consumer = stream.consumers.get(name);
  if (consumer === undefined) return [refused(ErrorCode.consumerNotFound)];
  const next = consumer.next(stream.entries, stream.tick);
  // Until further grants have passed over the rest, the server cannot know that they are all blocked.
  if (next === "subject_blocked" && consumer.undelivered.length > passedMax)
    return [next, "ack_limit", "no_subscriber", "flowing"];
  return typeof next === "string" ? [next] : ["no_subscriber", "flowing"];
}

function consumerInfo(stream: StreamModel, name: string): string {
  const consumer = stream.consumers.get(name);
  if (consumer === undefined) return refused(ErrorCode.consumerNotFound);
  const summary = {
    num_pending: consumer.undelivered.length,
    num_ack_pending: consumer.leases.size,
    delivered: { consumer_seq: consumer.deliveries },
  };
  return answers.consumerInfo(summary, consumer.settings);
}
