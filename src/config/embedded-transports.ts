import { DEFAULT_TLS_SETTINGS } from "../platform/tls.js";
import { DEFAULT_WEBSOCKET_SETTINGS } from "../platform/websocket.js";
import type { Overrides } from "./options.js";
import { parseOrigin } from "./transports.js";

/** Gives false for a bad value. */
export function readTlsOption(value: unknown): Overrides | false {
  if (typeof value !== "object" || value === null) return false;
  const { certFile, keyFile, caFile, ...others }: Record<string, unknown> = { ...value };
  if (typeof certFile !== "string" || typeof keyFile !== "string") return false;
  if ((caFile !== undefined && typeof caFile !== "string") || Object.keys(others).length > 0) return false;
  if ([certFile, keyFile, caFile].some((path) => path?.includes("\n"))) return false;
  const certificates = [{ certFile, keyFile }];
  const tls = { ...DEFAULT_TLS_SETTINGS, certificates, caFile, verifiesClients: caFile !== undefined };
  return { tls, mqttTls: tls, websocketTls: tls };
}

export function readOriginsOption(value: unknown): Overrides | false {
  // An empty list would allow every origin, which is the opposite of how it reads.
  if (!Array.isArray(value) || value.length === 0) return false;
  const allowedOrigins = value.flatMap(
    (text: unknown) => (typeof text === "string" && parseOrigin(text)) || [],
  );
  return (
    allowedOrigins.length === value.length && { websocket: { ...DEFAULT_WEBSOCKET_SETTINGS, allowedOrigins } }
  );
}
