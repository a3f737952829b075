import { GLOBAL_ACCOUNT_NAME } from "../../src/config/access.js";
import { LEAF_PORT_DEFAULT, type LeafRemote } from "../../src/config/leaf-options.js";

/** A remote with these hosts, and every default. */
export function remoteFor(hosts: readonly string[]): LeafRemote {
  const login = { user: undefined, password: undefined };
  return {
    urls: hosts.map((host) => ({ scheme: "nats", host, port: LEAF_PORT_DEFAULT, path: "", ...login })),
    account: GLOBAL_ACCOUNT_NAME,
    credentialsFile: undefined,
    nkeySeed: undefined,
    denyImports: [],
    denyExports: [],
    isHub: false,
    keepsUrlOrder: false,
    ignoresDiscovered: false,
    isolates: false,
    requestsIsolation: false,
    greetingTimeoutMs: undefined,
    tls: undefined,
    websocketCompression: false,
  };
}
