import type { Options } from "../../config/options.js";
import type { Platform } from "../../platform/platform.js";
import type { Account, Accounts } from "../../routing/account.js";
import type { Message } from "../../routing/message.js";
import { Serial } from "../../support/serial.js";
import type { Observation } from "../observation.js";
import { type Asked, answer, type Audience } from "./answer.js";
import { SystemEvents } from "./events.js";

/** For each account. Its requests are answered one at a time, so that it cannot crowd out another's. */
const WAITING_MAX = 1024;
const REQUEST_BYTES_MAX = 64 * 1024;

const USER_INFO = "$SYS.REQ.USER.INFO";
/** What any account may ask about itself. */
const TENANT_SUBJECTS = [
  "$SYS.REQ.ACCOUNT.PING.CONNZ",
  "$SYS.REQ.ACCOUNT.PING.STATZ",
  "$SYS.REQ.SERVER.PING.CONNZ",
  "$SYS.REQ.SERVER.PING.STATUSZ",
];

export interface SystemSetup {
  readonly platform: Pick<Platform, "clock" | "random">;
  readonly accounts: Accounts;
  readonly serverId: string;
  readonly observe: () => Observation;
}

/** Answers the requests under `$SYS.REQ`, and publishes the system account's events. */
export class SystemService {
  readonly events: SystemEvents;
  reload = (): Promise<unknown> => Promise.reject(new Error("this server has no config file to read again"));
  readonly #stopWatching: () => void;
  #closed = false;

  constructor(private readonly setup: SystemSetup) {
    this.events = new SystemEvents(setup);
    this.#stopWatching = setup.accounts.watch((account) => this.#serve(account));
  }

  close(): void {
    this.#closed = true;
    this.#stopWatching();
    this.events.close();
  }

  #serve(account: Account): void {
    const { serverId, observe } = this.setup;
    const audience = this.#audienceOf(account, observe().options);
    if (audience === "system") this.events.publishIn(account.router);
    const subjects =
      audience === "tenant"
        ? TENANT_SUBJECTS
        : [
            "$SYS.REQ.SERVER.PING",
            "$SYS.REQ.SERVER.PING.*",
            `$SYS.REQ.SERVER.${serverId}.*`,
            "$SYS.REQ.ACCOUNT.*.*",
          ];
    const deliver = this.#receiver(account);
    for (const subject of [...subjects, USER_INFO])
      account.router.subscribe({
        subject,
        queue: "",
        endpoint: undefined,
        shared: subject !== USER_INFO,
        deliver,
      });
  }

  #receiver(account: Account): (message: Message) => boolean {
    const work = new Serial();
    let waiting = 0;
    return ({ subject, reply, bytes, start, headerBytes, end, origin }) => {
      if (reply === "" || this.#closed) return false;
      // The account that it imports the request from knows more, and a client takes the first answer.
      if (account.router.border?.exitsFor(subject).some(({ service }) => service)) return false;
      const refuse = (code: number, description: string): boolean => {
        account.router.reply(reply, JSON.stringify({ error: { code, description } }));
        return true;
      };
      if (end - start > REQUEST_BYTES_MAX)
        return refuse(400, `the request exceeds ${REQUEST_BYTES_MAX} bytes`);
      if (waiting >= WAITING_MAX) return refuse(429, `${WAITING_MAX} system requests are waiting already`);
      const asker = this.setup.accounts.roster.publisherOf(origin);
      const json = bytes.toString("utf8", start + headerBytes, end);
      waiting++;
      void work.run(() => this.#respond(account, reply, { subject, json, asker })).finally(() => waiting--);
      return true;
    };
  }

  async #respond(account: Account, reply: string, asked: Asked): Promise<void> {
    const { platform, observe } = this.setup;
    // A turn for each, so that a flood of small requests does not hold the event loop either.
    await new Promise<void>((resolve) => platform.clock.defer(resolve));
    if (this.#closed) return;
    const observation = observe();
    // Judged again, since a reload may have brought logins to a server that was open.
    const audience = this.#audienceOf(account, observation.options);
    const body = await answer(asked, {
      observation,
      audience,
      account: account.name,
      reload: this.reload,
      stamps: this.events,
    });
    if (body !== undefined && !this.#closed) account.router.reply(reply, body);
  }

  #audienceOf(account: Account, options: Options): Audience {
    if (account.name === options.systemAccount) return "system";
    const isOpen =
      options.accounts.length + options.users.length === 0 &&
      (options.authUser ?? options.authToken) === undefined;
    return isOpen && account === this.setup.accounts.global ? "everyone" : "tenant";
  }
}
