import type { Random } from "../../platform/random.js";
import type { Connect } from "./wire/decode.js";
import type { Terms } from "./wire/encode.js";
import { Reason, Violation } from "./wire/reasons.js";
import { CLIENT_ID_BYTES_MAX, type MqttSettings } from "./settings.js";

/** A keep-alive may be overrun by half. */
const SILENCE_MS_PER_KEEP_ALIVE_SECOND = 1500;
const ASSIGNED_ID_RANDOM_BYTES = 11;

/** What the server makes of a CONNECT. */
export interface Agreement {
  readonly clientId: string;
  readonly silenceMsMax: number;
  /** What CONNACK tells an MQTT 5 client. */
  readonly terms: Terms;
}

/** Throws `Violation`. */
export function agree(connect: Connect, settings: MqttSettings, random: Random): Agreement {
  checkClientId(connect);
  if (connect.will?.qos === 2 && settings.rejectQos2Publish) throw qos2Rejected();
  const assignedId = connect.clientId === "" ? newClientId(random) : undefined;
  const serverKeepAlive = imposedKeepAlive(connect, settings);
  const keepAliveSeconds = serverKeepAlive ?? connect.keepAliveSeconds;
  return {
    clientId: assignedId ?? connect.clientId,
    silenceMsMax: keepAliveSeconds * SILENCE_MS_PER_KEEP_ALIVE_SECOND || Infinity,
    terms: {
      receiveMaximum: settings.receiveMaximum,
      maximumPacketSize: settings.packetBytesMax,
      topicAliasMaximum: settings.topicAliasesMax,
      maximumQoS: settings.rejectQos2Publish ? 1 : undefined,
      assignedClientIdentifier: assignedId,
      serverKeepAlive,
    },
  };
}

export function qos2Rejected(): Violation {
  return new Violation(Reason.qosNotSupported, "QoS 2 is turned off by reject_qos2_publish");
}

function checkClientId({ clientId, version, cleanStart }: Connect): void {
  if (clientId === "" && version === 4 && !cleanStart) {
    throw new Violation(Reason.clientIdentifierNotValid, "a session that is to last needs a client id");
  }
  if (Buffer.byteLength(clientId) > CLIENT_ID_BYTES_MAX) {
    throw new Violation(Reason.clientIdentifierNotValid, `a client id exceeds ${CLIENT_ID_BYTES_MAX} bytes`);
  }
}

/** 23 letters and digits, the kind of id that every server must take. */
function newClientId(random: Random): string {
  return `H${random.bytes(ASSIGNED_ID_RANDOM_BYTES).toString("hex")}`;
}

function imposedKeepAlive(connect: Connect, { keepAliveSecondsMax }: MqttSettings): number | undefined {
  if (connect.version === 4 || keepAliveSecondsMax === 0) return undefined;
  return (connect.keepAliveSeconds || Infinity) > keepAliveSecondsMax ? keepAliveSecondsMax : undefined;
}
