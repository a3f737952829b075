import type { Identity } from "../../auth/identity.js";
import type { Permissions } from "../../auth/permissions.js";
import { Rights } from "../../auth/rights.js";
import type { Account } from "../../routing/account.js";
import type { Endpoint } from "../../routing/message.js";
import { forbiddenInSchedule, forbiddenSubject, screenedSubjects } from "../../routing/publish-rights.js";
import type { Output } from "../connection/output.js";
import type { ClientSocket } from "../connection/socket.js";
import type { MqttContext } from "./context.js";
import { FAILURE_MIN, Reason, Violation, protocolError } from "./reasons.js";
import type { SessionConnection } from "./sessions/connection.js";
import { hasReservedResponseTopic, withRequester } from "./sessions/rights.js";
import type { DeviceDelivery, Publication } from "./sessions/sessions.js";
import { parseFilter, topicToKey } from "./sessions/topics.js";
import type { Device } from "./sessions/window.js";
import {
  type ConnectPacket,
  InboundAliases,
  type Version,
  readAcknowledgement,
  readDisconnect,
  readPublish,
  readSubscribe,
  readUnsubscribe,
} from "./wire/decode.js";
import {
  type ConnackProperties,
  OutboundAliases,
  PINGRESP,
  PublishPacket,
  connack,
  suback,
  unsuback,
  writeAcknowledgement,
} from "./wire/encode.js";
import { Fields, quote } from "./wire/fields.js";
import { PacketType } from "./wire/framer.js";

/** A keep-alive may be overrun by half. */
const SILENCE_MS_PER_KEEP_ALIVE_SECOND = 1500;
/** A topic of this length fits in what the budget counts for every connection. */
const REMEMBERED_TOPIC_LENGTH_MAX = 256;

export interface DeviceSocket extends ClientSocket {
  /** Where to write one packet. Undefined if the device is gone, or has just been dropped for lagging. */
  nextPacket(): Output | undefined;
  /** Ends the connection because its session has let go of it. */
  dismiss(reason: number, explanation: string): void;
  fail(violation: Violation): void;
  log(level: "trace" | "debug" | "warn" | "error", text: string): void;
}

/**
 * A client that has logged in. It passes packets to the session and back, on the terms that CONNECT set, and holds both
 * to the user's permissions: a session may have been another user's, so what it sends is checked too.
 */
export class ConnectedDevice implements Device {
  readonly clientId: string;
  readonly packetBytesMax: number;
  readonly silenceMsMax: number;
  readonly session: SessionConnection;
  readonly #socket: DeviceSocket;
  readonly #context: MqttContext;
  readonly #account: Account;
  readonly #version: Version;
  readonly #endsWithConnection: boolean;
  readonly #outboundAliases: OutboundAliases | undefined;
  #inboundAliases: InboundAliases | undefined = undefined;
  #rights: Rights | undefined;
  /** Undefined once CONNACK has been sent. */
  #connack: ConnackProperties | undefined;
  /** Nothing may go before CONNACK. */
  #pingsOwed = 0;
  /** The ids of an MQTT 5 device's QoS 2 publishes that await PUBCOMP. */
  #unfinished: Set<number> | undefined = undefined;
  #lastTopic = "";
  #warnedOfSize = false;

  constructor(
    socket: DeviceSocket,
    context: MqttContext,
    account: Account,
    identity: Identity,
    connect: ConnectPacket,
    connack: ConnackProperties,
  ) {
    this.#socket = socket;
    this.#context = context;
    this.#account = account;
    const aliasesMax = Math.min(connect.topicAliasesMax, context.settings.topicAliasesMax);
    const keepAliveSeconds = connack.serverKeepAlive ?? connect.keepAliveSeconds;
    const silenceMsMax = (this.silenceMsMax =
      keepAliveSeconds * SILENCE_MS_PER_KEEP_ALIVE_SECOND || Infinity);
    const clientId = (this.clientId = connack.assignedClientIdentifier ?? connect.clientId);
    const will = connect.will && { ...withRequester(identity, connect.will), user: identity.user };
    this.packetBytesMax = connect.packetBytesMax;
    this.#version = connect.version;
    this.#endsWithConnection = connect.expirySeconds === 0;
    this.#outboundAliases = aliasesMax > 0 ? new OutboundAliases(aliasesMax) : undefined;
    this.#rights = this.#rightsOf(identity);
    this.#connack = connack;
    this.session = context.sessions.connect(account, { ...connect, clientId, will, silenceMsMax }, this);
  }

  /** CONNACK has been sent. */
  get accepted(): boolean {
    return this.#connack === undefined;
  }

  get congested(): boolean {
    return this.#socket.congested;
  }

  whenDrained(callback: () => void): void {
    this.#socket.whenDrained(callback);
  }

  holdReads(): () => void {
    return this.#socket.holdReads();
  }

  /** A reload may have changed its user's permissions. */
  review(identity: Identity): void {
    this.#rights = this.#rightsOf(identity);
    // In turn, so that a subscription which is still on its way is among those looked at.
    if (this.#rights !== undefined) this.#inTurn(() => this.#dropForbiddenSubscriptions());
  }

  /** Takes a packet that follows CONNECT. Throws `Violation`. */
  handle(bytes: Buffer, start: number, bodyStart: number, end: number): void {
    const type = bytes[start]! >> 4;
    const fields = new Fields(bytes, bodyStart, end);
    if (type === PacketType.publish) this.#onPublish(bytes[start]!, fields);
    else if (type <= PacketType.pubcomp) this.#onAcknowledgement(type, fields);
    else if (type === PacketType.subscribe) this.#onSubscribe(fields);
    else if (type === PacketType.unsubscribe) this.#onUnsubscribe(fields);
    else if (type === PacketType.disconnect) this.#onDisconnect(fields);
    else {
      fields.finish();
      this.#onPing();
    }
  }

  connected(sessionPresent: boolean): void {
    if (!this.#send(connack(this.#version, sessionPresent, this.#connack ?? {}))) return;
    this.#connack = undefined;
    for (; this.#pingsOwed > 0; this.#pingsOwed--) this.#onPing();
    if (sessionPresent) this.#dropForbiddenSubscriptions();
  }

  published(packetId: number, qos: 1 | 2, reason: number): void {
    if (qos === 2 && reason >= FAILURE_MIN) this.#finishQos2(packetId);
    this.#acknowledge(qos === 1 ? PacketType.puback : PacketType.pubrec, packetId, reason);
  }

  completed(packetId: number, reason: number): void {
    this.#finishQos2(packetId);
    this.#acknowledge(PacketType.pubcomp, packetId, reason);
  }

  weigh(bytes: number, publisher?: Endpoint): void {
    if (bytes < 0 || this.#socket.nextPacket() !== undefined) this.#socket.countQueued(bytes);
    if (publisher !== undefined) this.#socket.pace(publisher);
  }

  deliver(delivery: DeviceDelivery, publisher?: Endpoint): boolean {
    const { counters, logger } = this.#context;
    if (this.#rights !== undefined && !this.#mayReceive(this.#rights, delivery)) return false;
    const packet =
      this.#outboundAliases?.abbreviate(delivery, this.packetBytesMax) ??
      new PublishPacket(delivery, this.#version, delivery.topic, 0);
    if (!packet.fits(this.packetBytesMax)) {
      this.#noteOversized(delivery);
      return false;
    }
    const out = this.#socket.nextPacket();
    // Not false, which would count as delivered. The session is about to hear that the device is gone.
    if (out === undefined) return true;
    if (logger.tracing) this.#socket.log("trace", `->> PUBLISH ${quote(delivery.topic)} QoS ${delivery.qos}`);
    packet.writeTo(out);
    this.#socket.stats.outMessages++;
    this.#socket.stats.outBytes += delivery.payload.length;
    counters.outMessages++;
    counters.outBytes += delivery.payload.length;
    if (publisher !== undefined) this.#socket.pace(publisher);
    return true;
  }

  release(packetId: number, reason: number): void {
    this.#acknowledge(PacketType.pubrel, packetId, reason);
  }

  close(reason: number, explanation: string): void {
    this.#socket.dismiss(reason, explanation);
  }

  #onPublish(firstByte: number, fields: Fields): void {
    const { settings, counters } = this.#context;
    const { stats } = this.#socket;
    const publish = readPublish(firstByte, fields, this.#version, this.#lastTopic);
    if (publish.topic.length <= REMEMBERED_TOPIC_LENGTH_MAX) this.#lastTopic = publish.topic;
    const { packetId, qos, payload, properties } = publish;
    if (payload.length > this.#account.settings.limits.payloadBytesMax)
      throw new Violation(Reason.packetTooLarge, "a payload is over the account's max_payload", "packetSize");
    if (properties.topicAlias !== undefined) {
      this.#inboundAliases ??= new InboundAliases(settings.topicAliasesMax, (bytes) =>
        this.#socket.keep(bytes),
      );
      publish.topic = this.#inboundAliases.resolve(properties.topicAlias, publish.topic);
    }
    if (qos === 2) this.#beginQos2(packetId);
    stats.inMessages++;
    stats.inBytes += payload.length;
    counters.inMessages++;
    counters.inBytes += payload.length;

    const rights = this.#rights;
    const refusal = this.#refusePublication(publish);
    if (refusal === undefined)
      return this.session.publish(packetId, rights ? withRequester(rights.identity, publish) : publish);
    if (rights === undefined) this.#socket.log("debug", refusal);
    else rights.noteViolation(refusal);
    if (qos === 0) return;
    // MQTT 3.1.1 has only an acknowledgement to send, and that would say that the message is stored.
    this.#inTurn(() =>
      this.#version === 5
        ? this.published(packetId, qos, Reason.notAuthorized)
        : this.close(Reason.notAuthorized, refusal),
    );
  }

  #onAcknowledgement(type: number, fields: Fields): void {
    const packetId = fields.packetId();
    const reason = readAcknowledgement(type, fields, this.#version);
    if (type === PacketType.puback) this.session.finish(packetId, "puback");
    else if (type === PacketType.pubrec && reason >= FAILURE_MIN) this.session.finish(packetId, "discard");
    else if (type === PacketType.pubrec) this.session.pubrec(packetId);
    else if (type === PacketType.pubrel) this.session.pubrel(packetId);
    else this.session.finish(packetId, "pubcomp");
  }

  #onSubscribe(fields: Fields): void {
    const packetId = fields.packetId();
    const { downgradeQos2Subscribe, filterLevelsMax = Infinity } = this.#context.settings;
    const requests = readSubscribe(fields, this.#version).map((request) =>
      downgradeQos2Subscribe && request.qos === 2 ? { ...request, qos: 1 as const } : request,
    );
    const isAllowed = requests.map(
      ({ filter }) =>
        parseFilter(filter).pattern.split("/").length <= filterLevelsMax && this.#checkFilter(filter),
    );
    const allowed = requests.filter((_, at) => isAllowed[at]);
    this.session.subscribe(allowed, (granted) => {
      let next = 0;
      const reasons = isAllowed.map((allows) => (allows ? granted[next++]! : Reason.notAuthorized));
      this.#send(suback(this.#version, packetId, reasons));
    });
  }

  #onUnsubscribe(fields: Fields): void {
    const packetId = fields.packetId();
    const filters = readUnsubscribe(fields, this.#version);
    this.session.unsubscribe(filters, (reasons) => this.#send(unsuback(this.#version, packetId, reasons)));
  }

  #onDisconnect(fields: Fields): void {
    const how = readDisconnect(fields, this.#version);
    if (this.#endsWithConnection && how.expirySeconds)
      throw protocolError("DISCONNECT cannot prolong a session whose expiry was 0");
    this.session.disconnect(how);
    this.#socket.end();
  }

  #onPing(): void {
    if (this.accepted) this.#socket.nextPacket()?.add(PINGRESP);
    else this.#pingsOwed++;
  }

  /**
   * Throws `Violation`. QoS 1 is not counted: it leaves nothing behind once it is answered, so a client that
   * ignores the Receive Maximum, as popular ones do, is only slowed.
   */
  #beginQos2(packetId: number): void {
    const { receiveMaximum, rejectQos2Publish } = this.#context.settings;
    if (rejectQos2Publish) throw qos2Rejected();
    if (this.#version === 4 || (this.#unfinished ??= new Set()).add(packetId).size <= receiveMaximum) return;
    const text = `more than the receive_maximum of ${receiveMaximum} publishes are unfinished`;
    throw new Violation(Reason.receiveMaximumExceeded, text, "receiveMaximum");
  }

  #send(packet: Buffer): boolean {
    const fits = packet.length <= this.packetBytesMax;
    if (fits) this.#socket.nextPacket()?.add(packet);
    else {
      const text = `an answer exceeds the ${this.packetBytesMax} bytes that it takes`;
      this.#socket.fail(new Violation(Reason.packetTooLarge, text, "packetSize"));
    }
    return fits;
  }

  #acknowledge(type: number, packetId: number, reason: number): void {
    const out = this.#socket.nextPacket();
    if (out) writeAcknowledgement(out, type, packetId, this.#version === 5 ? reason : Reason.success);
  }

  #finishQos2(packetId: number): void {
    if (this.#unfinished?.delete(packetId) && this.#unfinished.size === 0) this.#unfinished = undefined;
  }

  #noteOversized({ topic }: DeviceDelivery): void {
    this.#context.counters.oversizedDeliveries++;
    if (this.#warnedOfSize) return;
    this.#warnedOfSize = true;
    this.#socket.log("warn", `Not sent a message on ${quote(topic)}, which is larger than it takes`);
  }

  #rightsOf(identity: Identity): Rights | undefined {
    return Rights.of(identity, this.#context.sockets, this.#socket.log.bind(this.#socket), this.#rights);
  }

  #mayReceive(rights: Rights, { topic, properties }: DeviceDelivery): boolean {
    if (!rights.permissions.mayReceive(topicToKey(topic))) return false;
    if (properties.responseTopic === undefined) return true;
    const reply = topicToKey(properties.responseTopic);
    if (this.#account.screen?.judgeDelivery(reply, rights.permissions) === "withheld") return false;
    rights.noteRequest(reply, properties.requester);
    return true;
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
    if (screenedSubjects(this.#account, subject).length > 0) return false;
    if (forbiddenSubject(this.#account.router, rights.permissions, subject) === undefined) return true;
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
    const forbidden = [...this.session.filters].filter((filter) => !this.#checkFilter(filter));
    if (forbidden.length > 0) this.session.unsubscribe(forbidden, () => {});
  }

  /** After all that was asked before has been answered. Unsubscribing from nothing changes nothing. */
  #inTurn(action: () => void): void {
    this.session.unsubscribe([], action);
  }
}

export function qos2Rejected(): Violation {
  return new Violation(Reason.qosNotSupported, "QoS 2 is turned off by reject_qos2_publish");
}

/** A share's name is a queue name. A member that had to be spared some messages would lose them for the others. */
function maySubscribe(permissions: Permissions, filter: string): boolean {
  const { share, pattern } = parseFilter(filter);
  const subject = topicToKey(pattern);
  if (!permissions.maySubscribe(subject, share)) return false;
  return share === undefined || !permissions.withholdsFrom(subject, share);
}
