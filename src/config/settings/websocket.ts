import { DEFAULT_WEBSOCKET_SETTINGS, type WebSocketSettings } from "../../platform/network.js";
import { ConfigError, type ConfigEntry } from "../language/tree.js";
import { ANY_HOST, optionalPort, parseOrigin } from "../options.js";
import {
  readBlock,
  readBoolean,
  readDurationMs,
  readHost,
  type ConfigReading,
  readListen,
  readPort,
  readText,
  readTexts,
  setting,
  type Setting,
} from "../values.js";
import { listenerAccessSettings } from "./users.js";
import { readAdvertised } from "./cluster.js";
import { readHandshakeTimeoutMs, tlsSetting } from "./tls.js";
import { refused } from "./unimplemented.js";

const HEADER_NAME = /^[\w!#$%&'*+.^`|~-]+$/;
const RESERVED_HEADER = /^(?:host|content-length|connection|upgrade|nats-no-masking|sec-websocket-.*)$/i;

type Draft = { -readonly [Name in keyof WebSocketSettings]: WebSocketSettings[Name] };

const LISTENER_SETTINGS: readonly Setting[] = [
  setting(["listen"], (entry) => {
    const { host, port } = readListen(entry);
    const websocketPort = optionalPort(port);
    return host === undefined ? { websocketPort } : { websocketHost: host, websocketPort };
  }),
  setting(["host", "net"], (entry) => ({ websocketHost: readHost(entry) })),
  setting(["port"], (entry) => ({ websocketPort: optionalPort(readPort(entry)) })),
  setting(["advertise"], (entry) => ({ websocketAdvertise: readAdvertised(entry) })),
  setting(["ping_interval"], (entry) => ({ websocketPingIntervalMs: readDurationMs(entry) || undefined })),
  tlsSetting("websocketTls"),
  ...listenerAccessSettings("websocketAccess"),
  refused(["jwt_cookie"], "it is for operator mode"),
];

export const WEBSOCKET_SETTINGS: readonly Setting[] = [{ keys: ["websocket", "ws"], read: readWebSocket }];

function readWebSocket(block: ConfigEntry, reading: ConfigReading): void {
  const websocket: Draft = { ...DEFAULT_WEBSOCKET_SETTINGS };
  let inTheClear = false;
  reading.set(block, { websocketHost: ANY_HOST });
  reading.block(readBlock(block), [
    ...LISTENER_SETTINGS,
    { keys: ["no_tls"], read: (entry) => (inTheClear = readBoolean(entry)) },
    { keys: ["same_origin"], read: (entry) => (websocket.sameOrigin = readBoolean(entry)) },
    {
      keys: ["allowed_origins", "allowed_origin", "allow_origins", "allow_origin", "origins", "origin"],
      read: (entry) => (websocket.allowedOrigins = readOrigins(entry)),
    },
    { keys: ["compression", "compress"], read: (entry) => (websocket.compression = readBoolean(entry)) },
    {
      keys: ["handshake_timeout"],
      read: (entry) => (websocket.handshakeTimeoutMs = readHandshakeTimeoutMs(entry)),
    },
    { keys: ["headers"], read: (entry) => (websocket.headers = readHeaders(entry)) },
    cookieSetting("user_cookie", "user", websocket),
    cookieSetting("pass_cookie", "password", websocket),
    cookieSetting("token_cookie", "token", websocket),
  ]);
  reading.set(block, { websocket });

  const hasTlsBlock = [...readBlock(block).keys()].some((key) => key.toLowerCase() === "tls");
  if (reading.options.websocketPort !== undefined && !hasTlsBlock && !inTheClear) {
    reading.refuse(block, "websocket needs a tls block, or no_tls: true");
  }
  const takesCookies = Object.values(websocket.cookies).some((name) => name !== undefined);
  if (takesCookies && !websocket.sameOrigin && websocket.allowedOrigins.length === 0) {
    reading.warn(
      block,
      "any site's pages can log in with a user's cookies; set same_origin or allowed_origins",
    );
  }
}

function cookieSetting(key: string, holds: keyof Draft["cookies"], websocket: Draft): Setting {
  return {
    keys: [key],
    read: (entry) => (websocket.cookies = { ...websocket.cookies, [holds]: readText(entry) || undefined }),
  };
}

function readOrigins(entry: ConfigEntry): string[] {
  return readTexts(entry).map((text) => {
    const origin = parseOrigin(text);
    if (origin !== undefined) return origin;
    const cause = `an origin must be a URL such as https://example.com, but is ${JSON.stringify(text)}`;
    throw ConfigError.at(entry.position, cause);
  });
}

function readHeaders(block: ConfigEntry): [string, string][] {
  return [...readBlock(block).values()].map((entry) => {
    const { key, position } = entry;
    if (!HEADER_NAME.test(key) || RESERVED_HEADER.test(key)) {
      throw ConfigError.at(position, `${JSON.stringify(key)} is not a header that can be set`);
    }
    const value = readText(entry);
    if (/\p{Cc}/u.test(value)) throw ConfigError.at(position, `the header ${key} must be one line of text`);
    return [key, value];
  });
}
