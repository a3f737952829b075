import { hostsOf } from "../../../src/node/definition.js";
import { CATALOG_GROUP } from "../../../src/node/directory.js";
import { encode } from "../client/jetstream.js";
import { ErrorCode } from "../model/answers.js";
import type { SeededRandom } from "../platform/index.js";
import type { Refused } from "./caller.js";
import { type Cluster, zonesOf } from "./cluster.js";
import type { Node } from "./node.js";
import { drawReplicas } from "./plan.js";
import type { Workload } from "./workload.js";

const NODES_MAX = 6;
/** With fewer replicas than this, one is not a minority. */
export const REPLICAS_TO_BEAR_DAMAGE = 3;

/** Moves leaders, replicas and nodes, with no regard for what else is going on. */
export class Operator {
  /** Damage may be waiting to be repaired, so no stream is left with too few replicas to bear it. */
  wary = false;
  /** A node that has never met the one whose store is to be rolled back could not tell. */
  mayAddServers = true;
  private readonly random: SeededRandom;

  constructor(
    private readonly cluster: Cluster,
    private readonly workloads: Workload[],
  ) {
    this.random = cluster.world.random;
  }

  async stepDown(): Promise<void> {
    const { name } = this.random.pick(this.workloads);
    const action = this.random.chance(0.3) ? "META.LEADER.STEPDOWN" : `STREAM.LEADER.STEPDOWN.${name}`;
    const placement = { preferred: this.random.pick(this.cluster.nodes).name };
    await this.request(action, this.random.chance(0.5) ? { placement } : {});
  }

  async resize(): Promise<void> {
    const workload = this.random.pick(this.workloads);
    if (!workload.isSetUp) return;
    const least = this.wary ? REPLICAS_TO_BEAR_DAMAGE : 1;
    const most = this.cluster.members.length;
    const num_replicas = this.random.chance(0.3) ? least : drawReplicas(this.random, least, most);
    const settings = { ...workload.plan.settings, num_replicas };
    this.cluster.trace.note(() => `the operator gives ${workload.name} ${num_replicas} replicas`);
    workload.noteMove(num_replicas);
    await this.cluster.anyCaller().ask(encode(workload.name, { kind: "updateStream", settings }));
  }

  async removePeer(): Promise<void> {
    const workload = this.random.pick(this.workloads);
    workload.noteMove();
    await this.request(`STREAM.PEER.REMOVE.${workload.name}`, {
      peer: this.random.pick(this.cluster.nodes).name,
    });
  }

  addServer(): void {
    const { nodes } = this.cluster;
    if (this.mayAddServers && nodes.length < NODES_MAX) this.cluster.addNode();
  }

  /** The node runs on until its streams have left it. */
  async removeServer(): Promise<void> {
    const { members } = this.cluster;
    const staying = zonesOf(members.filter(({ store }) => store?.cluster?.mesh.profile.ready)) - 1;
    const isNeeded = this.workloads.some(
      ({ isSetUp, plan }) => !isSetUp && plan.settings.num_replicas > staying,
    );
    if (staying < REPLICAS_TO_BEAR_DAMAGE || isNeeded) return this.addServer();
    const node = this.random.pick(members);
    node.dismissed = true;
    for (const workload of this.workloads) workload.noteMove(staying);
    await this.request("SERVER.REMOVE", { peer: node.name });
  }

  /** Once faults have stopped, sees every removal through and deletes the streams that damage has forfeited. */
  async tidyUp(): Promise<void> {
    const { cluster } = this;
    for (const { name, ledger } of this.workloads) {
      if (ledger.forfeited) await this.insist(`STREAM.DELETE.${name}`, undefined, ErrorCode.streamNotFound);
    }
    for (const node of cluster.nodes.filter(({ dismissed }) => dismissed)) {
      // Asked again and again, since a node that is new or has been wiped is admitted after its removal.
      await cluster.until(async () => {
        await this.request("SERVER.REMOVE", { peer: node.name });
        return this.isInUse(node) ? `${node.name} has not left the cluster` : undefined;
      });
      cluster.retire(node);
    }
  }

  /** Puts an entry in every node's journal. */
  stirCatalog(): Promise<void> {
    return this.insist("META.LEADER.STEPDOWN", {}, 0);
  }

  private isInUse({ name, trouble }: Node): boolean {
    const { cluster } = this;
    if (trouble?.includes("removed") !== true) return true;
    const definitions = this.workloads.flatMap((workload) => cluster.definitionsOf(workload.name));
    const isInCatalog = ({ store }: Node): boolean => {
      const report = store?.cluster?.report(CATALOG_GROUP);
      return (
        report === undefined || report.leader === name || report.replicas.some((one) => one.name === name)
      );
    };
    return (
      definitions.some((definition) => hostsOf(definition).includes(name)) ||
      cluster.members.some(isInCatalog)
    );
  }

  private insist(action: string, body: object | undefined, alreadyDone: number): Promise<void> {
    return this.cluster.until(async () => {
      const reply = await this.request(action, body);
      const isDone = reply !== undefined && (reply.error?.err_code ?? alreadyDone) === alreadyDone;
      return isDone ? undefined : `${action} gets ${reply?.error?.description ?? "no answer"}`;
    });
  }

  private request(action: string, body: object | undefined): Promise<Refused | undefined> {
    this.cluster.trace.note(() => `the operator asks for ${action} ${JSON.stringify(body ?? {})}`);
    return this.cluster
      .anyCaller()
      .ask({ subject: `$JS.API.${action}`, payload: body ? JSON.stringify(body) : "" });
  }
}
