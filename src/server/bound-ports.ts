import type { Options } from "../config/options.js";
import type { Address } from "../platform/network.js";

const PORT_OPTIONS = ["port", "clusterPort", "mqttPort", "websocketPort", "monitorPort"] as const;

export type BoundAddresses = Readonly<Record<(typeof PORT_OPTIONS)[number], Address | undefined>>;

/**
 * `next`, but with the current spelling of each listener that it leaves where it is. Test launchers start a server
 * on any free port, and then write the one that it took into the file that they reload.
 */
export function keepingListeners(current: Options, next: Options, bound: BoundAddresses): Options {
  const kept = { ...next };
  for (const option of PORT_OPTIONS) {
    const [port, address] = [current[option], bound[option]];
    const stays = next[option] === 0 || next[option] === address?.port;
    if (port !== undefined && stays) kept[option] = port;
  }
  const monitorStays = (next.monitorHost ?? next.host) === (current.monitorHost ?? current.host);
  return monitorStays ? { ...kept, monitorHost: current.monitorHost } : kept;
}
