import { expect, test } from "vitest";
import { jetstreamClient, spawnServer, until } from "../support/server.js";

test("a standalone server takes an update to more replicas, and warns for as long as it keeps fewer", async () => {
  const server = await spawnServer(["-m", "-1"]);
  const { js, jsm } = await jetstreamClient(server, { timeout: 30_000 });
  const concerns = async () => {
    const { attention } = await (await fetch(`${server.monitorUrl}/statusz`)).json();
    return attention.filter(({ kind }: { kind: string }) => kind === "replicas_missing");
  };
  await jsm.streams.add({ name: "S" });

  expect((await jsm.streams.update("S", { num_replicas: 3 })).config.num_replicas).toBe(3);
  expect((await js.publish("S")).seq).toBe(1);
  await until(() => server.output.stderr.includes("asks for 3 replicas, but a standalone server keeps one"));
  expect(await concerns()).toMatchObject([{ detail: expect.stringContaining("3 replicas and has 1") }]);

  await jsm.streams.update("S", { num_replicas: 1 });
  expect(await concerns()).toEqual([]);
});
