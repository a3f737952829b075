import type { ServerOptions } from "../config/options.js";
import { DEFAULT_SESSION_SETTINGS, type SessionSettings } from "../protocols/mqtt/sessions/sessions.js";

/** All that `sessionSettings` reads. Each can be reloaded. */
export const SESSION_OPTIONS = [
  "mqttAckWaitMs",
  "mqttInFlightMax",
  "mqttReplicas",
  "mqttSessionsMax",
  "mqttSubscriptionsMax",
  "mqttQueuedMessagesMax",
  "mqttQueuedBytesMax",
  "mqttRetainedMessagesMax",
  "mqttRetainedBytesMax",
] as const satisfies readonly (keyof ServerOptions)[];

export function sessionSettings(options: ServerOptions): SessionSettings {
  const defaults = DEFAULT_SESSION_SETTINGS;
  return {
    ...defaults,
    ackWaitMs: options.mqttAckWaitMs ?? defaults.ackWaitMs,
    inFlightMax: options.mqttInFlightMax ?? defaults.inFlightMax,
    replicas: options.mqttReplicas ?? defaults.replicas,
    sessionsMax: options.mqttSessionsMax ?? defaults.sessionsMax,
    subscriptionsMax: options.mqttSubscriptionsMax ?? defaults.subscriptionsMax,
    queuedMessagesMax: options.mqttQueuedMessagesMax ?? defaults.queuedMessagesMax,
    queuedBytesMax: options.mqttQueuedBytesMax ?? defaults.queuedBytesMax,
    retainedMessagesMax: options.mqttRetainedMessagesMax ?? defaults.retainedMessagesMax,
    retainedBytesMax: options.mqttRetainedBytesMax ?? defaults.retainedBytesMax,
  };
}
