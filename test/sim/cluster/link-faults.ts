import type { Impairment } from "../platform/network.js";
import type { SeededRandom, World } from "../platform/index.js";
import type { Cluster } from "./cluster.js";
import type { Faults } from "./faults.js";

/** Past the time after which a leaf gives up a link that it does not hear. */
const OUTAGE_MS_MAX = 45_000;
const AMBUSH_MS = 6000;
/** The header by which a mirror or a source lets its origin give messages up. */
const COPY_ACK = "Nats-Last-Stream";

/** Some nodes of one cluster, and some of its neighbour's. */
type Ends = Pick<Impairment, "from" | "to">;

/** Ends every link between the two, and lets no new one be made until the result is called. */
export function cutLinks(one: Cluster, other: Cluster): () => void {
  return cutBetween(one.world, { from: namesOf(one), to: namesOf(other) });
}

/** What goes wrong between a cluster and those that it has leaf links with. */
export class LinkFaults {
  private readonly world: World;
  private readonly random: SeededRandom;

  constructor(
    private readonly cluster: Cluster,
    private readonly faults: Faults,
  ) {
    this.world = cluster.world;
    this.random = cluster.world.random;
  }

  cut(): void {
    this.lasting(cutBetween(this.world, this.drawEnds("is cut")));
  }

  silence(): void {
    this.impair(this.drawEnds("falls silent"), { isSilent: true });
  }

  slow(): void {
    const [delayMs, readBytesMax] = [this.random.spread(10, 3000), Math.round(this.random.spread(50, 5000))];
    this.impair(this.drawEnds(`carries ${readBytesMax} bytes in ${delayMs} ms`), { delayMs, readBytesMax });
  }

  /** Each end finds out by its own pings, so the leaf links again while the hub still believes in the old link. */
  strand(): void {
    const { from, to } = this.drawEnds("is stranded");
    for (const host of from) for (const other of to) this.world.network.strand(host, other);
  }

  /** Link after link ends after a number of bytes, and so perhaps within a frame or a handshake. */
  resetInFlow(): void {
    const { network } = this.world;
    const ends = this.drawEnds("is reset again and again");
    const drawBytes = (): number => this.random.spread(100, 20_000);
    let leftBytes = drawBytes();
    const watcher = (from: string, to: string, { length }: Buffer): void => {
      if (!joins(ends, from, to) && !joins(ends, to, from)) return;
      if ((leftBytes -= length) > 0) return;
      leftBytes = drawBytes();
      network.reset(from, to);
    };
    network.readWatchers.add(watcher);
    this.faults.lasting(AMBUSH_MS, () => network.readWatchers.delete(watcher));
  }

  /** Its disks stall, and every node loses power the moment that an origin hears that its messages are safe here. */
  cutPowerAtAck(): void {
    const { cluster, faults, random } = this;
    const { readWatchers } = this.world.network;
    const ends = { from: namesOf(cluster), to: cluster.neighbours.flatMap(namesOf) };
    const stallMs = random.spread(200, 3000);
    for (const node of cluster.nodes) faults.stall(node, stallMs);
    const watcher = (from: string, to: string, bytes: Buffer): void => {
      if (!joins(ends, from, to) || !bytes.includes(COPY_ACK)) return;
      end();
      for (const node of cluster.nodes) node.crash("powerCut", faults.drawDownMs());
    };
    const end = faults.lasting(AMBUSH_MS, () => readWatchers.delete(watcher));
    readWatchers.add(watcher);
  }

  /** In one direction or both. */
  private impair({ from, to }: Ends, how: Omit<Impairment, keyof Ends>): void {
    const [out, back] = [
      { from, to },
      { from: to, to: from },
    ];
    const ways = this.random.pick([[out], [back], [out, back], [out, back]]);
    const endings = ways.map((way) => this.world.network.impair({ ...way, ...how }));
    this.lasting(() => endings.forEach((end) => end()));
  }

  private lasting(ending: () => void): void {
    const isLong = this.random.chance(0.15);
    const durationMs = isLong ? this.random.spread(10_000, OUTAGE_MS_MAX) : this.random.spread(100, 6000);
    if (isLong) this.faults.outlast(durationMs);
    this.faults.lasting(durationMs, () => {
      this.cluster.trace.note(() => "a link's fault ends");
      ending();
    });
  }

  private drawEnds(fate: string): Ends {
    const { cluster, random } = this;
    const some = (names: string[]): string[] => (random.chance(0.3) ? [random.pick(names)] : names);
    const [from, to] = [some(namesOf(cluster)), some(namesOf(random.pick(cluster.neighbours)))];
    cluster.trace.note(() => `the way between ${from.join(" ")} and ${to.join(" ")} ${fate}`);
    return { from, to };
  }
}

function cutBetween({ network }: World, { from, to }: Ends): () => void {
  for (const host of from) for (const other of to) network.reset(host, other);
  const endings = [
    network.impair({ from, to, isUnreachable: true }),
    network.impair({ from: to, to: from, isUnreachable: true }),
  ];
  return () => endings.forEach((end) => end());
}

function joins(ends: Ends, from: string, to: string): boolean {
  return ends.from.includes(from) && ends.to.includes(to);
}

function namesOf({ nodes }: Cluster): string[] {
  return nodes.map(({ name }) => name);
}
