// Types only, for `require`. Node.js loads index.js for it, but TypeScript under `"module": "node16"` believes that
// it cannot.
import type * as api from "./index.js" with { "resolution-mode": "import" };

/** A server that runs inside this process. */
export type HoldfastServer = api.HoldfastServer;
/** How the link to one of `leafnodes.remotes` stands. */
export type LeafRemoteStatus = api.LeafRemoteStatus;
/** What `startServer` takes. */
export type StartOptions = api.StartOptions;
/** Starts a server, and resolves once it accepts clients. */
export declare const startServer: typeof api.startServer;
