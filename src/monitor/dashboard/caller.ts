// Where a request comes from, as far as HTTP tells.
import type { IncomingMessage } from "node:http";
import { isLoopback } from "../../config/addresses.js";

const PROXY_HEADERS = ["forwarded", "x-forwarded-for", "x-forwarded-host", "x-real-ip"];

export interface Caller {
  readonly host: string;
  /** On this machine, by a loopback name, and not through a proxy. */
  readonly isLocal: boolean;
  isWaiting(): boolean;
}

export function callerOf(request: IncomingMessage): Caller {
  const { socket, headers } = request;
  const host = (socket.remoteAddress ?? "").replace(/^::ffff:/, "");
  const isLocal =
    isLoopback(host) &&
    namesLoopback(request) &&
    (headers.origin === undefined || isLoopback(hostnameOf(headers.origin))) &&
    PROXY_HEADERS.every((name) => headers[name] === undefined);
  return { host, isLocal, isWaiting: () => !socket.destroyed };
}

/** A site that points its own name at 127.0.0.1 connects from this machine, but still sends that name. */
export function namesLoopback({ headers }: IncomingMessage): boolean {
  return isLoopback(hostnameOf(`http://${headers.host ?? ""}`));
}

/** Browsers say so only to a secure or loopback address. Elsewhere the lack of CORS headers keeps answers from it. */
export function isFromAnotherSite({ headers }: IncomingMessage): boolean {
  const site = headers["sec-fetch-site"];
  return site === "cross-site" || site === "same-site";
}

function hostnameOf(url: string): string {
  return URL.canParse(url) ? new URL(url).hostname.replace(/^\[(.*)\]$/, "$1") : "";
}
