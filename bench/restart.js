import { setTimeout as sleep } from "node:timers/promises";
import { managing } from "./api.js";
import { fill, namesOf } from "./load.js";
import { MIB, printHeading, printRow, whole } from "./report.js";
import { withServer } from "./servers.js";

const SETTLE_MS = 2000;
const SERVING_MS_MAX = 600_000;

/** Kills a server that has just taken a large stream, and times it until the last message can be read by subject. */
export async function measureRestart(servers, { messages, subjects: subjectCount, dir }) {
  const subjects = namesOf("device.", Math.min(messages, subjectCount));
  console.log(`\nA kill, with ${whole(messages)} messages on ${whole(subjects.length)} subjects`);
  printHeading("", ["serving in, s", "processor, s", "memory, MiB", "peak, MiB"]);
  for (const server of servers) {
    await withServer(server, dir, async (node) => {
      await managing(node.port, ({ streams }) => streams.add({ name: "devices", subjects: ["device.*"] }));
      await fill(node.port, subjects, { count: messages });
      await node.kill();

      const startedMs = performance.now();
      await node.start();
      await node.untilServing();
      await managing(node.port, ({ streams }) => untilWhole(streams, messages, subjects));
      const times = [performance.now() - startedMs, await node.cpuMs()].map((ms) => (ms / 1000).toFixed(2));
      await sleep(SETTLE_MS);
      const { residentBytes, peakBytes } = await node.memory();
      printRow(server.label, [...times, whole(residentBytes / MIB), whole(peakBytes / MIB)]);
    });
  }
}

async function untilWhole(streams, count, subjects) {
  const query = { last_by_subj: subjects[(count - 1) % subjects.length] };
  const deadlineMs = performance.now() + SERVING_MS_MAX;
  let last;
  while (!last && performance.now() < deadlineMs)
    last = await streams.getMessage("devices", query).catch(() => sleep(10));
  const { state } = await streams.info("devices");
  if (last?.seq !== count || state.messages !== count || state.num_subjects !== subjects.length)
    throw new Error(`The stream came back as ${JSON.stringify(state)}`);
}
