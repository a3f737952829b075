import { z } from "zod";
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
import { addressText } from "./wire.js";

const CONNECT_TIMEOUT_MS = 1500;
const HELLO_TIMEOUT_MS = 2000;
/** Handshakes under way. One more ends the oldest, so that idle connections cannot keep a node out. */
const HANDSHAKES_MAX = 512;

/** Takes connections, dialled or accepted, as far as being links. */
export class Connector {
  private readonly arbitration: Arbitration;
  private readonly handshakes = new Set<Handshake>();
  private readonly connecting = new Set<(reason: string) => void>();
  private stopped = false;

  constructor(
    private readonly platform: Platform,
    private readonly logger: Logger,
    private readonly warnings: ThrottledLog,
    private readonly self: LocalNode,
    links: ReadonlyMap<string, PeerLink>,
    private readonly onLink: (handshake: Handshake, node: RemoteNode, serial: number) => void,
  ) {
    this.arbitration = new Arbitration(self, links);
  }

  async accept(connection: Connection): Promise<void> {
    const { authorization } = this.self.settings;
    const handshake = new Handshake(
      connection,
      this.platform.clock,
      authorization?.timeoutMs ?? HELLO_TIMEOUT_MS,
    );
    // Without its port, which is new each time and would make every line a new one.
    await this.shakeHands(handshake, "listener", authorization, `from ${connection.remote.host}`);
  }

  /** Gives the name of the node that answered, unless it was refused. */
  async dial(target: DialTarget): Promise<string | undefined> {
    const { address, origin } = target;
    const where = `to ${addressText(address)}`;
    const connection = await this.connect(address);
    if (this.stopped) {
      if (typeof connection !== "string") connection.destroy();
      return undefined;
    }
    if (typeof connection === "string") {
      if (origin === "route") this.warnings.warn(`No link ${where} yet: ${connection}`);
      else this.logger.debug(`No link ${where} yet: ${connection}`);
      return undefined;
    }
    const timeoutMs = Math.max(this.self.settings.authorization?.timeoutMs ?? 0, HELLO_TIMEOUT_MS);
    return this.shakeHands(
      new Handshake(connection, this.platform.clock, timeoutMs),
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
    for (const handshake of this.handshakes) handshake.abandon(reason);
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
    handshake: Handshake,
    role: "dialler" | "listener",
    credentials: LinkCredentials | undefined,
    where: string,
  ): Promise<string | undefined> {
    this.track(handshake);
    try {
      const node = await introduce(handshake, this.self, role, credentials, this.platform.random);
      if (node === "self") {
        handshake.finish();
        return this.self.settings.serverName;
      }
      await this.arbitration.negotiate(handshake, node, (serial) => {
        this.handshakes.delete(handshake);
        this.onLink(handshake, node, serial);
      });
      return node.name;
    } catch (error) {
      this.report(handshake, where, error);
      return undefined;
    } finally {
      this.handshakes.delete(handshake);
    }
  }

  private track(handshake: Handshake): void {
    this.handshakes.add(handshake);
    for (const oldest of this.handshakes) {
      if (this.handshakes.size <= HANDSHAKES_MAX) break;
      this.handshakes.delete(oldest);
      oldest.abandon("too many connections are waiting");
    }
  }

  private report(handshake: Handshake, where: string, error: unknown): void {
    if (error instanceof HandshakeInterruptedError)
      return this.logger.debug(`No link ${where}: ${error.message}`);
    if (!(error instanceof LinkRefusedError)) throw error;
    this.warnings.warn(`Refused a cluster link ${where}: ${error.message}`);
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
  private serial = 0;
  /** Links that took the place of an earlier run's without asking whether that one was still alive. */
  private readonly replacements = new WeakSet<RemoteNode>();

  constructor(
    private readonly self: LocalNode,
    private readonly links: ReadonlyMap<string, PeerLink>,
  ) {}

  /** Calls `link` if the connection is to be the link, at a moment when there is no other. */
  async negotiate(handshake: Handshake, node: RemoteNode, link: (serial: number) => void): Promise<void> {
    this.check(node);
    const arbiter = this.self.settings.serverName < node.name;
    if (arbiter) await handshake.read(willingSchema);
    await this.retireEarlierRun(node);
    if (arbiter) {
      this.check(node);
      const serial = handshake.open && !this.links.has(node.name) ? ++this.serial : null;
      handshake.send(serial);
      return serial === null ? handshake.finish() : link(serial);
    }

    handshake.send("willing");
    const serial = await handshake.read(verdictSchema);
    this.check(node);
    if (serial === null || !handshake.open) return handshake.finish();
    const present = this.links.get(node.name);
    // A verdict that a partition held up can arrive after a later one.
    if (present !== undefined && (present.node.bootId !== node.bootId || present.serial > serial))
      return handshake.finish();
    present?.suspend("it has made a new link");
    link(serial);
  }

  private check(node: RemoteNode): void {
    const { serverName, clusterName } = this.self.settings;
    if (node.clusterName !== clusterName)
      throw new LinkRefusedError(
        `the cluster name of ${node.name} is "${node.clusterName}", and that of ${serverName} is "${clusterName}"`,
      );
    if (node.name === serverName) throw nameTaken(node);
    const conflict = clusterConflict(this.self.profile, node.profile);
    if (conflict !== undefined) throw new LinkRefusedError(conflict);
  }

  /**
   * A new boot id under a linked name is a restart, or a second node. A store is open in one process at a time,
   * so the same store means a restart, unless it was copied: that shows when the replaced node comes back.
   */
  private async retireEarlierRun(node: RemoteNode): Promise<void> {
    const present = this.links.get(node.name);
    if (present === undefined || present.node.bootId === node.bootId) return;
    const sameStore = node.profile.storeId !== "" && node.profile.storeId === present.profile.storeId;
    if (sameStore && !this.replacements.has(present.node)) {
      this.replacements.add(node);
      present.end("it has restarted");
    } else if (await present.probe()) {
      throw nameTaken(node);
    }
  }
}

function nameTaken({ name }: RemoteNode): LinkRefusedError {
  return new LinkRefusedError(`two running nodes have the server_name "${name}"; each needs its own`);
}
