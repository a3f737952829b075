// Turns a stream's answer to a publish into the client's ack. The reply subject carries all that this takes,
//   <prefix>.<guid in base64url>.<the client's reply subject>
// so nothing is remembered of a publish in flight, and nothing is left behind by one that gets no answer.
import type { Message } from "../../routing/message.js";
import type { Router } from "../../routing/router.js";
import { listenAsClient, sendToClient } from "./bus.js";
import { type Context, newId } from "./context.js";
import { StreamingError } from "./errors.js";
import { readAnswer } from "./jetstream-client.js";
import { isInbox, ownSubject } from "./names.js";
import { encodePublishAck } from "./wire.js";

const GUID_BYTES_MAX = 256;
/** How a stream's confirmation begins, which spares parsing it. */
const STORED = '{"stream":';

/** It lasts as long as the server, so that what is in flight when another takes over is still acknowledged. */
export class Receipts {
  readonly close: () => void;
  readonly #router: Router;
  readonly #prefix: string;

  constructor(context: Context) {
    this.#router = context.account.router;
    this.#prefix = `${ownSubject("stored", newId(context))}.`;
    this.close = listenAsClient(this.#router, `${this.#prefix}*.>`, (message) => this.#onAnswer(message));
  }

  /** Empty if the client wants no ack, and undefined if it cannot be given one. */
  issue(guid: Buffer, reply: string): string | undefined {
    if (guid.length === 0 || guid.length > GUID_BYTES_MAX) return undefined;
    if (reply === "") return "";
    return isInbox(reply) ? `${this.#prefix}${guid.toString("base64url")}.${reply}` : undefined;
  }

  /** An empty error means stored. */
  answer(receipt: string, error: string): void {
    const dot = receipt.indexOf(".", this.#prefix.length);
    const reply = receipt.slice(dot + 1);
    if (dot < 0 || !isInbox(reply)) return;
    const guid = Buffer.from(receipt.slice(this.#prefix.length, dot), "base64url");
    sendToClient(this.#router, reply, encodePublishAck(guid, error));
  }

  #onAnswer(message: Message): void {
    const { subject, bytes, start, end } = message;
    if (bytes.toString("latin1", start, Math.min(start + STORED.length, end)) === STORED) {
      return this.answer(subject, "");
    }
    // Anything but a refusal is from some other subscriber, and says nothing of the stream.
    const answer = readAnswer(message);
    if (answer instanceof StreamingError && answer.code !== 0) this.answer(subject, answer.message);
  }
}
