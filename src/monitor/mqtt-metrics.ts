import { Counter, Gauge, type Registry } from "prom-client";
import type { MqttObservation } from "./observation.js";

export function addMqttMetrics(registry: Registry, { traffic, sessions }: MqttObservation): void {
  const describe = (name: string, help: string) => ({
    name: `holdfast_mqtt_${name}`,
    help,
    registers: [registry],
  });
  const gauge = (name: string, help: string, value: number): void =>
    new Gauge(describe(name, help)).set(value);
  const counter = (name: string, help: string, label: string, counts: Record<string, number>): void => {
    const metric = new Counter({ ...describe(name, help), labelNames: [label] });
    for (const [key, count] of Object.entries(counts)) metric.inc({ [label]: toSnakeCase(key) }, count);
  };

  gauge("connections", "Open MQTT connections to this server.", traffic.connections);
  gauge("sessions", "Sessions in the accounts that this server leads.", sessions.sessions);
  gauge("subscriptions", "Subscriptions of those sessions.", sessions.subscriptions);
  gauge("stored_messages", "Messages that those accounts hold.", sessions.storedMessages);
  gauge("retained_messages", "Retained messages of those accounts.", sessions.retainedMessages);
  counter("messages_total", "PUBLISH packets from and to devices.", "direction", {
    in: traffic.inMessages,
    out: traffic.outMessages,
  });
  counter("payload_bytes_total", "Bytes in the payloads of those packets.", "direction", {
    in: traffic.inBytes,
    out: traffic.outBytes,
  });
  counter("closed_total", "Connections that broke a rule or a limit.", "reason", traffic.closedFor);
  counter("limit_reached_total", "Requests refused and messages dropped at a limit.", "limit", {
    ...sessions.limitsReached,
    devicePacketSize: traffic.oversizedDeliveries,
  });
}

function toSnakeCase(name: string): string {
  return name.replace(/[A-Z]/g, (letter) => `_${letter.toLowerCase()}`);
}
