import type { IncomingHttpHeaders } from "node:http";
import type { CookieCredentials, WebSocketSettings } from "../../websocket.js";

/** Why a page may not connect. Only browsers send an origin, and only they need protecting from other sites. */
export function refuseOrigin(
  headers: IncomingHttpHeaders,
  secure: boolean,
  { sameOrigin, allowedOrigins }: WebSocketSettings,
): string | undefined {
  const given = headers.origin ?? headers["sec-websocket-origin"];
  if (given === undefined || (!sameOrigin && allowedOrigins.length === 0)) return undefined;
  const origin = originOf(String(given));
  if (origin === undefined) return `the origin ${String(given)} is not allowed`;
  if (sameOrigin && origin !== originOf(`${secure ? "https" : "http"}://${headers.host ?? ""}`)) {
    return `the origin ${origin} is not the server's own`;
  }
  if (allowedOrigins.length === 0 || allowedOrigins.includes(origin)) return undefined;
  return `the origin ${origin} is not in allowed_origins`;
}

function originOf(text: string): string | undefined {
  const origin = URL.canParse(text) ? new URL(text).origin : "null";
  return origin === "null" ? undefined : origin;
}

export function readCookies(
  { cookie = "" }: IncomingHttpHeaders,
  names: CookieCredentials,
): CookieCredentials {
  const cookies = cookie.split(";").map((pair) => pair.trim());
  const valueOf = (name: string | undefined): string | undefined => {
    if (name === undefined) return undefined;
    const pair = cookies.find((candidate) => candidate.startsWith(`${name}=`));
    return pair?.slice(name.length + 1).replace(/^"(.*)"$/, "$1");
  };
  return { user: valueOf(names.user), password: valueOf(names.password), token: valueOf(names.token) };
}
