import { jetstream, jetstreamManager } from "@nats-io/jetstream";
import { Kvm } from "@nats-io/kv";
import { connectAsync } from "mqtt";
import { describe, expect, onTestFinished, test } from "vitest";
import { Mappings } from "../../src/routing/mappings.js";
import { until } from "../support/server.js";
import { account, collect, errorsOf, LAYOUTS, lone, optionsOf, subjectsOf } from "./support.js";

const WEIGHTED = `mappings {
  canary: [{ dest: new, weight: 20% }]
  lossy: [{ dest: lossy, weight: 50% }]
  near: [{ dest: here, weight: 100%, cluster: west }, { dest: anywhere, weight: 100% }]
}`;

test.each([
  ["canary", 0.19, "", "new"],
  ["canary", 0.2, "", "canary"],
  ["lossy", 0.49, "", "lossy"],
  ["lossy", 0.5, "", undefined],
  ["near", 0, "west", "here"],
  ["near", 0, "east", "anywhere"],
])("%s, on a roll of %d in the cluster %j, becomes %s", (subject, roll, clusterName, result) => {
  const random = { fraction: () => roll, bytes: (length: number) => Buffer.alloc(length) };
  const mappings = new Mappings(optionsOf(WEIGHTED).mappings!, { clusterName, domain: undefined, random });
  expect(mappings.apply(subject)).toBe(result);
});

describe.each(LAYOUTS)("on %s", (_, start) => {
  test("a message is mapped once, and the API answers under its domain", async () => {
    const { as, settled } = await start(
      'jetstream { domain: hub }\nmappings { "a.*": "b.$1", "b.*": "c.$1" }',
    );
    const [sender, receiver] = await Promise.all([as("", 0), as("", 1)]);
    const got = collect(receiver, "*.x");
    await settled(receiver);
    sender.publish("a.x");
    await until(() => got.length);
    expect(subjectsOf(got)).toEqual(["b.x"]);

    const js = jetstream(sender, { domain: "hub" });
    expect(sender.info).toMatchObject({ domain: "hub" });
    expect((await (await js.jetstreamManager()).getAccountInfo()).domain).toBe("hub");
    const bucket = await new Kvm(js).create("K");
    expect(await js.publish("$JS.hub.API.$KV.K.key", "value")).toMatchObject({ domain: "hub", seq: 1 });
    expect((await bucket.get("key"))?.string()).toBe("value");
    expect((await (await js.consumers.get("KV_K")).next())?.seq).toBe(1);
    await expect(sender.request("$JS.other.API.INFO")).rejects.toThrow("no responders");
  });
});

test("a domain is no way around a denial of the API", async () => {
  const user = '{ user: u, password: u, permissions: { publish: { deny: "$JS.API.STREAM.DELETE.*" } } }';
  const nc = await (await lone(`jetstream { domain: hub }\nauthorization { users: [${user}] }`)).as("u");
  const errors = errorsOf(nc);
  nc.publish("$JS.hub.API.STREAM.DELETE.S");
  expect(await until(() => errors[0])).toContain("Permissions Violation");
});

test("a device's topics are mapped at every QoS, and its session and seat are its account's", async () => {
  const mapped = account(
    "A",
    'mappings { "old.*": "new.$1", "new.*": "newer.$1" }, limits { max_connections: 2 }',
  );
  const { as, server, settled } = await lone(`accounts { ${mapped} ${account("B")} }`, { mqttPort: 0 });
  const device = async (username: string, clientId = "same") => {
    const options = { username, password: username, clientId, reconnectPeriod: 0 };
    const client = await connectAsync(`mqtt://127.0.0.1:${server().mqttAddress!.port}`, options);
    onTestFinished(() => client.endAsync(true));
    return client;
  };
  const nc = await as("A");
  const got = collect(nc, "*.*");
  await settled(nc);
  const [a, b] = [await device("A"), await device("B")];
  await b.publishAsync("old/b", "", { qos: 1 });
  for (const qos of [0, 1, 2] as const) await a.publishAsync(`old/${qos}`, "", { qos });
  await until(() => got.length >= 3);
  expect(subjectsOf(got)).toEqual(["new.0", "new.1", "new.2"]);
  await expect(device("A", "third")).rejects.toThrow("refused");
});

test("a device's QoS 1 publish reaches a stream of an account that imports it", async () => {
  const importer = account("B", "jetstream: enabled, imports: [{ stream: { account: A, subject: news } }]");
  const config = `accounts { ${account("A", "exports: [{ stream: news }]")} ${importer} }`;
  const { as, server } = await lone(config, { mqttPort: 0 });
  const { streams } = await jetstreamManager(await as("B"));
  await streams.add({ name: "S", subjects: ["news"] });
  const login = { username: "A", password: "A", reconnectPeriod: 0 };
  const device = await connectAsync(`mqtt://127.0.0.1:${server().mqttAddress!.port}`, login);
  onTestFinished(() => device.endAsync(true));
  await device.publishAsync("news", "", { qos: 1 });
  expect((await streams.info("S")).state.messages).toBe(1);
});
