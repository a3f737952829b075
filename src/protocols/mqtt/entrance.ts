import type { Denial, Identity } from "../../auth/identity.js";
import { Pass, type PassContext, type PassHolder } from "../../auth/pass.js";
import type { Connection } from "../../platform/network.js";
import type { Accounts } from "../../routing/account.js";
import { mayLeaveWill } from "./sessions/rights.js";
import type { Will } from "./sessions/sessions.js";
import { topicToKey } from "./sessions/topics.js";
import type { Connect } from "./wire/decode.js";
import type { MqttLink } from "./link.js";
import { Reason, Violation } from "./wire/reasons.js";
import { quote } from "./topic-rules.js";

/** Room for a will of the greatest size, and as much again. */
export const BYTES_BEFORE_LOGIN_MAX = 128 * 1024;

export interface EntranceOwner {
  onReviewed(identity: Identity): void;
  /** Its rights are gone, and its will with them. */
  onRevoked(violation: Violation): void;
  fail(violation: Violation): void;
  log(level: "warn", text: string): void;
  /** Runs a step, and ends the connection if it throws. */
  attempt(step: () => void): void;
}

/** A device's login. What it sends behind its CONNECT waits here until bcrypt has given a verdict. */
export class Entrance implements PassHolder {
  readonly #pass: Pass;
  hasConnect = false;
  #bytes = 0;
  #will: Will | undefined = undefined;
  #isWillEssential = false;
  #enter: ((identity: Identity, will: Will | undefined) => void) | undefined = undefined;
  #held: (() => void)[] | undefined = undefined;
  #releaseReads: (() => void) | undefined = undefined;

  constructor(
    private readonly context: PassContext & { readonly accounts: Accounts },
    connection: Connection,
    private readonly link: MqttLink,
    private readonly owner: EntranceOwner,
  ) {
    this.#pass = new Pass(context, connection, "mqtt", this);
  }

  get identity(): Identity | undefined {
    return this.#pass.identity;
  }

  /** To be told of each read that leaves the device outside. Throws `Violation`. */
  countBytes(bytes: number): void {
    if ((this.#bytes += bytes) <= BYTES_BEFORE_LOGIN_MAX) return;
    if (this.#pass.isPending) this.#releaseReads ??= this.link.holdReads();
    else if (this.context.authenticator.isGuarded(this.#pass.connectionType)) {
      const text = `a CONNECT exceeds the ${BYTES_BEFORE_LOGIN_MAX} bytes that may come before a login`;
      throw new Violation(Reason.packetTooLarge, text, "packetSize");
    }
  }

  /** MQTT has no field for a token, so the password serves as one. */
  present(connect: Connect, enter: (identity: Identity, will: Will | undefined) => void): void {
    const { user, password, will, version } = connect;
    this.hasConnect = true;
    this.#will = will;
    this.#isWillEssential = version === 5;
    this.#enter = enter;
    this.#pass.present({ user, password, token: password });
  }

  hold(step: () => void): void {
    (this.#held ??= []).push(step);
  }

  close(): void {
    this.#pass.close();
    this.#takeHeld();
  }

  onAdmitted(identity: Identity): void {
    const enter = this.#enter;
    const held = this.#takeHeld();
    this.owner.attempt(() => {
      this.#settleWill(identity);
      enter?.(identity, this.#will);
      // Only its topics are needed from here on, and its payload would keep a whole read alive.
      this.#will &&= { ...this.#will, payload: NO_BYTES, properties: topicsOf(this.#will) };
      for (const step of held) if (!this.link.stopped) step();
    });
  }

  onReviewed(identity: Identity): void {
    const will = this.#will;
    if (will === undefined || this.#mayLeave(identity, will)) this.owner.onReviewed(identity);
    else this.owner.onRevoked(notAuthorized(willRefusal(will)));
  }

  onDenied({ reason, isBusy }: Denial): void {
    if (isBusy) this.owner.fail(new Violation(Reason.serverBusy, reason, "authorization"));
    else this.owner.onRevoked(notAuthorized("Authorization Violation", reason));
  }

  onLoginTimeout(timeoutMs: number): void {
    const text = `it sent no CONNECT within ${timeoutMs} ms`;
    this.owner.fail(new Violation(Reason.keepAliveTimeout, text, "connectTimeout"));
  }

  /** An MQTT 3.1.1 device could not be told what is wrong, so it gets in without its will, as in nats-server. */
  #settleWill(identity: Identity): void {
    const will = this.#will;
    if (will === undefined || this.#mayLeave(identity, will)) return;
    if (this.#isWillEssential) throw notAuthorized(willRefusal(will));
    this.owner.log("warn", `${willRefusal(will)}, so it has none`);
    this.#will = undefined;
  }

  #mayLeave({ account, permissions }: Identity, { topic, properties }: Will): boolean {
    return mayLeaveWill(this.context.accounts.get(account), permissions, topicToKey(topic), properties);
  }

  #takeHeld(): (() => void)[] {
    const held = this.#held ?? [];
    this.#releaseReads?.();
    this.#held = this.#releaseReads = this.#enter = undefined;
    return held;
  }
}

const NO_BYTES = Buffer.alloc(0);

function topicsOf({ properties: { responseTopic, user } }: Will): Will["properties"] {
  return { responseTopic, user };
}

function notAuthorized(text: string, confidential?: string): Violation {
  return new Violation(Reason.notAuthorized, text, "authorization", confidential);
}

function willRefusal({ topic }: Will): string {
  return `Permissions Violation for its will on ${quote(topic)}`;
}
