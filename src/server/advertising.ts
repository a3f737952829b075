// Where clients and leaves are told to find the nodes of a cluster.
import { isDeepStrictEqual } from "node:util";
import { formatAddress } from "../config/addresses.js";
import type { Advertised } from "../config/options.js";
import type { Mesh } from "../mesh/mesh.js";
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
  readonly leafUrls: readonly string[];
}

/** The servers that this one's clients and leaves may reconnect to, kept in step with what each says of itself. */
export class ConnectUrls {
  readonly #mesh: Mesh;
  readonly #noAdvertise: boolean;
  readonly #onChange: (urls: ClusterUrls) => void;
  #current: ClusterUrls;
  readonly #unwatch: () => void;

  /** Calls `onChange` at once, and then only when a list differs. */
  constructor(mesh: Mesh, noAdvertise: boolean, onChange: (urls: ClusterUrls) => void) {
    this.#mesh = mesh;
    this.#noAdvertise = noAdvertise;
    this.#onChange = onChange;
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
    this.#onChange(urls);
  }

  close(): void {
    this.#unwatch();
  }

  #gather(): ClusterUrls {
    const { profile, peers } = this.#mesh;
    const profiles = [profile, ...[...peers.values()].map((peer) => peer.profile)];
    const staying = profiles.filter(({ leaving }) => !leaving);
    const offered = this.#noAdvertise ? [] : staying;
    const distinct = (urls: string[]): string[] => [...new Set(urls)].sort();
    return {
      connectUrls: distinct(offered.flatMap(({ clientUrls }) => clientUrls)),
      websocketUrls: distinct(offered.flatMap(({ websocketUrls }) => websocketUrls ?? [])),
      leafUrls: distinct(staying.flatMap(({ leafUrls }) => leafUrls ?? [])),
    };
  }
}
