// Clusters on loopback, which are stopped and removed when the calling test ends.

import { once } from "node:events";
import { rmSync, writeFileSync } from "node:fs";
import { createServer, type AddressInfo } from "node:net";
import { join } from "node:path";
import { onTestFinished } from "vitest";
import { DEFAULT_OPTIONS, type Overrides } from "../../src/config/options.js";
import { silentLogger, type Logger } from "../../src/platform/logger.js";
import type { Launched } from "../../src/server/launch.js";
import { EXECUTABLE, spawnNode, temporaryFolder, until } from "./server.js";

const HOST = "127.0.0.1";
/** Below the range that the system gives out, so that no connection takes the port of a node that is down. */
const PORTS = { first: 12_000, count: 20_000 };
const taken = new Set<number>();

export async function freePort(): Promise<number> {
  for (;;) {
    const candidate = PORTS.first + Math.floor(Math.random() * PORTS.count);
    if (taken.has(candidate)) continue;
    taken.add(candidate);
    const probe = createServer().listen(candidate, HOST);
    const isFree = await once(probe, "listening").then(
      () => true,
      () => false,
    );
    if (!isFree) continue;
    const { port } = probe.address() as AddressInfo;
    await once(probe.close(), "close");
    return port;
  }
}

/** What a node keeps from one start to the next. */
interface Seat {
  readonly name: string;
  readonly port: number;
  readonly clusterPort: number;
  readonly monitorPort: number;
  readonly folder: string;
}

abstract class TestNode {
  readonly name: string;
  readonly url: string;
  readonly monitorUrl: string;
  readonly storeDir: string;

  constructor(readonly seat: Seat) {
    this.name = seat.name;
    this.url = `nats://${HOST}:${seat.port}`;
    this.monitorUrl = `http://${HOST}:${seat.monitorPort}`;
    this.storeDir = join(seat.folder, "store");
  }

  /** Resolves once it takes clients, which is before it is healthy. */
  abstract start(): Promise<void>;
  abstract stop(): Promise<unknown>;

  async restart() {
    await this.stop();
    await this.start();
  }

  /** For a node that is down. */
  wipe() {
    rmSync(this.storeDir, { recursive: true, force: true });
  }

  async http(path: string) {
    const response = await fetch(this.monitorUrl + path, { headers: { connection: "close" } });
    return { status: response.status, body: await response.json() };
  }

  async healthy() {
    await until(async () => {
      const { status, body } = await this.http("/healthz");
      if (status !== 200) throw new Error(`${this.name} is not healthy: ${body.error}`);
      return true;
    });
  }
}

/** A node inside the test's process. */
export class EmbeddedNode extends TestNode {
  /** Every line that it has logged, over all its starts. */
  readonly log: string[] = [];
  private launched: Launched | undefined;

  constructor(
    seat: Seat,
    /** Read at each start. */
    readonly options: Overrides,
  ) {
    super(seat);
    onTestFinished(() => this.stop());
  }

  get server() {
    if (this.launched === undefined) throw new Error(`${this.name} is down`);
    return this.launched.server;
  }

  async start() {
    const { launch } = await import("../../src/server/launch.js");
    const note = (line: string) => void this.log.push(line);
    const logger: Logger = { ...silentLogger, debug: note, info: note, warn: note, error: note };
    this.launched = await launch(this.settings(), logger);
  }

  /** Changes options while it runs. A later start has the ones that it was made with. */
  async reload(changes: Overrides) {
    await this.launched!.reload({ ...this.settings(), ...changes }, [], String);
  }

  private settings() {
    const { name: serverName, port, clusterPort, monitorPort } = this.seat;
    const own = { serverName, port, clusterPort, monitorPort, storeDir: this.storeDir };
    return { ...DEFAULT_OPTIONS, clusterName: "test", clusterHost: HOST, ...own, ...this.options };
  }

  async stop() {
    const { launched } = this;
    this.launched = undefined;
    await launched?.close();
  }
}

export interface SpawnedConfig {
  /** More lines of the config file. */
  readonly config?: string;
  /** More lines of its `cluster` block. */
  readonly cluster?: string;
}

/** A node that runs the built executable. */
export class SpawnedNode extends TestNode {
  readonly configFile: string;
  /** Of its latest start. */
  process!: ReturnType<typeof spawnNode>;

  constructor(seat: Seat, routePorts: number[], { config = "", cluster = "" }: SpawnedConfig) {
    super(seat);
    this.configFile = join(seat.folder, "server.conf");
    const lines = [
      `server_name: ${seat.name}`,
      `listen: ${HOST}:${seat.port}`,
      `http: ${HOST}:${seat.monitorPort}`,
      `jetstream { store_dir: '${this.storeDir}' }`,
      "cluster {",
      "name: test",
      `listen: ${HOST}:${seat.clusterPort}`,
      `routes: [${routePorts.map((port) => `nats://${HOST}:${port}`).join(", ")}]`,
      cluster,
      "}",
      config,
    ];
    writeFileSync(this.configFile, lines.join("\n"));
  }

  async start() {
    this.process = spawnNode([EXECUTABLE, "-c", this.configFile], { cwd: this.seat.folder });
    const { child, output, exited } = this.process;
    const isReady = () => output.stderr.includes("Server is ready");
    await until(() => isReady() || child.exitCode !== null || child.signalCode);
    if (isReady()) return;
    await exited;
    throw new Error(`${this.name} exited at its start:\n${output.stderr}`);
  }

  /** Gives the exit code. */
  stop() {
    return this.process.stop("SIGTERM");
  }

  kill() {
    return this.process.stop("SIGKILL");
  }

  signal(signal: NodeJS.Signals) {
    this.process.child.kill(signal);
  }
}

export class TestCluster<Node extends TestNode> {
  constructor(readonly nodes: Node[]) {}

  /** By `server_name`: n1, n2 and so on. */
  node(name: string | undefined) {
    const node = this.nodes.find((candidate) => candidate.name === name);
    if (node === undefined) throw new Error(`there is no node named ${name}`);
    return node;
  }

  except(name: string | undefined) {
    return this.nodes.filter((node) => node.name !== name);
  }

  /** Starts every node, and waits until each is healthy and linked to all the others. */
  async start() {
    await Promise.all(this.nodes.map((node) => node.start()));
    await this.healthy();
    return this;
  }

  async healthy() {
    for (const node of this.nodes) {
      await until(async () => (await node.http("/varz")).body.routes === this.nodes.length - 1);
      await node.healthy();
    }
  }

  /** The node that leads the catalog, once one says that it does. */
  catalogLeader() {
    return until(async () => {
      for (const node of this.nodes) {
        const page = await node.http("/jsz").catch(() => undefined);
        if (page?.body.meta_cluster?.leader === node.name) return node;
      }
      return undefined;
    });
  }
}

export async function takeSeats(size: number) {
  const seats: Seat[] = [];
  while (seats.length < size) {
    const [port, clusterPort, monitorPort] = [await freePort(), await freePort(), await freePort()];
    seats.push({ name: `n${seats.length + 1}`, port, clusterPort, monitorPort, folder: temporaryFolder() });
  }
  return seats;
}

/** Nodes in this process that have not been started. `each` gives a node's own options. */
export async function plannedCluster(size = 3, each: (index: number) => Overrides = () => ({})) {
  const seats = await takeSeats(size);
  const routes = seats.map(({ clusterPort }) => ({ host: HOST, port: clusterPort, credentials: undefined }));
  // One route alone is taken for a name that stands for three servers.
  const clusterSize = size === 1 ? 1 : undefined;
  return new TestCluster(
    seats.map((seat, index) => new EmbeddedNode(seat, { routes, clusterSize, ...each(index) })),
  );
}

/** A healthy cluster in this process. Give a node to `jetstreamClient` or `testClient`. */
export async function testCluster(size = 3, each?: (index: number) => Overrides) {
  return (await plannedCluster(size, each)).start();
}

/** A healthy cluster of executables, which can be killed, paused and signalled. */
export async function spawnCluster(size = 3, each: (index: number) => SpawnedConfig = () => ({})) {
  const seats = await takeSeats(size);
  const ports = seats.map(({ clusterPort }) => clusterPort);
  return new TestCluster(seats.map((seat, index) => new SpawnedNode(seat, ports, each(index)))).start();
}
