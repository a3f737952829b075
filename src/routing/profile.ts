import type { Identity } from "../auth/identity.js";
import type { Connection } from "../platform/network.js";
import type { ClientProfile } from "./clients.js";

/** What is known of a client of any protocol. The names that it gives itself are left empty. */
export function profileOf(
  type: ClientProfile["type"],
  { remote: { host, port }, tls }: Connection,
  identity: Identity | undefined,
): ClientProfile {
  return {
    type,
    host,
    port,
    tls: tls && { version: tls.version, cipher: tls.cipher },
    account: identity?.account ?? "",
    user: identity?.user ?? "",
    name: "",
    lang: "",
    version: "",
    mqttClientId: "",
  };
}
