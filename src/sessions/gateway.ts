import type { Platform } from "../platform/platform.js";
import type { Router } from "../routing/router.js";
import { ByteReader } from "../support/bytes.js";
import { Connection, type ConnectionContext, TAKEN_OVER } from "./connection.js";
import { readMarks } from "./envelope.js";
import { type MessageNotice, readNotice } from "./frames.js";
import { LiveSubscriptions } from "./live.js";
import {
  type Attachment,
  type ConnectRequest,
  type Device,
  type LimitName,
  type Publication,
  Reason,
  type SessionSettings,
} from "./sessions.js";
import { subjectToTopic } from "./topics.js";
import { type Route, Uplink } from "./uplink.js";

export interface GatewaySetup {
  readonly platform: Platform;
  readonly router: Router;
  readonly settings: SessionSettings;
  readonly subscriptionsMax: ConnectionContext["subscriptionsMax"];
  readonly route: Route;
  readonly onLimit: (limit: LimitName, clientId: string) => void;
  /** It takes no more connections, and the next needs a new gateway. */
  readonly onClosed: () => void;
}

/** This node's connections in one account. They share one link to the leader, so an idle one costs it nothing. */
export class Gateway {
  readonly uplink: Uplink;
  readonly #context: ConnectionContext;
  readonly #connections = new Map<number, Connection>();
  #lastConnection = 0;

  constructor(private readonly setup: GatewaySetup) {
    const { platform, router, settings, route, onLimit } = setup;
    const { clock, random } = platform;
    const onStranded = (): void => this.close("its sessions have had no leader for too long");
    this.uplink = new Uplink({ clock, random, limits: settings, route, onStranded });
    this.#context = {
      clock,
      router,
      uplink: this.uplink,
      live: new LiveSubscriptions(router),
      ackWaitMs: settings.ackWaitMs,
      subscriptionsMax: setup.subscriptionsMax,
      onLimit,
      onEnded: ({ id }) => this.#connections.delete(id),
    };
    this.uplink.relink();
  }

  connect(request: ConnectRequest, device: Device): Attachment {
    const connection = new Connection(this.#context, ++this.#lastConnection, device, request);
    this.#connections.set(connection.id, connection);
    connection.connect(request);
    return connection;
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
          this.#connections.get(notice.connection)?.close(Reason.sessionTakenOver, TAKEN_OVER);
          break;
        case "welcome":
          this.#onWelcome(new Set(notice.connections));
          break;
        case "dismissed":
          return this.close("this server was out of touch with the leader of its sessions for too long");
      }
    }
  }

  close(explanation: string): void {
    this.setup.onClosed();
    for (const connection of this.#connections.values())
      connection.close(Reason.serverUnavailable, explanation);
    this.uplink.close();
  }

  /** Word of a takeover may have been lost with the last leader. */
  #onWelcome(living: ReadonlySet<number>): void {
    for (const connection of this.#connections.values())
      if (connection.accepted && !living.has(connection.id))
        connection.close(Reason.sessionTakenOver, TAKEN_OVER);
    this.uplink.onWelcome();
  }
}

function publicationOf({ message, expirySeconds }: MessageNotice): Publication {
  const { subject, bytes, start, end, headerBytes } = message;
  const { retain, properties } = readMarks(bytes, start, headerBytes);
  return {
    topic: subjectToTopic(subject)!,
    payload: bytes.subarray(start + headerBytes, end),
    qos: 0,
    retain,
    properties: expirySeconds === undefined ? properties : { ...properties, expirySeconds },
  };
}
