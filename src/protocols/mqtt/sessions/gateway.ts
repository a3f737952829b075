import { ByteReader } from "../../../support/bytes.js";
import { Reason } from "../reasons.js";
import { type ConnectionContext, SessionConnection } from "./connection.js";
import { readHeaders } from "./envelope.js";
import { type MessageNotice, readNotice } from "./frames.js";
import { LiveSubscriptions } from "./live.js";
import { type ConnectRequest, type Publication, SILENCE_MS_DEFAULT } from "./sessions.js";
import { subjectToTopic } from "./topics.js";
import { Uplink, type UplinkSetup } from "./uplink.js";
import { type Device, ResendBuffers } from "./window.js";

/** With no leader for this long, devices that could be served elsewhere are better off trying another node. */
const STRANDED_MS = 15_000;
const STRANDED = "its sessions have had no leader for too long";
const OUT_OF_TOUCH = "this server was out of touch with the leader of its sessions for too long";

interface GatewaySetup
  extends UplinkSetup, Pick<ConnectionContext, "account" | "format" | "isCaptured" | "barrier"> {
  /** Whether the nodes that this one cannot reach are a majority, and so may have a leader. */
  readonly isCutOff: () => boolean;
  /** It takes no more connections, and the next needs a new gateway. */
  readonly onClosed: () => void;
}

/** This node's connections in one account. They share one link to the leader, so an idle one costs it nothing. */
export class Gateway {
  readonly uplink: Uplink;
  readonly #setup: GatewaySetup;
  readonly #context: ConnectionContext;
  readonly #connections = new Map<number, SessionConnection>();
  #lastConnection = 0;
  #isStranded = false;
  #heardAtMs: number;

  constructor(setup: GatewaySetup) {
    this.#setup = setup;
    const { clock, budget } = setup.platform;
    const { router } = setup.account;
    this.#heardAtMs = clock.monotonicMs();
    this.uplink = new Uplink(setup, (forMs) => this.#onUnlinked(forMs));
    this.#context = {
      ...setup,
      clock,
      router,
      uplink: this.uplink,
      live: new LiveSubscriptions(router),
      resendBuffers: new ResendBuffers(budget),
      connections: this.#connections,
    };
    this.uplink.relink();
  }

  connect(request: ConnectRequest, device: Device): SessionConnection {
    const connection = new SessionConnection(this.#context, ++this.#lastConnection, device, request);
    this.#connections.set(connection.id, connection);
    if (this.#isStranded) connection.refuse(Reason.serverUnavailable, STRANDED);
    else connection.connect(request);
    return connection;
  }

  /** The leader is greeted again, since the last limits that it heard may be an earlier release's. */
  onFormat(): void {
    for (const connection of this.#connections.values()) connection.tellKeepAlive();
    this.uplink.relink();
  }

  onNotices(link: number, notices: Buffer): void {
    let publication: Publication | undefined;
    for (const reader = new ByteReader(notices); !reader.done && link === this.uplink.link;) {
      const notice = readNotice(reader);
      switch (notice.kind) {
        case "answers":
          this.uplink.onAnswers(notice);
          break;
        case "message":
          publication = publicationOf(notice);
          break;
        case "dispatch":
        case "release":
          this.#connections.get(notice.connection)?.onFlight(notice, publication);
          break;
        case "takenOver":
        case "damaged":
        case "evicted":
          this.#connections.get(notice.connection)?.endSession(notice.kind);
          break;
        case "backlog":
          this.#connections.get(notice.connection)?.window.setBacklog(notice.through);
          break;
        case "welcome":
          this.#onWelcome(new Set(notice.connections));
          break;
        case "dismissed":
          return this.close(OUT_OF_TOUCH);
      }
    }
    if (this.uplink.linked) this.#heardAtMs = this.#setup.platform.clock.monotonicMs();
  }

  close(explanation: string): void {
    this.#setup.onClosed();
    for (const connection of this.#connections.values())
      connection.close(Reason.serverUnavailable, explanation);
    this.uplink.close();
  }

  #onUnlinked(forMs: number): void {
    if (forMs < STRANDED_MS) return;
    const isCutOff = this.#setup.isCutOff();
    this.#isStranded = true;
    for (const connection of this.#connections.values()) {
      // The majority may only be paused, and closing a connection sends its will.
      const mayMove = isCutOff && (!connection.hasWill || forMs >= SILENCE_MS_DEFAULT);
      if (mayMove || !connection.accepted || connection.silenceMsMax <= forMs)
        connection.refuse(Reason.serverUnavailable, STRANDED);
    }
    if (this.#connections.size === 0) this.close(STRANDED);
  }

  /** Word of a takeover may have been lost with the last leader, and there is none of a keep-alive that ran out. */
  #onWelcome(living: ReadonlySet<number>): void {
    const silentMs = this.#setup.platform.clock.monotonicMs() - this.#heardAtMs;
    for (const connection of this.#connections.values()) {
      if (!connection.accepted || living.has(connection.id)) continue;
      if (connection.silenceMsMax <= silentMs) connection.close(Reason.serverUnavailable, OUT_OF_TOUCH);
      else connection.endSession("takenOver");
    }
    this.#isStranded = false;
    this.uplink.onWelcome();
  }
}

function publicationOf({ message, expirySeconds }: MessageNotice): Publication {
  const { subject, bytes, start, end, headerBytes } = message;
  const { retain, properties } = readHeaders(bytes, start, headerBytes);
  return {
    topic: subjectToTopic(subject)!,
    payload: bytes.subarray(start + headerBytes, end),
    qos: 0,
    retain,
    properties: expirySeconds === undefined ? properties : { ...properties, expirySeconds },
  };
}
