import type { Account } from "../../routing/account.js";
import type { Message } from "../../routing/message.js";
import { ErrorText, ProtocolError } from "./protocol-error.js";

export interface Tenant {
  fail(error: ProtocolError): void;
  /** The account's payload limit has changed. */
  onPayloadLimit(): void;
}

/** One client's place in its account, and the account's limits as they bear on it. */
export class Tenancy {
  payloadBytesMax = Infinity;
  #release: (() => void) | undefined = undefined;

  constructor(private readonly tenant: Tenant) {}

  /** False if the account is full, and then the client has been failed. */
  enter(account: Account): boolean {
    this.leave();
    const refuse = (): void =>
      this.tenant.fail(new ProtocolError(ErrorText.accountFull, `${account.name} is at its max_connections`));
    const giveUpSeat = account.seats.take(refuse);
    if (!giveUpSeat) {
      refuse();
      return false;
    }
    this.payloadBytesMax = account.settings.limits.payloadBytesMax;
    const stopWatching = account.watchSettings(() => {
      const before = this.payloadBytesMax;
      this.payloadBytesMax = account.settings.limits.payloadBytesMax;
      if (this.payloadBytesMax !== before) this.tenant.onPayloadLimit();
    });
    this.#release = () => {
      giveUpSeat();
      stopWatching();
    };
    return true;
  }

  leave(): void {
    this.#release?.();
    this.#release = undefined;
  }

  checkSize({ start, end }: Message): void {
    if (end - start <= this.payloadBytesMax) return;
    const detail = `${end - start} bytes, and the account's max_payload is ${this.payloadBytesMax}`;
    throw new ProtocolError(ErrorText.payloadTooLarge, detail);
  }
}
