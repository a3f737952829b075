import type { Logger } from "../../platform/logger.js";
import type { Endpoint, Message, Subscription } from "../../routing/message.js";
import { Refusal } from "../../stream/refusal.js";
import type { MaybePromise } from "../../stream/stream.js";
import { ANY_TAIL, ANY_TOKEN } from "../../subject/syntax.js";
import { directGet, type ReplyTo, sendStatus } from "./direct-get.js";
import { type ApiContext, type ApiEndpoint, type ApiRequest, findStream } from "./endpoint.js";
import { ENDPOINTS } from "./endpoints.js";
import { stringify } from "./json.js";
import { API_LEVEL } from "./metadata.js";
import type { Job, RequestQueue } from "./request-queue.js";

const DIRECT_GET_SUBJECTS = ["DIRECT.GET.{stream}", "DIRECT.GET.{stream}.{filter}"];
const REQUIRED_LEVEL_HEADER = /\r\nNats-Required-Api-Level:([^\r]*)/;

const LEVEL_TOO_LOW = new Refusal(412, 10185, "JetStream minimum api level required");
const TOO_MANY_REQUESTS = new Refusal(429, 10167, "too many requests");
const INTERNAL_ERROR = new Refusal(500, 10051, "internal error; see the server's log");

/** A request with all that it takes to answer it, copied out of the client's buffer. */
interface Call extends ApiRequest {
  readonly subject: string;
  readonly reply: ReplyTo;
  readonly levelMet: boolean;
}

type Order = Pick<Job, "exclusive" | "after">;

/** Listens on one account's `$JS.API` subjects, and takes each request to its handler and its answer back. */
export class AccountApi {
  readonly #context: ApiContext;
  readonly #queue: RequestQueue;
  readonly #logger: Logger;
  readonly #subscriptions: Subscription[] = [];

  constructor(context: ApiContext, queue: RequestQueue, logger: Logger) {
    this.#context = context;
    this.#queue = queue;
    this.#logger = logger;
    for (const endpoint of ENDPOINTS) this.#listen(endpoint.subject, (call) => this.#onCall(endpoint, call));
    for (const subject of DIRECT_GET_SUBJECTS) this.#listen(subject, (call) => this.#onDirectGet(call));
  }

  close(): void {
    for (const subscription of this.#subscriptions) this.#context.router.unsubscribe(subscription);
  }

  #listen(template: string, accept: (call: Call) => boolean): void {
    const tokens = `$JS.API.${template}`.split(".");
    const subscription: Subscription = {
      subject: tokens.map(wildcardFor).join("."),
      queue: "",
      endpoint: undefined,
      // Clients choose where the server's own messages go, so one that arrives here is not a request.
      deliver: (message) =>
        message.origin !== undefined && accept(this.#callOf(tokens, message, message.origin)),
    };
    this.#subscriptions.push(subscription);
    this.#context.router.subscribe(subscription);
  }

  #callOf(template: readonly string[], message: Message, origin: Endpoint): Call {
    const tokens = message.subject.split(".");
    const filterStart = template.indexOf("{filter}");
    return {
      stream: tokens[template.indexOf("{stream}")] ?? "",
      consumer: tokens[template.indexOf("{consumer}")] ?? "",
      filter: filterStart < 0 ? "" : tokens.slice(filterStart).join("."),
      payload: Buffer.from(message.bytes.subarray(message.start + message.headerBytes, message.end)),
      subject: message.subject,
      reply: { router: this.#context.router, subject: message.reply, origin },
      levelMet: requiredLevel(message) <= API_LEVEL,
    };
  }

  #onCall(endpoint: ApiEndpoint, call: Call): boolean {
    const respond = (answer: object | Refusal): void => this.#respond(endpoint, call, answer);
    const handle = (): MaybePromise<void> => {
      const answer = call.levelMet ? endpoint.handle(this.#context, call) : LEVEL_TOO_LOW;
      return answer instanceof Promise ? answer.then(respond) : respond(answer);
    };
    const order = endpoint.effect === "change" ? { exclusive: true } : this.#orderOfRead(call);
    this.#submit(call, order, handle, respond);
    return true;
  }

  /** The barrier is taken on arrival, so that reads sent together wait for one sync and not one each. */
  #orderOfRead(call: Call): Order {
    const stream = findStream(this.#context, call.stream);
    return { exclusive: false, after: stream instanceof Refusal ? undefined : stream.barrier() };
  }

  /** Declines unless the stream allows direct gets, which tells the client that there are no responders. */
  #onDirectGet(call: Call): boolean {
    const allowed = findStream(this.#context, call.stream);
    if (allowed instanceof Refusal || !allowed.config.allow_direct || call.reply.subject === "") return false;
    const refuse = (refusal: Refusal): void =>
      sendStatus(call.reply, `${refusal.status} ${refusal.description}`);
    const handle = (): MaybePromise<void> => {
      if (!call.levelMet) return sendStatus(call.reply, "412 Required Api Level");
      // The client's earlier requests may have deleted it since.
      const stream = findStream(this.#context, call.stream);
      return stream instanceof Refusal ? refuse(stream) : directGet(stream, call, call.reply);
    };
    // No barrier: a direct get is allowed to be stale, and a bucket's readers should not wait for its writers.
    this.#submit(call, { exclusive: false }, handle, refuse);
    return true;
  }

  #submit(
    call: Call,
    order: Order,
    handle: () => MaybePromise<void>,
    refuse: (refusal: Refusal) => void,
  ): void {
    const fail = (error: unknown): void => {
      const cause = error instanceof Error ? (error.stack ?? error.message) : String(error);
      this.#logger.error(`Request to ${call.subject} failed: ${cause}`);
      refuse(INTERNAL_ERROR);
    };
    const run = (): MaybePromise<void> => {
      try {
        const running = handle();
        return running instanceof Promise ? running.catch(fail) : undefined;
      } catch (error) {
        return fail(error);
      }
    };
    const taken = this.#queue.submit(call.reply.origin, {
      payloadBytes: call.payload.length,
      ...order,
      run,
    });
    if (!taken) refuse(TOO_MANY_REQUESTS);
  }

  #respond(endpoint: ApiEndpoint, call: Call, answer: object | Refusal): void {
    const { router, statistics, advisories, serverName, account } = this.#context;
    const refused = answer instanceof Refusal;
    const response = stringify({
      type: `io.nats.jetstream.api.v1.${endpoint.response}_response`,
      ...(refused ? { error: errorView(answer), ...endpoint.blank } : answer),
    });
    statistics.total++;
    if (refused) statistics.errors++;
    if (call.reply.subject !== "") router.send(call.reply.subject, response);
    // An audit would show a stream's messages to clients that may not read them.
    if (endpoint.response === "stream_msg_get" && !refused) return;
    advisories.apiAudit({
      server: serverName,
      account,
      subject: call.subject,
      request: call.payload,
      response,
    });
  }
}

function wildcardFor(token: string): string {
  if (token === "{filter}") return ANY_TAIL;
  return token.startsWith("{") ? ANY_TOKEN : token;
}

/** NaN, which no level meets, if the header is not a number. */
function requiredLevel({ bytes, start, headerBytes }: Message): number {
  if (headerBytes === 0) return 0;
  return Number(REQUIRED_LEVEL_HEADER.exec(bytes.toString("latin1", start, start + headerBytes))?.[1] ?? 0);
}

function errorView(refusal: Refusal): object {
  return { code: refusal.status, err_code: refusal.code, description: refusal.description };
}
