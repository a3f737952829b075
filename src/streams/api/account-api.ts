import type { Logger } from "../../platform/logger.js";
import { type Endpoint, type Message, requesterOf, type Subscription } from "../../routing/message.js";
import { FileAccessError } from "../../store/errors.js";
import { LEVEL_TOO_LOW, UNREADABLE } from "../machine/refusals.js";
import { Refusal } from "../../support/refusal.js";
import { andThen, type MaybePromise } from "../../support/maybe.js";
import { ANY_TAIL, ANY_TOKEN } from "../../subject/syntax.js";
import { SubjectTrie } from "../../subject/trie.js";
import { NO_RESPONDERS } from "../delivery/status.js";
import { directGet, type ReplyTo, sendRefusal, sendStatus } from "./direct-get.js";
import {
  type Answer,
  type ApiContext,
  type ApiEndpoint,
  type ApiRequest,
  findDefinition,
  findStream,
  isSystemAccount,
} from "./endpoint.js";
import { ENDPOINTS } from "./endpoints.js";
import { EphemeralConsumers } from "./ephemeral-consumers.js";
import { withCurrentCatalog } from "./errand.js";
import { describeFailure, INTERNAL_ERROR, NOT_ENABLED_FOR_ACCOUNT } from "./errors.js";
import { DIRECT_GET, handleOnLeader, pack } from "./forwarded.js";
import { isKeptFromImport, isLeftToImport } from "./imported.js";
import { stringify } from "./json.js";
import { API_LEVEL } from "../../support/reference.js";
import type { Job, RequestQueue } from "./request-queue.js";

const DIRECT_GET_SUBJECTS = ["DIRECT.GET.{stream}", "DIRECT.GET.{stream}.{filter}"];
const REQUIRED_LEVEL_HEADER = /\r\nNats-Required-Api-Level:([^\r]*)/;

const TOO_MANY_REQUESTS = new Refusal(429, 10167, "too many requests");

/** A request with all that it takes to answer it, copied out of the client's buffer. */
interface Call extends ApiRequest {
  readonly subject: string;
  readonly reply: Required<ReplyTo>;
  readonly levelMet: boolean;
}

type Order = Pick<Job, "exclusive" | "fenced" | "after">;

/** Listens on one account's `$JS.API` subjects, and takes each request to its handler and its answer back. */
export class AccountApi {
  readonly #stopClaiming: () => void;
  readonly #context: ApiContext;
  readonly #queue: RequestQueue;
  readonly #logger: Logger;
  readonly #ephemerals: EphemeralConsumers;
  readonly #subscriptions: Subscription[] = [];
  readonly #bySubject = new SubjectTrie<Subscription>();

  constructor(context: ApiContext, queue: RequestQueue, logger: Logger) {
    this.#context = context;
    this.#queue = queue;
    this.#logger = logger;
    this.#ephemerals = new EphemeralConsumers(context);
    for (const endpoint of ENDPOINTS) this.#listen(endpoint.subject, (call) => this.#onCall(endpoint, call));
    for (const subject of DIRECT_GET_SUBJECTS) this.#listen(subject, (call) => this.#onDirectGet(call));
    this.#stopClaiming = context.router.claimRequests((subject, exit) =>
      isKeptFromImport(context, subject, exit),
    );
  }

  /** A request that another node has passed on, whose client would otherwise wait for an answer in vain. */
  accept(request: Message): void {
    const taken = this.#bySubject.match(request.subject).some((each) => each.deliver(request));
    // The node that passed it on has sent it through the account's imports too.
    if (!taken && request.reply !== "" && !isLeftToImport(this.#context, request.subject))
      sendStatus({ router: this.#context.router, subject: request.reply }, NO_RESPONDERS);
  }

  close(): void {
    this.#stopClaiming();
    this.#ephemerals.close();
    for (const subscription of this.#subscriptions) {
      this.#context.router.unsubscribe(subscription);
      this.#bySubject.remove(subscription.subject, subscription);
    }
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
    this.#bySubject.insert(subscription.subject, subscription);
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
      requester: requesterOf(message),
      reply: { router: this.#context.router, subject: message.reply, origin },
      levelMet: requiredLevel(message) <= API_LEVEL,
    };
  }

  #onCall(endpoint: ApiEndpoint, call: Call): boolean {
    const context = this.#context;
    const respond = (answer: object | Refusal): void => this.#respond(endpoint, call, answer);
    if (endpoint.scope === "system" ? !isSystemAccount(context) : isLeftToImport(context, call.subject))
      return false;
    if (endpoint.scope !== "system" && !context.limits()) {
      respond(NOT_ENABLED_FOR_ACCOUNT);
      return true;
    }
    const { order, answer } =
      endpoint.effect === "read"
        ? this.#planRead(endpoint, call)
        : {
            // An earlier read may still be on its way to a leader.
            order: { exclusive: true, fenced: context.directory.cluster !== undefined },
            answer: () => handleOnLeader(context, endpoint, call),
          };
    this.#submit(call, order, () => andThen(call.levelMet ? answer() : LEVEL_TOO_LOW, respond), respond);
    return true;
  }

  /** For a stream led here the barrier is taken on arrival, so that reads sent together wait for one sync. */
  #planRead(endpoint: ApiEndpoint, call: Call): { order: Order; answer: () => Answer } {
    const context = this.#context;
    const stream = context.directory.streams(context.account).get(call.stream);
    const barrier = stream?.barrier();
    let confirmed = barrier === true;
    const after = barrier instanceof Promise ? barrier.then((leads) => (confirmed = leads)) : undefined;
    const answer = (): Answer =>
      confirmed && !stream?.stopped
        ? endpoint.handle(context, call)
        : handleOnLeader(context, endpoint, call);
    return { order: { exclusive: false, after }, answer };
  }

  /** Declines unless the stream allows direct gets, which tells the client that there are no responders. */
  #onDirectGet(asked: Call): boolean {
    if (isLeftToImport(this.#context, asked.subject)) return false;
    const standIn = this.#context.relations.standInFor(this.#context.account, asked.stream);
    const call = standIn ? { ...asked, stream: standIn.config.name } : asked;
    const known = findDefinition(this.#context, call.stream);
    // In a cluster, the stream may be so new that this node has not heard of it.
    const mayAllow = known instanceof Refusal ? this.#context.directory.cluster : known.config.allow_direct;
    if (!(mayAllow || standIn) || !this.#context.limits() || call.reply.subject === "") return false;
    const refuse = (refusal: Refusal): void => sendRefusal(call.reply, refusal);
    const get = (): MaybePromise<unknown> =>
      known instanceof Refusal
        ? withCurrentCatalog(this.#context, () => this.#getIfAllowed(call))
        : this.#get(call);
    const handle = (): MaybePromise<void> =>
      andThen(get(), (outcome) => (outcome instanceof Refusal ? refuse(outcome) : undefined));
    // No barrier: a direct get is allowed to be stale, and a bucket's readers should not wait for its writers.
    this.#submit(call, { exclusive: false }, handle, refuse);
    return true;
  }

  #getIfAllowed(call: Call): MaybePromise<unknown> {
    const definition = findDefinition(this.#context, call.stream);
    const isAllowed = !(definition instanceof Refusal) && definition.config.allow_direct;
    return isAllowed ? this.#get(call) : sendStatus(call.reply, NO_RESPONDERS);
  }

  /** Gives a refusal if nothing has been sent. */
  #get(call: Call): MaybePromise<unknown> {
    const context = this.#context;
    if (!call.levelMet) return sendStatus(call.reply, "412 Required Api Level");
    const stream = findStream(context, call.stream);
    if (!(stream instanceof Refusal)) return directGet(stream, call, call.reply);
    return context.leaders.askStream(context, call.stream, DIRECT_GET, {
      ...pack(call),
      reply: call.reply.subject,
    });
  }

  #submit(
    call: Call,
    order: Order,
    handle: () => MaybePromise<void>,
    refuse: (refusal: Refusal) => void,
  ): void {
    const fail = (error: unknown): void => {
      // The store has said so in the log, once for all the requests that meet it.
      if (error instanceof FileAccessError) return refuse(UNREADABLE);
      this.#logger.error(`Request to ${call.subject} failed: ${describeFailure(error)}`);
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
    if (taken) return;
    refuse(TOO_MANY_REQUESTS);
    this.#context.alarms.onRequestDropped();
  }

  #respond(endpoint: ApiEndpoint, call: Call, answer: object | Refusal): void {
    const { router, statistics, advisories, serverName, account } = this.#context;
    const refused = answer instanceof Refusal;
    const fields = stringify(refused ? { error: errorView(answer), ...endpoint.blank } : answer);
    const response = `{"type":"io.nats.jetstream.api.v1.${endpoint.response}_response"${fields === "{}" ? "" : ","}${fields.slice(1)}`;
    statistics.total++;
    if (refused) statistics.errors++;
    if (!refused && endpoint.response === "consumer_create") this.#ephemerals.note(call, response);
    if (call.reply.subject !== "") router.reply(call.reply.subject, response);
    // An audit would show a stream's messages to clients that may not read them.
    if ((endpoint.response === "stream_msg_get" && !refused) || endpoint.response === "stream_import") return;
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
