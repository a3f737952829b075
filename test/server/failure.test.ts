import { existsSync } from "node:fs";
import { afterEach, expect, test, vi } from "vitest";
import { NodeFile } from "../../src/platform/node/disk.js";
import { testCluster } from "../support/cluster.js";
import { jetstreamClient, serverAndClient, temporaryFolder, testServer, until } from "../support/server.js";

const failure = Object.assign(new Error("the disk is gone"), { code: "EIO" });

afterEach(() => void vi.restoreAllMocks());

test("a failed sync closes the server without an acknowledgement, and frees its store", async () => {
  const storeDir = temporaryFolder();
  const { server, nc, js, jsm } = await serverAndClient({ storeDir });
  await jsm.streams.add({ name: "S", subjects: ["s"] });
  await js.publish("s", "kept");

  vi.spyOn(NodeFile.prototype, "writeThrough").mockRejectedValue(failure);
  await expect(js.publish("s", "refused")).rejects.toThrow();
  expect((await server.closed)?.message).toContain("the disk is gone");
  await nc.closed();
  await server.close();

  vi.restoreAllMocks();
  const next = await serverAndClient({ storeDir });
  expect((await next.jsm.streams.getMessage("S", { seq: 1 }))?.string()).toBe("kept");
});

test("a failed sync removes a temporary store", async () => {
  const { server, jsm } = await serverAndClient();
  vi.spyOn(NodeFile.prototype, "writeThrough").mockRejectedValue(failure);
  await expect(jsm.streams.add({ name: "S" })).rejects.toThrow();
  expect(await server.closed).toBeInstanceOf(Error);
  expect(existsSync(server.storeDir!)).toBe(false);
});

test("a failed sync during the start fails the start, and frees the store", async () => {
  const storeDir = temporaryFolder();
  vi.spyOn(NodeFile.prototype, "sync").mockRejectedValue(failure);
  await expect(testServer({ storeDir })).rejects.toThrow("the disk is gone");
  vi.restoreAllMocks();
  expect((await testServer({ storeDir })).storeDir).toBe(storeDir);
});

test("a node whose sync fails drops its links, and the others carry on", async () => {
  const cluster = await testCluster();
  const { js, jsm } = await jetstreamClient(cluster.node("n1"));
  await jsm.streams.add({ name: "S", num_replicas: 3 });
  vi.spyOn(NodeFile.prototype, "writeThrough").mockRejectedValueOnce(failure);
  await js.publish("S", "a", { msgID: "a", timeout: 1000 }).catch(() => {});

  const failed = await until(() => cluster.nodes.find(({ server }) => !server.isServing));
  expect((await failed.server.closed)?.message).toContain("the disk is gone");
  const others = cluster.except(failed.name);
  await until(() => others.every(({ server }) => server.cluster!.peers === 1));
  const survivor = await jetstreamClient(others[0]!);
  expect((await until(() => survivor.js.publish("S", "a", { msgID: "a" }))).seq).toBe(1);
});
