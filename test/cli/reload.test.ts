// What nats-server takes in a reload must be taken here, or a user removed in the same edit could still log in.
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { jetstreamClient, spawnWithConfig, temporaryFolder, testClient, until } from "../support/server.js";

const RELOADED = "Reloaded server configuration";
const users = (...names: string[]) =>
  `authorization { users: [${names.map((name) => `{ user: ${name}, password: secret }`).join(", ")}] }`;
const as = (user: string) => ({ user, pass: "secret" });
const cluster = (settings: string) => `cluster { listen: "127.0.0.1:-1", ${settings} }`;
const mqtt = (settings: string) => `jetstream {}, mqtt { listen: "127.0.0.1:-1", ${settings} }`;

describe.skipIf(process.platform === "win32")("a reload", () => {
  test.each([
    ["server_tags: [a]", "server_tags: [b]"],
    ["", "client_advertise: example.com"],
    ["pid_file: one", "pid_file: two, ports_file_dir: '.'"],
    ["jetstream {}", "jetstream { limits { max_ack_pending: 5, max_ha_assets: 3 } }"],
    ["jetstream { store_dir: a }", ""],
    ["", "jetstream { store_dir: a, max_file_store: 1GB }"],
    [cluster("name: a"), cluster("name: b, advertise: 'example.com:1', no_advertise: true")],
    [cluster("name: a"), cluster("name: a, authorization { user: u, password: p, timeout: 8 }, ping_max: 9")],
    [mqtt(""), mqtt("ack_wait: 5s, max_ack_pending: 7, stream_replicas: 1")],
  ])("from `%s` to `%s` removes a user too", async (before, after) => {
    const server = await spawnWithConfig(`${users("stays", "goes")}\n${before}`);
    const [stays, goes] = [await testClient(server, as("stays")), await testClient(server, as("goes"))];
    expect(await server.reload(`${users("stays")}\n${after}`)).toContain(RELOADED);
    await goes.closed();
    await expect(testClient(server, as("goes"))).rejects.toThrow(/authorization/i);
    await stays.flush();
    expect(await server.stop()).toBe(0);
  });

  test("moves the pid and ports files", async () => {
    const [first, second] = [temporaryFolder(), temporaryFolder()];
    const server = await spawnWithConfig(`pid_file: one, ports_file_dir: '${first}'`);
    await server.reload(`pid_file: two, ports_file_dir: '${second}'`);
    expect(existsSync(join(server.cwd, "one"))).toBe(false);
    expect(readFileSync(join(server.cwd, "two"), "utf8")).toBe(String(server.child.pid));
    expect([readdirSync(first).length, readdirSync(second).length]).toEqual([0, 2]);
    await server.stop();
    expect(readdirSync(second)).toEqual([]);
  });

  test("puts new JetStream limits in force", async () => {
    const server = await spawnWithConfig("jetstream {}");
    const { jsm } = await jetstreamClient(server);
    await jsm.streams.add({ name: "S" });
    await server.reload("jetstream { limits { max_ack_pending: 5 } }");
    const { config } = await jsm.consumers.add("S", { durable_name: "C", ack_policy: "explicit" });
    expect(config.max_ack_pending).toBe(5);
  });

  test("tells clients where the server is advertised", async () => {
    const server = await spawnWithConfig(cluster("name: a"));
    await server.reload(`${cluster("name: b")}, client_advertise: "example.com:1234"`);
    expect((await testClient(server)).info).toMatchObject({
      cluster: "b",
      connect_urls: ["example.com:1234"],
    });
  });

  test("switches JetStream off and on, and keeps its clients and its data", async () => {
    const on = "jetstream { store_dir: data }";
    const server = await spawnWithConfig(on);
    const { js, jsm } = await jetstreamClient(server);
    await jsm.streams.add({ name: "S", subjects: ["s"] });
    await js.publish("s");

    await server.reload("jetstream: disabled");
    await expect(js.publish("s")).rejects.toThrow(/not enabled|no responders/i);
    await expect(jsm.streams.info("S")).rejects.toThrow(/not enabled/i);
    expect((await testClient(server)).info?.jetstream).toBeUndefined();

    await server.reload(on);
    expect(await js.publish("s")).toMatchObject({ seq: 2 });
    expect(await server.reload("jetstream { store_dir: other }")).toContain("store_dir cannot change");
  });

  test("changes nothing if JetStream cannot start", async () => {
    const taken = `jetstream { store_dir: '${temporaryFolder()}' }`;
    const [holder, server] = [await spawnWithConfig(taken), await spawnWithConfig("max_payload: 1000")];
    expect(await server.reload(taken)).toMatch(/Failed to reload.*in use by another/);
    expect((await testClient(server)).info?.max_payload).toBe(1000);
    await holder.stop();
    expect(await server.reload(taken)).toContain(RELOADED);
    await (await jetstreamClient(server)).jsm.streams.add({ name: "S" });
  });

  test("takes a member of a cluster out of JetStream and back, while its clients use the others", async () => {
    const config = (name: string, routes: string, jetstream = "enabled") =>
      `server_name: ${name}, jetstream: ${jetstream}, http: "127.0.0.1:-1"\n${cluster(`name: c, size: 3, routes: [${routes}]`)}`;
    const seed = await spawnWithConfig(config("n1", ""));
    const route = `"nats://${/route connections on (\S+)/.exec(seed.output.stderr)![1]}"`;
    const [node] = await Promise.all(["n2", "n3"].map((name) => spawnWithConfig(config(name, route))));
    const { js, jsm } = await jetstreamClient(node!);
    await until(() => jsm.streams.add({ name: "S", subjects: ["s"], num_replicas: 3 }));
    const publish = (msgID: string) => until(() => js.publish("s", "", { msgID }));
    const replicas = async () => (await jsm.streams.info("S")).cluster!.replicas!;

    expect(await node!.reload(config("n2", route, "disabled"))).toContain(RELOADED);
    expect(await publish("1")).toMatchObject({ seq: 1 });
    await until(async () => (await replicas()).some(({ name, offline }) => name === "n2" && offline));

    expect(await node!.reload(config("n2", route))).toContain(RELOADED);
    await until(async () => (await fetch(`${node!.monitorUrl}/healthz`)).ok);
    await seed.stop("SIGKILL");
    expect(await publish("2")).toMatchObject({ seq: 2 });
  });
});
