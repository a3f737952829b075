import type { CloseReason } from "../../routing/clients.js";
import { Reason } from "./wire/reasons.js";

const CLOSE_REASONS = new Map<number, CloseReason>([
  [Reason.notAuthorized, "Authentication Failure"],
  [Reason.serverShuttingDown, "Server Shutdown"],
  [Reason.keepAliveTimeout, "Stale Connection"],
  [Reason.sessionTakenOver, "Duplicate Client ID"],
  [Reason.packetTooLarge, "Maximum Message Payload Exceeded"],
  [Reason.quotaExceeded, "Maximum Connections Exceeded"],
  [Reason.administrativeAction, "Kicked"],
]);

/** How monitoring names the reason code that a connection was ended with. */
export function closeReasonOf(reason: number): CloseReason {
  return CLOSE_REASONS.get(reason) ?? "Protocol Violation";
}
