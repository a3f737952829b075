import type { Endpoint, Message, Subscription } from "../../routing/message.js";

export interface Recipient {
  deliver(subscription: ClientSubscription, message: Message): boolean;
}

export class ClientSubscription implements Subscription {
  readonly subject: string;
  readonly queue: string;
  readonly sid: string;
  readonly endpoint: Endpoint;
  readonly #client: Recipient;
  delivered = 0;
  /** It ends when `delivered` reaches this; 0 for never. */
  deliveredMax = 0;
  /** It spans subjects that its user is denied. */
  withholds = false;

  constructor(client: Recipient, endpoint: Endpoint, subject: string, queue: string, sid: string) {
    this.#client = client;
    this.endpoint = endpoint;
    this.subject = subject;
    this.queue = queue;
    this.sid = sid;
  }

  deliver(message: Message): boolean {
    return this.#client.deliver(this, message);
  }
}
