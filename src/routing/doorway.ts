import type { Listener } from "../platform/network.js";
import type { Platform } from "../platform/platform.js";
import { easeOff, type LameDuckOptions } from "./lame-duck.js";

/** A front end's open connections. Their owner takes each out when it has closed, and then calls `onLeft`. */
export interface Connections {
  readonly size: number;
  keys(): IterableIterator<{ close(): void }, undefined>;
}

/** How a front end stops: it takes no more connections, and waits for those that it has. */
export class Doorway {
  listener: Listener | undefined = undefined;
  /** Undefined while it is open. */
  emptied: Promise<void> | undefined = undefined;
  #onEmptied: (() => void) | undefined = undefined;
  #stopEasingOff: (() => void) | undefined = undefined;

  constructor(
    private readonly platform: Pick<Platform, "clock" | "random">,
    private readonly connections: Connections,
  ) {}

  /** Closes the connections a few at a time. */
  lameDuck(options: LameDuckOptions): Promise<void> {
    if (this.emptied) return this.emptied;
    if (this.connections.size > 0) this.#stopEasingOff = easeOff(this.platform, this.connections, options);
    return this.#shut();
  }

  close(): Promise<void> {
    const emptied = this.#shut();
    this.#stopEasingOff?.();
    for (const connection of this.connections.keys()) connection.close();
    return emptied;
  }

  onLeft(): void {
    if (this.connections.size > 0) return;
    this.#stopEasingOff?.();
    this.#onEmptied?.();
  }

  #shut(): Promise<void> {
    this.emptied ??= new Promise((resolve) => {
      this.#onEmptied = resolve;
      this.listener?.close();
      if (this.connections.size === 0) resolve();
    });
    return this.emptied;
  }
}
