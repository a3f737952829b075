import { tuningFor } from "../../src/store/tuning.js";
import { NatsClient, type Received } from "../sim/client/nats-client.js";
import { Host } from "../sim/host.js";
import { World } from "../sim/platform/index.js";
import { Trace } from "../sim/trace.js";

const MEMBERS = ["n1", "n2", "n3"];
/** It has JetStream off. */
export const RELAY = "n4";

export const range = (count: number) => Array.from({ length: count }, (_, index) => index + 1);
export const statusOf = ({ headerBlock }: Received) => /^NATS\/1\.0 (\d+)/.exec(headerBlock.toString())?.[1];

/** Whole servers on a simulated network. `story` runs on its clock. */
export function withServers(
  overrides: object,
  story: (cluster: ReturnType<typeof verbsOf>) => Promise<void>,
) {
  const world = new World(1);
  const routes = MEMBERS.map((host) => ({ host, port: 6222, credentials: undefined }));
  const hosts = new Map(
    [...MEMBERS, RELAY].map((name) => {
      const member = { serverName: name, clusterName: "test", clusterPort: 6222, routes, serverTags: [name] };
      const options = {
        ...member,
        clusterSize: 3,
        ...overrides,
        ...(name === RELAY && { jetstream: false, streamingClusterId: undefined }),
      };
      return [name, new Host(name, world, tuningFor(2 ** 26), new Trace(world, undefined), options)];
    }),
  );
  const run = async () => {
    await Promise.all([...hosts.values()].map((host) => host.start()));
    await world.sleep(3000);
    await story(verbsOf(world, hosts));
  };
  return world.run(run(), 600_000);
}

function verbsOf(world: World, hosts: Map<string, Host>) {
  const { network } = world.machine("client").boot();
  let clients = 0;

  async function connect(node: string) {
    const client = await NatsClient.connect(network, hosts.get(node)!.address, `_INBOX.${++clients}`);
    const api = async (subject: string, body: object = {}) => {
      const answer = await client.request({ subject: `$JS.API.${subject}`, payload: JSON.stringify(body) });
      return JSON.parse(answer!.payload.toString());
    };
    const collect = (subject: string) => {
      const got: Received[] = [];
      client.subscribe(subject, (message) => got.push(message));
      return got;
    };
    return Object.assign(client, { api, collect, socket: client["connection"] });
  }

  async function until(isMet: () => boolean, limitMs = 60_000) {
    for (const endMs = world.nowMs + limitMs; !isMet() && world.nowMs < endMs;) await world.sleep(20);
  }

  return { world, hosts, connect, until };
}
