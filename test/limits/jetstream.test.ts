import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { headers, type NatsConnection } from "@nats-io/transport-node";
import { expect, test } from "vitest";
import { readConfigFile } from "../../src/config/config-file.js";
import { guardedServer } from "../auth/harness.js";
import { testCluster } from "../support/cluster.js";
import { temporaryFolder, testClient, until } from "../support/server.js";

const SECOND = 1e9;

function apiOf(nc: NatsConnection) {
  const api = async (subject: string, body: object | string) => {
    const payload = typeof body === "string" ? body : JSON.stringify(body);
    return (await nc.request(`$JS.API.${subject}`, payload, { timeout: 30_000 })).json();
  };
  return {
    nc,
    api,
    stream: (name: string, config = {}, verb = "CREATE") =>
      api(`STREAM.${verb}.${name}`, { name, ...config }),
    consumer: (name: string, config = {}) =>
      api(`CONSUMER.CREATE.S.${name}`, {
        stream_name: "S",
        config: { name, ack_policy: "explicit", ...config },
      }),
  };
}

const limited = async (limits: string) =>
  apiOf(await testClient(await guardedServer(`jetstream { limits { ${limits} } }`)));

test("the server's limits are the defaults of streams and consumers, which cannot ask for more", async () => {
  const { stream, consumer } = await limited(
    'max_ack_pending: 10, max_request_batch: 5, duplicate_window: "1m"',
  );
  expect((await stream("S")).config.duplicate_window).toBe(60 * SECOND);
  expect((await stream("S", { duplicate_window: 61 * SECOND }, "UPDATE")).error).toMatchObject({
    err_code: 10052,
    description: "duplicates window can not be larger then server limit of 1m0s",
  });
  expect((await consumer("A")).config).toMatchObject({ max_ack_pending: 10, max_batch: 5 });
  expect((await consumer("B", { max_ack_pending: 11 })).error.err_code).toBe(10121);
  expect((await consumer("B", { max_batch: 6 })).error.err_code).toBe(10125);
  expect((await consumer("B", { deliver_subject: "d" })).config.max_batch).toBeUndefined();
});

async function batching(limits: string) {
  const { nc, stream } = await limited(`batch { ${limits} }`);
  for (const name of ["S", "T"]) await stream(name, { allow_atomic: true });
  const add = async (subject: string, id: string, place: number) => {
    const fields = headers();
    fields.set("Nats-Batch-Id", id);
    fields.set("Nats-Batch-Sequence", `${place}`);
    const reply = await nc.request(subject, "", { headers: fields, timeout: 30_000 });
    return reply.data.length === 0 ? "held" : reply.json().error.description;
  };
  return { nc, add };
}

test("batches are held to the server's limits on their number and size", async () => {
  const { add } = await batching(
    'max_inflight_per_stream: 2, max_inflight_total: 3, max_msgs: 1, timeout: "1h"',
  );
  const tooMany = expect.stringMatching(/too many/);
  expect([await add("S", "a", 1), await add("S", "b", 1), await add("S", "c", 1)]).toEqual([
    "held",
    "held",
    tooMany,
  ]);
  expect([await add("T", "d", 1), await add("T", "e", 1)]).toEqual(["held", tooMany]);
  expect(await add("S", "a", 2)).toMatch(/too large: 1$/);
});

test("a batch is abandoned after the server's timeout", async () => {
  const { nc, add } = await batching('timeout: "1ms"');
  const reasons: string[] = [];
  nc.subscribe("$JS.EVENT.ADVISORY.STREAM.BATCH_ABANDONED.S", {
    callback: (_, message) => void reasons.push(message.json().reason),
  });
  await add("S", "a", 1);
  await until(() => reasons.length > 0, 9000);
  expect(reasons).toEqual(["timeout"]);
});

test("max_ha_assets bounds each server's replicated streams, and no others", async () => {
  const path = join(temporaryFolder(), "server.conf");
  writeFileSync(path, "jetstream { limits { max_ha_assets: 2 } }");
  const { jetstreamLimits } = readConfigFile(path, {}).options;
  const { nodes } = await testCluster(3, () => ({ jetstreamLimits }));
  const { stream } = apiOf(await testClient(nodes[0]!));
  for (const name of ["A", "B", "C"]) expect((await stream(name, { num_replicas: 2 })).error).toBeUndefined();
  expect((await stream("D", { num_replicas: 2 })).error).toMatchObject({ err_code: 10005 });
  expect((await stream("D")).error).toBeUndefined();
  expect((await stream("D", { num_replicas: 3 }, "UPDATE")).error.description).toMatch(/max_ha_assets of 2/);
});

test("a request that nests too deep is refused, and brackets in its text do not count", async () => {
  const { api, stream } = await limited("");
  const { error } = await api("STREAM.CREATE.S", `{"name":"S","placement":${"[".repeat(500_000)}}`);
  expect(error).toMatchObject({ err_code: 10025, description: expect.stringContaining("more than 64 deep") });
  expect((await stream("S", { description: `\\"${"[{".repeat(100)}` })).error).toBeUndefined();
});

test("a stream or a consumer keeps no subject of more than 2,048 tokens", async () => {
  const { api, stream, consumer } = await limited("");
  const deep = (tokens: number) => `a${".*".repeat(tokens - 1)}`;
  expect((await stream("S", { subjects: [deep(2049)] })).error.err_code).toBe(10052);
  expect((await stream("S", { subjects: [deep(2048)] })).error).toBeUndefined();
  expect((await consumer("C", { filter_subject: deep(2049) })).error).toBeDefined();
  expect((await consumer("C", { filter_subject: deep(2048) })).error).toBeUndefined();
  expect(await api("STREAM.NAMES", { subject: deep(100_000) })).toMatchObject({ total: 0 });
});
