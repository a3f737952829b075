// One server, as a client that performs steps sees it.
import { createInbox, type Msg, MsgHdrsImpl, type NatsConnection } from "@nats-io/transport-node";

import { type Answer, type ConsumerInfo, type Fields, type Received, type Step, STREAM } from "./steps.js";
import type { StreamInfo, View } from "./steps.js";

const SILENCE_MS_MAX = 15_000;
const POLL_MS = 20;
const ACK_TIME_TOKEN = 7;

/** Stands for the status that a pull never got. */
export const STILL_WAITING = "still waiting";

export class Peer {
  /** Ack subjects hold a time, so steps name them without it. */
  readonly #ackSubjects = new Map<string, string>();

  constructor(
    readonly nc: NatsConnection,
    /** Sees each JSON reply before anything is taken out of it. */
    readonly onReply: (reply: Answer) => void = () => {},
  ) {}

  perform(step: Step): Promise<Answer> {
    switch (step.kind) {
      case "api":
        return this.api(step.subject, step.body);
      case "publish":
        return this.request(step.subject, step.payload, step.headers);
      case "direct":
        return this.#directGet(step.subject, step.body);
      case "pull":
        return this.#pull(step.consumer, step.body);
      case "ack":
        return this.#ack(this.#ackSubjects.get(step.subject)!, step.payload, step.confirmed);
    }
  }

  api(subject: string, body: Fields | string = ""): Promise<Answer> {
    return this.request(`$JS.API.${subject}`, encode(body));
  }

  async request(subject: string, payload: string | Uint8Array, headers = {}): Promise<Answer> {
    const [message] = await this.#exchange(subject, payload, () => true, { headers });
    if (!message) return { received: [] };
    if (!message.string().startsWith("{")) return { received: [this.#receivedOf(message)] };
    const reply = message.json<Answer>();
    this.onReply(reply);
    return reply;
  }

  async view(): Promise<View> {
    const [stream, list] = await Promise.all([
      this.api(`STREAM.INFO.${STREAM}`, { deleted_details: true, subjects_filter: ">" }),
      this.api(`CONSUMER.LIST.${STREAM}`),
    ]);
    if (stream.error) return { consumers: [] };
    return { stream: stream as unknown as StreamInfo, consumers: list.consumers as ConsumerInfo[] };
  }

  async #directGet(subject: string, body: Fields | string): Promise<Answer> {
    const wantsMany = typeof body !== "string" && ("batch" in body || "multi_last" in body);
    const isLast = (message: Msg) => !wantsMany || hasStatus(message);
    const messages = await this.#exchange(`$JS.API.DIRECT.GET.${subject}`, encode(body), isLast);
    return { received: messages.map((message) => this.#receivedOf(message)) };
  }

  /** A pull that does not wait still does so on a consumer that may not deliver, which only its info shows. */
  async #pull(consumer: string, body: Fields & { batch: number }): Promise<Answer> {
    const isLast = (message: Msg, count: number) => hasStatus(message) || count === body.batch;
    let isHeld = false;
    const givesUp = async () => {
      const info = (await this.api(`CONSUMER.INFO.${STREAM}.${consumer}`)) as unknown as ConsumerInfo;
      const limit = Number(info.config.max_ack_pending);
      // Two looks, so that what was delivered before the first has arrived.
      const wasHeld = isHeld;
      isHeld = info.num_waiting > 0 && (info.paused === true || (limit > 0 && info.num_ack_pending >= limit));
      return wasHeld && isHeld;
    };
    const subject = `$JS.API.CONSUMER.MSG.NEXT.${STREAM}.${consumer}`;
    const messages = await this.#exchange(subject, encode(body), isLast, { givesUp });
    const received = messages.map((message) => this.#receivedOf(message));
    const hasEnded = messages.length > 0 && isLast(messages.at(-1)!, messages.length);
    return { received: hasEnded ? received : [...received, { status: STILL_WAITING }] };
  }

  async #ack(subject: string, payload: string, confirmed: boolean): Promise<Answer> {
    if (confirmed) return this.request(subject, payload);
    this.nc.publish(subject, payload);
    // A consumer takes its acks in order, so the answer to one that means nothing shows that this one is in.
    return this.request(`${subject.split(".").slice(0, 4).join(".")}.1.999999.999999.1.0`, "+WPI");
  }

  /** Gives the responses through the last, or those that came before it gave up. */
  async #exchange(
    subject: string,
    payload: string | Uint8Array,
    isLast: (message: Msg, count: number) => boolean,
    { headers = {}, givesUp }: { headers?: Record<string, string>; givesUp?: () => Promise<boolean> } = {},
  ): Promise<Msg[]> {
    const messages: Msg[] = [];
    let hasEnded = false;
    let wake = () => {};
    const reply = createInbox();
    const subscription = this.nc.subscribe(reply, {
      callback(_, message) {
        hasEnded ||= isLast(message, messages.push(message));
        if (hasEnded) wake();
      },
    });
    const listed = Object.fromEntries(Object.entries(headers).map(([name, value]) => [name, [value]]));
    const block = Object.keys(headers).length > 0 ? MsgHdrsImpl.fromRecord(listed) : undefined;
    this.nc.publish(subject, payload, { reply, headers: block });
    for (let waitedMs = 0; waitedMs < SILENCE_MS_MAX; waitedMs += POLL_MS) {
      await new Promise<void>((resolve) => setTimeout((wake = resolve), POLL_MS));
      if (hasEnded || (await givesUp?.()) || hasEnded) break;
    }
    subscription.unsubscribe();
    return messages;
  }

  #receivedOf(message: Msg): Received {
    const { headers } = message;
    const reply = message.reply && message.reply.split(".").with(ACK_TIME_TOKEN, "TIME").join(".");
    if (reply) this.#ackSubjects.set(reply, message.reply!);
    return {
      subject: message.subject.startsWith("_INBOX.") ? undefined : message.subject,
      reply: reply || undefined,
      status: hasStatus(message) ? `${headers!.code} ${headers!.description}`.trim() : undefined,
      headers: headers?.keys().length ? Object.fromEntries(headers) : undefined,
      payload: message.string() || undefined,
    };
  }
}

function hasStatus(message: Msg): boolean {
  return Boolean(message.headers?.code);
}

function encode(body: Fields | string): string {
  return typeof body === "string" ? body : JSON.stringify(body);
}
