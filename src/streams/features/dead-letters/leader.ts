import type { Timer } from "../../../platform/clock.js";
import { FileAccessError } from "../../../store/errors.js";
import type { StoredMessage } from "../../../store/segments/stored-message.js";
import {
  type Courier,
  type Receipt,
  type Roster,
  RUN_BYTES,
  RUN_PARCELS_MAX,
  type SenderHistory,
} from "../../courier.js";
import type { DeliveryContext } from "../../delivery/context.js";
import type { Consumer } from "../../machine/consumer/consumer.js";
import type { Parcel } from "../../machine/outbox.js";
import { hasDiedIn, wrapDeadLetter } from "./envelope.js";
import type { DeadLetter, DeadLetters, LetterRoute } from "./state.js";

const RETRY_MS_MIN = 100;
const RETRY_MS_MAX = 5000;

/** Letters that a volatile stream has, and that stay in the outbox since it may lose what would be their only copy. */
interface Kept {
  /** The position of the last of them. */
  through: number;
  readonly notice: string;
  readonly stopWatching: () => void;
}

/** Sends one consumer's dead letters, from its stream's leader. With none to send it holds no timer. */
export class DeadLetterSender {
  failure: string | undefined;
  #state: "idle" | "sending" | "waiting" | "stopped" = "idle";
  #retryMs = RETRY_MS_MIN;
  #timer: Timer | undefined;
  #stopWatching: (() => void) | undefined;
  /** The stream that has heard which of this one's consumers still exist. */
  #introducedTo = 0;
  #kept: Kept | undefined;
  readonly #history: SenderHistory;

  constructor(
    private readonly context: DeliveryContext,
    private readonly courier: Courier,
    private readonly consumer: Consumer,
    private readonly outbox: DeadLetters,
    private readonly onChanged: () => void,
  ) {
    const { stream } = context;
    this.#history = {
      name: `The dead letters of consumer '${stream.account} > ${stream.config.name} > ${consumer.config.name}'`,
      lastPosition: outbox.lastPosition,
      sources: new Map(),
      stillLeads: () => stream.barrier(),
    };
  }

  /** There may be new letters. */
  wake(): void {
    if (this.#state === "idle" && this.outbox.size > 0) this.#begin();
  }

  /** Whatever was in the way may have gone. */
  retry(): void {
    if (this.#state !== "waiting") return this.wake();
    this.#endWait();
    this.#begin();
  }

  stop(): void {
    this.#state = "stopped";
    this.#forgetKept();
    this.#endWait();
  }

  get #stopped(): boolean {
    return this.#state === "stopped" || this.context.stream.stopped;
  }

  #begin(): void {
    this.#state = "sending";
    // Letters that die together leave together.
    this.context.platform.clock.defer(() => void this.#sendAll());
  }

  async #sendAll(): Promise<void> {
    while (!this.#stopped && this.outbox.oldest(1, RUN_BYTES, this.#kept?.through).length > 0) {
      const failure = await this.#sendRun().catch((error: unknown) =>
        error instanceof FileAccessError ? "the disk will not give them" : `sending failed: ${String(error)}`,
      );
      if (this.#stopped) return;
      this.#report(failure ?? this.#kept?.notice);
      if (failure !== undefined) return this.#wait();
      this.#retryMs = RETRY_MS_MIN;
    }
    if (this.#stopped) return;
    this.#state = "idle";
    if (this.outbox.size === 0) this.#forgetKept();
    this.#report(this.#kept?.notice);
  }

  /** Gives what is in the way, if anything. */
  async #sendRun(): Promise<string | undefined> {
    const { stream } = this.context;
    const { subject, route: recorded } = this.outbox;
    const address = recorded ?? this.courier.locate(stream.account, subject);
    if (address === undefined) return `no stream captures ${subject}`;
    if (address.id === stream.id)
      return `${subject} is captured by ${address.name} itself, which would be a loop`;

    const route = { ...address, subject };
    const kept = this.#kept;
    const parcels = await this.#pack(route);
    if (typeof parcels === "string") return parcels;
    if (recorded === undefined) {
      await stream.log.ask({ kind: "post", consumer: this.consumer.id, posting: { through: 0, route } });
      // The subject may have changed meanwhile.
      if (this.outbox.route === undefined) return undefined;
    }
    if (this.#stopped || kept !== this.#kept) return undefined;
    const source = { group: stream.id, part: this.consumer.id };
    const roster = this.#introducedTo === route.id ? undefined : this.#roster();
    const receipt = await this.courier.carry({
      account: stream.account,
      source,
      history: this.#history,
      parcels,
      address,
      roster,
    });
    if (receipt.through > 0) this.#introducedTo = route.id;
    // The target may have lost the kept letters meanwhile, and then its position says nothing of them.
    return kept === this.#kept ? this.#settle(receipt, parcels[0]!.position, route) : undefined;
  }

  /** The oldest letters as their target is to store them, or why not even one can go. */
  async #pack(route: LetterRoute): Promise<Parcel[] | string> {
    const { stream } = this.context;
    // A refused message still takes room in its target's log, so one is enough to find out.
    const countMax = this.failure === this.#kept?.notice ? RUN_PARCELS_MAX : 1;
    const letters = this.outbox.oldest(countMax, RUN_BYTES, this.#kept?.through);
    const messages = await stream.messages.read(letters.map(({ sequence }) => sequence));
    const end = messages.findIndex(
      (message) => message === undefined || hasDiedIn(route.name, headersOf(message)),
    );
    if (end !== 0)
      return letters
        .slice(0, end < 0 ? undefined : end)
        .map((letter, at) => this.#parcelOf(letter, messages[at]!, route.subject));

    const { sequence } = letters[0]!;
    if (messages[0] === undefined) return `message ${sequence} could not be read`;
    // Nothing from this letter on ever took the route, so the next attempt is free to find another.
    if (this.outbox.route !== undefined)
      await stream.log.ask({
        kind: "post",
        consumer: this.consumer.id,
        posting: { through: 0, route: null },
      });
    return `message ${sequence} has already died in ${route.name}, which captures ${route.subject}, so this would be a loop`;
  }

  #parcelOf(
    { position, sequence, deliveries, reason }: DeadLetter,
    message: StoredMessage,
    subject: string,
  ): Parcel {
    const death = {
      Stream: this.context.stream.config.name,
      Consumer: this.consumer.config.name,
      Sequence: `${sequence}`,
      Subject: message.subject,
      Deliveries: `${deliveries}`,
      Reason: reason,
    };
    const body = message.bytes.subarray(message.start + message.headerBytes, message.end);
    const { headers, payload } = wrapDeadLetter(death, { headers: headersOf(message), payload: body });
    const bytes = Buffer.concat([headers, payload]);
    return { position, subject, bytes, start: 0, end: bytes.length, headerBytes: headers.length };
  }

  async #settle(receipt: Receipt, firstPosition: number, route: LetterRoute): Promise<string | undefined> {
    const { stream } = this.context;
    const { name } = route;
    const isOnlyCopy = stream.config.retention !== "limits" && !stream.log.isVolatile;
    const keeps = isOnlyCopy && receipt.isVolatile === true;
    const through = keeps ? 0 : receipt.through;
    if (keeps && receipt.outcome !== "moved") this.#keep(route, receipt.through);
    else this.#forgetKept();
    if (receipt.outcome === "moved")
      await stream.log.ask({ kind: "post", consumer: this.consumer.id, posting: { through, route: null } });
    else if (through >= firstPosition)
      await stream.log.ask({ kind: "post", consumer: this.consumer.id, posting: { through } });
    if (receipt.outcome === "refused") return `stream ${name} refuses them: ${receipt.refusal.description}`;
    return receipt.outcome === "unknown" ? `stream ${name} has no leader that answers` : undefined;
  }

  /** Any change of the target may be a restart that emptied it, so the letters are then sent again from the first. */
  #keep({ id, name }: LetterRoute, through: number): void {
    if (this.#stopped) return;
    this.#kept ??= {
      through,
      notice: `stream ${name} has them only in one server's memory, so they are kept here until it has more replicas`,
      stopWatching: this.courier.watch((group) => {
        if (group !== id) return;
        this.#forgetKept();
        this.retry();
      }),
    };
    this.#kept.through = through;
  }

  #forgetKept(): void {
    this.#kept?.stopWatching();
    this.#kept = undefined;
  }

  #roster(): Roster {
    const ids = [...this.context.stream.consumers.values()].map(({ id }) => id);
    return { last: this.context.stream.log.state.lastConsumerId, living: ids };
  }

  #report(failure: string | undefined): void {
    if (failure === this.failure) return;
    this.failure = failure;
    this.onChanged();
  }

  #wait(): void {
    this.#state = "waiting";
    this.#timer = this.context.platform.clock.after(this.#retryMs, () => this.retry());
    this.#retryMs = Math.min(2 * this.#retryMs, RETRY_MS_MAX);
    this.#stopWatching = this.courier.watch((group) => {
      if (group === (this.outbox.route?.id ?? group)) this.retry();
    });
  }

  #endWait(): void {
    this.#timer?.cancel();
    this.#stopWatching?.();
    this.#timer = this.#stopWatching = undefined;
  }
}

function headersOf({ bytes, start, headerBytes }: StoredMessage): Buffer {
  return bytes.subarray(start, start + headerBytes);
}
