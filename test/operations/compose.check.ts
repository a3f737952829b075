import { readFileSync } from "node:fs";
import { posix } from "node:path";
import { expect, test } from "vitest";
import { parse } from "yaml";
import { jetstreamClient, until } from "../support/server.js";
import { Container, loopbackNetwork } from "./container.js";
import { repositoryPath, runProgram } from "./programs.js";

interface Service {
  command: string[];
  environment: Record<string, string>;
  volumes: string[];
  healthcheck: { test: string[] };
  stop_signal: NodeJS.Signals;
}

const read = (path: string) => readFileSync(repositoryPath(`deploy/compose/${path}`), "utf8");

test("the Compose file's nodes form a cluster, pass their health checks and stop by lame duck mode", async () => {
  const file = read("compose.yaml").replace(/\$\{ROUTE_PASSWORD:[^}]*\}/, "not # a comment");
  const services: [string, Service][] = Object.entries(parse(file, { merge: true }).services);
  const network = await loopbackNetwork(
    services.map(([name]) => name),
    [4222, 6222, 8222],
  );
  const nodes = services.map(([name, service]) => {
    const mounts = service.volumes.map((volume) => volume.split(":") as [string, string]);
    const folders = mounts.map(([from, to]) => (from.startsWith(".") ? posix.dirname(to) : to));
    const container = new Container(name, network, folders);
    for (const [from, to] of mounts) if (from.startsWith(".")) container.write(to, read(from));
    container.start(service.command, service.environment);
    return { service, container };
  });

  for (const { service, container } of nodes) {
    await until(() => container.answers(8222, "/healthz"));
    const words = service.healthcheck.test.map((word) =>
      word.replace("127.0.0.1:8222", container.address(8222)),
    );
    expect(runProgram(words[1]!, words.slice(2)).code).toBe(0);
  }
  const { nc, js, jsm } = await jetstreamClient({ url: nodes[0]!.container.address(4222) });
  await until(() => jsm.streams.add({ name: "ORDERS", subjects: ["orders"], num_replicas: 3 }));
  expect(await js.publish("orders")).toMatchObject({ seq: 1 });
  await nc.close();

  const codes = nodes.map(({ service, container }) => container.process.stop(service.stop_signal));
  expect(await Promise.all(codes)).toEqual([0, 0, 0]);
  for (const { container } of nodes) expect(container.log).toMatch(/lame duck/i);
});
