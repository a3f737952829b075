import type { Address, Connection, Listener, Network } from "../platform/network.js";

/** The network as front ends see it, so that the server can stop accepting before it closes their clients. */
export class Listeners implements Network {
  private readonly open = new Set<Listener>();

  constructor(private readonly network: Network) {}

  async listen(address: Address, onConnection: (connection: Connection) => void): Promise<Listener> {
    const listener = await this.network.listen(address, onConnection);
    this.open.add(listener);
    return { address: listener.address, close: () => this.close(listener) };
  }

  connect(address: Address): Promise<Connection> {
    return this.network.connect(address);
  }

  resolve(host: string): Promise<string[]> {
    return this.network.resolve(host);
  }

  closeAll(): void {
    for (const listener of this.open) this.close(listener);
  }

  private close(listener: Listener): void {
    if (this.open.delete(listener)) listener.close();
  }
}
