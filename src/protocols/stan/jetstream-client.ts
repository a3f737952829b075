// The front end is a client of JetStream like any other, so its requests find each stream's leader unaided.
import { z } from "zod";
import { stringify } from "../../streams/api/json.js";
import type { Timer } from "../../platform/clock.js";
import type { Message } from "../../routing/message.js";
import { type Context, innerEndpoint, listenAsClient, messageOf, newId } from "./context.js";
import { StreamingError, STORE_UNAVAILABLE } from "./errors.js";
import { ownSubject } from "./names.js";
import { bodyOf } from "./wire.js";

const ANSWER_WAIT_MS = 5000;
/** While a stream elects a leader, nothing listens on its subjects. */
const RESEND_MS = 50;

const outcome = z.object({ error: z.object({ err_code: z.number(), description: z.string() }).optional() });

interface Call {
  timer: Timer | undefined;
  resolve(answer: unknown): void;
  reject(error: unknown): void;
}

/** Every method rejects with a `StreamingError`. */
export class JetStreamClient {
  readonly #context: Context;
  readonly #inboxPrefix: string;
  readonly #stopListening: () => void;
  readonly #calls = new Map<string, Call>();
  #callCount = 0;
  #closed = false;

  constructor(context: Context) {
    this.#context = context;
    this.#inboxPrefix = `${ownSubject("answer", newId(context))}.`;
    this.#stopListening = listenAsClient(context.account.router, `${this.#inboxPrefix}*`, this.#onAnswer);
  }

  /** `operation` is what follows `$JS.API.`. */
  api(operation: string, body: object = {}): Promise<unknown> {
    return this.request(`$JS.API.${operation}`, body);
  }

  request(subject: string, body: object): Promise<unknown> {
    if (this.#closed) return Promise.reject(new StreamingError(STORE_UNAVAILABLE));
    const { platform, account } = this.#context;
    const { clock } = platform;
    const inbox = this.#inboxPrefix + ++this.#callCount;
    // JetStream takes one connection's changes in turn, and these do not depend on one another.
    const message = messageOf(subject, Buffer.from(stringify(body)), inbox, innerEndpoint());
    const deadlineMs = clock.monotonicMs() + ANSWER_WAIT_MS;
    return new Promise((resolve, reject) => {
      const call: Call = { timer: undefined, resolve, reject };
      const giveUp = (): void => this.#end(inbox)?.reject(new StreamingError(STORE_UNAVAILABLE));
      const send = (): void => {
        const leftMs = deadlineMs - clock.monotonicMs();
        if (leftMs <= 0) return giveUp();
        const taken = account.router.publish(message);
        if (this.#calls.has(inbox))
          call.timer = taken ? clock.after(leftMs, giveUp) : clock.after(RESEND_MS, send);
      };
      this.#calls.set(inbox, call);
      send();
    });
  }

  close(): void {
    this.#closed = true;
    this.#stopListening();
    for (const inbox of this.#calls.keys()) this.#end(inbox)?.reject(new StreamingError(STORE_UNAVAILABLE));
  }

  readonly #onAnswer = (message: Message): void => {
    const answer = readAnswer(message);
    const call = this.#end(message.subject);
    if (answer instanceof StreamingError) call?.reject(answer);
    else call?.resolve(answer);
  };

  #end(inbox: string): Call | undefined {
    const call = this.#calls.get(inbox);
    this.#calls.delete(inbox);
    call?.timer?.cancel();
    return call;
  }
}

/** JetStream's answer to a request or a publish, or a `StreamingError` if that is a refusal. */
export function readAnswer(message: Message): unknown {
  try {
    const answer: unknown = JSON.parse(bodyOf(message).toString());
    const { error } = outcome.parse(answer);
    return error ? new StreamingError(`stan: ${error.description}`, error.err_code) : answer;
  } catch {
    return new StreamingError(STORE_UNAVAILABLE);
  }
}
