// Loaded only when MQTT is on, which keeps mqtt-packet out of every other server's start.

import { formatAddress } from "../config/addresses.js";
import type { ServerOptions } from "../config/options.js";
import { MqttFrontEnd, type MqttFrontEndOptions } from "../protocols/mqtt/front-end.js";
import { DEFAULT_MQTT_SETTINGS, type MqttSettings } from "../protocols/mqtt/context.js";
import { listenFailure } from "./addresses.js";
import type { Reloadable } from "./reload.js";

export async function listenForMqtt(
  setup: Omit<MqttFrontEndOptions, "settings">,
  options: ServerOptions,
  port: number,
): Promise<MqttFrontEnd> {
  const settings = mqttSettings(options, port);
  const frontEnd = new MqttFrontEnd({ ...setup, settings });
  await frontEnd.listen().catch((error: unknown) => {
    throw listenFailure("MQTT clients", settings.address, error);
  });
  const scheme = options.mqttTls ? "tls" : "mqtt";
  setup.logger.info(`Listening for MQTT clients on ${scheme}://${formatAddress(frontEnd.address)}`);
  return frontEnd;
}

export function reloadableMqtt(frontEnd: MqttFrontEnd, port: number): Reloadable {
  return {
    options: [
      "mqttConnectTimeoutMs",
      "mqttKeepAliveSecondsMax",
      "mqttRejectQos2Publish",
      "mqttDowngradeQos2Subscribe",
    ],
    prepare: (next) => () => frontEnd.setSettings(mqttSettings(next, port)),
  };
}

function mqttSettings(options: ServerOptions, port: number): MqttSettings {
  const defaults = DEFAULT_MQTT_SETTINGS;
  return {
    address: { host: options.mqttHost ?? options.host, port },
    connectionsMax: options.maxConnections,
    connectTimeoutMs: options.mqttConnectTimeoutMs ?? defaults.connectTimeoutMs,
    keepAliveSecondsMax: options.mqttKeepAliveSecondsMax ?? defaults.keepAliveSecondsMax,
    packetBytesMax: options.mqttPacketBytesMax ?? options.maxPayloadBytes,
    receiveMaximum: options.mqttReceiveMaximum ?? defaults.receiveMaximum,
    topicAliasesMax: options.mqttTopicAliasesMax ?? defaults.topicAliasesMax,
    filterLevelsMax: options.maxSubscriptionTokens,
    maxPendingBytes: options.maxPendingBytes,
    writeDeadlineMs: options.writeDeadlineMs,
    rejectQos2Publish: options.mqttRejectQos2Publish ?? defaults.rejectQos2Publish,
    downgradeQos2Subscribe: options.mqttDowngradeQos2Subscribe ?? defaults.downgradeQos2Subscribe,
  };
}
