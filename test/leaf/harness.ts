// Hubs and leaves in the test's process, configured as a user would, and cables between them that can be cut.
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { type AddressInfo, connect, createServer, type Socket } from "node:net";
import { join } from "node:path";
import type { Msg, NatsConnection, SubscriptionOptions } from "@nats-io/transport-node";
import { expect, onTestFinished } from "vitest";
import { readConfigFile } from "../../src/config/config-file.js";
import { EmbeddedNode, freePort, takeSeats, TestCluster } from "../support/cluster.js";
import { temporaryFolder, until } from "../support/server.js";

const HOST = "127.0.0.1";

/** The options that a config file sets, on loopback. */
export function optionsOf(config: string) {
  const path = join(temporaryFolder(), "server.conf");
  writeFileSync(path, config);
  return { ...readConfigFile(path, {}).options, host: HOST };
}

/** A standalone server. It has JetStream only if the config says so. */
export async function site(name: string, config = "") {
  const [seat] = await takeSeats(1);
  const own = { clusterName: undefined, clusterPort: undefined };
  const node = new EmbeddedNode({ ...seat!, name }, { ...optionsOf(config), ...own });
  await node.start();
  return node;
}

/** Its nodes are `<name>1`, `<name>2` and so on. */
export async function siteCluster(name: string, size: number, config: (index: number) => string) {
  const seats = await takeSeats(size);
  const routes = seats.map(({ clusterPort }) => ({ host: HOST, port: clusterPort, credentials: undefined }));
  const nodes = seats.map(
    (seat, index) =>
      new EmbeddedNode(
        { ...seat, name: `${name}${index + 1}` },
        { ...optionsOf(config(index)), clusterName: name, routes },
      ),
  );
  return new TestCluster(nodes).start();
}

/** A `leafnodes` block. `listen` is a port, and each remote is a port or the inside of its block. */
export function leafnodes({
  listen,
  remotes = [],
  more = "",
}: {
  listen?: number;
  remotes?: (number | string)[];
  more?: string;
}) {
  const blocks = remotes.map((each) => `{ ${typeof each === "number" ? `url: ${hubUrl(each)}` : each} }`);
  const listener = listen === undefined ? "" : `listen: "${HOST}:${listen}"`;
  return `leafnodes {\n${listener}\n${more}\nremotes: [\n${blocks.join("\n")}\n]\n}\n`;
}

/** In quotes. `login` is `user:password`. */
export function hubUrl(port: number, login?: string) {
  return `"nats://${login ? `${login}@` : ""}${HOST}:${port}"`;
}

/** A hub with the domain `hub`, and a leaf with the domain `edge` that reaches it only through the cable. */
export async function hubAndLeaf({ hub: hubConfig = "", leaf: leafConfig = "" } = {}) {
  const port = await freePort();
  const cable = await openCable(port);
  const listener = leafnodes({ listen: port, more: "no_advertise: true" });
  const hub = await site("hub", `jetstream { domain: hub }\n${listener}${hubConfig}`);
  const leaf = await site(
    "edge",
    `jetstream { domain: edge }\n${leafnodes({ remotes: [cable.port] })}${leafConfig}`,
  );
  await linked(hub, leaf);
  return { hub, leaf, cable, port };
}

export function linksOf(node: EmbeddedNode) {
  return node.server.parts.leaves?.links() ?? [];
}

/** Waits until each has a link, and every remote that it has is up. */
export async function linked(...nodes: EmbeddedNode[]) {
  const isUp = (node: EmbeddedNode) =>
    linksOf(node).length > 0 &&
    node.server.parts.leaves!.remotes().every(({ downSinceMs }) => downSinceMs === undefined);
  await until(() => nodes.every(isUp));
}

/** A proxy in front of a port. */
export async function openCable(target: number) {
  const sockets = new Set<Socket>();
  let state: "open" | "cut" | "frozen" = "open";
  const proxy = createServer({ noDelay: true }, (near) => {
    if (state === "cut") return void near.destroy();
    const far = connect({ port: target, host: HOST, noDelay: true });
    for (const [from, to] of [
      [near, far],
      [far, near],
    ] as const) {
      sockets.add(from);
      from.on("data", (bytes) => {
        cable.bytes += bytes.length;
        to.write(bytes);
      });
      from.on("error", () => {});
      from.on("close", () => {
        sockets.delete(from);
        to.destroySoon();
      });
      if (state === "frozen") from.pause();
    }
  });
  await once(proxy.listen(0, HOST), "listening");
  const cable = {
    port: (proxy.address() as AddressInfo).port,
    /** That have crossed, either way. */
    bytes: 0,
    /** Ends every connection, and lets no new one through. */
    cut() {
      state = "cut";
      for (const socket of sockets) socket.destroy();
    },
    /** Reads nothing, and tells nobody. */
    freeze() {
      state = "frozen";
      for (const socket of sockets) socket.pause();
    },
    mend() {
      state = "open";
      for (const socket of sockets) socket.resume();
    },
  };
  onTestFinished(() => {
    cable.cut();
    proxy.close();
  });
  return cable;
}

/**
 * Waits until a message from `from` reaches `to`. By then, `from`'s side knows of every subscription that `to` has made,
 * and `to` has whatever `from` published before.
 */
export async function reach(from: NatsConnection, to: NatsConnection) {
  const subject = `probe.${randomUUID()}`;
  const probes = await collect(to, subject);
  await until(() => {
    from.publish(subject);
    return probes.length > 0;
  });
  await probes.stop();
}

export async function collect(nc: NatsConnection, subject: string, options: SubscriptionOptions = {}) {
  const messages: Msg[] = [];
  const subscription = nc.subscribe(subject, {
    ...options,
    callback: (_, message) => void messages.push(message),
  });
  await nc.flush();
  return Object.assign(messages, {
    texts: () => messages.map((message) => message.string()),
    stop: async () => {
      subscription.unsubscribe();
      await nc.flush();
    },
  });
}

export async function allReach(clients) {
  await Promise.all(clients.flatMap((from) => clients.map((to) => reach(from, to))));
}

/** Each plain subscriber gets each message once, in its publisher's order, and so does the queue group as a whole. */
export async function expectEachOnce(clients, members) {
  const plain = await Promise.all(clients.map((nc) => collect(nc, "round")));
  const queued = await Promise.all(members.map((nc) => collect(nc, "round", { queue: "q" })));
  await allReach(clients);
  const sent = clients.map((nc, from) => Array.from({ length: 20 }, (_, count) => `${from} ${count}`));
  for (const [from, nc] of clients.entries()) for (const text of sent[from]) nc.publish("round", text);
  await allReach(clients);
  for (const got of plain)
    expect(clients.map((_, from) => got.texts().filter((text) => text.startsWith(`${from} `)))).toEqual(sent);
  expect(queued.flatMap((got): string[] => got.texts()).toSorted()).toEqual(sent.flat().toSorted());
  for (const got of [...plain, ...queued]) await got.stop();
}

export async function freePorts(count: number) {
  const taken: number[] = [];
  while (taken.length < count) taken.push(await freePort());
  return taken;
}
