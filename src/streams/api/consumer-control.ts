// The requests that steer a running consumer: reset (ADR-60) and unpin (ADR-42).
import { z } from "zod";
import { Refusal } from "../../support/refusal.js";
import type { Consumer } from "../machine/consumer/consumer.js";
import type { Stream } from "../leader/stream.js";
import { BAD_GROUP_NAME, GROUP_NAME } from "./consumer-tuning.js";
import { type ApiContext, type ApiRequest, findStream } from "./endpoint.js";
import { NOT_LEADER } from "./errand.js";
import { CONSUMER_NOT_FOUND, invalidJson } from "./errors.js";
import { parseRequest, text, unsigned } from "./json.js";
import { consumerView, progressView } from "./views.js";

const NO_SUCH_GROUP = new Refusal(400, 10160, "Provided priority group does not exist for this consumer");

const resetRequest = z.strictObject({ seq: unsigned });
const unpinRequest = z.strictObject({ group: text });

export async function resetConsumer(context: ApiContext, request: ApiRequest): Promise<object | Refusal> {
  const body = parseRequest(resetRequest, request.payload);
  if (body instanceof Refusal) return body;
  const stream = findStream(context, request.stream);
  if (stream instanceof Refusal) return stream;
  const consumer = stream.consumers.get(request.consumer);
  if (!consumer) return CONSUMER_NOT_FOUND;
  const problem = body.seq === 0 ? undefined : startProblem(stream, consumer, body.seq);
  if (problem !== undefined) return new Refusal(400, 10204, `invalid reset: ${problem}`);

  // The consumer may deliver again before this is answered.
  let start: object | undefined;
  const sequence = await stream.consumers.reset(consumer, body.seq, () => (start = progressView(consumer)));
  if (sequence instanceof Refusal) return sequence;
  return { ...consumerView(context, stream, consumer), ...start, reset_seq: sequence };
}

export async function unpinConsumer(context: ApiContext, request: ApiRequest): Promise<object | Refusal> {
  const body = parseRequest(unpinRequest, request.payload);
  if (body instanceof Refusal) return body;
  if (body.group === "") return invalidJson("consumer group not specified");
  if (!GROUP_NAME.test(body.group)) return BAD_GROUP_NAME;
  const stream = findStream(context, request.stream);
  if (stream instanceof Refusal) return stream;
  // Nothing is written, so nothing else would show that this node still leads.
  if (context.directory.cluster && !(await stream.barrier())) return NOT_LEADER;
  const consumer = stream.consumers.get(request.consumer);
  if (!consumer) return CONSUMER_NOT_FOUND;
  if (!consumer.config.priority_groups?.includes(body.group)) return NO_SUCH_GROUP;
  context.activity(stream, consumer).pinning?.unpin(body.group, "admin");
  return {};
}

/** A reset may not reach messages that the deliver policy excludes. */
function startProblem(stream: Stream, { config }: Consumer, sequence: number): string | undefined {
  switch (config.deliver_policy) {
    case "all":
      return undefined;
    case "by_start_sequence":
      return sequence < (config.opt_start_seq ?? 0) ? "below start seq" : undefined;
    case "by_start_time":
      return sequence < stream.messages.findByTime(config.opt_start_time ?? 0n)
        ? "below start time"
        : undefined;
    default:
      return "not allowed";
  }
}
