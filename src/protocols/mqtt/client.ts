import type { Denial, Identity } from "../../auth/identity.js";
import { Pass, type PassHolder } from "../../auth/pass.js";
import type { Connection } from "../../platform/network.js";
import type { ClientProfile, CloseReason, OpenClient } from "../../routing/clients.js";
import type { Endpoint } from "../../routing/message.js";
import { profileOf } from "../../routing/profile.js";
import { describeBug } from "../../support/errors.js";
import type { OpenConnections } from "../connection/open-connections.js";
import type { Output } from "../connection/output.js";
import { ClientSocket } from "../connection/socket.js";
import type { MqttContext } from "./context.js";
import { ConnectedDevice, type DeviceSocket, qos2Rejected } from "./device.js";
import { Reason, Violation, protocolError } from "./reasons.js";
import { mayLeaveWill } from "./sessions/rights.js";
import type { LastWill } from "./sessions/sessions.js";
import { topicToKey } from "./sessions/topics.js";
import type { Watched } from "./timer-wheel.js";
import { type ConnectPacket, type Version, readConnect, readVersion } from "./wire/decode.js";
import { type ConnackProperties, closingPacket } from "./wire/encode.js";
import { Fields, quote } from "./wire/fields.js";
import { Framer, type PacketHandler, PacketType, checkFirstByte } from "./wire/framer.js";

/** Enough for a will of the greatest size, and as much again. */
const BYTES_BEFORE_LOGIN_MAX = 128 * 1024;
const CLIENT_ID_BYTES_MAX = 1024;
const ASSIGNED_ID_RANDOM_BYTES = 11;
/** How long a device that is still sending gets to read its way to the reason that it is being closed. */
const OVERRUN_MS_MAX = 30_000;

/** How monitoring names the reason code that a connection was ended with. */
const CLOSE_REASONS = new Map<number, CloseReason>([
  [Reason.notAuthorized, "Authentication Failure"],
  [Reason.serverShuttingDown, "Server Shutdown"],
  [Reason.keepAliveTimeout, "Stale Connection"],
  [Reason.sessionTakenOver, "Duplicate Client ID"],
  [Reason.packetTooLarge, "Maximum Message Payload Exceeded"],
  [Reason.quotaExceeded, "Maximum Connections Exceeded"],
  [Reason.administrativeAction, "Kicked"],
]);

/** A CONNECT whose credentials are being judged. */
interface Login {
  readonly connect: ConnectPacket;
  readonly connack: ConnackProperties;
  /** The packets behind it, which wait until bcrypt has given a verdict. */
  readonly held: (() => void)[];
  releaseReads?: () => void;
}

/** One MQTT connection: its login, its keep-alive and its end. `ConnectedDevice` has the packets between. */
export class MqttClient
  extends ClientSocket
  implements DeviceSocket, PacketHandler, PassHolder, OpenClient, Watched
{
  /** A device's subscriptions belong to its session, which may be on another node. */
  readonly subscriptionCount = 0;
  readonly endpoint: Endpoint = this;
  filedTick = 0;
  readonly #context: MqttContext;
  readonly #connections: OpenConnections<MqttClient>;
  readonly #framer: Framer;
  readonly #pass: Pass;
  /** It came beyond `max_connections`, and is kept only until its CONNECT says how to refuse it. */
  readonly #isExcess: boolean;
  /** Until CONNECT says otherwise, since a client of any version can read a refusal in this one. */
  #version: Version = 4;
  #login: Login | undefined = undefined;
  #bytesBeforeLogin = 0;
  #device: ConnectedDevice | undefined = undefined;
  /** What a reload has to judge again of its will. The payload would keep a whole read alive. */
  #will: Pick<LastWill, "topic" | "properties"> | undefined = undefined;
  #leaveAccount: (() => void) | undefined = undefined;
  #hasNewPacket = false;
  #silenceMsMax = Infinity;
  #heardMs = 0;
  /** Once stopped, input before this time puts off the close. */
  #overrunDueMs = 0;

  constructor(connection: Connection, context: MqttContext, connections: OpenConnections<MqttClient>) {
    const { accounts, clock, sockets, settings } = context;
    super(connection, accounts.clients.newStats(clock.nowMs()), sockets, settings);
    this.#context = context;
    this.#connections = connections;
    this.#framer = new Framer(this, settings.packetBytesMax);
    this.#pass = new Pass(context, connection, "mqtt", this);
    this.#isExcess = connections.clients.size >= settings.connectionsMax;
  }

  subscriptions(): [] {
    return [];
  }

  profile(): ClientProfile {
    const profile = profileOf("mqtt", this.connection, this.#pass.identity);
    return { ...profile, mqttClientId: this.#device?.clientId ?? "" };
  }

  kick(): void {
    if (!this.stopped) this.#end(Reason.administrativeAction, "an operator closed the connection");
  }

  askToMove(): boolean {
    return false;
  }

  start(): void {
    this.#connections.add(this);
    this.#context.accounts.clients.add(this);
    this.#allowSilence(this.#context.settings.connectTimeoutMs);
    this.connection.start(this);
  }

  /** For a server that is stopping. */
  close(): void {
    this.#overrunDueMs = 0;
    this.#end(Reason.serverShuttingDown, "the server is shutting down");
  }

  nextPacket(): Output | undefined {
    // One large message may overshoot the limit, and an acknowledgement behind it is no sign of lag.
    return this.hasRoom(this.#context.settings.packetBytesMax) ? this.output : undefined;
  }

  dismiss(reason: number, explanation: string): void {
    this.log(reason === Reason.sessionTakenOver ? "debug" : "warn", `Closed: ${explanation}`);
    this.#end(reason, explanation);
  }

  fail({ reason, message, offence, confidential }: Violation): void {
    if (this.stopped) return;
    this.#context.counters.closedFor[offence]++;
    this.log("warn", `Closed: ${message}${confidential === undefined ? "" : `: ${confidential}`}`);
    this.#end(reason, message);
  }

  log(level: "trace" | "debug" | "warn" | "error", text: string): void {
    const { host, port } = this.connection.remote;
    const name = this.#device ? ` ${quote(this.#device.clientId)}` : "";
    this.#context.logger[level](`MQTT client${name} at ${host}:${port}: ${text}`);
  }

  override onData(bytes: Buffer): void {
    if (!this.stopped) super.onData(bytes);
    else if (this.#context.clock.monotonicMs() < this.#overrunDueMs) this.linger();
  }

  admits(firstByte: number): boolean {
    if (this.stopped) return false;
    const isConnect = firstByte >> 4 === PacketType.connect;
    const hasConnect = this.#device !== undefined || this.#login !== undefined;
    if (isConnect === hasConnect)
      throw protocolError(isConnect ? "CONNECT came a second time" : "the first packet is not CONNECT");
    checkFirstByte(firstByte);
    return true;
  }

  onPacket(bytes: Buffer, start: number, bodyStart: number, end: number): void {
    this.#hasNewPacket = true;
    if (this.#context.logger.tracing)
      this.log("trace", `<<- packet of type ${bytes[start]! >> 4}, ${end - start} bytes`);
    if (this.#device !== undefined) this.#device.handle(bytes, start, bodyStart, end);
    else if (this.#login !== undefined) this.#hold(this.#login, bytes, start, bodyStart, end);
    else this.#onConnect(new Fields(bytes, bodyStart, end));
  }

  onDue(nowMs: number): void {
    if (this.stopped) return;
    const { keepAlives, settings } = this.#context;
    // A device that is not being read from is not the silent one.
    if (this.readsHeld) this.#heardMs = nowMs;
    const dueMs = this.#heardMs + this.#silenceMsMax;
    if (nowMs < dueMs) keepAlives.wakeBy(this, dueMs);
    else if (this.#device === undefined) this.onLoginTimeout(settings.connectTimeoutMs);
    else
      this.fail(new Violation(Reason.keepAliveTimeout, "it sent nothing within its keep-alive", "keepAlive"));
  }

  onAdmitted(identity: Identity): void {
    const login = this.#endLogin();
    if (login === undefined) return;
    try {
      this.#attach(identity, login);
      for (const step of login.held) if (!this.stopped) step();
    } catch (error) {
      this.#onError(error);
    }
  }

  onReviewed(identity: Identity): void {
    const refusal = this.#refuseWill(identity);
    if (refusal === undefined) this.#device?.review(identity);
    else this.#revoke(refusal);
  }

  onDenied({ reason, isBusy }: Denial): void {
    if (isBusy) this.fail(new Violation(Reason.serverBusy, reason, "authorization"));
    else
      this.#revoke(new Violation(Reason.notAuthorized, "Authorization Violation", "authorization", reason));
  }

  onLoginTimeout(timeoutMs: number): void {
    this.fail(
      new Violation(Reason.keepAliveTimeout, `it sent no CONNECT within ${timeoutMs} ms`, "connectTimeout"),
    );
  }

  protected receive(bytes: Buffer): number {
    try {
      this.#framer.push(bytes);
      // Only a whole packet counts, or a device could keep its place with a byte now and then.
      if (this.#hasNewPacket) this.#noteHeard();
      this.#hasNewPacket = false;
      if (this.#device === undefined) this.#countBeforeLogin(bytes.length);
    } catch (error) {
      this.#onError(error);
    }
    return this.#framer.missingBytes;
  }

  protected override resumeReads(): void {
    this.#noteHeard();
    super.resumeReads();
  }

  protected onStop(): void {
    this.#context.keepAlives.forget(this);
  }

  /** It happens in the middle of a call from the session, which is therefore told when the connection is gone. */
  protected onDropped(explanation: string): void {
    this.#context.counters.closedFor.slowConsumer++;
    this.log("warn", `Slow Consumer Detected: ${explanation}`);
  }

  protected onClosed(): void {
    this.#leaveAccount?.();
    this.#detach();
    this.log("debug", "Disconnected");
    this.#context.accounts.clients.remove(this, this.#context.clock.nowMs());
    this.#connections.remove(this);
  }

  #onConnect(fields: Fields): void {
    const { connectionsMax } = this.#context.settings;
    this.#version = readVersion(fields);
    const connect = readConnect(fields, this.#version);
    if (this.#isExcess || !this.fitsBudget) {
      const text = this.#isExcess ? `max_connections is ${connectionsMax}` : "the memory budget is spent";
      throw new Violation(Reason.quotaExceeded, text, "connections");
    }
    const { user, password } = connect;
    this.#login = { connect, connack: negotiate(connect, this.#context), held: [] };
    this.#allowSilence(Infinity);
    // MQTT has no field for a token, so the password serves as one.
    this.#pass.present({ user, password, token: password });
  }

  /** Its closure is made here, so that other packets do not pay for one. */
  #hold({ held }: Login, bytes: Buffer, start: number, bodyStart: number, end: number): void {
    held.push(() => this.#device?.handle(bytes, start, bodyStart, end));
  }

  #countBeforeLogin(bytes: number): void {
    if ((this.#bytesBeforeLogin += bytes) <= BYTES_BEFORE_LOGIN_MAX) return;
    if (this.#login !== undefined) this.#login.releaseReads ??= this.holdReads();
    else if (this.#context.authenticator.isGuarded(this.#pass.connectionType)) {
      const text = `a CONNECT exceeds the ${BYTES_BEFORE_LOGIN_MAX} bytes that may come before a login`;
      throw new Violation(Reason.packetTooLarge, text, "packetSize");
    }
  }

  #endLogin(): Login | undefined {
    const login = this.#login;
    this.#login = undefined;
    login?.releaseReads?.();
    return login;
  }

  #attach(identity: Identity, { connect, connack }: Login): void {
    const { accounts, sessions } = this.#context;
    const account = accounts.get(identity.account);
    const { responseTopic, user } = connect.will?.properties ?? {};
    this.#will = connect.will && { topic: connect.will.topic, properties: { responseTopic, user } };
    const refusal = this.#refuseWill(identity);
    if (refusal !== undefined) {
      if (this.#version === 5) throw refusal;
      // An MQTT 3.1.1 device could not be told what is wrong, so it gets in without its will, as in nats-server.
      this.log("warn", `${refusal.message}, so it has none`);
      this.#will = undefined;
    }
    const fault = sessions.faultOf(account.name);
    if (fault !== undefined) return this.dismiss(Reason.serverUnavailable, fault);
    const refuse = (): void =>
      this.fail(new Violation(Reason.quotaExceeded, "the account is at its max_connections", "connections"));
    this.#leaveAccount = account.connections.take(refuse);
    if (this.#leaveAccount === undefined) return refuse();
    const will = this.#will && connect.will;
    this.#device = new ConnectedDevice(this, this.#context, account, identity, { ...connect, will }, connack);
    this.#allowSilence(this.#device.silenceMsMax);
    this.log("debug", "Connected");
    accounts.clients.admit(this);
  }

  #refuseWill({ account, permissions }: Identity): Violation | undefined {
    if (this.#will === undefined) return undefined;
    const { topic, properties } = this.#will;
    if (mayLeaveWill(this.#context.accounts.get(account), permissions, topicToKey(topic), properties))
      return undefined;
    return new Violation(
      Reason.notAuthorized,
      `Permissions Violation for its will on ${quote(topic)}`,
      "authorization",
    );
  }

  /** Its rights are gone, and its will with them. */
  #revoke(violation: Violation): void {
    this.#device?.session.disconnect({ sendWill: false });
    this.fail(violation);
  }

  #noteHeard(): void {
    this.stats.noteActivity(this.#context.clock);
    this.#heardMs = this.#context.clock.monotonicMs();
  }

  #allowSilence(silenceMsMax: number): void {
    this.#silenceMsMax = silenceMsMax;
    this.#noteHeard();
    if (!this.stopped) this.#context.keepAlives.wakeBy(this, this.#heardMs + silenceMsMax);
  }

  #onError(error: unknown): void {
    if (error instanceof Violation) return this.fail(error);
    this.log("error", `Closed, because handling its input failed: ${describeBug(error)}`);
    this.#end(Reason.unspecifiedError, "the server could not handle a packet");
  }

  #end(reason: number, explanation: string): void {
    this.stats.reason ??= CLOSE_REASONS.get(reason) ?? "Protocol Violation";
    if (this.#device !== undefined || reason !== Reason.serverShuttingDown) {
      const { accepted = false, packetBytesMax = Infinity } = this.#device ?? {};
      const packet = [explanation, undefined]
        .map((reasonString) => closingPacket(this.#version, accepted, reason, reasonString))
        .find(({ length }) => length > 0 && length <= packetBytesMax);
      if (packet !== undefined) this.nextPacket()?.add(packet);
    }
    // A device that has overrun one of these is in the middle of sending. Closing on it would reset the connection,
    // and it would never read the packet that says why, so it is given until it hangs up or falls silent.
    const isSending = reason === Reason.packetTooLarge || reason === Reason.receiveMaximumExceeded;
    if (isSending && this.#version === 5 && !this.stopped) {
      this.linger();
      this.#overrunDueMs = this.#context.clock.monotonicMs() + OVERRUN_MS_MAX;
      this.connection.resume();
    } else this.end();
    this.#detach();
  }

  /** The session ignores it after the device's own DISCONNECT, or once it has let go of the connection. */
  #detach(): void {
    this.#pass.close();
    this.#endLogin();
    this.#device?.session.disconnect({ sendWill: true });
  }
}

/** What CONNACK is to tell an MQTT 5 client. Throws `Violation`. */
function negotiate(connect: ConnectPacket, { settings, random }: MqttContext): ConnackProperties {
  const { clientId, version, cleanStart, keepAliveSeconds, will } = connect;
  const { keepAliveSecondsMax, rejectQos2Publish } = settings;
  if (clientId === "" && version === 4 && !cleanStart)
    throw new Violation(Reason.clientIdentifierNotValid, "a session that is to last needs a client id");
  if (Buffer.byteLength(clientId) > CLIENT_ID_BYTES_MAX)
    throw new Violation(Reason.clientIdentifierNotValid, `a client id exceeds ${CLIENT_ID_BYTES_MAX} bytes`);
  if (will?.qos === 2 && rejectQos2Publish) throw qos2Rejected();
  const isTooPatient = version === 5 && (keepAliveSeconds || Infinity) > (keepAliveSecondsMax || Infinity);
  return {
    receiveMaximum: settings.receiveMaximum,
    maximumPacketSize: settings.packetBytesMax,
    topicAliasMaximum: settings.topicAliasesMax,
    maximumQoS: rejectQos2Publish ? 1 : undefined,
    // 23 letters and digits are the kind of id that every server must take.
    assignedClientIdentifier:
      clientId === "" ? `H${random.bytes(ASSIGNED_ID_RANDOM_BYTES).toString("hex")}` : undefined,
    serverKeepAlive: isTooPatient ? keepAliveSecondsMax : undefined,
  };
}
