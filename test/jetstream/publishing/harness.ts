// One real server on a simulated machine, so that hours pass at once.
import { test } from "vitest";
import { NatsClient } from "../../sim/client/nats-client.js";
import { Host } from "../../sim/host.js";
import { World } from "../../sim/platform/index.js";
import { type Fields, outgoing, Visitor } from "../../sim/client/visitor.js";
import { runToEnd } from "../../sim/run-to-end.js";
import { Trace } from "../../sim/trace.js";
import { tuningFor } from "../../../src/store/tuning.js";

export const SECOND = 1e9;

async function setUp(world: World, config: object) {
  const host = new Host("n1", world, tuningFor(2 ** 32), new Trace(world, undefined));
  const { network } = world.machine("clients").boot();
  const visitor = new Visitor(world, () => NatsClient.connect(network, host.address, "inbox"));
  await host.start();
  await visitor.create("S", config);
  const publish = async (subject: string, fields?: Fields, payload?: string) =>
    (await visitor.ask(outgoing(subject, fields, payload)))!;
  return {
    world,
    host,
    visitor,
    publish,
    code: async (subject: string, fields?: Fields, payload?: string) =>
      (await publish(subject, fields, payload)).error?.err_code,
    put: (verb: string, name: string, more: object) =>
      publish(
        `$JS.API.STREAM.${verb}.${name}`,
        {},
        JSON.stringify({ name, subjects: [`${name}.>`], ...more }),
      ),
    messages: () => visitor.messages("S"),
    subjects: async () => (await visitor.messages("S")).map(({ subject }) => subject),
    /** Gives the list that what arrives is added to. */
    async listen(subject: string) {
      const heard: unknown[] = [];
      (await visitor.connection()).subscribe(subject, ({ payload }) =>
        heard.push(JSON.parse(payload.toString())),
      );
      return heard;
    },
    async restart(how: "stop" | "powerCut", downMs = 0) {
      await host[how]();
      (await visitor.connection().catch(() => undefined))?.close();
      await world.sleep(downMs);
      await host.start();
    },
  };
}

/** A test of the stream S, which takes `S.>`. */
export function scenario(
  name: string,
  config: object,
  run: (t: Awaited<ReturnType<typeof setUp>>) => Promise<void>,
) {
  test(name, () => {
    const world = new World(1);
    return runToEnd(world, setUp(world, config).then(run), 1e9);
  });
}
