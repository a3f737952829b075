// Clients use one publishing feature while servers lose power and links break.
import { GLOBAL_ACCOUNT_NAME } from "../../../src/config/access.js";
import type { StoredMessage } from "../../../src/store/segments/stored-message.js";
import { fieldsOf, type Stored } from "../client/visitor.js";
import { messagesOf } from "../cluster/checks.js";
import type { Site } from "../site.js";
import type { Workload } from "./workloads.js";

const STREAM = { account: GLOBAL_ACCOUNT_NAME, name: "S" };
const WORKERS = 3;
/** Longer than any TTL or delay that is meant to have passed. */
const SETTLING_MS = 15_000;

export async function simulatePublishing(site: Site, workload: Workload): Promise<void> {
  await site.start();
  await site.visitor().create("S", { num_replicas: site.size, ...workload.config });
  const checks = await site.underFaults(() =>
    Promise.all(
      Array.from({ length: WORKERS }, (_, worker) =>
        workload.run(site.visitor({ provokes: true }), "S", worker),
      ),
    ),
  );
  await site.world.sleep(SETTLING_MS);
  await site.until(async () => {
    const stored = (await messagesOf(site.leaderOf(STREAM)?.served(STREAM)))?.map(decode);
    if (stored === undefined) return "the stream is not served";
    for (const check of checks) check(stored, site.trace.reached.has("fault: clock jump"));
    return undefined;
  });
}

function decode(message: StoredMessage): Omit<Stored, "time"> {
  const { sequence, subject, seconds, nanoseconds, bytes, start, end, headerBytes } = message;
  return {
    sequence,
    subject,
    timeMs: seconds * 1000 + Math.floor(nanoseconds / 1e6),
    headers: fieldsOf(bytes.toString("utf8", start, start + headerBytes)),
    payload: bytes.toString("utf8", start + headerBytes, end),
  };
}
