import { Kvm } from "@nats-io/kv";
import { Objm } from "@nats-io/obj";
import { describe, expect, test } from "vitest";
import {
  jetstreamClient,
  serverAndClient,
  spawnServer,
  temporaryFolder,
  testServer,
  until,
} from "../support/server.js";

async function collect<T>(items: Promise<AsyncIterable<T>>) {
  const all = [];
  for await (const item of await items) all.push(item);
  return all;
}

describe("a key-value bucket", () => {
  const bucket = async (options = {}) => new Kvm((await serverAndClient()).js).create("settings", options);

  test("keeps as much history as it was told to", async () => {
    const kv = await bucket({ history: 2 });
    for (const value of ["a", "b", "c"]) await kv.put("key", value);
    expect((await kv.get("key"))?.string()).toBe("c");
    expect((await kv.get("key", { revision: 2 }))?.string()).toBe("b");
    expect((await collect(kv.history({ key: "key" }))).map((entry) => entry.string())).toEqual(["b", "c"]);
    expect(await kv.get("missing")).toBeNull();
  });

  test("lets one of several writers create or update a key", async () => {
    const kv = await bucket();
    const winners = async (write: () => Promise<number>) =>
      (await Promise.allSettled([write(), write(), write()])).filter(({ status }) => status === "fulfilled");
    expect(await winners(() => kv.create("lock", "mine"))).toHaveLength(1);
    expect(await winners(() => kv.update("lock", "still mine", 1))).toHaveLength(1);
  });

  test("lists only the keys that are neither deleted nor purged", async () => {
    const kv = await bucket({ history: 5 });
    for (const key of ["kept", "deleted", "purged", "purged"]) await kv.put(key, "value");
    await kv.delete("deleted");
    await kv.purge("purged");
    expect(await collect(kv.keys())).toEqual(["kept"]);
    expect((await collect(kv.history({ key: "purged" }))).map((entry) => entry.operation)).toEqual(["PURGE"]);
  });

  test("shows a watcher the current values and then each change", async () => {
    const kv = await bucket({ history: 5 });
    for (const value of ["old", "current"]) await kv.put("a", value);
    const watch = await kv.watch();
    const seen: string[] = [];
    const watching = (async () => {
      for await (const entry of watch) seen.push(`${entry.key}=${entry.string()}`);
    })();
    await kv.put("b", "new");
    await until(() => seen.length >= 2);
    watch.stop();
    await watching;
    expect(seen).toEqual(["a=current", "b=new"]);
  });
});

describe("an object store", () => {
  const store = async () => new Objm((await serverAndClient()).js).create("files");

  test("returns an object of many chunks, and frees them when it is replaced or deleted", async () => {
    const objects = await store();
    const content = Buffer.alloc(3_000_000, "0123456789abcdefg");
    await objects.putBlob({ name: "big" }, content);
    expect(content.equals((await objects.getBlob("big")) ?? Buffer.alloc(0))).toBe(true);
    await objects.putBlob({ name: "big" }, Buffer.from("small"));
    expect((await objects.status()).size).toBeLessThan(2000);
    await objects.putBlob({ name: "other" }, Buffer.from("x"));
    await objects.delete("big");
    expect((await objects.list()).map((info) => info.name)).toEqual(["other"]);
  });

  test("can be read but not written once it is sealed", async () => {
    const objects = await store();
    await objects.putBlob({ name: "a" }, Buffer.from("x"));
    expect((await objects.seal()).sealed).toBe(true);
    await expect(objects.putBlob({ name: "b" }, Buffer.from("y"))).rejects.toThrow(/sealed/);
    expect(await objects.getBlob("a")).toHaveLength(1);
  });
});

describe("after a restart", () => {
  test("a watcher goes on from where it was, though the server was killed", async () => {
    const store = ["-sd", temporaryFolder()];
    const server = await spawnServer(store);
    const { nc, js } = await jetstreamClient(server, {
      reconnect: true,
      reconnectTimeWait: 50,
      maxReconnectAttempts: -1,
    });
    const kv = await new Kvm(js).create("settings", { history: 5 });
    const watcher = (await kv.watch())[Symbol.asyncIterator]();
    await kv.put("key", "before");
    expect((await watcher.next()).value.string()).toBe("before");

    await server.stop("SIGKILL");
    await spawnServer([...store, "-p", String(server.port)]);
    await until(() => nc.flush().then(() => true));
    expect((await kv.status()).streamInfo.state.consumer_count).toBe(1);
    await kv.put("key", "after");
    expect((await watcher.next()).value.string()).toBe("after");
  });

  test("an ordered consumer is not made anew if it was deleted or kept in memory", async () => {
    const storeDir = temporaryFolder();
    const { server, jsm } = await serverAndClient({ storeDir });
    await jsm.streams.add({ name: "S" });
    for (const name of ["kept", "deleted", "memory"]) {
      await jsm.consumers.add("S", {
        name,
        mem_storage: name === "memory",
        deliver_subject: name,
        ack_policy: "none",
        flow_control: true,
        idle_heartbeat: 30e9,
        inactive_threshold: 300e9,
        max_deliver: 1,
        num_replicas: 1,
      });
    }
    await jsm.consumers.delete("S", "deleted");
    await server.close();

    const restarted = await jetstreamClient(await testServer({ storeDir }));
    const consumers = await restarted.jsm.consumers.list("S").next();
    expect(consumers.map(({ name }) => name)).toEqual(["kept"]);
  });
});
