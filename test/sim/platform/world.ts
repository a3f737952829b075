import { Machine } from "./machine.js";
import { SimulatedNetwork } from "./network.js";
import { Scheduler } from "./scheduler.js";

/** Machines, and the network between them, on one clock. The seed decides everything that happens. */
export class World extends Scheduler {
  readonly network = new SimulatedNetwork(this);
  private readonly machines = new Map<string, Machine>();

  constructor(seed: number) {
    super(seed);
    // The server counts the slabs of Node.js's pool that its buffers keep alive, so each world begins a new slab.
    while (Buffer.allocUnsafe(Buffer.poolSize / 4).byteOffset > 0);
  }

  /** The machine with this host name, which is made on first use. */
  machine(name: string): Machine {
    const machine = this.machines.get(name) ?? new Machine(name, this, this.network);
    this.machines.set(name, machine);
    return machine;
  }
}
