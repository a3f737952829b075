// Links between Holdfast and real nats-servers on their default settings, each way round, as clusters.
import { jetstream, jetstreamManager } from "@nats-io/jetstream";
import mqtt from "mqtt";
import { expect, onTestFinished, test } from "vitest";
import { collect, expectEachOnce, freePorts, leafnodes, reach, site, siteCluster } from "../leaf/harness.js";
import { NATS_SERVERS, startNatsServer } from "../migration/nats-server.js";
import { testClient, until } from "../support/server.js";

type StartCluster = (name: string, config: (index: number) => string) => Promise<{ url: string }[]>;

const SIZE = 2;

const holdfast: StartCluster = async (name, config) =>
  (await siteCluster(name, SIZE, (at) => `jetstream { domain: ${name} }\n${config(at)}`)).nodes;

function natsServers(path: string): StartCluster {
  return async (name, config) => {
    const ports = await freePorts(SIZE);
    const routes = ports.map((port) => `nats://127.0.0.1:${port}`).join(", ");
    const configOf = (at: number) =>
      `server_name: ${name}${at}\ncluster { name: ${name}, listen: "127.0.0.1:${ports[at]}", routes: [${routes}] }\n${config(at)}`;
    return Promise.all(ports.map((_, at) => startNatsServer(path, { config: configOf(at), domain: name })));
  };
}

async function link(startHub: StartCluster, startLeaf: StartCluster) {
  const ports = await freePorts(SIZE);
  const hubs = await startHub("hub", (at) => leafnodes({ listen: ports[at] }));
  const leaves = await startLeaf("edge", (at) => leafnodes({ remotes: [ports[at]!] }));
  return Promise.all([...hubs, ...leaves].map((server) => testClient(server)));
}

for (const { path, version } of NATS_SERVERS.filter(({ minor }) => minor >= 10)) {
  const pairings = [
    [`a Holdfast hub and a leaf of ${version}`, holdfast, natsServers(path)],
    [`a hub of ${version} and a Holdfast leaf`, natsServers(path), holdfast],
  ] as const;

  test.each(pairings)(
    "%s carry each message once, and serve each other's workers",
    async (_, startHub, startLeaf) => {
      const clients = await link(startHub, startLeaf);
      for (const members of [[0], [3], [1, 2]])
        await expectEachOnce(
          clients,
          members.map((at) => clients[at]),
        );

      for (const [nc, domain] of [
        [clients[0]!, "edge"],
        [clients[3]!, "hub"],
      ] as const) {
        const [js, jsm] = [
          jetstream(nc, { domain }),
          await jetstreamManager(nc, { domain, checkAPI: false }),
        ];
        await until(() => jsm.streams.add({ name: "JOBS", subjects: [`${domain}.*`], num_replicas: SIZE }));
        await jsm.consumers.add("JOBS", { durable_name: domain, ack_policy: "explicit" });
        await until(() => js.publish(`${domain}.job`, "work", { msgID: "first" }));
        const job = await until(async () => (await js.consumers.get("JOBS", domain)).next({ expires: 1000 }));
        expect([job.subject, job.string(), await job.ackAck()]).toEqual([`${domain}.job`, "work", true]);
        expect((await jsm.streams.info("JOBS")).state.messages).toBe(1);
      }
    },
  );

  test(`Holdfast passes messages between a hub and a leaf of ${version}`, async () => {
    const [top, middle] = await freePorts(2);
    const hub = await startNatsServer(path, { config: leafnodes({ listen: top }) });
    const region = await site(
      "region",
      leafnodes({ listen: middle, remotes: [top!], more: "no_advertise: true" }),
    );
    const shop = await startNatsServer(path, { config: leafnodes({ remotes: [middle!] }) });
    const clients = await Promise.all([hub, region, shop].map((server) => testClient(server)));
    for (const member of [clients[0], clients[2]]) await expectEachOnce(clients, [member]);
    const got = await collect(clients[0]!, "large");
    await reach(clients[2]!, clients[0]!);
    clients[2]!.publish("large", Buffer.alloc(1024 * 1024));
    expect((await until(() => got[0])).data).toHaveLength(1024 * 1024);
  });

  test(`a device at a Holdfast leaf reaches one that subscribes at QoS 1 to a hub of ${version}`, async () => {
    const [port, ...mqttPorts] = await freePorts(3);
    const mqttOn = (at: number) => `mqtt { listen: "127.0.0.1:${mqttPorts[at]}" }\n`;
    const hub = await startNatsServer(path, {
      config: `server_name: hub\n${mqttOn(0)}${leafnodes({ listen: port })}`,
      domain: "hub",
    });
    const leaf = await site(
      "edge",
      `jetstream { domain: edge }\n${mqttOn(1)}${leafnodes({ remotes: [port!] })}`,
    );
    const [reader, device] = await Promise.all(
      mqttPorts.map((each) => mqtt.connectAsync(`mqtt://127.0.0.1:${each}`)),
    );
    onTestFinished(async () => {
      await Promise.all([reader!.endAsync(true), device!.endAsync(true)]);
    });
    const heard: string[] = [];
    reader!.on("message", (_, payload) => heard.push(String(payload)));
    await reader!.subscribeAsync("readings/d", { qos: 1 });
    await reach(await testClient(leaf), await testClient(hub));
    for (const qos of [0, 1, 2] as const) await device!.publishAsync("readings/d", String(qos), { qos });
    await until(() => heard.length >= 3);
    expect(heard).toEqual(["0", "1", "2"]);
  });

  test(`a loop through Holdfast and ${version} is named`, async () => {
    const [own, other] = await freePorts(2);
    const node = await site("own", leafnodes({ listen: own, remotes: [other!] }));
    await startNatsServer(path, { config: leafnodes({ listen: other, remotes: [own!] }) });
    expect(await until(() => node.log.find((line) => line.includes("Loop detected")))).toContain("is down");
  });
}
