// The front end is a client of JetStream like any other, so its requests find each stream's leader unaided.
import { z } from "zod";
import { stringify } from "../../streams/api/json.js";
import { innerEndpoint, type Message, messageOf } from "../../routing/message.js";
import { payloadOf } from "../../support/headers.js";
import { type ServiceContext, listenAsClient, newId } from "./context.js";
import { StreamingError, STORE_UNAVAILABLE } from "./errors.js";
import { ownSubject } from "./names.js";

const ANSWER_WAIT_MS = 5000;
/** While a stream elects a leader, nothing listens on its subjects. */
const RESEND_MS = 50;

const outcome = z.object({ error: z.object({ err_code: z.number(), description: z.string() }).optional() });

/** Every method rejects with a `StreamingError`. */
export class JetStreamClient {
  readonly #context: ServiceContext;
  readonly #inboxPrefix: string;
  /** By inbox, what takes the answer to each request that is under way. */
  readonly #calls = new Map<string, (answer: unknown) => void>();
  #callCount = 0;

  constructor(context: ServiceContext) {
    this.#context = context;
    this.#inboxPrefix = `${ownSubject("answer", newId(context))}.`;
    const onAnswer = (message: Message): void => this.#calls.get(message.subject)?.(readAnswer(message));
    context.tasks.stopped.add(listenAsClient(context.account.router, `${this.#inboxPrefix}*`, onAnswer));
  }

  /** `operation` is what follows `$JS.API.`. */
  api(operation: string, body: object = {}): Promise<unknown> {
    return this.request(`$JS.API.${operation}`, body);
  }

  async request(subject: string, body: object): Promise<unknown> {
    const { tasks, account } = this.#context;
    const inbox = this.#inboxPrefix + ++this.#callCount;
    // JetStream takes one connection's changes in turn, and these do not depend on one another.
    const message = messageOf(subject, Buffer.from(stringify(body)), inbox, innerEndpoint());
    const deadlineMs = tasks.clock.monotonicMs() + ANSWER_WAIT_MS;
    const answered = new Promise((resolve) => this.#calls.set(inbox, resolve));
    let answer: unknown;
    while (answer === undefined && !tasks.stopping && tasks.clock.monotonicMs() < deadlineMs) {
      const isTaken = account.router.publish(message);
      answer = await tasks.within(isTaken ? deadlineMs - tasks.clock.monotonicMs() : RESEND_MS, answered);
      if (isTaken) break;
    }
    this.#calls.delete(inbox);
    if (answer instanceof StreamingError) throw answer;
    if (answer === undefined) throw new StreamingError(STORE_UNAVAILABLE);
    return answer;
  }
}

/** JetStream's answer to a request or a publish, or a `StreamingError` if that is a refusal. */
export function readAnswer(message: Message): unknown {
  try {
    const answer: unknown = JSON.parse(payloadOf(message).toString());
    const { error } = outcome.parse(answer);
    return error ? new StreamingError(`stan: ${error.description}`, error.err_code) : answer;
  } catch {
    return new StreamingError(STORE_UNAVAILABLE);
  }
}
