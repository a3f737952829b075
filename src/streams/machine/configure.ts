// What a new configuration does to the messages that a stream has.
import { isHeld, type StreamConfig } from "./config.js";
import { expireMessages, releaseUnwanted, trimSubject, trimToLimits } from "./retention.js";
import type { MachineState } from "./state.js";

export function configure(state: MachineState, version: number, config: StreamConfig): void {
  const { messages, config: before } = state;
  if (state.version === 0)
    messages.lastSequence = Math.max(messages.lastSequence, (config.first_seq ?? 0) - 1);
  state.version = version;
  state.config = config;
  state.effects.configured = true;

  if (isHeld(config)) return;
  const wasLimited = config.max_msgs_per_subject === before.max_msgs_per_subject && !isHeld(before);
  if (config.max_msgs_per_subject > 0 && !wasLimited) {
    for (const id of messages.index.subjects.ids()) trimSubject(state, id, config.max_msgs_per_subject);
  }
  trimToLimits(state);
  expireMessages(state);
  if (config.retention !== before.retention) releaseUnwanted(state);
}
