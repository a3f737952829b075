import { readdirSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test, vi } from "vitest";
import { check } from "../../../src/cli/offline/check.js";
import { testCluster } from "../../support/cluster.js";
import { until } from "../../support/server.js";
import { clientOf, eventually } from "./harness.js";

function filesHolding({ storeDir }: { storeDir: string }, text: string) {
  return readdirSync(storeDir, { recursive: true, encoding: "utf8" })
    .map((name) => join(storeDir, name))
    .filter(
      (path) => statSync(path, { throwIfNoEntry: false })?.isFile() && readFileSync(path).includes(text),
    );
}

async function checked({ storeDir }: { storeDir: string }) {
  const write = vi.spyOn(process.stdout, "write").mockReturnValue(true);
  const code = await check([storeDir, "--json"]);
  const report = JSON.parse(String(write.mock.calls[0][0]));
  write.mockRestore();
  return { code, ...report };
}

test("a replicated stream is erased from, backed up and restored through a follower, and its stores check", async () => {
  const cluster = await testCluster();
  const first = await clientOf(cluster.nodes[0]);
  await first.create();
  const t = await clientOf(cluster.except((await first.settled()).leader)[0]);
  for (const value of ["<kept>", "<secret>", "<last>"]) await t.publish(value);
  await t.jsm.consumers.add("S", { durable_name: "C", ack_policy: "explicit" });

  await t.settled();
  expect(await t.api("STREAM.MSG.DELETE.S", { seq: 2 })).toMatchObject({ success: true });
  await eventually(() => cluster.nodes.flatMap((node) => filesHolding(node, "<secret>"))).toEqual([]);

  const chunks = t.listen();
  t.nc.subscribe(chunks.subject, { callback: (_error, chunk) => void chunk.respond() });
  const { config, state } = await t.api("STREAM.SNAPSHOT.S", { deliver_subject: chunks.subject });
  await eventually(() => chunks.messages.at(-1)?.headers?.code).toBe(204);
  await t.jsm.streams.delete("S");
  const { deliver_subject } = await t.api("STREAM.RESTORE.S", { config, state });
  const answers = [];
  for (const { data } of chunks.messages)
    answers.push(await t.nc.request(deliver_subject, data, { timeout: 20_000 }));
  expect(answers.at(-1).json()).toMatchObject({ state: { messages: 2, last_seq: 3, consumer_count: 1 } });

  const member = cluster.except((await t.settled()).leader)[0];
  await member.stop();
  expect(await checked(member)).toMatchObject({
    code: 0,
    member: member.name,
    streams: [{ name: "S", state: { messages: 2, lastSequence: 3, consumers: 1 } }],
  });
  const segment = filesHolding(member, "<kept>").find((path) => path.endsWith(".segment"));
  writeFileSync(segment, readFileSync(segment, "latin1").replace("<kept>", "<kelt>"), "latin1");
  expect(await checked(member)).toMatchObject({ code: 3, findings: [{ file: segment }] });
});

test("an async stream moves to another node with its messages, and leaves no gap", async () => {
  const cluster = await testCluster();
  const t = await clientOf(cluster.nodes[0]);
  await t.create({ num_replicas: 1, persist_mode: "async" });
  const { leader } = await t.settled(1);
  await t.publish(1);
  expect(await t.api("STREAM.PEER.REMOVE.S", { peer: leader })).toMatchObject({ success: true });
  await t.publish(2);
  await until(async () => (await t.settled(1)).leader !== leader);
  expect(await t.publish(3)).toMatchObject({ seq: 3 });
  expect((await t.jsm.streams.info("S")).state).toMatchObject({ messages: 3, last_seq: 3 });
});
