import { expect, test } from "vitest";
import { jetstreamClient } from "../support/server.js";
import { configuredServer, greeted, HOST } from "./harness.js";

test("naming the port that was picked is no change, and naming another is refused", async () => {
  const config = (http: string, port: number) =>
    `http: ${http}\nws { host: ${HOST}, port: ${port}, no_tls: true }`;
  const { launched, server, reload } = await configuredServer(config(`"${HOST}:-1"`, -1));
  const [http, port] = [String(launched.monitorAddress?.port), server.websocketAddress!.port];
  expect(await reload(config(http, port))).toEqual([]);
  await expect(reload(config(http, port - 1))).rejects.toThrow("websocketPort cannot change");
});

test("limits bind the clients that are already connected, and drop none of them", async () => {
  const server = await configuredServer("jetstream { max_mem: 1MB }");
  const { nc, js, jsm } = await jetstreamClient(server);
  await jsm.streams.add({ name: "S", subjects: ["s"], storage: "memory" });
  await js.publish("s", Buffer.alloc(2000));

  await server.reload("jetstream { max_mem: 1KB }\nmax_connections: 1");
  await expect(js.publish("s", "more")).rejects.toThrow(/resource/);
  await (await greeted(server.port)).read("maximum connections");

  await server.reload("jetstream { max_mem: 1MB }");
  expect((await js.publish("s", "more")).seq).toBe(2);
  expect(nc.isClosed()).toBe(false);
});
