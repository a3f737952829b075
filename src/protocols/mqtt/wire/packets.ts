import type { Account } from "../../../routing/account.js";
import type { Attachment } from "../sessions/sessions.js";
import { InboundAliases } from "../aliases.js";
import {
  readAcknowledgement,
  readDisconnect,
  readPublish,
  readSubscribe,
  readUnsubscribe,
  type Version,
} from "./decode.js";
import type { ConnectedDevice } from "../device.js";
import { Fields } from "./fields.js";
import { PacketType } from "./framer.js";
import { qos2Rejected } from "../handshake.js";
import type { MqttLink, LinkContext } from "../link.js";
import { FAILURE_MIN, protocolError, Reason, Violation } from "./reasons.js";
import type { Warden } from "../warden.js";

/** What a connection has once its CONNECT is accepted. */
export interface Attached {
  readonly account: Account;
  readonly clientId: string;
  readonly version: Version;
  readonly device: ConnectedDevice;
  readonly warden: Warden;
  readonly session: Attachment;
  readonly endsWithConnection: boolean;
}

/** Checks each packet that follows a device's CONNECT, and passes it to the session. */
export class Packets {
  #aliases: InboundAliases | undefined = undefined;

  constructor(
    private readonly link: MqttLink,
    private readonly context: LinkContext,
    readonly attached: Attached,
  ) {}

  /** Throws `Violation`. */
  handle(bytes: Buffer, start: number, bodyStart: number, end: number): void {
    const firstByte = bytes[start]!;
    const type = firstByte >> 4;
    const fields = new Fields(bytes, bodyStart, end);
    if (type === PacketType.publish) this.#publish(firstByte, fields);
    else if (type <= PacketType.pubcomp) this.#acknowledge(type, fields);
    else this.#control(type, bytes.subarray(start, end), fields);
  }

  #publish(firstByte: number, fields: Fields): void {
    const { account, version, device, warden } = this.attached;
    const { settings, counters } = this.context;
    const { stats } = this.link;
    const publish = readPublish(firstByte, fields, version);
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
    stats.inMessages++;
    stats.inBytes += publish.payload.length;
    counters.inMessages++;
    counters.inBytes += publish.payload.length;
    warden.publish(publish.packetId, publish);
  }

  #acknowledge(type: number, fields: Fields): void {
    const { session, version } = this.attached;
    const packetId = fields.packetId();
    const reason = readAcknowledgement(type, fields, version);
    if (type === PacketType.puback) session.puback(packetId);
    else if (type === PacketType.pubrec) session.pubrec(packetId, reason >= FAILURE_MIN);
    else if (type === PacketType.pubrel) session.pubrel(packetId);
    else session.pubcomp(packetId);
  }

  #control(type: number, packet: Buffer, fields: Fields): void {
    const { warden, device, version } = this.attached;
    switch (type) {
      case PacketType.subscribe:
        return this.#subscribe(packet, fields);
      case PacketType.unsubscribe:
        return warden.unsubscribe(fields.packetId(), readUnsubscribe(packet, fields, version));
      case PacketType.pingreq:
        fields.finish();
        return device.pinged();
      default:
        return this.#disconnect(packet, fields);
    }
  }

  #subscribe(packet: Buffer, fields: Fields): void {
    const { warden, version } = this.attached;
    const packetId = fields.packetId();
    const { downgradeQos2Subscribe, filterLevelsMax } = this.context.settings;
    const requests = readSubscribe(packet, fields, version).map((request) =>
      downgradeQos2Subscribe && request.qos === 2 ? { ...request, qos: 1 as const } : request,
    );
    warden.subscribe(packetId, requests, filterLevelsMax);
  }

  #disconnect(packet: Buffer, fields: Fields): void {
    const { session, endsWithConnection, version } = this.attached;
    const how = readDisconnect(packet, fields, version);
    if (endsWithConnection && how.expirySeconds) {
      throw protocolError("DISCONNECT cannot prolong a session whose expiry was 0");
    }
    session.disconnect(how);
    this.link.close();
  }
}
