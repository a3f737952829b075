import type { Authenticator } from "../../auth/authenticator.js";
import type { Logger } from "../../platform/logger.js";
import type { Address, Connection } from "../../platform/network.js";
import type { Platform } from "../../platform/platform.js";
import type { Accounts } from "../../routing/account.js";
import { Doorway } from "../../routing/doorway.js";
import type { LameDuckOptions } from "../../routing/lame-duck.js";
import type { Sessions } from "./sessions/sessions.js";
import { Client, type ClientContext } from "./client.js";
import { Deadlines } from "./deadlines.js";
import { Flusher } from "./outbox.js";
import type { MqttSettings } from "./settings.js";
import { Counters, type MqttStats } from "./stats.js";

export interface MqttFrontEndOptions {
  readonly platform: Pick<Platform, "clock" | "network" | "random">;
  readonly logger: Logger;
  readonly accounts: Accounts;
  readonly authenticator: Authenticator;
  readonly sessions: Sessions;
  readonly settings: MqttSettings;
}

/** Serves MQTT 3.1.1 and 5 on one address. */
export class MqttFrontEnd {
  readonly #context: ClientContext;
  readonly #clients = new Set<Client>();
  readonly #doorway: Doorway;

  private constructor({
    platform,
    logger,
    accounts,
    authenticator,
    sessions,
    settings,
  }: MqttFrontEndOptions) {
    const { clock, random } = platform;
    this.#doorway = new Doorway(platform, this.#clients);
    this.#context = {
      clock,
      random,
      logger,
      settings,
      sessions,
      accounts,
      authenticator,
      counters: new Counters(),
      roster: accounts.roster,
      deadlines: new Deadlines(clock),
      flusher: new Flusher(clock),
      onClosed: (client) => this.#forget(client),
    };
  }

  static async listen(options: MqttFrontEndOptions): Promise<MqttFrontEnd> {
    const frontEnd = new MqttFrontEnd(options);
    const { platform, settings } = options;
    frontEnd.#doorway.listener = await platform.network.listen(settings.address, (connection) =>
      frontEnd.accept(connection),
    );
    return frontEnd;
  }

  /** With the port that was picked, if the settings left that open. */
  get address(): Address {
    return this.#doorway.listener?.address ?? this.#context.settings.address;
  }

  stats(): MqttStats {
    const { counters } = this.#context;
    return Object.assign({ connections: this.#clients.size }, counters, {
      closedFor: { ...counters.closedFor },
    });
  }

  /** In place, since every connection holds the object. */
  setSettings(next: MqttSettings): void {
    Object.assign(this.#context.settings, next);
  }

  /** Stops listening, and then closes the devices a few at a time. Resolves when all are gone. */
  lameDuck(options: LameDuckOptions): Promise<void> {
    return this.#doorway.lameDuck(options);
  }

  /** Stops listening, gives each device a moment to take what is pending for it, and closes them all. */
  close(): Promise<void> {
    return this.#doorway.close();
  }

  /** Also for connections that came to another listener, such as that for WebSocket. */
  accept(connection: Connection): void {
    if (this.#doorway.emptied) return connection.destroy();
    const { counters, settings } = this.#context;
    counters.totalConnections++;
    const client = new Client(connection, this.#context, this.#clients.size >= settings.connectionsMax);
    this.#clients.add(client);
    client.start();
  }

  #forget(client: Client): void {
    this.#clients.delete(client);
    this.#doorway.onLeft();
  }
}
