import type { Mesh } from "../cluster/links/mesh.js";
import { formatAddress } from "../config/addresses.js";
import type { ServerOptions } from "../config/options.js";
import type { Address } from "../platform/network.js";
import { advertisedAddress, isAnyHost } from "./addresses.js";

/** Where other servers' clients are told to find this one. */
export function ownClientUrls(
  { noAdvertise, clientAdvertise }: ServerOptions,
  listening: Address,
  interfaceHosts: readonly string[],
): string[] {
  if (noAdvertise) return [];
  if (clientAdvertise !== undefined)
    return [formatAddress(advertisedAddress(clientAdvertise, listening.port))];
  if (!isAnyHost(listening.host)) return [formatAddress(listening)];
  return interfaceHosts
    .filter((host) => listening.host.includes(":") || !host.includes(":"))
    .map((host) => formatAddress({ host, port: listening.port }));
}

/** The servers that this one's clients may reconnect to, kept in step with what each says of itself. */
export class ConnectUrls {
  #current: readonly string[] = [];
  readonly #unwatch: () => void;

  /** Calls `onChange` at once, and then only when the list differs. */
  constructor(
    private readonly mesh: Mesh,
    private readonly noAdvertise: boolean,
    private readonly onChange: (urls: readonly string[]) => void,
  ) {
    const refresh = (): void => this.refresh();
    this.#unwatch = mesh.watch({ onPeerUp: refresh, onPeerDown: refresh, onProfile: refresh });
    this.#current = this.#gather();
    onChange(this.#current);
  }

  get current(): readonly string[] {
    return this.#current;
  }

  /** For after a change to this server's own profile, of which the mesh tells no watcher. */
  refresh(): void {
    const urls = this.#gather();
    if (urls.join() === this.#current.join()) return;
    this.#current = urls;
    this.onChange(urls);
  }

  close(): void {
    this.#unwatch();
  }

  #gather(): string[] {
    if (this.noAdvertise) return [];
    const { profile, peers } = this.mesh;
    const profiles = [profile, ...[...peers.values()].map((peer) => peer.profile)];
    return [...new Set(profiles.flatMap(({ leaving, clientUrls }) => (leaving ? [] : clientUrls)))].sort();
  }
}
