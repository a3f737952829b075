import type { Logger } from "../platform/logger.js";
import type { Address, Connection } from "../platform/network.js";
import type { Platform } from "../platform/platform.js";
import { describeError } from "../support/errors.js";
import { Admission } from "./admission.js";
import { type Credentials, introduce, type Introduction, type Stranger } from "./handshake.js";
import type { Link } from "./link.js";
import type { Notices } from "./notices.js";
import { Interruption, Parley, Refusal } from "./parley.js";
import type { Target } from "./target.js";
import { addressText } from "./wire.js";

const CONNECT_TIMEOUT_MS = 1500;
const HELLO_TIMEOUT_MS = 2000;
/** Handshakes under way. One more ends the oldest, so that idle connections cannot keep a node out. */
const PARLEYS_MAX = 512;

/** Takes connections, dialled or accepted, as far as being links. */
export class Connector {
  private readonly admission: Admission;
  private readonly parleys = new Set<Parley>();
  private readonly connecting = new Set<(reason: string) => void>();
  private stopped = false;

  constructor(
    private readonly platform: Platform,
    private readonly logger: Logger,
    private readonly notices: Notices,
    private readonly self: Introduction,
    links: ReadonlyMap<string, Link>,
    private readonly onLink: (parley: Parley, node: Stranger, serial: number) => void,
  ) {
    this.admission = new Admission(self, links);
  }

  async accept(connection: Connection): Promise<void> {
    const { authorization } = this.self.settings;
    const parley = new Parley(connection, this.platform.clock, authorization?.timeoutMs ?? HELLO_TIMEOUT_MS);
    // Without its port, which is new each time and would make every line a new one.
    await this.shakeHands(parley, "listener", authorization, `from ${connection.remote.host}`);
  }

  /** Gives the name of the node that answered, unless it was refused. */
  async dial(target: Target): Promise<string | undefined> {
    const { address, origin } = target;
    const where = `to ${addressText(address)}`;
    const connection = await this.connect(address);
    if (this.stopped) {
      if (typeof connection !== "string") connection.destroy();
      return undefined;
    }
    if (typeof connection === "string") {
      if (origin === "route") this.notices.warn(`No link ${where} yet: ${connection}`);
      else this.logger.debug(`No link ${where} yet: ${connection}`);
      return undefined;
    }
    const timeoutMs = Math.max(this.self.settings.authorization?.timeoutMs ?? 0, HELLO_TIMEOUT_MS);
    return this.shakeHands(
      new Parley(connection, this.platform.clock, timeoutMs),
      "dialler",
      target.credentials(),
      where,
    );
  }

  stop(): void {
    this.stopped = true;
    for (const giveUp of this.connecting) giveUp("this node is stopping");
    this.abandonHandshakes("this node is stopping");
  }

  abandonHandshakes(reason: string): void {
    for (const parley of this.parleys) parley.abandon(reason);
  }

  /** Gives the connection, or why there is none. */
  private connect(address: Address): Promise<Connection | string> {
    return new Promise((resolve) => {
      const attempt = new AbortController();
      const settle = (outcome: Connection | string): void => {
        timer.cancel();
        if (typeof outcome === "string") attempt.abort();
        if (this.connecting.delete(settle)) resolve(outcome);
        else if (typeof outcome !== "string") outcome.destroy();
      };
      const timer = this.platform.clock.after(CONNECT_TIMEOUT_MS, () =>
        settle(`no answer within ${CONNECT_TIMEOUT_MS} ms`),
      );
      this.connecting.add(settle);
      this.platform.network
        .connect(address, attempt.signal)
        .then(settle, (error: unknown) => settle(describeError(error)));
    });
  }

  private async shakeHands(
    parley: Parley,
    role: "dialler" | "listener",
    credentials: Credentials | undefined,
    where: string,
  ): Promise<string | undefined> {
    this.track(parley);
    try {
      const node = await introduce(parley, this.self, role, credentials, this.platform.random);
      if (node === "self") {
        parley.finish();
        return this.self.settings.serverName;
      }
      await this.admission.negotiate(parley, node, (serial) => {
        this.parleys.delete(parley);
        this.onLink(parley, node, serial);
      });
      return node.name;
    } catch (error) {
      this.report(parley, where, error);
      return undefined;
    } finally {
      this.parleys.delete(parley);
    }
  }

  private track(parley: Parley): void {
    this.parleys.add(parley);
    for (const oldest of this.parleys) {
      if (this.parleys.size <= PARLEYS_MAX) break;
      this.parleys.delete(oldest);
      oldest.abandon("too many connections are waiting");
    }
  }

  private report(parley: Parley, where: string, error: unknown): void {
    if (error instanceof Interruption) return this.logger.debug(`No link ${where}: ${error.message}`);
    if (!(error instanceof Refusal)) throw error;
    this.notices.warn(`Refused a cluster link ${where}: ${error.message}`);
    parley.refuse(error.message);
  }
}
