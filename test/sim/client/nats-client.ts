import type { Address, Connection, Network } from "../../../src/platform/network.js";
import { demand, Violation } from "../violation.js";

const LINE_END = Buffer.from("\r\n");
const NOTHING = Buffer.alloc(0);
const REPLY_SUBSCRIPTION = "0";
const UNAVAILABLE_PUBLISH = 'temporarily unavailable"},"stream":';

export interface Received {
  readonly subject: string;
  readonly reply: string;
  readonly headerBlock: Buffer;
  readonly payload: Buffer;
}

export interface Outgoing {
  readonly subject: string;
  readonly headerBlock?: Buffer;
  readonly payload: Buffer | string;
}

/** Just enough of a NATS client. It never reconnects or retries, so the model knows all that was sent. */
export class NatsClient {
  closed = false;
  /**
   * Its server may reach a stream's deposed leader as well as the new one, and gives a publish to both. The deposed
   * one commits nothing, so all that it can say is that it is unavailable.
   */
  mayHearDeposed = false;
  /** The reply subjects whose answer was other than that. */
  private readonly decided = new Set<string>();
  private input: Buffer = NOTHING;
  private nextId = 1;
  private readonly subscriptions = new Map<string, (message: Received) => void>();
  private readonly requests = new Map<string, (message: Received | undefined) => void>();
  private readonly pongs: (() => void)[] = [];
  private readonly closeHandlers = new Set<() => void>();

  private constructor(
    private readonly connection: Connection,
    private readonly inbox: string,
    user: string | undefined,
  ) {
    connection.start({ onData: (bytes) => this.onData(bytes), onClose: () => this.onClose() });
    this.subscriptions.set(REPLY_SUBSCRIPTION, (message) => this.onReply(message));
    this.sendLine(
      `CONNECT ${JSON.stringify({ verbose: false, protocol: 1, headers: true, no_responders: true, user })}`,
    );
    this.sendLine(`SUB ${inbox}.* ${REPLY_SUBSCRIPTION}`);
  }

  /** `inbox` is a subject prefix that no other connection has used. */
  static async connect(
    network: Network,
    address: Address,
    inbox: string,
    user?: string,
  ): Promise<NatsClient> {
    const client = new NatsClient(await network.connect(address), inbox, user);
    await client.flush();
    return client;
  }

  newInbox(): string {
    return `${this.inbox}.deliveries.${this.nextId++}`;
  }

  publish({ subject, headerBlock = NOTHING, payload }: Outgoing, reply?: string): void {
    const body = typeof payload === "string" ? Buffer.from(payload) : payload;
    const target = reply === undefined ? subject : `${subject} ${reply}`;
    const line =
      headerBlock.length === 0
        ? `PUB ${target} ${body.length}\r\n`
        : `HPUB ${target} ${headerBlock.length} ${headerBlock.length + body.length}\r\n`;
    this.connection.write(Buffer.concat([Buffer.from(line), headerBlock, body, LINE_END]));
  }

  /** Gives undefined if the connection closes first. */
  request(message: Outgoing): Promise<Received | undefined> {
    if (this.closed) return Promise.resolve(undefined);
    const reply = `${this.inbox}.${this.nextId++}`;
    this.publish(message, reply);
    return new Promise((resolve) => this.requests.set(reply, resolve));
  }

  /** Gives a function that unsubscribes, and resolves once nothing more can arrive. */
  subscribe(subject: string, onMessage: (message: Received) => void, queue?: string): () => Promise<void> {
    const id = String(this.nextId++);
    this.subscriptions.set(id, onMessage);
    this.sendLine(`SUB ${queue === undefined ? subject : `${subject} ${queue}`} ${id}`);
    return async () => {
      this.sendLine(`UNSUB ${id}`);
      await this.flush();
      this.subscriptions.delete(id);
    };
  }

  flush(): Promise<void> {
    if (this.closed) return Promise.resolve();
    this.sendLine("PING");
    return new Promise((resolve) => this.pongs.push(resolve));
  }

  stopReading(): void {
    this.connection.pause();
  }

  whenClosed(handler: () => void): void {
    if (this.closed) handler();
    else this.closeHandlers.add(handler);
  }

  close(): void {
    this.connection.destroy();
    this.onClose();
  }

  private sendLine(line: string): void {
    this.connection.write(Buffer.from(`${line}\r\n`));
  }

  private onData(bytes: Buffer): void {
    this.input = this.input.length === 0 ? bytes : Buffer.concat([this.input, bytes]);
    for (let taken = this.takeFrame(); taken > 0; taken = this.takeFrame()) {
      this.input = this.input.subarray(taken);
    }
  }

  /** Gives the length of the frame that it handled, or 0 if the frame is not all here. */
  private takeFrame(): number {
    const lineEnd = this.input.indexOf(LINE_END);
    if (lineEnd < 0) return 0;
    const line = this.input.toString("utf8", 0, lineEnd);
    const [verb, ...fields] = line.split(/ +/);
    if (verb === "MSG" || verb === "HMSG") return this.takeMessage(fields, verb === "HMSG", lineEnd + 2);
    if (verb === "PING") this.sendLine("PONG");
    else if (verb === "PONG") this.pongs.shift()?.();
    else if (verb !== "INFO") throw new Violation(`the server sent ${line}`);
    return lineEnd + 2;
  }

  private takeMessage(fields: string[], hasHeaders: boolean, start: number): number {
    const end = start + Number(fields.pop());
    if (this.input.length < end + 2) return 0;
    demand(this.input.subarray(end, end + 2).equals(LINE_END), "a message is not as long as its frame says");
    const payloadStart = start + (hasHeaders ? Number(fields.pop()) : 0);
    const [subject = "", id = "", reply = ""] = fields;
    const onMessage = this.subscriptions.get(id);
    demand(onMessage !== undefined, `a message on ${subject} came after its subscription had ended`);
    const headerBlock = this.input.subarray(start, payloadStart);
    onMessage({ subject, reply, headerBlock, payload: this.input.subarray(payloadStart, end) });
    return end + 2;
  }

  private onReply(message: Received): void {
    const resolve = this.requests.get(message.subject);
    const isUndecided = message.payload.includes(UNAVAILABLE_PUBLISH);
    const isRival = this.mayHearDeposed && (isUndecided || !this.decided.has(message.subject));
    demand(resolve !== undefined || isRival, `a request was answered twice: ${message.payload.toString()}`);
    if (!isUndecided) this.decided.add(message.subject);
    this.requests.delete(message.subject);
    resolve?.(message);
  }

  private onClose(): void {
    if (this.closed) return;
    this.closed = true;
    for (const resolve of this.requests.values()) resolve(undefined);
    for (const resolve of this.pongs) resolve();
    for (const handler of this.closeHandlers) handler();
  }
}
