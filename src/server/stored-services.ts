import type { Mesh } from "../mesh/mesh.js";
import { ClusterNode } from "../node/node.js";
import { ClusterClock } from "../node/peers/cluster-clock.js";
import type { ServerOptions } from "../config/options.js";
import { DEFAULT_SESSION_SETTINGS, type SessionSettings } from "../protocols/mqtt/sessions/sessions.js";
import { Directory } from "../streams/directory.js";
import { STREAM_KIND } from "../streams/kind.js";
import { SESSIONS_KIND } from "../protocols/mqtt/sessions/kind.js";
import { JetStream } from "../streams/jetstream.js";
import { SessionService } from "../protocols/mqtt/sessions/service.js";
import type { StreamingFrontEnd } from "../protocols/stan/front-end.js";
import { assert } from "../support/assert.js";
import { streamingAccount } from "./access.js";
import type { Reloadable } from "./reload.js";
import type { ServerBasis, ServerSetup } from "./setup.js";
import { storeFailure } from "./store-failure.js";
import type { GroupKind } from "../node/kind.js";

/** Every kind of group that a catalog may hold. */
export const KINDS: readonly GroupKind[] = [STREAM_KIND, SESSIONS_KIND];

/** All that `sessionSettings` reads. Each can be reloaded. */
const SESSION_OPTIONS = [
  "mqttAckWaitMs",
  "mqttInFlightMax",
  "mqttReplicas",
  "mqttSessionsMax",
  "mqttSubscriptionsMax",
  "mqttQueuedMessagesMax",
  "mqttQueuedBytesMax",
  "mqttRetainedMessagesMax",
  "mqttRetainedBytesMax",
] as const satisfies readonly (keyof ServerOptions)[];

export const RELOADABLE_STORE_OPTIONS: Reloadable["options"] = [
  "memoryBytesMax",
  "fileBytesMax",
  "jetstreamLimits",
  "uniqueTag",
  ...SESSION_OPTIONS,
];

/** The store, and what is served from it: JetStream, MQTT's sessions and NATS Streaming. */
export class StoredServices {
  node: ClusterNode | undefined = undefined;
  directory: Directory | undefined = undefined;
  jetstream: JetStream | undefined = undefined;
  sessions: SessionService | undefined = undefined;
  readonly #setup: ServerSetup;
  readonly #basis: ServerBasis;
  #clock: ClusterClock | undefined = undefined;
  #streaming: StreamingFrontEnd | undefined = undefined;

  constructor(setup: ServerSetup, basis: ServerBasis) {
    this.#setup = setup;
    this.#basis = basis;
  }

  /** If this fails, what had started is still here to be closed. */
  async start(mesh: Mesh | undefined, onFailure: (error: Error) => void): Promise<void> {
    const { logger, options, tuning } = this.#setup;
    this.#clock = mesh && new ClusterClock(this.#setup.platform.clock, mesh, logger);
    const platform = { ...this.#setup.platform, clock: this.#clock ?? this.#setup.platform.clock };
    const { storeDir, memoryBytesMax, fileBytesMax, catchUpBytesMax } = options;
    logger.info(`Starting JetStream, with its store in ${storeDir}`);
    try {
      this.node = await ClusterNode.open({
        platform,
        logger,
        storeDir,
        memoryBytesMax,
        fileBytesMax,
        catchUpBytesMax,
        mesh,
        tuning,
        kinds: KINDS,
        onFailure,
      });
    } catch (error) {
      throw storeFailure(storeDir, error);
    }
    const { accounts, authenticator, name: serverName } = this.#basis;
    const { jetstreamLimits: limits } = options;
    const { node } = this;
    const directory = (this.directory = new Directory(node, accounts));
    node.catalog.setPlacement({ uniqueTag: options.uniqueTag, replicatedMax: limits.replicatedStreamsMax });
    this.jetstream = new JetStream({ platform, logger, accounts, directory, serverName, limits });
    const { outboxes } = this.jetstream;
    this.sessions = new SessionService(
      { platform, logger, accounts, authenticator, directory, outboxes },
      sessionSettings(options),
    );
  }

  /** Takes up those of `RELOADABLE_STORE_OPTIONS`. */
  reconfigure(options: ServerOptions): void {
    const { memoryBytesMax, fileBytesMax, jetstreamLimits, uniqueTag } = options;
    this.node?.storage.setLimits(memoryBytesMax, fileBytesMax);
    this.node?.catalog.setPlacement({ uniqueTag, replicatedMax: jetstreamLimits.replicatedStreamsMax });
    this.jetstream?.setLimits(jetstreamLimits);
    this.sessions?.setSettings(sessionSettings(options));
  }

  async startStreaming(): Promise<void> {
    const { platform, logger, options } = this.#setup;
    const { streamingClusterId: clusterId } = options;
    if (clusterId === undefined) return;
    assert(this.directory !== undefined, "options with NATS Streaming have JetStream");
    // Loaded only when asked for, which keeps other servers' starts short.
    const { StreamingFrontEnd } = await import("../protocols/stan/front-end.js");
    const { accounts, authenticator } = this.#basis;
    this.#streaming = new StreamingFrontEnd({
      platform,
      logger,
      account: accounts.get(streamingAccount(options)),
      authenticator,
      directory: this.directory,
      clusterId,
      options,
    });
    logger.info(`Serving NATS Streaming as cluster ${clusterId}`);
  }

  /** Leaves the node, which a clean stop closes before these and a failure after them. */
  closeServices(): void {
    this.#streaming?.close();
    this.sessions?.close();
    this.jetstream?.close();
    this.#clock?.close();
  }
}

function sessionSettings(options: ServerOptions): SessionSettings {
  const defaults = DEFAULT_SESSION_SETTINGS;
  return {
    ...defaults,
    ackWaitMs: options.mqttAckWaitMs ?? defaults.ackWaitMs,
    inFlightMax: options.mqttInFlightMax ?? defaults.inFlightMax,
    replicas: options.mqttReplicas ?? defaults.replicas,
    sessionsMax: options.mqttSessionsMax ?? defaults.sessionsMax,
    subscriptionsMax: options.mqttSubscriptionsMax ?? defaults.subscriptionsMax,
    queuedMessagesMax: options.mqttQueuedMessagesMax ?? defaults.queuedMessagesMax,
    queuedBytesMax: options.mqttQueuedBytesMax ?? defaults.queuedBytesMax,
    retainedMessagesMax: options.mqttRetainedMessagesMax ?? defaults.retainedMessagesMax,
    retainedBytesMax: options.mqttRetainedBytesMax ?? defaults.retainedBytesMax,
  };
}
