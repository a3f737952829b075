import { z } from "zod";
import {
  type Endpoint,
  type IsRevoked,
  type Message,
  type Requester,
  requesterOf,
} from "../../routing/message.js";
import type { Crossing } from "../../routing/router.js";
import { ANY_TAIL, ANY_TOKEN, isSubjectSubset, tokenEnd } from "../../subject/syntax.js";
import { SubjectTrie } from "../../subject/trie.js";
import { describeBug } from "../../support/errors.js";
import { headerOf } from "../../support/headers.js";
import { andThen, type MaybePromise } from "../../support/maybe.js";
import { API_LEVEL } from "../../support/reference.js";
import { errorView, Refusal, UNAVAILABLE } from "../../support/refusal.js";
import { IDENTITY_API_LEVEL, IDENTITY_HEADER, identityOf } from "../features/mirrors/remote-takers.js";
import type { ServerAlarms } from "../advisories.js";
import { listenHere } from "../delivery/context.js";
import { NO_RESPONDERS } from "../delivery/status.js";
import { isOrderedPush } from "../machine/config.js";
import { LEVEL_TOO_LOW, OVERLOADED } from "../machine/refusals.js";
import {
  type ApiAnswer,
  type ApiContext,
  type ApiEndpoint,
  type ApiRequest,
  findDefinition,
  findStream,
  isSystemAccount,
} from "./context.js";
import { DIRECT_GET, ENDPOINTS, handleOnLeader, packRequest } from "./endpoints.js";
import { NOT_ENABLED_FOR_ACCOUNT, refusalFor } from "./errors.js";
import { stringify } from "./json.js";
import { askStream, withCurrentCatalog } from "./leader-calls.js";
import { directGet, getKeyAtOnce, type ReplyTo, replyWithRefusal, replyWithStatus } from "./messages.js";
import type { Job, RequestQueue } from "./request-queue.js";

const DIRECT_GET_SUBJECTS = ["DIRECT.GET.{stream}", "DIRECT.GET.{stream}.{filter}"];
const OPENS_A_CONSUMER = /^\$JS\.API\.CONSUMER\.(?:CREATE|RESET)\./;
const REQUIRED_LEVEL_HEADER = /\r\nNats-Required-Api-Level:([^\r]*)/;
/** What an operator needs in order to deal with a quarantined stream. */
const SERVED_OFFLINE = ["stream_delete", "stream_remove_peer", "consumer_why"];

/** A request with all that it takes to answer it, copied out of the client's buffer. */
interface Call extends ApiRequest {
  readonly subject: string;
  readonly reply: Required<ReplyTo>;
  readonly levelMet: boolean;
}

/** An endpoint's subject ends with its names: a stream, a consumer and a filter, in that order, of which it may lack any. */
interface SubjectNames {
  /** -1 if it has none. */
  readonly start: number;
  readonly hasConsumer: boolean;
}

type Order = Pick<Job, "exclusive" | "fenced" | "after">;

/** Listens on one account's `$JS.API` subjects, and takes each request to its handler and its answer back. */
export class AccountApi {
  readonly #context: ApiContext;
  readonly #queue: RequestQueue;
  readonly #alarms: ServerAlarms;
  readonly #ephemerals: EphemeralConsumers;
  readonly #undo: (() => void)[] = [];
  readonly #bySubject = new SubjectTrie<(message: Message) => boolean>();

  constructor(context: ApiContext, queue: RequestQueue, alarms: ServerAlarms) {
    this.#context = context;
    this.#queue = queue;
    this.#alarms = alarms;
    this.#ephemerals = new EphemeralConsumers(context);
    for (const endpoint of ENDPOINTS) this.#listen(endpoint.subject, (call) => this.#onCall(endpoint, call));
    for (const subject of DIRECT_GET_SUBJECTS) this.#listen(subject, (call) => this.#onDirectGet(call));
    this.#undo.push(
      context.router.claimRequests((subject, exit) => isKeptFromImport(context, subject, exit)),
    );
  }

  /** A request that another node has passed on, whose client would otherwise wait for an answer in vain. */
  accept(request: Message): void {
    const taken = this.#bySubject.match(request.subject).some((deliver) => deliver(request));
    // The node that passed it on has sent it through the account's imports too.
    if (!taken && request.reply !== "" && !isLeftToImport(this.#context, request.subject))
      replyWithStatus({ router: this.#context.router, subject: request.reply }, NO_RESPONDERS);
  }

  close(): void {
    this.#ephemerals.close();
    for (const undo of this.#undo) undo();
  }

  #listen(template: string, accept: (call: Call) => boolean): void {
    const tokens = `$JS.API.${template}`.split(".");
    const subject = tokens.map(wildcardFor).join(".");
    const namesStart = `$JS.API.${template}`.indexOf("{");
    const names = { start: namesStart, hasConsumer: tokens.includes("{consumer}") };
    // Clients choose where the server's own messages go, so one that arrives here is not a request.
    const deliver = (message: Message): boolean =>
      message.origin !== undefined && accept(this.#callOf(names, message, message.origin));
    this.#bySubject.insert(subject, deliver);
    this.#undo.push(listenHere(this.#context.router, subject, deliver), () =>
      this.#bySubject.remove(subject, deliver),
    );
  }

  #callOf(names: SubjectNames, message: Message, origin: Endpoint): Call {
    const { subject, bytes, end } = message;
    const streamStart = names.start < 0 ? subject.length : names.start;
    const streamEnd = tokenEnd(subject, streamStart);
    const consumerEnd = names.hasConsumer ? tokenEnd(subject, streamEnd + 1) : streamEnd;
    const payloadStart = message.start + message.headerBytes;
    const isForSource = message.headerBytes > 0 && OPENS_A_CONSUMER.test(subject);
    const streamIdentity = isForSource ? headerOf(message, IDENTITY_HEADER) : undefined;
    return {
      stream: subject.slice(streamStart, streamEnd),
      consumer: subject.slice(streamEnd + 1, consumerEnd),
      filter: subject.slice(consumerEnd + 1),
      payload: payloadStart === end ? NO_PAYLOAD : Buffer.from(bytes.subarray(payloadStart, end)),
      subject,
      requester: requesterOf(message),
      reply: { router: this.#context.router, subject: message.reply, origin },
      streamIdentity,
      levelMet: requiredLevel(message) <= (streamIdentity === undefined ? API_LEVEL : IDENTITY_API_LEVEL),
    };
  }

  #onCall(endpoint: ApiEndpoint, call: Call): boolean {
    const context = this.#context;
    const respond = (answer: object | Refusal): void =>
      this.#respond(endpoint, call, answer === UNAVAILABLE ? (this.#outageOf(call) ?? answer) : answer);
    if (endpoint.scope === "system" ? !isSystemAccount(context) : isLeftToImport(context, call.subject))
      return false;
    if (endpoint.scope !== "system" && !context.settings().jetstream) {
      respond(NOT_ENABLED_FOR_ACCOUNT);
      return true;
    }
    const outage = SERVED_OFFLINE.includes(endpoint.response) ? undefined : this.#outageOf(call);
    if (outage !== undefined) {
      this.#submit(call, { exclusive: false }, () => respond(outage), respond);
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

  #outageOf({ stream }: Call): Refusal | undefined {
    const { directory, account } = this.#context;
    const definition = directory.definitions(account).get(stream);
    return definition && directory.outageOf(definition);
  }

  /** For a stream led here the barrier is taken on arrival, so that reads sent together wait for one sync. */
  #planRead(endpoint: ApiEndpoint, call: Call): { order: Order; answer: () => ApiAnswer } {
    const context = this.#context;
    const stream = context.directory.streams(context.account).get(call.stream);
    const barrier = stream?.barrier();
    let confirmed = barrier === true;
    const after = barrier instanceof Promise ? barrier.then((leads) => (confirmed = leads)) : undefined;
    const answer = (): ApiAnswer =>
      confirmed && !stream?.stopped && !stream?.log.removals.isBusy
        ? endpoint.handle(context, call)
        : handleOnLeader(context, endpoint, call);
    return { order: { exclusive: false, after }, answer };
  }

  /** Declines unless the stream allows direct gets, which tells the client that there are no responders. */
  #onDirectGet(asked: Call): boolean {
    if (isLeftToImport(this.#context, asked.subject)) return false;
    if (this.#tryGetKey(asked)) return true;
    const standIn = this.#context.features.relations.standInFor(this.#context.account, asked.stream);
    const call = standIn ? { ...asked, stream: standIn.config.name } : asked;
    const known = findDefinition(this.#context, call.stream);
    // In a cluster, the stream may be so new that this node has not heard of it.
    const mayAllow = known instanceof Refusal ? this.#context.directory.cluster : known.config.allow_direct;
    if (!(mayAllow || standIn) || !this.#context.settings().jetstream || call.reply.subject === "")
      return false;
    const refuse = (refusal: Refusal): void => replyWithRefusal(call.reply, refusal);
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

  /** The steps that let a request wait would take a tenth of the time of a get that does not have to. */
  #tryGetKey(call: Call): boolean {
    const context = this.#context;
    const { filter, payload, reply } = call;
    if (filter === "" || payload.length > 0 || !call.levelMet || reply.subject === "") return false;
    const stream = findStream(context, call.stream);
    if (stream instanceof Refusal || !stream.config.allow_direct || !context.settings().jetstream)
      return false;
    if (context.features.mirrors.storing(stream)) return false;
    try {
      return this.#queue.isIdle(reply.origin) && getKeyAtOnce(stream, filter, reply);
    } catch (error) {
      replyWithRefusal(reply, this.#refusalFor(call, error));
      return true;
    }
  }

  #refusalFor(call: Call, error: unknown): Refusal {
    return refusalFor(error, this.#context.logger, `Request to ${call.subject}`);
  }

  #getIfAllowed(call: Call): MaybePromise<unknown> {
    const definition = findDefinition(this.#context, call.stream);
    const isAllowed = !(definition instanceof Refusal) && definition.config.allow_direct;
    return isAllowed ? this.#get(call) : replyWithStatus(call.reply, NO_RESPONDERS);
  }

  /** Gives a refusal if nothing has been sent. */
  #get(call: Call): MaybePromise<unknown> {
    const context = this.#context;
    if (!call.levelMet) return replyWithStatus(call.reply, "412 Required Api Level");
    const stream = findStream(context, call.stream);
    if (!(
      stream instanceof Refusal ||
      stream.log.removals.isBusy ||
      context.features.mirrors.storing(stream)
    ))
      return directGet(stream, call, call.reply);
    const request = { ...packRequest(call), reply: call.reply.subject };
    return this.#outageOf(call) ?? askStream(context, call.stream, DIRECT_GET, request);
  }

  #submit(
    call: Call,
    order: Order,
    handle: () => MaybePromise<void>,
    refuse: (refusal: Refusal) => void,
  ): void {
    const fail = (error: unknown): void => refuse(this.#refusalFor(call, error));
    const run: Job["run"] = () => {
      try {
        const running = handle();
        return running instanceof Promise ? running.catch(fail) : undefined;
      } catch (error) {
        fail(error);
        return undefined;
      }
    };
    const { exclusive, fenced, after } = order;
    const job = { payloadBytes: call.payload.length, exclusive, fenced, after, run };
    if (this.#queue.submit(call.reply.origin, job)) return;
    refuse(OVERLOADED);
    this.#alarms.onRequestDropped();
  }

  #respond(endpoint: ApiEndpoint, call: Call, answer: object | Refusal): void {
    const { router, statistics, advisories, server, account, directory } = this.#context;
    const refused = answer instanceof Refusal;
    const fields = stringify(refused ? { error: errorView(answer), ...endpoint.blank } : answer);
    const response = `{"type":"io.nats.jetstream.api.v1.${endpoint.response}_response"${fields === "{}" ? "" : ","}${fields.slice(1)}`;
    statistics.total++;
    if (refused) statistics.errors++;
    if (!refused && endpoint.response === "consumer_create") this.#ephemerals.note(call, response);
    const identified =
      refused || call.streamIdentity === undefined
        ? undefined
        : directory.definitions(account).get(call.stream);
    const headers = identified && `NATS/1.0\r\n${IDENTITY_HEADER}: ${identityOf(identified)}\r\n\r\n`;
    if (call.reply.subject !== "") router.reply(call.reply.subject, response, headers);
    // An audit would show a stream's messages to clients that may not read them.
    if ((endpoint.response === "stream_msg_get" && !refused) || endpoint.response === "stream_import") return;
    advisories.apiAudit(server.name, account, call.subject, call.payload, response);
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

// An account may import another's API under the very subjects of its own. A client takes the first answer, and a change
// must not be made twice, so each request goes to one of the two.

const API_SUBJECTS = "$JS.API.>";
const ABOUT_A_STREAM =
  /^\$JS\.API\.(?!STREAM\.(?:CREATE|RESTORE)\.)(?:STREAM|CONSUMER|DIRECT)\.(?:(?:MSG|PEER|LEADER|DURABLE)\.)?[A-Z]+\.([^.]+)/;

/** Whether the account's own API must leave the request unanswered. */
function isLeftToImport(context: ApiContext, subject: string): boolean {
  const exits = context.router.border?.exitsFor(subject);
  if (exits === undefined) return false;
  if (!context.settings().jetstream) return exits.some(({ service }) => service);
  return exits.some((exit) => exit.service && leadsToApi(exit, subject) && !isOwn(context, subject, exit));
}

/** Whether the request must not take the import, because the account's own API answers it. */
function isKeptFromImport(context: ApiContext, subject: string, exit: Crossing): boolean {
  if (!subject.startsWith("$JS.API.") || !context.settings().jetstream) return false;
  return leadsToApi(exit, subject) && !isLeftToImport(context, subject);
}

/** Under any prefix, since the request may have more imports to pass. Any other service only listens in. */
function leadsToApi({ transform }: Crossing, subject: string): boolean {
  return transform.apply(subject).includes(".API.");
}

/** An import of the whole API does not take away the means to create and list the account's own streams. */
function isOwn({ directory, account }: ApiContext, subject: string, { transform }: Crossing): boolean {
  const stream = ABOUT_A_STREAM.exec(subject)?.[1];
  if (stream !== undefined) return directory.definitions(account).has(stream);
  return isSubjectSubset(API_SUBJECTS, transform.source);
}

// A push consumer that a user made to read from, as a watch of a bucket is, stands for a request that never ends. It is
// deleted when that user may no longer make it.

const SWEEP_COUNT_MIN = 256;
/** A client may subscribe only after it has made its consumer. */
const SUBSCRIBE_WAIT_MS = 10_000;
const NO_PAYLOAD = Buffer.alloc(0);

const created = z.object({
  name: z.string(),
  config: z.looseObject({ deliver_subject: z.string(), durable_name: z.undefined().optional() }),
});

interface Ephemeral {
  readonly stream: string;
  readonly consumer: string;
  readonly target: string;
  readonly isOrdered: boolean;
  readonly requester: Requester;
  readonly createdAtMs: number;
}

/** Those that this node's clients have made in one account. */
class EphemeralConsumers {
  readonly close: () => void;
  readonly #context: ApiContext;
  /** By the names of the stream and the consumer. */
  readonly #all = new Map<string, Ephemeral>();
  #sweepCount = SWEEP_COUNT_MIN;

  constructor(context: ApiContext) {
    this.#context = context;
    this.close = context.router.watchRevocations((isRevoked) => this.#deleteRevoked(isRevoked));
  }

  /** `response` is the JSON that answered a request to create a consumer. */
  note({ stream, requester }: ApiRequest, response: string): void {
    if (!requester?.user || !response.includes('"deliver_subject"')) return;
    const { data } = created.safeParse(JSON.parse(response));
    if (data === undefined) return;
    const createdAtMs = this.#context.platform.clock.monotonicMs();
    if (this.#all.size >= this.#sweepCount) this.#sweep(createdAtMs);
    const { name: consumer, config } = data;
    const [target, isOrdered] = [config.deliver_subject, isOrderedPush(config)];
    this.#all.set(`${stream} ${consumer}`, { stream, consumer, target, isOrdered, requester, createdAtMs });
  }

  #deleteRevoked(isRevoked: IsRevoked): void {
    for (const [key, each] of this.#all) {
      if (!isRevoked(each.requester)) continue;
      this.#all.delete(key);
      // One that was made for others to read must outlast its maker's rights. Only this node's readers can be told
      // apart, but a client makes an ordered consumer for itself alone.
      const readers = this.#context.router.subscribers(each.target);
      if (each.isOrdered || readers.some(({ endpoint }) => endpoint?.user === each.requester.user))
        void this.#delete(each);
    }
  }

  async #delete({ stream, consumer }: Ephemeral): Promise<void> {
    const endpoint = ENDPOINTS.find(({ response }) => response === "consumer_delete")!;
    try {
      await handleOnLeader(this.#context, endpoint, { stream, consumer, filter: "", payload: NO_PAYLOAD });
    } catch (error) {
      this.#context.logger.error(`Could not delete consumer ${stream} > ${consumer}: ${describeBug(error)}`);
    }
  }

  /** There is no timer: those that nobody reads are swept out as others come. */
  #sweep(nowMs: number): void {
    for (const [key, { target, createdAtMs }] of this.#all)
      if (createdAtMs + SUBSCRIBE_WAIT_MS < nowMs && !this.#context.router.hasInterest(target))
        this.#all.delete(key);
    this.#sweepCount = Math.max(SWEEP_COUNT_MIN, this.#all.size * 2);
  }
}
