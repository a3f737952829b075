// Purges, roll-ups and lowered limits that take many slices, while one client publishes and another looks on.
import { type Fields, outgoing, type Visitor } from "./client/visitor.js";
import { ErrorCode } from "./model/answers.js";
import type { Site } from "./site.js";
import { demand } from "./violation.js";

const ROUNDS = 4;
const HISTORY = 40;
const DAY_NS = 86_400e9;

export async function simulateRemovals(site: Site): Promise<void> {
  const { random } = site.world;
  await site.start();
  const [calm, provoking] = [site.visitor(), site.visitor({ provokes: true, waitMs: 10_000 })];
  const config = { num_replicas: site.size, allow_rollup_hdrs: true, duplicate_window: DAY_NS };
  const update = (settings: object): Promise<unknown> =>
    provoking.api("STREAM.UPDATE.S", { name: "S", subjects: ["S.>"], ...config, ...settings });
  await calm.create("S", config);
  await site.reserve("S");

  const expected: number[] = [];
  let idCount = 0;
  const publish = async (visitor: Visitor, subject: string, fields = {}): Promise<number> =>
    (await visitor.insist(outgoing(subject, { "Nats-Msg-Id": `${++idCount}`, ...fields }))).seq!;

  for (let round = 1; round <= ROUNDS; round++) {
    const subject = `S.old.${round}`;
    const watcher = { durable_name: `C${round}`, ack_policy: "explicit", filter_subject: subject };
    await calm.api(`CONSUMER.CREATE.S.C${round}`, { stream_name: "S", config: watcher });
    const history = await Promise.all(Array.from({ length: HISTORY }, () => publish(calm, subject)));
    let last = Math.max(...history);
    const remove = random.pick<() => Promise<unknown>>([
      () => provoking.api("STREAM.PURGE.S", { filter: random.pick([subject, `S.*.${round}`]), keep: 1 }),
      async () => (last = await publish(provoking, subject, { "Nats-Rollup": "sub" })),
      () => update({ max_msgs_per_subject: 1 }),
    ]);

    let isRemoved = false;
    const watch = async (visitor: Visitor): Promise<void> => {
      for (let count = HISTORY; count > 1; await site.sleep(random.spread(1, 500))) {
        count = (await visitor.api(`CONSUMER.INFO.S.C${round}`)).num_pending!;
        demand(count === 1 || count === HISTORY, `${subject} was seen with ${count} messages`);
      }
      isRemoved = true;
    };
    const publishMeanwhile = async (visitor: Visitor): Promise<void> => {
      for (let count = 0; count < 10 && !isRemoved; count++) {
        const fields: Fields = random.chance(0.2) ? { "Nats-Expected-Last-Subject-Sequence": "0" } : {};
        const message = outgoing(`S.new.n${++idCount}`, { "Nats-Msg-Id": `${idCount}`, ...fields });
        await visitor.insist(message);
        const { message: stored } = await calm.api("STREAM.MSG.GET.S", { last_by_subj: message.subject });
        demand(stored !== undefined, `${message.subject} was acknowledged and is not there`);
        expected.push(stored.seq);
      }
    };
    const publisher = site.visitor({ accepts: [ErrorCode.wrongLastSequence] });
    await site.underFaults(() => Promise.all([remove(), watch(site.visitor()), publishMeanwhile(publisher)]));
    expected.push(last);
    await calm.api("STREAM.UPDATE.S", { name: "S", subjects: ["S.>"], ...config });
    // An update may be answered before the stream's leader has taken it up.
    while ((await calm.api("STREAM.INFO.S")).config?.max_msgs_per_subject !== -1) await site.sleep(100);
  }

  const found = (await calm.messages("S")).map(({ sequence }) => sequence).join();
  const wanted = expected.sort((a, b) => a - b).join();
  demand(found === wanted, `the stream has ${found}, and not ${wanted}`);
}
