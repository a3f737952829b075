import { existsSync } from "node:fs";
import { afterEach, expect, test, vi } from "vitest";
import { NodeFile } from "../../src/platform/node/file.js";
import { serverAndClient, temporaryFolder, testServer } from "../support/server.js";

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
