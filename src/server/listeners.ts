import type { Listener, Network } from "../platform/network.js";

/** The front ends' listeners, so that the server can stop accepting before it closes their clients. */
export class Listeners {
  private readonly open = new Set<Listener>();

  /** The same network, with its listeners kept here. */
  over(network: Network): Network {
    return {
      listen: async (address, onConnection) => this.add(await network.listen(address, onConnection)),
      connect: (address, signal) => network.connect(address, signal),
      resolve: (host, signal) => network.resolve(host, signal),
    };
  }

  add(listener: Listener): Listener {
    this.open.add(listener);
    return { address: listener.address, close: () => this.close(listener) };
  }

  closeAll(): void {
    for (const listener of this.open) this.close(listener);
  }

  private close(listener: Listener): void {
    if (this.open.delete(listener)) listener.close();
  }
}
