import type { Identity } from "../../auth/identity.js";
import type { Permissions } from "../../auth/permissions.js";
import { Rights, type ViolationLog } from "../../auth/rights.js";
import type { Clock } from "../../platform/clock.js";
import type { Account } from "../../routing/account.js";
import type { Endpoint } from "../../routing/message.js";
import { forbiddenInSchedule, forbiddenSubject, screenedSubjects } from "../../routing/publish-rights.js";
import { hasReservedResponseTopic, withRequester } from "./sessions/rights.js";
import type { Attachment, Delivery, Device, Publication, SubscribeRequest } from "./sessions/sessions.js";
import { parseFilter, topicToKey } from "./sessions/topics.js";
import { Queue } from "../../support/queue.js";
import type { Version } from "./wire/decode.js";
import { Reason } from "./wire/reasons.js";
import { levelsOf, quote } from "./topic-rules.js";

type Answer = (reasons: readonly number[]) => void;

/**
 * Stands between a device and its session, and holds both to the user's permissions. A session outlasts its
 * connections, and may have been another user's, so what it sends is checked as well as what it is asked.
 */
export class Warden implements Device {
  #session: Attachment | undefined = undefined;
  #rights: Rights | undefined;
  /** One for each subscribe and unsubscribe that the session has yet to answer, which it does in order. */
  #answers: Queue<Answer> | undefined = undefined;

  constructor(
    identity: Identity,
    private readonly account: Account,
    private readonly device: Device,
    private readonly version: Version,
    private readonly clock: Clock,
    private readonly log: ViolationLog,
  ) {
    this.#rights = Rights.of(identity, clock, log);
  }

  get congested(): boolean {
    return this.device.congested;
  }

  attach(session: Attachment): void {
    this.#session = session;
  }

  review(identity: Identity): void {
    this.#rights = Rights.of(identity, this.clock, this.log, this.#rights);
    // In turn, so that a subscription which is still on its way is among those looked at.
    if (this.#rights !== undefined) this.#inTurn(() => this.#dropForbiddenSubscriptions());
  }

  publish(packetId: number, publication: Publication): void {
    const refusal = this.#refusePublication(publication);
    if (refusal === undefined)
      return this.#session?.publish(
        packetId,
        this.#rights ? withRequester(this.#rights.identity, publication) : publication,
      );
    const { qos } = publication;
    if (this.#rights === undefined) this.log("debug", refusal);
    else this.#rights.noteViolation(refusal);
    if (qos === 0) return;
    // MQTT 3.1.1 has only an acknowledgement to send, and that would say that the message is stored.
    this.#inTurn(() =>
      this.version === 5
        ? this.device.published(packetId, qos, Reason.notAuthorized)
        : this.device.close(Reason.notAuthorized, refusal),
    );
  }

  subscribe(packetId: number, requests: readonly SubscribeRequest[], levelsMax: number = Infinity): void {
    const isAllowed = requests.map(
      ({ filter }) => levelsOf(filter) <= levelsMax && this.#checkFilter(filter),
    );
    const allowed = requests.filter((_, at) => isAllowed[at]);
    this.#expect((granted) => {
      let next = 0;
      const reasons = isAllowed.map((allows) => (allows ? granted[next++]! : Reason.notAuthorized));
      this.device.subscribed(packetId, reasons);
    });
    this.#session?.subscribe(packetId, allowed);
  }

  unsubscribe(packetId: number, filters: readonly string[]): void {
    this.#expect((reasons) => this.device.unsubscribed(packetId, reasons));
    this.#session?.unsubscribe(packetId, filters);
  }

  connected(sessionPresent: boolean): void {
    this.device.connected(sessionPresent);
    if (sessionPresent) this.#dropForbiddenSubscriptions();
  }

  subscribed(_packetId: number, reasons: readonly number[]): void {
    this.#answer(reasons);
  }

  unsubscribed(_packetId: number, reasons: readonly number[]): void {
    this.#answer(reasons);
  }

  weigh(bytes: number, publisher?: Endpoint): void {
    this.device.weigh(bytes, publisher);
  }

  deliver(delivery: Delivery, publisher?: Endpoint): boolean {
    const rights = this.#rights;
    if (rights !== undefined) {
      if (!rights.permissions.mayReceive(topicToKey(delivery.topic))) return false;
      const { responseTopic } = delivery.properties;
      if (responseTopic !== undefined) {
        const reply = topicToKey(responseTopic);
        if (this.account.screen?.judgeDelivery(reply, rights.permissions) === "withheld") return false;
        rights.noteRequest(reply, delivery.properties.requester);
      }
    }
    return this.device.deliver(delivery, publisher);
  }

  published(packetId: number, qos: 1 | 2, reason: number): void {
    this.device.published(packetId, qos, reason);
  }

  completed(packetId: number, reason: number): void {
    this.device.completed(packetId, reason);
  }

  release(packetId: number, reason: number): void {
    this.device.release(packetId, reason);
  }

  close(reason: number, explanation: string): void {
    this.device.close(reason, explanation);
  }

  whenDrained(callback: () => void): void {
    this.device.whenDrained(callback);
  }

  holdReads(): () => void {
    return this.device.holdReads();
  }

  #refusePublication(publication: Publication): string | undefined {
    const { topic, properties } = publication;
    if (hasReservedResponseTopic(properties))
      return `Permissions Violation for Publish with Reply of ${quote(properties.responseTopic ?? "")}`;
    const rights = this.#rights;
    if (rights === undefined) return undefined;
    const forbidden = this.#mayPublish(rights, publication)
      ? forbiddenInSchedule(rights.permissions, properties.user)
      : topic;
    return forbidden === undefined ? undefined : `Permissions Violation for Publish to ${quote(forbidden)}`;
  }

  #mayPublish(rights: Rights, { topic, retain }: Publication): boolean {
    const subject = topicToKey(topic);
    // A device is no client of NATS Streaming, so it has nothing to say under that protocol's subjects.
    if (screenedSubjects(this.account, subject).length > 0) return false;
    if (forbiddenSubject(this.account.router, rights.permissions, subject) === undefined) return true;
    // Leave to answer once is not leave to set what every later subscriber is told.
    return !retain && rights.takeGrant(subject) === "anyone";
  }

  #checkFilter(filter: string): boolean {
    if (this.#rights === undefined || maySubscribe(this.#rights.permissions, filter)) return true;
    this.#rights.noteViolation(`Permissions Violation for Subscription to ${quote(filter)}`);
    return false;
  }

  #dropForbiddenSubscriptions(): void {
    if (this.#rights === undefined) return;
    const forbidden = [...(this.#session?.filters ?? [])].filter((filter) => !this.#checkFilter(filter));
    if (forbidden.length === 0) return;
    this.#expect(() => {});
    this.#session?.unsubscribe(0, forbidden);
  }

  /** After all that was asked before has been answered. Unsubscribing from nothing changes nothing. */
  #inTurn(action: () => void): void {
    this.#expect(action);
    this.#session?.unsubscribe(0, []);
  }

  #expect(answer: Answer): void {
    (this.#answers ??= new Queue()).push(answer);
  }

  #answer(reasons: readonly number[]): void {
    const answer = this.#answers?.shift();
    if (this.#answers?.length === 0) this.#answers = undefined;
    answer?.(reasons);
  }
}

/** A share's name is a queue name. A member that had to be spared some messages would lose them for the others. */
function maySubscribe(permissions: Permissions, filter: string): boolean {
  const { share, pattern } = parseFilter(filter);
  const subject = topicToKey(pattern);
  if (!permissions.maySubscribe(subject, share)) return false;
  return share === undefined || !permissions.withholdsFrom(subject, share);
}
