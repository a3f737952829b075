import type { MqttObservation } from "../observation.js";
import { type Exposition, labelled } from "./exposition.js";

export function addMqttMetrics(out: Exposition, { traffic, sessions }: MqttObservation): void {
  const counter = (name: string, help: string, label: string, counts: Record<string, number>): void => {
    const renamed = Object.entries(counts).map(([key, count]) => [toSnakeCase(key), count] as const);
    out.counter(name, help, labelled(label, Object.fromEntries(renamed)));
  };

  out.gauge("mqtt_connections", "Open MQTT connections to this server.", traffic.connections);
  out.gauge("mqtt_sessions", "Sessions in the accounts that this server leads.", sessions.sessions);
  out.gauge("mqtt_subscriptions", "Subscriptions of those sessions.", sessions.subscriptions);
  out.gauge("mqtt_stored_messages", "Messages that those accounts hold.", sessions.storedMessages);
  out.gauge("mqtt_retained_messages", "Retained messages of those accounts.", sessions.retainedMessages);
  counter("mqtt_messages_total", "PUBLISH packets from and to devices.", "direction", {
    in: traffic.inMessages,
    out: traffic.outMessages,
  });
  counter("mqtt_payload_bytes_total", "Bytes in the payloads of those packets.", "direction", {
    in: traffic.inBytes,
    out: traffic.outBytes,
  });
  counter("mqtt_closed_total", "Connections that broke a rule or a limit.", "reason", traffic.closedFor);
  counter("mqtt_limit_reached_total", "Requests refused and messages dropped at a limit.", "limit", {
    ...sessions.limitsReached,
    devicePacketSize: traffic.oversizedDeliveries,
  });
  out.counter(
    "mqtt_evicted_sessions_total",
    "Absent or stalled sessions that were ended, with their queues, because room ran short.",
    sessions.evictedSessions,
  );
}

function toSnakeCase(name: string): string {
  return name.replace(/[A-Z]/g, (letter) => `_${letter.toLowerCase()}`);
}
