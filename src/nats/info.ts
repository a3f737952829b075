import type { Address } from "../platform/network.js";
import { ANNOUNCED_VERSION, API_LEVEL, type NatsSettings } from "./settings.js";

export interface Greeted {
  readonly id: number;
  readonly remote: Address;
}

/** The INFO line. With `account`, it is the second one, which tells a client where its CONNECT put it. */
export function infoLine(
  settings: NatsSettings,
  address: Address,
  client: Greeted,
  account?: string,
): string {
  const info = {
    server_id: settings.serverId,
    server_name: settings.serverName,
    version: ANNOUNCED_VERSION,
    holdfast_version: settings.holdfastVersion,
    proto: 1,
    // Some clients refuse an INFO without it.
    go: "",
    host: address.host,
    port: address.port,
    headers: true,
    max_payload: settings.maxPayloadBytes,
    jetstream: settings.jetstream || undefined,
    client_id: client.id,
    client_ip: client.remote.host,
    api_lvl: API_LEVEL,
    connect_info: account === undefined ? undefined : true,
    remote_account: account,
  };
  return `INFO ${JSON.stringify(info)} \r\n`;
}
