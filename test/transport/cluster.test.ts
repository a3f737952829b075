import { once } from "node:events";
import { expect, onTestFinished, test } from "vitest";
import { WebSocket } from "ws";
import { testAuthority } from "../support/certificates.js";
import { testClient, until } from "../support/server.js";
import { configuredServer, HOST } from "./harness.js";

const { issue, caFile } = await testAuthority();
const member = await issue({ name: "member" });
const foreign = await (await testAuthority("Another Authority")).issue({ name: "foreign" });

type Node = Awaited<ReturnType<typeof configuredServer>>;

function clusterBlock(more: string, seed?: Node, host = HOST) {
  const routes = seed ? `routes: ["nats://${host}:${seed.server.cluster?.address.port}"]` : "";
  return `cluster { name: c, listen: "${HOST}:-1"\n${routes}\n${more} }\n`;
}

const linked = (node: Node, peers: number) => until(() => node.server.cluster?.peers === peers);

test("nodes link over mutual TLS, with certificates for the name in their routes", async () => {
  const tls = `tls { ${(await issue({ name: "named", hosts: ["localhost"] })).config} }`;
  const seed = await configuredServer(clusterBlock(tls));
  const first = await configuredServer(clusterBlock(tls, seed, "localhost"));
  const second = await configuredServer(clusterBlock(tls, seed, "localhost"));
  await linked(first, 2);
  (await testClient(first)).subscribe("echo", {
    callback: (_, message) => void message.respond(message.data),
  });
  const nc = await testClient(second);
  const reply = await until(() => nc.request("echo", Buffer.alloc(900_000, 1), { timeout: 10_000 }));
  expect(Buffer.alloc(900_000, 1).equals(reply.data)).toBe(true);
});

test.each([
  ["no TLS", "", "it does not speak TLS"],
  ["another authority's certificate", `tls { ${foreign.config}, ca_file: '${caFile}' }`, "is not trusted"],
])("a node that dials with %s is refused", async (_, tls, reason) => {
  const seed = await configuredServer(clusterBlock(`tls { ${member.config} }`));
  await configuredServer(clusterBlock(tls, seed));
  await seed.logged(reason);
  expect(seed.server.cluster?.peers).toBe(0);
});

test.each([
  ["another authority's certificate", foreign, "is not trusted"],
  ["a certificate for another host", await issue({ name: "x", hosts: ["x.example"] }), `is not for ${HOST}`],
])("a node that answers with %s is refused", async (_, impostor, reason) => {
  const seed = await configuredServer(clusterBlock(`tls { ${impostor.config}, ca_file: '${caFile}' }`));
  const node = await configuredServer(clusterBlock(`tls { ${member.config} }`, seed));
  await node.logged(reason);
  expect(node.server.cluster?.peers).toBe(0);
});

test("a reload adds a route, and WebSocket clients are then told of both nodes' WebSocket ports", async () => {
  const websocket = (more: string) => `websocket { listen: "${HOST}:-1", no_tls: true, ${more} }`;
  const seed = await configuredServer(clusterBlock("") + websocket('advertise: "edge.example:443"'));
  const node = await configuredServer(clusterBlock("") + websocket(""));
  await node.reload(clusterBlock("", seed) + websocket(""));
  await linked(node, 1);
  await until(() => node.server.cluster?.connectUrls.length === 2);
  const socket = new WebSocket(node.websocketUrl);
  onTestFinished(() => socket.terminate());
  const info = JSON.parse(String((await once(socket, "message"))[0]).slice("INFO ".length));
  expect(info.connect_urls).toEqual([node.websocketUrl.replace("ws://", ""), "edge.example:443"]);
});
