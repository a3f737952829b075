import type { Authenticator } from "../auth/authenticator.js";
import type { Identity } from "../auth/identity.js";
import type { Connection } from "../platform/network.js";
import type { Random } from "../platform/random.js";
import type { Account, Accounts } from "../routing/account.js";
import type { Endpoint } from "../routing/message.js";
import type { ClientProfile, PresentVisitor, Visit } from "../routing/roster.js";
import type { Attachment, Sessions } from "../sessions/sessions.js";
import { InboundAliases } from "./aliases.js";
import { closeReasonOf } from "./close-reasons.js";
import {
  readAcknowledgement,
  readConnect,
  readDisconnect,
  readPublish,
  readSubscribe,
  readUnsubscribe,
  readVersion,
  type Version,
} from "./decode.js";
import { ConnectedDevice, type DeviceOwner } from "./device.js";
import { farewell } from "./encode.js";
import { Entrance, type EntranceOwner } from "./entrance.js";
import { Fields } from "./fields.js";
import { checkFirstByte, Framer, PacketType, type PacketHandler } from "./framer.js";
import { agree, qos2Rejected } from "./handshake.js";
import { Link, type LinkContext, type LinkHandler } from "./link.js";
import { FAILURE_MIN, protocolError, Reason, Violation } from "./reasons.js";
import { quote } from "./topic-rules.js";
import { Warden } from "./warden.js";

export interface ClientContext extends LinkContext {
  readonly random: Random;
  readonly sessions: Sessions;
  readonly accounts: Accounts;
  readonly authenticator: Authenticator;
  onClosed(client: Client): void;
}

/** What a connection has once its CONNECT is read. */
interface Attached {
  readonly account: Account;
  readonly clientId: string;
  readonly device: ConnectedDevice;
  readonly warden: Warden;
  readonly session: Attachment;
  readonly endsWithConnection: boolean;
}

/** One connection's side of the protocol: it checks each packet, and passes it to the session. */
export class Client implements LinkHandler, PacketHandler, DeviceOwner, EntranceOwner, PresentVisitor {
  /** A device's subscriptions belong to its session, which may be on another node. */
  readonly subscriptionCount = 0;
  readonly #link: Link;
  readonly #framer: Framer;
  readonly #entrance: Entrance;
  /** Until CONNECT says otherwise, since a client of any version can read a refusal in this one. */
  #version: Version = 4;
  #attached: Attached | undefined = undefined;
  #giveUpSeat: (() => void) | undefined = undefined;
  #aliases: InboundAliases | undefined = undefined;
  #hasNewPacket = false;

  constructor(
    private readonly connection: Connection,
    private readonly context: ClientContext,
    /** It came beyond `max_connections`, and is kept only until its CONNECT says how to refuse it. */
    private readonly isExcess: boolean,
  ) {
    this.#link = new Link(connection, context, this);
    this.#framer = new Framer(this, context.settings.packetBytesMax);
    this.#entrance = new Entrance(context, connection, this.#link, this);
  }

  get visit(): Visit {
    return this.#link.visit;
  }

  get endpoint(): Endpoint {
    return this.#link;
  }

  get pendingBytes(): number {
    return this.#link.pendingBytes;
  }

  subscriptions(): [] {
    return [];
  }

  profile(): ClientProfile {
    const { remote, tls } = this.connection;
    return {
      type: "mqtt",
      host: remote.host,
      port: remote.port,
      tls: tls && { version: tls.version, cipher: tls.cipher },
      account: this.#entrance.identity?.account ?? "",
      user: this.#entrance.identity?.user ?? "",
      name: "",
      lang: "",
      version: "",
      mqttClientId: this.#attached?.clientId ?? "",
    };
  }

  kick(): void {
    if (!this.#link.stopped) this.#end(Reason.administrativeAction, "an operator closed the connection");
  }

  askToMove(): boolean {
    return false;
  }

  start(): void {
    this.context.roster.add(this);
    this.#link.start();
  }

  /** For a server that is stopping. */
  close(): void {
    this.visit.reason ??= "Server Shutdown";
    this.#sayFarewell(Reason.serverShuttingDown, "the server is shutting down");
    this.#link.close();
    this.#detach();
  }

  onData(bytes: Buffer): void {
    try {
      this.#framer.push(bytes);
      if (this.#hasNewPacket) this.#link.heard();
      this.#hasNewPacket = false;
      if (this.#attached === undefined) this.#entrance.countBytes(bytes.length);
    } catch (error) {
      this.#onError(error);
    }
  }

  attempt(step: () => void): void {
    try {
      step();
    } catch (error) {
      this.#onError(error);
    }
  }

  onReviewed(identity: Identity): void {
    this.#attached?.warden.review(identity);
  }

  onRevoked(violation: Violation): void {
    this.#attached?.session.disconnect({ sendWill: false });
    this.fail(violation);
  }

  #onError(error: unknown): void {
    if (error instanceof Violation) return this.fail(error);
    const cause = error instanceof Error ? (error.stack ?? error.message) : String(error);
    this.log("error", `Closed, because handling its input failed: ${cause}`);
    this.#end(Reason.unspecifiedError, "the server could not handle a packet");
  }

  admits(firstByte: number): boolean {
    if (this.#link.stopped) return false;
    const isConnect = firstByte >> 4 === PacketType.connect;
    if (!this.#entrance.hasConnect && !isConnect) throw protocolError("the first packet is not CONNECT");
    if (this.#entrance.hasConnect && isConnect) throw protocolError("CONNECT came a second time");
    checkFirstByte(firstByte);
    return true;
  }

  onPacket(bytes: Buffer, start: number, bodyStart: number, end: number): void {
    const firstByte = bytes[start]!;
    const type = firstByte >> 4;
    const fields = new Fields(bytes, bodyStart, end);
    const attached = this.#attached;
    this.#hasNewPacket = true;
    if (this.context.logger.tracing) this.log("trace", `<<- packet of type ${type}, ${end - start} bytes`);
    if (type === PacketType.connect) this.#connect(bytes.subarray(start, end), fields);
    else if (attached === undefined) this.#hold(bytes, start, bodyStart, end);
    else if (type === PacketType.publish) this.#publish(attached, firstByte, fields);
    else if (type <= PacketType.pubcomp) this.#acknowledge(attached, type, fields);
    else this.#control(attached, type, bytes.subarray(start, end), fields);
  }

  onSilence(): void {
    const { connectTimeoutMs } = this.context.settings;
    const [text, offence] = this.#attached
      ? (["it sent nothing within its keep-alive", "keepAlive"] as const)
      : ([`it sent no CONNECT within ${connectTimeoutMs} ms`, "connectTimeout"] as const);
    this.fail(new Violation(Reason.keepAliveTimeout, text, offence));
  }

  /** It happens in the middle of a call from the session, which is therefore told when the connection is gone. */
  onSlow(explanation: string): void {
    this.context.counters.closedFor.slowConsumer++;
    this.log("warn", `Slow Consumer Detected: ${explanation}`);
  }

  onClose(): void {
    this.#giveUpSeat?.();
    this.#detach();
    this.log("debug", "Disconnected");
    this.context.roster.remove(this, this.context.clock.nowMs());
    this.context.onClosed(this);
  }

  onDismissed(reason: number, explanation: string): void {
    this.log(reason === Reason.sessionTakenOver ? "debug" : "warn", `Closed: ${explanation}`);
    this.#end(reason, explanation);
  }

  fail({ reason, message, offence, confidential }: Violation): void {
    if (this.#link.stopped) return;
    this.context.counters.closedFor[offence]++;
    this.log("warn", `Closed: ${message}${confidential === undefined ? "" : `: ${confidential}`}`);
    this.#end(reason, message);
  }

  log(level: "trace" | "debug" | "warn" | "error", text: string): void {
    const { host, port } = this.connection.remote;
    const name = this.#attached ? ` ${quote(this.#attached.clientId)}` : "";
    this.context.logger[level](`MQTT client${name} at ${host}:${port}: ${text}`);
  }

  #connect(packet: Buffer, fields: Fields): void {
    const { settings, random, sessions, accounts, clock } = this.context;
    this.#version = readVersion(fields);
    const connect = readConnect(packet, fields, this.#version);
    if (this.isExcess) {
      const text = `max_connections is ${settings.connectionsMax}`;
      throw new Violation(Reason.quotaExceeded, text, "connections");
    }
    const { clientId, silenceMsMax, terms } = agree(connect, settings, random);
    this.#link.allowSilence(Infinity);
    this.#entrance.present(connect, (identity, will) => {
      const account = accounts.get(identity.account);
      const refuse = (): void =>
        this.fail(
          new Violation(Reason.quotaExceeded, "the account is at its max_connections", "connections"),
        );
      this.#giveUpSeat = account.seats.take(refuse);
      if (this.#giveUpSeat === undefined) return refuse();
      this.#link.allowSilence(silenceMsMax);
      const device = new ConnectedDevice(this.#link, this.context, this, connect, terms);
      const warden = new Warden(identity, account.router, device, this.#version, clock, this.log.bind(this));
      const session = sessions.connect(account, { ...connect, clientId, will }, warden);
      warden.attach(session);
      this.#attached = {
        account,
        clientId,
        device,
        warden,
        session,
        endsWithConnection: connect.expirySeconds === 0,
      };
      this.log("debug", "Connected");
      this.context.roster.admit(this);
    });
  }

  #hold(bytes: Buffer, start: number, bodyStart: number, end: number): void {
    this.#entrance.hold(() => this.onPacket(bytes, start, bodyStart, end));
  }

  #publish({ account, device, warden }: Attached, firstByte: number, fields: Fields): void {
    const { settings, counters } = this.context;
    const publish = readPublish(firstByte, fields, this.#version);
    if (publish.payload.length > account.settings.limits.payloadBytesMax) {
      throw new Violation(Reason.packetTooLarge, "a payload is over the account's max_payload", "packetSize");
    }
    const { topicAlias } = publish.properties;
    if (topicAlias !== undefined) {
      this.#aliases ??= new InboundAliases(settings.topicAliasesMax);
      publish.topic = this.#aliases.resolve(topicAlias, publish.topic);
    }
    if (publish.qos === 2) {
      if (settings.rejectQos2Publish) throw qos2Rejected();
      device.beginQos2(publish.packetId);
    }
    this.visit.inMessages++;
    this.visit.inBytes += publish.payload.length;
    counters.inMessages++;
    counters.inBytes += publish.payload.length;
    warden.publish(publish.packetId, publish);
  }

  #acknowledge({ session }: Attached, type: number, fields: Fields): void {
    const packetId = fields.packetId();
    const reason = readAcknowledgement(type, fields, this.#version);
    if (type === PacketType.puback) session.puback(packetId);
    else if (type === PacketType.pubrec) session.pubrec(packetId, reason >= FAILURE_MIN);
    else if (type === PacketType.pubrel) session.pubrel(packetId);
    else session.pubcomp(packetId);
  }

  #control(attached: Attached, type: number, packet: Buffer, fields: Fields): void {
    switch (type) {
      case PacketType.subscribe:
        return this.#subscribe(attached, packet, fields);
      case PacketType.unsubscribe:
        return attached.warden.unsubscribe(fields.packetId(), readUnsubscribe(packet, fields, this.#version));
      case PacketType.pingreq:
        fields.finish();
        return attached.device.pinged();
      default:
        return this.#disconnect(attached, packet, fields);
    }
  }

  #subscribe({ warden }: Attached, packet: Buffer, fields: Fields): void {
    const packetId = fields.packetId();
    const { downgradeQos2Subscribe, filterLevelsMax } = this.context.settings;
    const requests = readSubscribe(packet, fields, this.#version).map((request) =>
      downgradeQos2Subscribe && request.qos === 2 ? { ...request, qos: 1 as const } : request,
    );
    warden.subscribe(packetId, requests, filterLevelsMax);
  }

  #disconnect({ session, endsWithConnection }: Attached, packet: Buffer, fields: Fields): void {
    const how = readDisconnect(packet, fields, this.#version);
    if (endsWithConnection && how.expirySeconds) {
      throw protocolError("DISCONNECT cannot prolong a session whose expiry was 0");
    }
    session.disconnect(how);
    this.#link.close();
  }

  #end(reason: number, explanation: string): void {
    this.visit.reason ??= closeReasonOf(reason);
    this.#sayFarewell(reason, explanation);
    // A device that has overrun one of these is in the middle of sending.
    const isSending = reason === Reason.packetTooLarge || reason === Reason.receiveMaximumExceeded;
    if (isSending && this.#version === 5) this.#link.closeAfterDevice();
    else this.#link.close();
    this.#detach();
  }

  #sayFarewell(reason: number, explanation: string): void {
    if (this.#attached === undefined && reason === Reason.serverShuttingDown) return;
    const { accepted = false, packetBytesMax = Infinity } = this.#attached?.device ?? {};
    const packet = [explanation, undefined]
      .map((reasonString) => farewell(this.#version, accepted, reason, reasonString))
      .find(({ length }) => length > 0 && length <= packetBytesMax);
    if (packet !== undefined) this.#link.output()?.raw(packet);
  }

  /** It does nothing after the device's own DISCONNECT, or once the session has let go. */
  #detach(): void {
    this.#entrance.close();
    this.#attached?.session.disconnect({ sendWill: true });
  }
}
