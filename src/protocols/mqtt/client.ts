import type { Authenticator } from "../../auth/authenticator.js";
import type { Identity } from "../../auth/identity.js";
import type { Connection } from "../../platform/network.js";
import type { Random } from "../../platform/random.js";
import type { Accounts } from "../../routing/account.js";
import type { Endpoint } from "../../routing/message.js";
import { profileOf } from "../../routing/profile.js";
import type { ClientProfile, ClientStats, OpenClient } from "../../routing/clients.js";
import { withRequester } from "./sessions/rights.js";
import type { Sessions } from "./sessions/sessions.js";
import { closeReasonOf } from "./close-reasons.js";
import { type Connect, readConnect, readVersion, type Version } from "./wire/decode.js";
import { ConnectedDevice, type DeviceOwner } from "./device.js";
import { farewell } from "./wire/encode.js";
import { Entrance, type EntranceOwner } from "./entrance.js";
import { Fields } from "./wire/fields.js";
import { checkFirstByte, Framer, PacketType, type PacketHandler } from "./wire/framer.js";
import { agree, type Agreement } from "./handshake.js";
import { MqttLink, type LinkContext, type LinkHandler } from "./link.js";
import { type Attached, Packets } from "./wire/packets.js";
import { protocolError, Reason, Violation } from "./wire/reasons.js";
import { quote } from "./topic-rules.js";
import { Warden } from "./warden.js";

export interface ClientContext extends LinkContext {
  readonly random: Random;
  readonly sessions: Sessions;
  readonly accounts: Accounts;
  readonly authenticator: Authenticator;
  onClosed(client: Client): void;
}

/** One device's connection: how it begins and how it ends. `Packets` has what lies between. */
export class Client implements LinkHandler, PacketHandler, DeviceOwner, EntranceOwner, OpenClient {
  /** A device's subscriptions belong to its session, which may be on another node. */
  readonly subscriptionCount = 0;
  readonly #link: MqttLink;
  readonly #framer: Framer;
  readonly #entrance: Entrance;
  /** Until CONNECT says otherwise, since a client of any version can read a refusal in this one. */
  #version: Version = 4;
  #packets: Packets | undefined = undefined;
  #giveUpSeat: (() => void) | undefined = undefined;
  #hasNewPacket = false;

  constructor(
    private readonly connection: Connection,
    private readonly context: ClientContext,
    /** It came beyond `max_connections`, and is kept only until its CONNECT says how to refuse it. */
    private readonly isExcess: boolean,
  ) {
    this.#link = new MqttLink(connection, context, this);
    this.#framer = new Framer(this, context.settings.packetBytesMax);
    this.#entrance = new Entrance(context, connection, this.#link, this);
  }

  get #attached(): Attached | undefined {
    return this.#packets?.attached;
  }

  get stats(): ClientStats {
    return this.#link.stats;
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
    const profile = profileOf("mqtt", this.connection, this.#entrance.identity);
    return { ...profile, mqttClientId: this.#attached?.clientId ?? "" };
  }

  kick(): void {
    if (!this.#link.stopped) this.#end(Reason.administrativeAction, "an operator closed the connection");
  }

  askToMove(): boolean {
    return false;
  }

  start(): void {
    this.context.clients.add(this);
    this.#link.start();
  }

  /** For a server that is stopping. */
  close(): void {
    this.stats.reason ??= "Server Shutdown";
    this.#sayFarewell(Reason.serverShuttingDown, "the server is shutting down");
    this.#link.close();
    this.#detach();
  }

  onData(bytes: Buffer): number {
    try {
      this.#framer.push(bytes);
      if (this.#hasNewPacket) this.#link.heard();
      this.#hasNewPacket = false;
      if (this.#attached === undefined) this.#entrance.countBytes(bytes.length);
    } catch (error) {
      this.#onError(error);
    }
    return this.#framer.missingBytes;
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
    const type = bytes[start]! >> 4;
    this.#hasNewPacket = true;
    if (this.context.logger.tracing) this.log("trace", `<<- packet of type ${type}, ${end - start} bytes`);
    if (this.#packets !== undefined) this.#packets.handle(bytes, start, bodyStart, end);
    else if (type !== PacketType.connect) this.#hold(bytes, start, bodyStart, end);
    else this.#connect(bytes.subarray(start, end), new Fields(bytes, bodyStart, end));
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
    this.context.clients.remove(this, this.context.clock.nowMs());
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
    const { settings, random } = this.context;
    this.#version = readVersion(fields);
    const connect = readConnect(packet, fields, this.#version);
    if (this.isExcess || !this.#link.fitsBudget) {
      const text = this.isExcess
        ? `max_connections is ${settings.connectionsMax}`
        : "the memory budget is spent";
      throw new Violation(Reason.quotaExceeded, text, "connections");
    }
    const agreement = agree(connect, settings, random);
    this.#link.allowSilence(Infinity);
    this.#entrance.present(connect, (identity, will) =>
      this.#enter(identity, { ...connect, will }, agreement),
    );
  }

  #enter(identity: Identity, connect: Connect, { clientId, silenceMsMax, terms }: Agreement): void {
    const { sessions, accounts, clock, clients } = this.context;
    const { version } = connect;
    const account = accounts.get(identity.account);
    const refuse = (): void =>
      this.fail(new Violation(Reason.quotaExceeded, "the account is at its max_connections", "connections"));
    this.#giveUpSeat = account.connections.take(refuse);
    if (this.#giveUpSeat === undefined) return refuse();
    this.#link.allowSilence(silenceMsMax);
    const device = new ConnectedDevice(this.#link, this.context, this, connect, terms);
    const warden = new Warden(identity, account, device, version, clock, this.log.bind(this));
    const will = connect.will && { ...withRequester(identity, connect.will), user: identity.user };
    const session = sessions.connect(account, { ...connect, clientId, will, silenceMsMax }, warden);
    warden.attach(session);
    const endsWithConnection = connect.expirySeconds === 0;
    const attached = { account, clientId, version, device, warden, session, endsWithConnection };
    this.#packets = new Packets(this.#link, this.context, attached);
    this.log("debug", "Connected");
    clients.admit(this);
  }

  #hold(bytes: Buffer, start: number, bodyStart: number, end: number): void {
    this.#entrance.hold(() => this.#packets?.handle(bytes, start, bodyStart, end));
  }

  #end(reason: number, explanation: string): void {
    this.stats.reason ??= closeReasonOf(reason);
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
    if (packet !== undefined) this.#link.nextPacket()?.add(packet);
  }

  /** It does nothing after the device's own DISCONNECT, or once the session has let go. */
  #detach(): void {
    this.#entrance.close();
    this.#attached?.session.disconnect({ sendWill: true });
  }
}
