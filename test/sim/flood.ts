// Publishers that never wait send more than the budget holds, past a subscriber that never reads and a slow disk.
// The servers may hold them back, refuse them or drop them, but stay within the budget and keep what they acknowledge.
import { GLOBAL_ACCOUNT_NAME } from "../../src/config/access.js";
import { parse, type PublishReply, statusOf } from "./client/jetstream.js";
import { outgoing } from "./client/visitor.js";
import type { Site } from "./site.js";
import { demand } from "./violation.js";

const KIB = 1024;
const STREAM = { account: GLOBAL_ACCOUNT_NAME, name: "S" };
const PUBLISHERS = 3;
/** How many times the budget they send. */
const EXCESS = 2.5;
const ANSWERS_MS = 20_000;
const BLOCK_BYTES = 32 * KIB;

export async function simulateFlood(site: Site): Promise<void> {
  const { world } = site;
  const { random } = world;
  const budgetBytes = Math.round(random.spread(1536 * KIB, 2560 * KIB));
  site.budgetBytes = budgetBytes;
  // With the usual shrunken files, a run would spend its time on thousands of them.
  site.tuning = {
    journalFileBytes: 16 * BLOCK_BYTES,
    checkpointJournalBytes: 16 * BLOCK_BYTES,
    marginBytes: 64 * BLOCK_BYTES,
    blockBytes: BLOCK_BYTES,
    unwrittenBytes: 4 * BLOCK_BYTES,
    segmentBytes: 32 * BLOCK_BYTES,
    transferPageBytes: 2 * BLOCK_BYTES,
    transferWindowBytes: 6 * BLOCK_BYTES,
  };
  await site.start();
  const visitor = site.visitor();
  await visitor.create(STREAM.name, { num_replicas: site.size });
  const deaf = await site.connect();
  deaf.subscribe("S.>", () => {});
  await site.within(deaf.flush());
  deaf.stopReading();
  const { disk } = random.pick(site.nodes).host.machine;
  const usualLatencyMs = disk.latencyMs;
  disk.latencyMs = { min: 5, max: 100 };

  const acknowledged = new Map<number, string>();
  const publish = async (publisher: number): Promise<void> => {
    const client = await site.connect();
    const answers: Promise<void>[] = [];
    const bytes = Math.round(random.spread(4 * KIB, 64 * KIB));
    while (answers.length * bytes * PUBLISHERS < EXCESS * budgetBytes) {
      const label = `${publisher}.${answers.length};`;
      const answering = client.request({ subject: "S.a", payload: Buffer.alloc(bytes, label) });
      const note = async (): Promise<void> => {
        const answer = await answering;
        if (answer === undefined || statusOf(answer) !== undefined) return;
        const { error, seq } = parse<PublishReply>(answer);
        if (error !== undefined) return site.trace.note(() => `${label} is refused: ${error.description}`);
        demand(!acknowledged.has(seq), `sequence ${seq} was given out twice`);
        acknowledged.set(seq, label);
        site.provoke();
      };
      answers.push(note());
    }
    await site.within(Promise.all(answers), ANSWERS_MS);
    client.close();
  };
  const publishAll = async (): Promise<void> => {
    await Promise.all(Array.from({ length: PUBLISHERS }, (_, at) => publish(at)));
    disk.latencyMs = usualLatencyMs;
  };
  await Promise.all([site.strike(), publishAll()]);
  deaf.close();

  await visitor.insist(outgoing("S.after"));
  for (const [seq, label] of acknowledged) {
    await site.until(async () => {
      const messages = await site.leaderOf(STREAM)?.served(STREAM)?.messages.read([seq]);
      const message = messages?.[0];
      if (message === undefined) return `message ${seq}, which was acknowledged, is not served`;
      const found = message.bytes.toString("utf8", message.start, message.start + label.length);
      demand(found === label, `message ${seq} is ${found}, and was acknowledged as ${label}`);
      return undefined;
    });
  }
}
