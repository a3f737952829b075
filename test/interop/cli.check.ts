import { randomBytes } from "node:crypto";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { temporaryFolder, until } from "../support/server.js";
import { DEPLOYMENTS, run } from "./harness.js";

/** The nats command, in a folder of its own and without its user's settings. No argument has a space. */
function commandFor(url: string, replicas: number) {
  const folder = temporaryFolder();
  const options = { cwd: folder, env: { XDG_CONFIG_HOME: folder, XDG_DATA_HOME: folder } };
  const common = ["--no-context", `--server=${url}`, "--timeout=30s"];
  const text = async (line: string) => (await run("nats", [...common, ...line.split(" ")], options)).stdout;
  const json = async (line: string) => JSON.parse(await text(`${line} --json`));
  const state = async (stream: string) => (await json(`stream info ${stream}`)).state;
  return { folder, replicas, text, json, state };
}

type Command = ReturnType<typeof commandFor>;

async function streams({ text, json, state, replicas }: Command) {
  await text(`stream add ORDERS --subjects=orders.* --replicas=${replicas} --defaults`);
  await text("publish --jetstream orders.new order-{{Count}} --count=5");
  await text("publish --jetstream orders.paid paid");
  expect(await json("stream ls --names")).toContain("ORDERS");
  expect(await json("stream subjects ORDERS")).toEqual({ "orders.new": 5, "orders.paid": 1 });
  expect(atob((await json("stream get ORDERS 2")).data)).toBe("order-2");

  await text("stream rmm ORDERS 2 --force");
  await expect(text("stream get ORDERS 2")).rejects.toThrow("10037");
  await text("stream edit ORDERS --max-msgs=3 --force");
  expect(await state("ORDERS")).toMatchObject({ messages: 3, first_seq: 4, last_seq: 6 });
  await text("stream purge ORDERS --subject=orders.new --force");
  expect(await state("ORDERS")).toMatchObject({ messages: 1, first_seq: 6 });
  await text("stream rm ORDERS --force");
  await expect(text("stream info ORDERS")).rejects.toThrow("ORDERS");
}

async function consumersAndBackups({ text, json, state, replicas }: Command) {
  await text(`stream add JOBS --subjects=jobs --replicas=${replicas} --defaults`);
  await text("publish --jetstream jobs job-{{Count}} --count=4");
  await text("consumer add JOBS worker --pull --deliver=all --ack=explicit --defaults");
  expect(await text("consumer next JOBS worker --count=2 --raw")).toBe("job-1\njob-2\n");
  await until(async () => (await json("consumer info JOBS worker")).ack_floor.stream_seq === 2);
  expect(await json("consumer ls JOBS")).toEqual(["worker"]);

  const before = await state("JOBS");
  await text("stream backup JOBS saved --no-progress");
  await text("stream rm JOBS --force");
  await text("stream restore saved --no-progress");
  expect(await state("JOBS")).toEqual(before);
  expect(await text("consumer next JOBS worker --raw")).toBe("job-3\n");

  await text("consumer pause JOBS worker 1h --force");
  expect(await json("consumer info JOBS worker")).toMatchObject({ paused: true, num_pending: 1 });
  await text("consumer rm JOBS worker --force");
  expect((await state("JOBS")).consumer_count).toBe(0);
}

async function keysAndValues({ text, replicas }: Command) {
  await text(`kv add settings --history=5 --replicas=${replicas}`);
  await text("kv create settings colour red");
  await expect(text("kv create settings colour green")).rejects.toThrow("wrong last sequence: 1");
  await text("kv update settings colour blue 1");
  await until(async () => (await text("kv get settings colour --raw")) === "blue");
  expect(await text("kv history settings colour")).toMatch(/red[^]*blue/);
  await text("kv put settings size large");
  await text("kv del settings colour --force");
  expect(await text("kv ls settings")).toBe("size\n");
}

async function objects({ text, folder, replicas }: Command) {
  const content = randomBytes(1_500_000);
  writeFileSync(join(folder, "original"), content);
  await text(`object add files --replicas=${replicas}`);
  await text("object put files original --name=report --no-progress");
  await until(() => text("object get files report --output=copy --no-progress --force"));
  expect(readFileSync(join(folder, "copy")).equals(content)).toBe(true);
  expect(await text("object ls files --names")).toBe("report\n");
  await text("object del files report --force");
  expect(await text("object ls files --names")).not.toContain("report");
}

async function benchmarks({ text, json, state, replicas }: Command) {
  const stored = `--no-progress --replicas=${replicas} --maxbytes=16MB`;
  expect(await text("bench pub plain --msgs=10000 --no-progress")).toContain("msgs/sec");
  await text(`bench js pub async timed --create --msgs=2000 --clients=2 ${stored}`);
  await text(`bench js pub sync timed --msgs=50 ${stored}`);
  expect((await state("benchstream")).messages).toBe(2050);

  await text("consumer add benchstream timer --pull --deliver=all --ack=explicit --defaults");
  await text("bench js consume --consumer=timer --msgs=2050 --no-progress");
  await until(async () => (await json("consumer info benchstream timer")).ack_floor.stream_seq === 2050);
  expect(await text("bench js ordered --msgs=2050 --no-progress")).toContain("msgs/sec");
  await text(`bench kv put --msgs=50 ${stored}`);
  expect((await state("KV_benchbucket")).messages).toBe(50);
}

test.for(DEPLOYMENTS)("the nats command works with $name", async ({ start, replicas }) => {
  const command = commandFor(await start(), replicas);
  const uses = [streams, consumersAndBackups, keysAndValues, objects, benchmarks];
  const outcomes = await Promise.allSettled(uses.map((use) => use(command)));
  const failures = outcomes.flatMap((outcome) => (outcome.status === "rejected" ? [outcome.reason] : []));
  if (failures.length > 0) throw failures;
});
