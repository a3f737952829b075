// A bug is planted in one stream's machine. The stream must stop alone, say why, and be whole once the bug is gone.
import { outgoing, type Visitor } from "./client/visitor.js";
import type { Node } from "./cluster/node.js";
import { STORE_FOLDER } from "./host.js";
import { PLANTED, plantBug, STEPS } from "./planted-bug.js";
import type { Site } from "./site.js";
import { demand } from "./violation.js";

const OFFLINE = 10194;

export async function simulateQuarantine(site: Site): Promise<void> {
  const { random } = site.world;
  await site.start();
  const visitor = site.visitor({ provokes: true });
  for (const name of ["BAD", "GOOD"]) await visitor.create(name, { num_replicas: site.size });
  const publisher = new Publisher(visitor);
  const publishToBoth = async (): Promise<void> => {
    for (let left = random.integer(1, 20); left > 0; left--) {
      await publisher.tryOnce("BAD", random.integer(1, 300));
      await site.until(() => publisher.tryOnce("GOOD", random.integer(1, 3000)));
    }
  };
  await site.underFaults(publishToBoth);
  await site.calm();
  await site.until(() => publisher.tryOnce("BAD", 1));

  const step = random.pick(STEPS);
  const nodes = random.chance(0.7) ? site.nodes : [random.pick(site.nodes)];
  const { id, replicas: hosts } = site.streams.find(({ name }) => name === "BAD")!;
  const isMinority =
    site.size > 1 && 2 * nodes.filter(({ name }) => hosts.includes(name)).length < hosts.length;
  site.trace.reach("fault", `throw in ${step}${isMinority ? ", in a minority" : ""}`);
  site.plantsThrows = true;
  // A later run has other machines, so a bug that this one leaves behind does no harm.
  const removeBug = plantBug(
    step,
    ({ store }) =>
      store.id === id &&
      nodes.some(({ host }) => host.machine.budget === store.store.context.platform.budget),
  );
  for (let rounds = random.integer(1, 3); rounds > 0; rounds--) {
    await publishToBoth();
    await restart(site, step === "load" ? site.nodes : site.nodes.filter(() => random.chance(0.6)));
    await site.until(async () => {
      const trouble = await publisher.tryOnce("BAD", 1);
      if (isMinority) return trouble;
      return trouble?.includes(`${OFFLINE}`) && trouble.includes(PLANTED) ? undefined : `BAD: ${trouble}`;
    });
  }
  await publishToBoth();

  const isDeleted = random.chance(0.3);
  if (isDeleted) {
    await site.visitor({ accepts: [10059] }).api("STREAM.DELETE.BAD");
    const tails = (): string[] =>
      site.nodes.flatMap(({ host }) => host.machine.disk.list(`${STORE_FOLDER}/checkpoints`));
    await site.until(() => tails().find((path) => path.endsWith(".tail")));
  }
  removeBug();
  if (!isDeleted) await restart(site, site.nodes);
  site.plantsThrows = false;
  await site.calm();
  await site.strike();
  for (const name of isDeleted ? ["GOOD"] : ["BAD", "GOOD"]) await publisher.check(name);
}

async function restart(site: Site, nodes: readonly Node[]): Promise<void> {
  const { random } = site.world;
  for (const node of nodes) {
    const how = random.pick(["stop", "kill", "powerCut"] as const);
    if (how === "stop") await node.stop(0);
    else node.crash(how, 0);
    await site.sleep(random.spread(1, 500));
  }
  await site.until(() => (site.nodes.every(({ server }) => server) ? undefined : "a server does not start"));
}

/** Sends each message once and with no id, so one that is stored twice was applied twice. */
class Publisher {
  private readonly acknowledged = new Map<string, { stream: string; sequence: number }>();
  private count = 0;

  constructor(private readonly visitor: Visitor) {}

  /** Says what went wrong, if anything did. */
  async tryOnce(stream: string, bytes: number): Promise<string | undefined> {
    const payload = `${++this.count}`.padEnd(bytes, ".");
    const reply = await this.visitor.ask(outgoing(`${stream}.a`, {}, payload));
    if (!reply?.seq) return `a publish to ${stream} is answered with ${JSON.stringify(reply)}`;
    this.acknowledged.set(payload, { stream, sequence: reply.seq });
    return undefined;
  }

  async check(name: string): Promise<void> {
    const messages = await this.visitor.messages(name);
    const stored = new Map(messages.map(({ payload, sequence }) => [payload, sequence]));
    demand(stored.size === messages.length, `${name} has a message twice`);
    for (const [payload, { stream, sequence }] of this.acknowledged)
      demand(stream !== name || stored.get(payload) === sequence, `${name} has lost message ${sequence}`);
  }
}
