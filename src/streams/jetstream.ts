import type { ServerLimits } from "../config/jetstream-limits.js";
import { CATALOG_GROUP } from "../node/definition.js";
import type { Cluster } from "../node/peers/cluster.js";
import type { Logger } from "../platform/logger.js";
import type { Platform } from "../platform/platform.js";
import type { Account, Accounts } from "../routing/account.js";
import { AccountUsage } from "./account-usage.js";
import { Serial } from "../support/serial.js";
import { Advisories, ServerAlarms } from "./advisories.js";
import { AccountApi } from "./api/account-api.js";
import { type ApiContext, isSystemAccount } from "./api/context.js";
import { LEADER_CALLS } from "./api/endpoints.js";
import { serveLeaderCalls } from "./api/leader-calls.js";
import { receiveRelayed } from "./api/relay.js";
import { RequestQueue } from "./api/request-queue.js";
import { electionView } from "./api/views.js";
import { ClusterHandover, type HandoverNotice, RestartHandover } from "./delivery/handover.js";
import { PullRelay } from "./delivery/pull-relay.js";
import type { Directory } from "./directory.js";
import { discardIfOrphaned } from "./features/backup/restore.js";
import { ArchiveTransfers } from "./features/backup/transfers.js";
import { BatchTotals } from "./features/batches/api.js";
import { Mirrors } from "./features/mirrors/leader.js";
import { Relations } from "./features/mirrors/relations.js";
import { StreamService } from "./leader/stream-service.js";
import type { StopCause, Stream } from "./leader/stream.js";
import { OfflineStreams } from "./offline.js";
import { StreamOutboxes } from "./outboxes.js";
import { QuorumWatch } from "./quorum-watch.js";

interface JetStreamOptions {
  readonly platform: Platform;
  readonly logger: Logger;
  readonly accounts: Accounts;
  readonly directory: Directory;
  /** Shown as the leader of each stream, and in audit advisories. */
  readonly serverName: string;
  readonly limits: ServerLimits;
}

interface ServedAccount {
  readonly api: AccountApi;
  readonly context: ApiContext;
}

/**
 * Serves the directory to clients: the API of each account, and the traffic of each stream. A lone server
 * with JetStream off needs nothing in its place, since clients learn that from `$JS.API` having no responders.
 */
export class JetStream {
  readonly outboxes: StreamOutboxes;
  readonly #options: JetStreamOptions;
  readonly #relations: Relations;
  readonly #mirrors: Mirrors;
  readonly #transfers: ArchiveTransfers;
  readonly #pullRelay: PullRelay | undefined;
  readonly #alarms: ServerAlarms;
  readonly #batchTotals: BatchTotals;
  readonly #clusterHandover: ClusterHandover | undefined;
  readonly #restartHandover: RestartHandover | undefined;
  readonly #usage: AccountUsage;
  readonly #undo: (() => void)[] = [];
  readonly #requests: RequestQueue;
  readonly #accounts = new Map<Account, ServedAccount>();
  readonly #services = new Map<Stream, StreamService>();
  readonly #subjectLists = new Serial();
  #limits: ServerLimits;
  #isClosed = false;

  constructor(options: JetStreamOptions) {
    const { platform, logger, accounts, directory } = options;
    const { cluster } = directory;
    const { clock, budget } = platform;
    const contextOf = (account: string): ApiContext => this.#contextOf(account);
    this.#options = options;
    this.#limits = options.limits;
    this.#requests = new RequestQueue(budget);
    this.#batchTotals = new BatchTotals(this.#limits.batch, budget);
    this.#transfers = new ArchiveTransfers(clock, logger, budget);
    this.#usage = new AccountUsage(clock, accounts, cluster?.mesh);
    this.#relations = new Relations(accounts, directory);
    this.#mirrors = new Mirrors(options, (stream, consumer) =>
      this.#services.get(stream)?.of(consumer)?.attend(),
    );
    this.outboxes = new StreamOutboxes(clock, directory);
    serveLeaderCalls(directory.node.rpc, LEADER_CALLS, (account) =>
      this.#isClosed ? undefined : contextOf(account),
    );
    this.#alarms = new ServerAlarms({
      clock,
      server: options.serverName,
      cluster: () => cluster?.mesh.clusterName,
      audience: () => this.#operatorsAdvisories(),
    });
    const advisoriesOf = (account: string): Advisories => contextOf(account).advisories;
    const quorumWatch = cluster && new QuorumWatch({ clock, directory, cluster, advisoriesOf });
    if (cluster) {
      const onNotice = (from: string, notice: HandoverNotice): void =>
        this.#pullRelay?.onNotice(from, notice);
      this.#clusterHandover = new ClusterHandover({ clock, directory, cluster, onNotice });
      this.#pullRelay = new PullRelay(clock, directory, cluster, this.#clusterHandover);
      this.#undo.push(this.#announceCatalogElections(cluster));
      receiveRelayed(cluster.mesh, (account, request) =>
        this.#serve(accounts.get(account)).api.accept(request),
      );
    } else {
      const definitions = accounts.all().flatMap(({ name }) => [...directory.definitions(name).values()]);
      this.#restartHandover = new RestartHandover(
        directory.node.storage.notes,
        new Set(definitions.map(({ id }) => id)),
      );
    }
    const offline = new OfflineStreams(accounts, directory);
    const stopListening = directory.watch({
      onDefinition: (before, after) => {
        const definition = (after ?? before)!;
        if (before) this.#relations.remove(before);
        if (after) this.#relations.add(after);
        this.#mirrors.onDefinition(definition);
        this.outboxes.changed.notify(definition.id);
        quorumWatch?.review(definition.id);
        offline.review(definition.id);
      },
      onStreamStaged: (stream) => this.#watchStaged(stream),
      onStreamStarted: (stream) => this.#start(stream),
      onStreamStopped: (stream, cause) => this.#stop(stream, cause),
    });
    for (const stream of directory.staged.values()) this.#watchStaged(stream);
    const stopAdopting = accounts.watch((account) => {
      this.#serve(account);
      for (const definition of directory.definitions(account.name).values()) {
        this.#relations.add(definition);
        quorumWatch?.review(definition.id);
      }
      for (const stream of directory.streams(account.name).values())
        stream.log.group.guard(() => this.#start(stream));
    });
    this.#undo.push(stopListening, stopAdopting, () => {
      offline.close();
      quorumWatch?.close();
    });
  }

  /** For monitoring, which shows what the API would. Undefined for an account that is not served. */
  apiOf(account: Account): ApiContext | undefined {
    return this.#accounts.get(account)?.context;
  }

  serviceOf(stream: Stream): StreamService | undefined {
    return this.#services.get(stream);
  }

  /** Streams and consumers stay as they are until they are next updated. */
  setLimits(limits: ServerLimits): void {
    this.#limits = limits;
    this.#batchTotals.limits = limits.batch;
  }

  close(): void {
    this.#isClosed = true;
    for (const undo of this.#undo) undo();
    this.#usage.close();
    this.outboxes.close();
    this.#mirrors.close();
    this.#requests.close();
    this.#transfers.stop();
    this.#pullRelay?.close();
    this.#clusterHandover?.close();
    for (const { api } of this.#accounts.values()) api.close();
    for (const stream of this.#services.keys()) this.#stop(stream, "shutdown");
  }

  #operatorsAdvisories(): Advisories[] {
    const contexts = [...this.#accounts.values()].map(({ context }) => context);
    return contexts.filter((context) => context.settings().isOperator).map(({ advisories }) => advisories);
  }

  #contextOf(account: string): ApiContext {
    return this.#serve(this.#options.accounts.get(account)).context;
  }

  #serve(account: Account): ServedAccount {
    const known = this.#accounts.get(account);
    if (known) return known;
    const { platform, logger, directory, accounts, serverName } = this.#options;
    const { router } = account;
    const context: ApiContext = {
      platform,
      logger,
      server: { name: serverName, domain: accounts.domain, limits: () => this.#limits },
      directory,
      features: {
        relations: this.#relations,
        mirrors: this.#mirrors,
        outboxes: this.outboxes,
        transfers: this.#transfers,
        subjectLists: this.#subjectLists,
        orderedConsumersSaved: () => this.#restartHandover?.saving,
      },
      serviceOf: (stream) => this.#services.get(stream),
      account: account.name,
      settings: () => account.settings,
      router,
      advisories: new Advisories({ platform, router }),
      statistics: { total: 0, errors: 0 },
    };
    const served = { api: new AccountApi(context, this.#requests, this.#alarms), context };
    this.#accounts.set(account, served);
    this.#pullRelay?.serve(account);
    return served;
  }

  #watchStaged(stream: Stream): void {
    this.#usage.add(this.#options.accounts.get(stream.account), stream);
    this.#transfers.spawn(discardIfOrphaned(this.#contextOf(stream.account), stream));
  }

  #start(stream: Stream): void {
    const { platform, logger, directory, accounts } = this.#options;
    const { router, advisories } = this.#contextOf(stream.account);
    const { domain } = accounts;
    // Meeting its account for the first time has started it.
    if (this.#services.has(stream)) return;
    this.#usage.add(accounts.get(stream.account), stream);
    const handover = this.#clusterHandover ?? this.#restartHandover;
    const electedAtMs = directory.cluster && platform.clock.nowMs();
    this.#services.set(
      stream,
      new StreamService(
        {
          platform: { ...platform, clock: stream.log.clock },
          logger,
          router,
          globalRouter: accounts.global.router,
          advisories,
          alarms: this.#alarms,
          stream,
          domain,
          handover,
          electedAtMs,
        },
        this.outboxes,
        this.#mirrors,
        this.#batchTotals,
      ),
    );
    handover?.resume(stream);
    this.outboxes.changed.notify(stream.id);
    if (directory.cluster) this.#takeOver(stream, directory.cluster);
  }

  /** Serves the stream's consumers a slice at a time. Until all are served, the other nodes take it to have no leader. */
  #takeOver(stream: Stream, cluster: Cluster): void {
    const { platform, directory } = this.#options;
    const { advisories } = this.#contextOf(stream.account);
    const { name } = stream.config;
    const election = (): object => electionView(cluster, platform.clock, stream.id);
    const isReplicated = (cluster.report(stream.id)?.replicas.length ?? 0) > 0;
    if (isReplicated) advisories.streamLeaderElected(name, election);

    const consumers = [...stream.consumers.values()];
    const { consumersPerTurn } = directory.node.tuning;
    const claim = consumers.length > consumersPerTurn ? directory.deferClaim(stream) : undefined;
    const serveFrom = (first: number): void => {
      const service = this.#services.get(stream);
      if (service === undefined) return;
      const end = first + consumersPerTurn;
      for (const consumer of consumers.slice(first, end)) {
        if (!stream.consumers.exists(consumer)) continue;
        service.serve(consumer);
        if (isReplicated) advisories.consumerLeaderElected(name, consumer.config.name, election);
      }
      if (end < consumers.length) stream.log.clock.defer(() => serveFrom(end));
      else claim?.();
    };
    serveFrom(0);
  }

  #stop(stream: Stream, cause: StopCause): void {
    this.#transfers.onStreamStopped(stream);
    this.#usage.remove(this.#options.accounts.get(stream.account), stream);
    const service = this.#services.get(stream);
    if (!service) return;
    this.#services.delete(stream);
    const names = service.consumerNames();
    const inboxes = service.waitingInboxes();
    const consumers = cause === "deleted" ? [] : service.resumptions();
    // In a cluster, the stream outlives this server.
    service.stop(cause === "shutdown" && this.#clusterHandover ? "deposed" : cause);
    this.#clusterHandover?.announce({ group: stream.id, inboxes, consumers });
    if (cause !== "deleted") return;
    this.#restartHandover?.forget(stream.id);
    const { advisories } = this.#contextOf(stream.account);
    for (const name of names) advisories.consumerDeleted(stream.config.name, name);
  }

  #announceCatalogElections(cluster: Cluster): () => void {
    const { clock } = this.#options.platform;
    const { catalog } = this.#options.directory.node;
    let led = catalog.isLedHere;
    return cluster.watchLeaders((group) => {
      if (group !== CATALOG_GROUP || led === catalog.isLedHere) return;
      led = !led;
      if (!led) return;
      const election = (): object => ({
        ...electionView(cluster, clock, group),
        cluster: cluster.mesh.clusterName,
      });
      for (const { context } of this.#accounts.values()) {
        if (isSystemAccount(context)) context.advisories.catalogLeaderElected(election);
      }
    });
  }
}
