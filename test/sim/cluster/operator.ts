import { CATALOG_GROUP } from "../../../src/node/definition.js";
import { encode } from "../client/jetstream.js";
import { ErrorCode } from "../model/answers.js";
import type { SeededRandom } from "../platform/index.js";
import type { Refused } from "./caller.js";
import { type Cluster, zonesOf } from "./cluster.js";
import { isSameStream, type Node, type StreamName } from "./node.js";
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
  /** A stream without a ledger may have other replicas than it had at the last calm. */
  hasResized = false;
  /** The streams that their workload updates, which a late resizing would undo. */
  readonly reserved = new Set<string>();
  private readonly random: SeededRandom;

  constructor(
    private readonly cluster: Cluster,
    private readonly workloads: readonly Workload[],
  ) {
    this.random = cluster.world.random;
  }

  async stepDown(): Promise<void> {
    const { cluster, random } = this;
    const stream = random.chance(0.3) ? undefined : this.drawStream();
    const wish = random.chance(0.5) ? { placement: { preferred: random.pick(cluster.nodes).name } } : {};
    if (stream === undefined) await this.request(cluster.systemAccount, "META.LEADER.STEPDOWN", wish);
    else await this.request(stream.account, `STREAM.LEADER.STEPDOWN.${stream.name}`, wish);
  }

  async resize(): Promise<void> {
    if (this.workloads.length === 0) return this.resizeAny();
    const workload = this.random.pick(this.workloads);
    if (!workload.isSetUp || workload.ledger.forfeited) return;
    const least = this.wary ? REPLICAS_TO_BEAR_DAMAGE : 1;
    const most = this.cluster.members.length;
    const num_replicas = this.random.chance(0.3) ? least : drawReplicas(this.random, least, most);
    const settings = { ...workload.plan.settings, num_replicas };
    this.cluster.trace.note(() => `the operator gives ${workload.ledger.title} ${num_replicas} replicas`);
    workload.noteMove(num_replicas);
    await this.cluster
      .anyCaller(workload.account)
      .ask(encode(workload.name, { kind: "updateStream", settings }));
  }

  async removePeer(): Promise<void> {
    const stream = this.drawStream();
    if (stream === undefined) return;
    this.workloads.find((workload) => isSameStream(workload, stream) && !workload.isDeleted)?.noteMove();
    await this.request(stream.account, `STREAM.PEER.REMOVE.${stream.name}`, {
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
    const staying = zonesOf(members.filter(({ isReady }) => isReady)) - 1;
    const isNeeded = this.workloads.some(
      ({ isSetUp, plan }) => !isSetUp && plan.settings.num_replicas > staying,
    );
    if (staying < REPLICAS_TO_BEAR_DAMAGE || isNeeded) return this.addServer();
    const node = this.random.pick(members);
    node.dismissed = true;
    for (const workload of this.workloads) workload.noteMove(staying);
    await this.request(this.cluster.systemAccount, "SERVER.REMOVE", { peer: node.name });
  }

  /** Once faults have stopped, sees every removal through and deletes the streams that are forfeited. */
  async tidyUp(): Promise<void> {
    const { cluster } = this;
    for (const workload of this.workloads) {
      if (workload.ledger.forfeited && !workload.isDeleted) await this.deleteStream(workload);
    }
    for (const node of cluster.nodes.filter(({ dismissed }) => dismissed)) {
      // Asked again and again, since a node that is new or has been wiped is admitted after its removal.
      await cluster.until(async () => {
        await this.request(this.cluster.systemAccount, "SERVER.REMOVE", { peer: node.name });
        return this.isInUse(node) ? `${node.name} has not left the cluster` : undefined;
      });
      cluster.retire(node);
    }
  }

  deleteStream({ account, name }: StreamName): Promise<void> {
    return this.insist(account, `STREAM.DELETE.${name}`, undefined, ErrorCode.streamNotFound);
  }

  /** Puts an entry in every node's journal. */
  stirCatalog(): Promise<void> {
    return this.insist(this.cluster.systemAccount, "META.LEADER.STEPDOWN", {}, 0);
  }

  /** For a stream that has no ledger. Its configuration is sent back as it was read, with another number of replicas. */
  private async resizeAny(): Promise<void> {
    const { cluster } = this;
    const stream = this.drawStream();
    if (stream === undefined) return;
    const { account, name } = stream;
    const info: (Refused & { config?: object }) | undefined = await this.request(
      account,
      `STREAM.INFO.${name}`,
      undefined,
    );
    if (info?.config === undefined || this.reserved.has(name)) return;
    const num_replicas = drawReplicas(
      this.random,
      this.wary ? REPLICAS_TO_BEAR_DAMAGE : 1,
      cluster.members.length,
    );
    this.hasResized = true;
    await this.request(account, `STREAM.UPDATE.${name}`, { ...info.config, num_replicas });
  }

  private drawStream(): StreamName | undefined {
    const { streams } = this.cluster;
    return streams.length > 0 ? this.random.pick(streams) : undefined;
  }

  private isInUse({ name, trouble }: Node): boolean {
    if (trouble?.includes("removed") !== true) return true;
    return this.cluster.members.some((member) => {
      const report = member.report(CATALOG_GROUP);
      if (report === undefined || report.leader === name) return true;
      const holds = member.groups.some(({ replicas, leaving }) => [...replicas, ...leaving].includes(name));
      return holds || report.replicas.some((one) => one.name === name);
    });
  }

  private insist(
    account: string,
    action: string,
    body: object | undefined,
    alreadyDone: number,
  ): Promise<void> {
    return this.cluster.until(async () => {
      const reply = await this.request(account, action, body);
      const isDone = reply !== undefined && (reply.error?.err_code ?? alreadyDone) === alreadyDone;
      return isDone ? undefined : `${action} gets ${reply?.error?.description ?? "no answer"}`;
    });
  }

  private request(account: string, action: string, body: object | undefined): Promise<Refused | undefined> {
    this.cluster.trace.note(() => `the operator asks for ${action} ${JSON.stringify(body ?? {})}`);
    return this.cluster
      .anyCaller(account)
      .ask({ subject: `$JS.API.${action}`, payload: body ? JSON.stringify(body) : "" });
  }
}
