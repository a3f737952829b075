// The requests that a stream's leader handles whole.
import { Refusal, UNAVAILABLE } from "../../support/refusal.js";
import { type MaybePromise, andThen } from "../../support/maybe.js";
import { directGet } from "./direct-get.js";
import type { ApiContext, ApiEndpoint, ApiRequest } from "./endpoint.js";
import { ENDPOINTS } from "./endpoints.js";
import { type Errand, NOT_LEADER, withCurrentStream, withStream } from "./errand.js";
import { STREAM_NOT_FOUND } from "./errors.js";
import { Rendered, stringify } from "./json.js";

/** The payload has a character for each byte. */
type PackedRequest = Omit<ApiRequest, "payload"> & { readonly payload: string };

/** By endpoint. Each gives the JSON of its answer. */
export const STREAM_ERRANDS: ReadonlyMap<ApiEndpoint, Errand<PackedRequest, string>> = new Map(
  ENDPOINTS.filter(({ scope }) => scope === "stream").map((endpoint) => [endpoint, errandOf(endpoint)]),
);

/** The leader sends the messages to the reply subject itself, so a second attempt could repeat some. */
export const DIRECT_GET: Errand<PackedRequest & { readonly reply: string }, true> = {
  name: "DIRECT.GET",
  effect: "change",
  isPaced: true,
  run: (context, request) =>
    withStream(context, request.stream, (stream) => {
      const reply = { router: context.router, subject: request.reply };
      return andThen(directGet(stream, unpack(request), reply), () => true as const);
    }),
};

export function pack({ stream, consumer, filter, payload, requester }: ApiRequest): PackedRequest {
  return { stream, consumer, filter, payload: payload.toString("latin1"), requester };
}

function unpack(request: PackedRequest): ApiRequest {
  return { ...request, payload: Buffer.from(request.payload, "latin1") };
}

export function handleOnLeader(
  context: ApiContext,
  endpoint: ApiEndpoint,
  request: ApiRequest,
): MaybePromise<object | Refusal> {
  const errand = STREAM_ERRANDS.get(endpoint);
  if (!errand) return endpoint.handle(context, request);
  return andThen(context.leaders.askStream(context, request.stream, errand, pack(request)), (answer) => {
    if (typeof answer === "string") return new Rendered(answer);
    // With no such stream, the handler still says first what else is wrong with the request.
    const isUnknown =
      answer === STREAM_NOT_FOUND && !context.directory.streams(context.account).has(request.stream);
    return isUnknown ? endpoint.handle(context, request) : answer;
  });
}

function errandOf({ subject, effect, handle }: ApiEndpoint): Errand<PackedRequest, string> {
  const enter = effect === "read" ? withCurrentStream : withStream;
  return {
    name: subject,
    effect,
    run: (context, request) =>
      enter<string>(context, request.stream, (stream) =>
        andThen(handle(context, unpack(request)), (answer): MaybePromise<string | Refusal> => {
          if (!(answer instanceof Refusal)) return stringify(answer);
          if (effect === "read" || answer === NOT_LEADER || !context.directory.cluster) return answer;
          // A change that was made has proved that this node leads. One that was refused has not.
          return andThen(stream.barrier(), (leads) => (leads ? answer : UNAVAILABLE));
        }),
      ),
  };
}
