// A consumer's dead letters as an outbox, on its stream's leader.
import {
  Blockage,
  type Outbox,
  type OutboxBatch,
  type OutboxMessage,
  OutboxSender,
  type Receipt,
} from "../../../replica/outbox.js";
import { FileAccessError } from "../../../store/errors.js";
import type { StoredMessage } from "../../../store/segments/stored-message.js";
import { payloadOf } from "../../../support/headers.js";
import type { MaybePromise } from "../../../support/maybe.js";
import type { DeliveryContext } from "../../delivery/context.js";
import type { Stream } from "../../leader/stream.js";
import type { Consumer } from "../../machine/consumer/consumer.js";
import type { StreamOutboxes } from "../../outboxes.js";
import { hasDiedIn, wrapDeadLetter } from "./envelope.js";
import type { LetterProgress } from "./machine.js";
import type { DeadLetter, DeadLetters } from "./state.js";

/** Letters that a volatile stream has, and that stay in the outbox since it may lose what would be their only copy. */
interface Kept {
  /** The position of the last of them. */
  through: number;
  readonly notice: string;
  readonly stopWatching: () => void;
}

export class DeadLetterOutbox implements Outbox {
  readonly account: string;
  readonly title: string;
  readonly lastPosition: number;
  readonly retryMsMax = 5000;
  readonly sender: OutboxSender;
  readonly #stream: Stream;
  /** The stream that has heard which of this one's consumers still exist. */
  #introducedTo = 0;
  #kept: Kept | undefined;
  /** As it was when the batch that is under way was read. */
  #keptAtRead: Kept | undefined;
  readonly #transport: StreamOutboxes;
  readonly #consumer: Consumer;
  readonly #letters: DeadLetters;

  constructor(
    { stream, platform: { clock }, logger }: DeliveryContext,
    transport: StreamOutboxes,
    consumer: Consumer,
    letters: DeadLetters,
    readonly onFailure: () => void,
  ) {
    this.#transport = transport;
    this.#consumer = consumer;
    this.#letters = letters;
    this.#stream = stream;
    this.account = stream.account;
    this.title = `The dead letters of consumer '${stream.account} > ${stream.config.name} > ${consumer.config.name}'`;
    this.lastPosition = letters.lastPosition;
    this.sender = new OutboxSender({ clock, logger, tuning: stream.log.tuning, transport }, this);
  }

  /** Why letters are waiting, if they are for long. */
  get failure(): string | undefined {
    return this.sender.failure ?? this.#kept?.notice;
  }

  get isEmpty(): boolean {
    return this.#stream.stopped || this.#letters.oldest(1, 1, this.#kept?.through).length === 0;
  }

  get target(): number | undefined {
    return this.#letters.route?.id;
  }

  /** Letters may have come or gone. */
  wake(): void {
    if (this.#letters.size === 0) this.#forgetKept();
    else this.sender.wake();
  }

  stop(): void {
    this.sender.stop();
    this.#forgetKept();
  }

  stillLeads(): MaybePromise<boolean> {
    return this.#stream.barrier();
  }

  onError(error: unknown): void {
    this.#stream.log.group.quarantine(error);
  }

  async read(countMax: number, softBytes: number): Promise<OutboxBatch | Blockage | undefined> {
    const stream = this.#stream;
    const { subject, route: recorded } = this.#letters;
    const found = recorded ?? this.#transport.locate(stream.account, subject);
    if (found === undefined) return new Blockage(`no stream captures ${subject}`);
    const { id, name, version } = found;
    if (id === stream.id)
      return new Blockage(`${subject} is captured by ${name} itself, which would be a loop`);

    const kept = (this.#keptAtRead = this.#kept);
    const messages = await this.#wrap(
      this.#letters.oldest(countMax, softBytes, kept?.through),
      name,
      subject,
    );
    if (messages instanceof Blockage) return messages;
    if (recorded === undefined) await this.#record({ through: 0, route: { id, name, version, subject } });
    // The consumer's subject may have changed meanwhile, or the target may have lost the letters that are kept.
    if (this.#letters.route === undefined || kept !== this.#kept || stream.stopped) return undefined;
    const { lastConsumerId: last, consumers } = stream.log.state;
    return {
      source: { group: stream.id, part: this.#consumer.id },
      destination: { id, name, version },
      messages,
      liveParts:
        this.#introducedTo === id
          ? undefined
          : { last, living: Array.from(consumers.all(), (each) => each.id) },
    };
  }

  async settle({ destination, messages }: OutboxBatch, receipt: Receipt): Promise<boolean> {
    const { config, log } = this.#stream;
    if (receipt.through > 0) this.#introducedTo = destination.id;
    // The target may have lost the kept letters meanwhile, and then its position says nothing of them.
    if (this.#keptAtRead !== this.#kept) return true;
    const keeps = config.retention !== "limits" && !log.isVolatile && receipt.isVolatile === true;
    const through = keeps ? 0 : receipt.through;
    if (keeps && receipt.outcome !== "moved") this.#keep(destination, receipt.through);
    else this.#forgetKept();
    if (receipt.outcome === "moved") await this.#record({ through, route: null });
    else if (through >= messages[0]!.position) await this.#record({ through });
    return receipt.outcome === "stored" || receipt.outcome === "moved";
  }

  /** The letters as their target is to store them, up to the first that cannot go. */
  async #wrap(letters: DeadLetter[], target: string, subject: string): Promise<OutboxMessage[] | Blockage> {
    let messages;
    try {
      messages = await this.#stream.messages.read(letters.map(({ sequence }) => sequence));
    } catch (error) {
      if (error instanceof FileAccessError) return new Blockage("the disk will not give them");
      throw error;
    }
    const end = messages.findIndex((message) => !message || hasDiedIn(target, headersOf(message)));
    if (end !== 0)
      return letters
        .slice(0, end < 0 ? undefined : end)
        .map((letter, at) => this.#wrapOne(letter, messages[at]!, subject));

    const { sequence } = letters[0]!;
    if (messages[0] === undefined) return new Blockage(`message ${sequence} could not be read`);
    // Nothing from this letter on ever took the route, so the next attempt is free to find another.
    if (this.#letters.route !== undefined) await this.#record({ through: 0, route: null });
    return new Blockage(
      `message ${sequence} has already died in ${target}, which captures ${subject}, so this would be a loop`,
    );
  }

  #wrapOne(letter: DeadLetter, message: StoredMessage, subject: string): OutboxMessage {
    const death = {
      Stream: this.#stream.config.name,
      Consumer: this.#consumer.config.name,
      Sequence: `${letter.sequence}`,
      Subject: message.subject,
      Deliveries: `${letter.deliveries}`,
      Reason: letter.reason,
    };
    const original = { headers: headersOf(message), payload: payloadOf(message) };
    const { headers, payload } = wrapDeadLetter(death, original);
    const bytes = Buffer.concat([headers, payload]);
    const { position } = letter;
    return { position, subject, bytes, start: 0, end: bytes.length, headerBytes: headers.length };
  }

  #record(posting: LetterProgress): Promise<unknown> {
    return this.#stream.log.ask({ kind: "post", consumer: this.#consumer.id, posting });
  }

  /** Any change of the target may be a restart that emptied it, so the letters are then sent again from the first. */
  #keep({ id, name }: OutboxBatch["destination"], through: number): void {
    this.#kept ??= {
      through,
      notice: `stream ${name} has them only in one server's memory, so they are kept here until it has more replicas`,
      stopWatching: this.#transport.watch((group) => {
        if (group !== id) return;
        this.#forgetKept();
        this.sender.retry();
      }),
    };
    this.#kept.through = through;
    this.onFailure();
  }

  #forgetKept(): void {
    this.#kept?.stopWatching();
    this.#kept = undefined;
  }
}

function headersOf({ bytes, start, headerBytes }: StoredMessage): Buffer {
  return bytes.subarray(start, start + headerBytes);
}
