import { z } from "zod";
import { formatAddress } from "../config/addresses.js";
import type { Logger } from "../platform/logger.js";
import type { Address, Connection } from "../platform/network.js";
import type { Platform } from "../platform/platform.js";
import { describeError } from "../support/errors.js";
import type { DialTarget, ThrottledLog } from "./address-book.js";
import {
  Handshake,
  HandshakeInterruptedError,
  introduce,
  type LinkCredentials,
  LinkRefusedError,
  type LocalNode,
  type RemoteNode,
} from "./handshake.js";
import type { PeerLink } from "./link.js";
import type { Profile } from "./mesh.js";

const CONNECT_TIMEOUT_MS = 1500;
const HELLO_TIMEOUT_MS = 2000;
/** Handshakes under way. One more ends the oldest, so that idle connections cannot keep a node out. */
const HANDSHAKES_MAX = 512;

interface ConnectorSetup extends Pick<Platform, "clock" | "network" | "random"> {
  readonly logger: Logger;
  readonly warnings: ThrottledLog;
  readonly self: LocalNode;
  readonly links: ReadonlyMap<string, PeerLink>;
  onLink(handshake: Handshake, node: RemoteNode, serial: number): void;
}

/** Takes connections, dialled or accepted, as far as being links. */
export class Connector {
  readonly #setup: ConnectorSetup;
  readonly #arbitration: Arbitration;
  readonly #handshakes = new Set<Handshake>();
  readonly #connecting = new Set<(reason: string) => void>();
  #stopped = false;

  constructor(setup: ConnectorSetup) {
    this.#setup = setup;
    this.#arbitration = new Arbitration(setup.self, setup.links);
  }

  async accept(connection: Connection): Promise<void> {
    const { authorization } = this.#setup.self.settings;
    const timeoutMs = authorization?.timeoutMs ?? HELLO_TIMEOUT_MS;
    // Without its port, which is new each time and would make every line a new one.
    await this.#shakeHands(
      connection,
      timeoutMs,
      "listener",
      authorization,
      `from ${connection.remote.host}`,
    );
  }

  /** Gives the name of the node that answered, unless it was refused. */
  async dial(target: DialTarget): Promise<string | undefined> {
    const { address, origin } = target;
    const where = `to ${formatAddress(address)}`;
    const connection = await this.#connect(address);
    if (this.#stopped) {
      if (typeof connection !== "string") connection.destroy();
      return undefined;
    }
    if (typeof connection === "string") {
      if (origin === "route") this.#setup.warnings.warn(`No link ${where} yet: ${connection}`);
      else this.#setup.logger.debug(`No link ${where} yet: ${connection}`);
      return undefined;
    }
    const timeoutMs = Math.max(this.#setup.self.settings.authorization?.timeoutMs ?? 0, HELLO_TIMEOUT_MS);
    return this.#shakeHands(connection, timeoutMs, "dialler", target.credentials(), where);
  }

  stop(): void {
    this.#stopped = true;
    for (const giveUp of this.#connecting) giveUp("this node is stopping");
    this.abandonHandshakes("this node is stopping");
  }

  abandonHandshakes(reason: string): void {
    for (const handshake of this.#handshakes) handshake.abandon(reason);
  }

  /** Gives the connection, or why there is none. */
  #connect(address: Address): Promise<Connection | string> {
    return new Promise((resolve) => {
      const attempt = new AbortController();
      const settle = (outcome: Connection | string): void => {
        timer.cancel();
        if (typeof outcome === "string") attempt.abort();
        if (this.#connecting.delete(settle)) resolve(outcome);
        else if (typeof outcome !== "string") outcome.destroy();
      };
      const timer = this.#setup.clock.after(CONNECT_TIMEOUT_MS, () =>
        settle(`no answer within ${CONNECT_TIMEOUT_MS} ms`),
      );
      this.#connecting.add(settle);
      this.#setup.network
        .connect(address, attempt.signal)
        .then(settle, (error: unknown) => settle(describeError(error)));
    });
  }

  async #shakeHands(
    connection: Connection,
    timeoutMs: number,
    role: "dialler" | "listener",
    credentials: LinkCredentials | undefined,
    where: string,
  ): Promise<string | undefined> {
    const handshake = new Handshake(connection, this.#setup.clock, timeoutMs);
    this.#track(handshake);
    try {
      const node = await introduce(handshake, this.#setup.self, role, credentials, this.#setup.random);
      if (node === "self") {
        handshake.finish();
        return this.#setup.self.settings.serverName;
      }
      await this.#arbitration.negotiate(handshake, node, (serial) => {
        this.#handshakes.delete(handshake);
        this.#setup.onLink(handshake, node, serial);
      });
      return node.name;
    } catch (error) {
      this.#report(handshake, where, error);
      return undefined;
    } finally {
      this.#handshakes.delete(handshake);
    }
  }

  #track(handshake: Handshake): void {
    this.#handshakes.add(handshake);
    for (const oldest of this.#handshakes) {
      if (this.#handshakes.size <= HANDSHAKES_MAX) break;
      this.#handshakes.delete(oldest);
      oldest.abandon("too many connections are waiting");
    }
  }

  #report(handshake: Handshake, where: string, error: unknown): void {
    if (error instanceof HandshakeInterruptedError)
      return this.#setup.logger.debug(`No link ${where}: ${error.message}`);
    if (!(error instanceof LinkRefusedError)) throw error;
    this.#setup.warnings.warn(`Refused a cluster link ${where}: ${error.message}`);
    handshake.refuse(error.message);
  }
}

const willingSchema = z.literal("willing");
/** The serial of the new link, or null if there is a link already. */
const verdictSchema = z.int().nullable();

export function clusterConflict(one: Profile, other: Profile): string | undefined {
  const written = Math.max(one.clusterFormat, other.clusterFormat);
  const outdated = [one, other].find(({ jetstream, format }) => jetstream && format < written);
  if (outdated !== undefined)
    return `the cluster writes store format ${written}, and one of the two nodes reads up to format ${outdated.format}; upgrade that node`;
  if (one.clusterId === "" || other.clusterId === "" || one.clusterId === other.clusterId) return undefined;
  return `the two stores belong to different clusters, ${one.clusterId} and ${other.clusterId}`;
}

/**
 * Which connection becomes a pair's link. Of the two nodes, the one whose name sorts first is the arbiter. The
 * other says that it is willing, and the arbiter accepts only if it has no link to it. One side decides, so
 * simultaneous dials cannot end with each keeping a different connection, and a link that works is never
 * given up for another.
 */
class Arbitration {
  readonly #self: LocalNode;
  readonly #links: ReadonlyMap<string, PeerLink>;
  #serial = 0;
  /** Links that took the place of an earlier run's without asking whether that one was still alive. */
  readonly #replacements = new WeakSet<RemoteNode>();

  constructor(self: LocalNode, links: ReadonlyMap<string, PeerLink>) {
    this.#self = self;
    this.#links = links;
  }

  /** Calls `link` if the connection is to be the link, at a moment when there is no other. */
  async negotiate(handshake: Handshake, node: RemoteNode, link: (serial: number) => void): Promise<void> {
    this.#check(node);
    const arbiter = this.#self.settings.serverName < node.name;
    if (arbiter) await handshake.read(willingSchema);
    await this.#retireEarlierRun(node);
    if (arbiter) {
      this.#check(node);
      const serial = handshake.open && !this.#links.has(node.name) ? ++this.#serial : null;
      handshake.send(serial);
      return serial === null ? handshake.finish() : link(serial);
    }

    handshake.send("willing");
    const serial = await handshake.read(verdictSchema);
    this.#check(node);
    if (serial === null || !handshake.open) return handshake.finish();
    const present = this.#links.get(node.name);
    // A verdict that a partition held up can arrive after a later one.
    if (present !== undefined && (present.node.bootId !== node.bootId || present.serial > serial))
      return handshake.finish();
    present?.suspend("it has made a new link");
    link(serial);
  }

  #check(node: RemoteNode): void {
    const { serverName, clusterName } = this.#self.settings;
    if (node.clusterName !== clusterName)
      throw new LinkRefusedError(
        `the cluster name of ${node.name} is "${node.clusterName}", and that of ${serverName} is "${clusterName}"`,
      );
    if (node.name === serverName) throw nameTaken(node);
    const conflict = clusterConflict(this.#self.profile, node.profile);
    if (conflict !== undefined) throw new LinkRefusedError(conflict);
  }

  /**
   * A new boot id under a linked name is a restart, or a second node. A store is open in one process at a time,
   * so the same store means a restart, unless it was copied: that shows when the replaced node comes back.
   */
  async #retireEarlierRun(node: RemoteNode): Promise<void> {
    const present = this.#links.get(node.name);
    if (present === undefined || present.node.bootId === node.bootId) return;
    const sameStore = node.profile.storeId !== "" && node.profile.storeId === present.profile.storeId;
    if (sameStore && !this.#replacements.has(present.node)) {
      this.#replacements.add(node);
      present.end("it has restarted");
    } else if (await present.probe()) {
      throw nameTaken(node);
    }
  }
}

function nameTaken({ name }: RemoteNode): LinkRefusedError {
  return new LinkRefusedError(`two running nodes have the server_name "${name}"; each needs its own`);
}
