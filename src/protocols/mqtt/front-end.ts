import type { Address, Connection } from "../../platform/network.js";
import type { Platform } from "../../platform/platform.js";
import { type LameDuckOptions, OpenConnections } from "../connection/open-connections.js";
import { MqttClient } from "./client.js";
import { type MqttContext, MqttCounters, type MqttSettings, type MqttStats } from "./context.js";
import { TimerWheel } from "./timer-wheel.js";

export type MqttFrontEndOptions = Omit<MqttContext, "clock" | "random" | "counters" | "keepAlives"> & {
  readonly platform: Pick<Platform, "clock" | "network" | "random">;
};

/** Serves MQTT 3.1.1 and 5 on one address. */
export class MqttFrontEnd {
  readonly #context: MqttContext;
  readonly #connections: OpenConnections<MqttClient>;

  constructor({ platform, ...shared }: MqttFrontEndOptions) {
    const { clock, random } = platform;
    const [counters, keepAlives] = [new MqttCounters(), new TimerWheel(clock)];
    this.#connections = new OpenConnections(platform);
    this.#context = { ...shared, clock, random, counters, keepAlives };
  }

  async listen(): Promise<void> {
    await this.#connections.listen(this.#context.settings.address, (connection) => this.accept(connection));
  }

  /** With the port that was picked, if the settings left that open. */
  get address(): Address {
    return this.#connections.address ?? this.#context.settings.address;
  }

  stats(): MqttStats {
    const { counters } = this.#context;
    return Object.assign({ connections: this.#connections.clients.size }, counters, {
      closedFor: { ...counters.closedFor },
    });
  }

  /** In place, since every connection holds the object. */
  setSettings(next: MqttSettings): void {
    Object.assign(this.#context.settings, next);
  }

  /** Stops listening, and then closes the devices a few at a time. Resolves when all are gone. */
  lameDuck(options: LameDuckOptions): Promise<void> {
    return this.#connections.lameDuck(options);
  }

  /** Stops listening, gives each device a moment to take what is pending for it, and closes them all. */
  close(): Promise<void> {
    return this.#connections.close();
  }

  /** Also for connections that came to another listener, such as that for WebSocket. */
  accept(connection: Connection): void {
    if (this.#connections.isStopping) return connection.destroy();
    this.#context.counters.totalConnections++;
    new MqttClient(connection, this.#context, this.#connections).start();
  }
}
