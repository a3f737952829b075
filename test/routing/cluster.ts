import { expect } from "vitest";
import { LinkMesh } from "../../src/mesh/link-mesh.js";
import { silentLogger } from "../../src/platform/logger.js";
import { Accounts } from "../../src/routing/account.js";
import { Forwarding } from "../../src/routing/forwarding/forwarding.js";
import { World } from "../sim/platform/index.js";

const NAMES = ["a", "b", "c"];
const PORT = 6222;
const PROFILE = {
  clientUrls: [],
  tags: [],
  jetstream: false,
  clusterId: "",
  storeId: "",
  ready: false,
  leaving: false,
  stalled: false,
  clusterFormat: 2,
  full: false,
};

/** A connection that counts the holds on it. */
export function client() {
  const endpoint = {
    congested: false,
    holds: 0,
    whenDrained() {},
    holdReads: () => (endpoint.holds++, () => endpoint.holds--),
  };
  return endpoint;
}

/** From a client. Its bytes lie in the middle of a buffer, as they do in a read. */
export function message(subject, text = "", overrides = {}) {
  const bytes = Buffer.from(`<${text}>`);
  return {
    subject,
    reply: "",
    bytes,
    start: 1,
    end: bytes.length - 1,
    headerBytes: 0,
    origin: client(),
    ...overrides,
  };
}

/** A client's subscription, unless `overrides` takes its endpoint away. */
export function listen(router, subject, overrides = {}) {
  const got = [];
  const deliver = ({ bytes, start, end, ...rest }) =>
    got.push({ ...rest, text: bytes.toString("utf8", start, end) }) > 0;
  const payloads = () => got.map(({ text }) => text);
  const subscription = { subject, queue: "", endpoint: client(), got, payloads, deliver, ...overrides };
  router.subscribe(subscription);
  return subscription;
}

async function startNode(world, name, format) {
  // Large enough for the backlogs to have their full limit.
  world.machine(name).budgetBytes = 2 ** 31;
  const platform = world.machine(name).boot();
  const errors = [];
  const warnings = [];
  const logger = { ...silentLogger, error: (line) => errors.push(line), warn: (line) => warnings.push(line) };
  const routes = NAMES.map((host) => ({ host, port: PORT }));
  const settings = { serverName: name, clusterName: "test", listen: { host: name, port: PORT }, routes };
  const mesh = await world.run(
    LinkMesh.listen({ platform, logger, settings, profile: { ...PROFILE, format } }),
  );
  const sent = [];
  const send = mesh.send.bind(mesh);
  mesh.send = (to, topic, parts) => {
    if (topic === "interest" || topic === "messages") sent.push({ to, bytes: Buffer.concat(parts) });
    send(to, topic, parts);
  };
  const accounts = new Accounts();
  const forwarding = new Forwarding({ platform, logger, accounts, mesh, maxPendingBytes: 64 << 20 });
  mesh.start();
  return {
    accounts,
    router: accounts.global.router,
    forwarding,
    mesh,
    platform,
    settings,
    links: mesh,
    sent,
    errors,
    warnings,
  };
}

/** Three linked nodes on a simulated network. */
export async function startCluster(seed = 1, formats = {}) {
  const world = new World(seed);
  const nodes = {};
  for (const name of NAMES) nodes[name] = await startNode(world, name, formats[name] ?? 2);
  const settle = () => world.advance(200);
  const isLinked = () => NAMES.every((name) => nodes[name].mesh.peers.size === NAMES.length - 1);

  async function cut(one, other) {
    world.network.partition([one], [other]);
    await world.advance(2000);
  }

  async function heal() {
    world.network.heal();
    await settle();
    for (let round = 0; round < 300 && !isLinked(); round++) await settle();
    expect(isLinked()).toBe(true);
    await settle();
  }

  await heal();
  return { world, ...nodes, settle, cut, heal };
}
