// Damage to a stream's only copy may cost messages. Whatever the stream is for, what is left is unaltered, what is
// gone is reported, and no sequence is used again.
import { IndexReadError } from "../../src/store/errors.js";
import type { StreamConfig } from "../../src/streams/machine/config.js";
import { type PublishReply } from "./client/jetstream.js";
import { outgoing } from "./client/visitor.js";
import { isInDoubt } from "./cluster/caller.js";
import { type Contents, contentsOf } from "./cluster/checks.js";
import type { Cluster } from "./cluster/cluster.js";
import type { Group } from "./cluster/node.js";
import { REPLICAS_TO_BEAR_DAMAGE } from "./cluster/operator.js";
import { demand } from "./violation.js";

/** What every stream held before a node was damaged. */
export class Inventory {
  private readonly complaints: string[] = [];

  private constructor(
    private readonly cluster: Cluster,
    private readonly before: ReadonlyMap<Group, Contents>,
  ) {
    cluster.complaintWatchers.add((line) => this.complaints.push(line));
  }

  static async take(cluster: Cluster): Promise<Inventory> {
    const before = new Map<Group, Contents>();
    for (const stream of cluster.streams) before.set(stream, await read(cluster, stream));
    return new Inventory(cluster, before);
  }

  /** False if a message is gone that only a client could have removed. */
  async checkRemains(): Promise<boolean> {
    let isWhole = true;
    for (const [stream, before] of this.before) {
      const { name, config, replicasWanted } = stream;
      const { state, digests } = await read(this.cluster, stream);
      const lost = state.lost?.ranges ?? [];
      const { lastSequence } = before.state;
      const bears = this.cluster.size > 1 && replicasWanted >= REPLICAS_TO_BEAR_DAMAGE;
      demand(
        !bears || lost.length === 0,
        `${name} has lost messages, though it has ${replicasWanted} replicas`,
      );
      // A mirror's sequences are its origin's, and it fetches them again.
      if (config!.mirror === undefined)
        demand(
          state.lastSequence >= lastSequence,
          `${name} went back from ${lastSequence} to ${state.lastSequence}`,
        );
      // A mirror gives up no sequences, so only the log can tell of a loss that its origin cannot make good.
      const isLogged =
        config!.mirror !== undefined &&
        !bears &&
        this.complaints.some((line) => line.includes(`> ${name}'`) || line.includes("store is an old copy"));
      for (const [sequence, digest] of before.digests) {
        const found = digests.get(sequence);
        demand((found ?? digest) === digest, `${name} serves ${found} as ${sequence}, which was ${digest}`);
        if (found !== undefined || !keepsAll(config!)) continue;
        const isReported = lost.some(([first, last]) => first <= sequence && sequence <= last);
        demand(isReported || isLogged, `${name} has lost ${sequence} without a word`);
        isWhole = false;
      }
    }
    return isWhole;
  }

  /** Each stream answers a publish, and if it stores it, then above every sequence that it had used. */
  async checkGoesOn(): Promise<void> {
    const { cluster } = this;
    for (const [{ account, name, config }, { state }] of this.before) {
      const subject = config!.subjects?.[0]?.replaceAll(/[*>]/g, "x");
      if (subject === undefined) continue;
      const message = outgoing(subject, config!.allow_msg_counter === true ? { "Nats-Incr": "1" } : {});
      await cluster.until(async () => {
        const reply = await cluster.anyCaller(account).ask<PublishReply>(message);
        if (isInDoubt(reply)) return `${name} answers no publish`;
        demand(
          reply!.error !== undefined || reply!.seq > state.lastSequence,
          `${name} used ${reply!.seq} again`,
        );
        return undefined;
      });
    }
  }
}

/** A read that meets damage finds nothing, and the stream then removes what is lost. */
async function read(cluster: Cluster, stream: Group): Promise<Contents> {
  let contents: Contents | undefined;
  await cluster.until(async () => {
    contents = await contentsOf(cluster.leaderOf(stream)?.served(stream)).catch((error: unknown) => {
      // The replica is loaded again, and is then read anew.
      if (!(error instanceof IndexReadError && error.isDamage)) throw error;
      return undefined;
    });
    if (contents === undefined) return `${stream.name} is not served`;
    const { digests, state } = contents;
    return digests.size === state.messages
      ? undefined
      : `${stream.name} counts messages that it does not serve`;
  });
  return contents!;
}

/** Whether only a client can remove a message from it. */
function keepsAll(config: StreamConfig): boolean {
  const { retention, max_msgs, max_bytes, max_msgs_per_subject, max_age } = config;
  const hasLimit = Math.max(max_msgs, max_bytes, max_msgs_per_subject, Number(max_age)) > 0;
  return retention === "limits" && !hasLimit && !config.allow_msg_ttl && !config.allow_msg_schedules;
}
