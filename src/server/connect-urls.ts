import { isDeepStrictEqual } from "node:util";
import type { Mesh } from "../mesh/mesh.js";
import { formatAddress } from "../config/addresses.js";
import type { Advertised } from "../config/options.js";
import type { Address } from "../platform/network.js";
import { advertisedAddress, isAnyHost } from "./addresses.js";

/** Where other servers' clients are told to find one of this server's listeners. */
export function ownUrls(
  advertised: Advertised | undefined,
  listening: Address,
  interfaceHosts: readonly string[],
): string[] {
  if (advertised !== undefined) return [formatAddress(advertisedAddress(advertised, listening.port))];
  if (!isAnyHost(listening.host)) return [formatAddress(listening)];
  return interfaceHosts
    .filter((host) => listening.host.includes(":") || !host.includes(":"))
    .map((host) => formatAddress({ host, port: listening.port }));
}

export interface ClusterUrls {
  readonly connectUrls: readonly string[];
  readonly websocketUrls: readonly string[];
}

/** The servers that this one's clients may reconnect to, kept in step with what each says of itself. */
export class ConnectUrls {
  #current: ClusterUrls;
  readonly #unwatch: () => void;

  /** Calls `onChange` at once, and then only when a list differs. */
  constructor(
    private readonly mesh: Mesh,
    private readonly noAdvertise: boolean,
    private readonly onChange: (urls: ClusterUrls) => void,
  ) {
    const refresh = (): void => this.refresh();
    this.#unwatch = mesh.watch({ onPeerUp: refresh, onPeerDown: refresh, onProfile: refresh });
    this.#current = this.#gather();
    onChange(this.#current);
  }

  get current(): readonly string[] {
    return this.#current.connectUrls;
  }

  /** For after a change to this server's own profile, of which the mesh tells no watcher. */
  refresh(): void {
    const urls = this.#gather();
    if (isDeepStrictEqual(urls, this.#current)) return;
    this.#current = urls;
    this.onChange(urls);
  }

  close(): void {
    this.#unwatch();
  }

  #gather(): ClusterUrls {
    const { profile, peers } = this.mesh;
    const profiles = [profile, ...[...peers.values()].map((peer) => peer.profile)];
    const offered = profiles.filter(({ leaving }) => !leaving && !this.noAdvertise);
    const distinct = (urls: string[]): string[] => [...new Set(urls)].sort();
    return {
      connectUrls: distinct(offered.flatMap(({ clientUrls }) => clientUrls)),
      websocketUrls: distinct(offered.flatMap(({ websocketUrls }) => websocketUrls ?? [])),
    };
  }
}
