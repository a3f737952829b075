import type { World } from "../platform/index.js";
import type { Trace } from "../trace.js";
import type { NatsClient, Outgoing } from "./nats-client.js";

const ANSWER_WAIT_MS = 1000;
const NO_MESSAGE = 10037;

export type Fields = Readonly<Record<string, string>>;

export interface Reply {
  readonly error?: { readonly err_code: number; readonly description: string };
  readonly seq?: number;
  readonly val?: string;
  readonly count?: number;
  readonly type?: string;
  readonly num_pending?: number;
  readonly config?: { readonly max_msgs_per_subject: number };
  readonly state?: {
    readonly first_seq: number;
    readonly last_seq: number;
    readonly messages: number;
    readonly consumer_count: number;
  };
  readonly cluster?: { readonly leader?: string };
  readonly message?: { subject: string; seq: number; time: string; hdrs?: string; data?: string };
}

export interface Stored {
  readonly sequence: number;
  readonly subject: string;
  readonly time: string;
  readonly timeMs: number;
  readonly headers: Fields;
  readonly payload: string;
}

export function outgoing(subject: string, fields: Fields = {}, payload = ""): Outgoing {
  const lines = Object.entries(fields).map(([name, value]) => `${name}: ${value}\r\n`);
  const headerBlock = Buffer.from(lines.length === 0 ? "" : `NATS/1.0\r\n${lines.join("")}\r\n`);
  return { subject, headerBlock, payload };
}

export function fieldsOf(headerBlock: string): Fields {
  const lines = headerBlock.matchAll(/^([\w-]+): (.*)$/gm);
  return Object.fromEntries(Array.from(lines, ([, name, value]) => [name!, value!]));
}

export function inBatch(id: string, place: number, commit?: string): Fields {
  return {
    "Nats-Batch-Id": id,
    "Nats-Batch-Sequence": `${place}`,
    ...(commit && { "Nats-Batch-Commit": commit }),
  };
}

export interface Manners {
  /** The errors that are answers, and no reason to ask again. By default, that there is no such message. */
  readonly accepts?: readonly number[];
  readonly waitMs?: number;
  readonly onSending?: (() => void) | undefined;
  readonly trace?: Trace;
}

/** A client that connects again whenever it has to. */
export class Visitor {
  private client: NatsClient | undefined;
  private connecting: Promise<NatsClient> | undefined;

  constructor(
    readonly world: World,
    private readonly connect: () => Promise<NatsClient>,
    private readonly manners: Manners = {},
  ) {}

  async connection(): Promise<NatsClient> {
    if (this.client?.closed !== false)
      this.client = await (this.connecting ??= this.connect().finally(() => (this.connecting = undefined)));
    this.manners.onSending?.();
    return this.client;
  }

  /** Sends it once. Undefined if there is no answer, or only a status. An empty answer has no fields. */
  async ask(message: Outgoing): Promise<Reply | undefined> {
    const { waitMs = ANSWER_WAIT_MS, trace } = this.manners;
    const client = await this.connection();
    const answer = await Promise.race([client.request(message), this.world.sleep(waitMs)]);
    trace?.note(() => `${message.subject} is answered: ${answer?.payload.toString() ?? "not at all"}`);
    if (answer === undefined) client.close();
    if (answer === undefined || answer.headerBlock.length > 0) return undefined;
    return JSON.parse(answer.payload.toString() || "{}") as Reply;
  }

  /** Asks until it succeeds, or gets an error that it accepts. */
  async insist(message: Outgoing): Promise<Reply> {
    const { accepts = [NO_MESSAGE] } = this.manners;
    for (;;) {
      const reply = await this.ask(message);
      if (reply !== undefined && (reply.error === undefined || accepts.includes(reply.error.err_code)))
        return reply;
      await this.world.sleep(100);
    }
  }

  api(subject: string, body?: object): Promise<Reply> {
    return this.insist(outgoing(`$JS.API.${subject}`, {}, body === undefined ? "" : JSON.stringify(body)));
  }

  /** The stream takes every subject under its name. */
  async create(name: string, config: object): Promise<void> {
    await this.api(`STREAM.CREATE.${name}`, { name, subjects: [`${name}.>`], ...config });
  }

  async messages(stream: string): Promise<Stored[]> {
    const all: Stored[] = [];
    for (;;) {
      const seq = (all.at(-1)?.sequence ?? 0) + 1;
      const { message } = await this.api(`STREAM.MSG.GET.${stream}`, { seq, next_by_subj: ">" });
      if (message === undefined) return all;
      all.push({
        sequence: message.seq,
        subject: message.subject,
        time: message.time,
        timeMs: Date.parse(message.time),
        headers: fieldsOf(atob(message.hdrs ?? "")),
        payload: atob(message.data ?? ""),
      });
    }
  }
}
