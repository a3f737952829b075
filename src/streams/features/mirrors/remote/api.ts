// Requests to the JetStream API of another cluster, which a link carries. A link loses messages without notice, and
// may be so slow that no time limit suits it. But it keeps their order, so an answer to a later request shows that
// whatever was sent before it has arrived or is lost.
import { z } from "zod";
import type { Clock } from "../../../../platform/clock.js";
import type { Random } from "../../../../platform/random.js";
import { innerEndpoint, type Message } from "../../../../routing/message.js";
import type { Router } from "../../../../routing/router.js";
import { payloadOf } from "../../../../support/headers.js";
import { randomName } from "../../../../support/random-name.js";
import { Refusal } from "../../../../support/refusal.js";
import { stringify } from "../../../api/json.js";
import { Wakeup } from "../wakeup.js";
import { mirroringFailure } from "../wire.js";

/** As a link comes up, the other end may not know a reply subject yet, so the first repeat comes soon. */
const REPEAT_MS_MIN = 250;
const REPEAT_MS_MAX = 16_000;
/** A request that has had no answer for this long is reported. */
const UNANSWERED_MS = 1000;
/** How long the other cluster has to make a change, before the link is checked. */
const CHANGE_MS = 5000;
const DESCRIPTION_LENGTH_MAX = 1024;
export const RANDOM_TOKEN_LENGTH = 12;

/** The links have changed, or the API is closed. Whatever was under way is to begin again. */
export const INTERRUPTED = new Refusal(503, 10008, "the way to the origin has changed");

/** No link or import takes the request. */
export class Unreachable extends Refusal {
  constructor(isMirror: boolean, cause: string) {
    const { status, code } = mirroringFailure(isMirror, cause);
    super(status, code, cause);
  }
}

export interface RemoteApiSetup {
  readonly router: Router;
  readonly clock: Clock;
  readonly random: Random;
  readonly prefix: string;
  readonly isMirror: boolean;
  /** A request without which nothing can be done, with a body that makes it fail and change nothing. */
  readonly probe: ApiCall;
  readonly onUnanswered: (failure: Refusal) => void;
}

export interface ApiCall {
  /** What follows the prefix in its subject. */
  readonly operation: string;
  readonly body?: object;
  readonly requiredLevel?: number;
}

/** The JSON of an answer that is no error. */
export type Answer = Record<string, unknown>;

const outcome = z.looseObject({
  error: z.object({ code: z.number(), err_code: z.number().default(0), description: z.string() }).optional(),
});

/** One request and its reply subject. */
interface Exchange {
  readonly subject: string;
  /** The answer to any of the times that it was sent. */
  answer(): Answer | Refusal | undefined;
  send(): void;
  close(): void;
}

/** It serves one task at a time. */
export class RemoteApi {
  /** How long the last repeated request took, which is at least the link's round trip. */
  roundTripMs = 0;
  readonly #setup: RemoteApiSetup;
  readonly #wakeup: Wakeup;
  readonly #stopWatching: () => void;
  #hasChanged = false;
  #isClosed = false;

  constructor(setup: RemoteApiSetup) {
    this.#setup = setup;
    this.#wakeup = new Wakeup(setup.clock);
    this.#stopWatching = setup.router.watchInterest(this.#subjectOf(setup.probe), () => {
      this.#hasChanged = true;
      this.#wakeup.notify();
    });
  }

  get isClosed(): boolean {
    return this.#isClosed;
  }

  get isInterrupted(): boolean {
    return this.#hasChanged || this.#isClosed;
  }

  /** Takes the links as they now are, and says whether one leads to the API. Their next change interrupts any wait. */
  begin(): boolean {
    this.#hasChanged = false;
    return this.#setup.router.hasInterest(this.#subjectOf(this.#setup.probe));
  }

  close(): void {
    this.#isClosed = true;
    this.#stopWatching();
    this.#wakeup.notify();
  }

  /** Has `until` look at its condition again. */
  readonly notify = (): void => this.#wakeup.notify();

  /** Waits for the condition, the time or an interruption. */
  async until(isDone: () => boolean, timeoutMs = Infinity): Promise<void> {
    const { clock } = this.#setup;
    const deadlineMs = clock.monotonicMs() + timeoutMs;
    while (!isDone() && !this.isInterrupted && clock.monotonicMs() < deadlineMs) {
      this.#wakeup.reset();
      await this.#wakeup.wait(Math.ceil(deadlineMs - clock.monotonicMs()));
    }
  }

  /** Waits for the time or an interruption. */
  pause(timeoutMs = Infinity): Promise<void> {
    return this.until(() => false, timeoutMs);
  }

  /** For a request that does no harm twice. It is sent ever less often, until it is answered or `isMoot`. */
  async repeat(call: ApiCall, isMoot = (): boolean => false): Promise<Answer | Refusal> {
    const { clock, onUnanswered } = this.#setup;
    const exchange = this.#open(call);
    const beganMs = clock.monotonicMs();
    const isOver = (): boolean => exchange.answer() !== undefined || isMoot() || this.isInterrupted;
    for (let waitMs = REPEAT_MS_MIN; !isOver(); waitMs = Math.min(2 * waitMs, REPEAT_MS_MAX)) {
      if (waitMs > UNANSWERED_MS) onUnanswered(this.#unanswered(exchange));
      exchange.send();
      await this.until(isOver, waitMs);
    }
    exchange.close();
    this.roundTripMs = clock.monotonicMs() - beganMs;
    return (this.isInterrupted ? undefined : exchange.answer()) ?? INTERRUPTED;
  }

  /** Waits until all that was on the link, in either direction, has arrived or is lost. */
  async flush(isMoot?: () => boolean): Promise<Refusal | undefined> {
    const answer = await this.repeat(this.#setup.probe, isMoot);
    if (answer instanceof Unreachable) return answer;
    return answer === INTERRUPTED ? INTERRUPTED : undefined;
  }

  /** For a request that changes something. It is sent once, and given up only when the link is known to be clear. */
  async change(call: ApiCall): Promise<Answer | Refusal> {
    if (this.isInterrupted) return INTERRUPTED;
    const exchange = this.#open(call);
    const isAnswered = (): boolean => exchange.answer() !== undefined;
    exchange.send();
    await this.until(isAnswered, CHANGE_MS);
    if (!isAnswered()) await this.flush(isAnswered);
    await this.until(isAnswered, CHANGE_MS);
    exchange.close();
    return this.isInterrupted ? INTERRUPTED : (exchange.answer() ?? this.#unanswered(exchange));
  }

  #subjectOf({ operation }: ApiCall): string {
    return `${this.#setup.prefix}.${operation}`;
  }

  #unanswered({ subject }: Exchange): Refusal {
    return mirroringFailure(this.#setup.isMirror, `there has been no answer to ${subject}`);
  }

  #open(call: ApiCall): Exchange {
    const { router, random, isMirror } = this.#setup;
    const subject = this.#subjectOf(call);
    // This is where nats-server has its answers sent, so users' permissions allow it.
    const reply = `$JSC.R.${randomName(random, RANDOM_TOKEN_LENGTH)}`;
    const unreachable = new Unreachable(isMirror, `no link or import leads to ${subject}`);
    let answer: Answer | Refusal | undefined;
    const close = listenAcrossLinks(router, reply, (message) => {
      const isStatus = message.headerBytes > 0 && payloadOf(message).length === 0;
      answer ??= isStatus
        ? unreachable
        : (readAnswer(message) ?? mirroringFailure(isMirror, `the answer to ${subject} is not JetStream's`));
      this.#wakeup.notify();
    });
    const headers =
      call.requiredLevel === undefined ? [] : [`Nats-Required-Api-Level: ${call.requiredLevel}`];
    const body = call.body === undefined ? "" : stringify(call.body);
    const send = (): void => {
      if (!sendAcrossLinks(router, subject, { headers, body, reply })) answer ??= unreachable;
    };
    return { subject, answer: () => answer, send, close };
  }
}

function readAnswer(message: Message): Answer | Refusal | undefined {
  let answer: z.output<typeof outcome>;
  try {
    answer = outcome.parse(JSON.parse(payloadOf(message).toString()));
  } catch {
    return undefined;
  }
  const { error } = answer;
  if (error === undefined) return answer;
  // The description goes into this server's log.
  const description = error.description.slice(0, DESCRIPTION_LENGTH_MAX).replace(/\p{Cc}/gu, " ");
  return new Refusal(error.code, error.err_code, description);
}

/** Subscribes as a client does, since links announce no other subscription, until the result is called. */
export function listenAcrossLinks(
  router: Router,
  subject: string,
  handle: (message: Message) => void,
): () => void {
  const deliver = (message: Message): boolean => {
    handle(message);
    return true;
  };
  const subscription = { subject, queue: "", endpoint: innerEndpoint(), deliver };
  router.subscribe(subscription);
  return () => router.unsubscribe(subscription);
}

const SENDER = innerEndpoint();

/** Publishes as a client does. False if nobody took it. */
export function sendAcrossLinks(
  router: Router,
  subject: string,
  { headers = [], body = "", reply = "" }: { headers?: readonly string[]; body?: string; reply?: string },
): boolean {
  const block = headers.length === 0 ? "" : ["NATS/1.0", ...headers, "", ""].join("\r\n");
  const bytes = Buffer.from(block + body);
  const end = bytes.length;
  return router.publish({ subject, reply, bytes, start: 0, end, headerBytes: block.length, origin: SENDER });
}
