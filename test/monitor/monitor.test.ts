import { connect } from "node:net";
import { expect, onTestFinished, test } from "vitest";
import { Monitor } from "../../src/monitor/monitor.js";
import { formatUptime } from "../../src/monitor/format.js";
import { Pacing } from "../../src/monitor/json-stream.js";
import type { Clock } from "../../src/platform/clock.js";
import { NodeClock } from "../../src/platform/node/platform.js";
import { testClient } from "../support/server.js";
import { watchedServer } from "./harness.js";

test("/healthz is ok while the server serves, and not once it stops", async () => {
  const { server, get } = await watchedServer();
  const response = await get("/healthz?js-enabled-only=true");
  expect([response.status, await response.text()]).toEqual([200, '{"status":"ok"}']);
  await server.close();
  expect((await get("/healthz")).status).toBe(503);
});

test("/healthz is unavailable until there is a server", async () => {
  const monitor = await Monitor.listen(
    { host: "127.0.0.1", port: 0 },
    {
      clock: new NodeClock(),
      basePath: "",
      needsLoopbackName: false,
      guard() {},
      observe: () => undefined,
      dashboard: () => undefined,
    },
  );
  onTestFinished(() => monitor.close());
  const response = await fetch(`http://127.0.0.1:${monitor.address.port}/healthz`);
  expect([response.status, await response.json()]).toMatchObject([503, { status: "unavailable" }]);
});

test("/varz shows the limits and counts the traffic", async () => {
  const { server, get } = await watchedServer();
  const nc = await testClient({ url: `nats://127.0.0.1:${server.address.port}` });
  nc.subscribe("a");
  nc.subscribe("*");
  nc.publish("a", "12345");
  await nc.flush();
  expect(await (await get("/varz")).json()).toMatchObject({
    server_id: nc.info!.server_id,
    server_name: "watched",
    version: nc.info!.version,
    port: server.address.port,
    max_payload: 1_048_576,
    write_deadline: 10_000_000_000,
    connections: 1,
    subscriptions: 2,
    in_msgs: 1,
    in_bytes: 5,
    out_msgs: 2,
    out_bytes: 10,
    slow_consumers: 0,
  });
});

test("a flood of requests for pages is refused past a limit, and a probe behind it is answered", async () => {
  const { get } = await watchedServer();
  const socket = connect(Number(new URL((await get("/healthz")).url).port), "127.0.0.1");
  const request = (path: string, connection: string) =>
    `GET ${path} HTTP/1.1\r\nHost: localhost\r\nConnection: ${connection}\r\n\r\n`;
  socket.write(request("/routez", "keep-alive").repeat(130) + request("/healthz", "close"));
  const answers = Buffer.concat(await socket.toArray()).toString();
  const statuses = answers.match(/(?<=HTTP\/1\.1 )\d+/g)?.map(Number);
  expect(statuses).toEqual([...Array.from({ length: 128 }, () => 200), 429, 429, 200]);
  expect((await get("/routez")).status).toBe(200);
});

test("however many watch a server, one of them goes on in each turn", async () => {
  const deferred: (() => void)[] = [];
  const clock = { monotonicMs: () => 0, defer: (callback) => void deferred.push(callback) } as Clock;
  const resumed: string[] = [];
  for (const name of ["a", "b", "c"]) void new Pacing(clock).rest().then(() => resumed.push(name));
  for (const expected of ["a", "ab", "abc"]) {
    for (const callback of deferred.splice(0)) callback();
    await new Promise(setImmediate);
    expect(resumed.join("")).toBe(expected);
  }
});

test("other paths and methods get an error", async () => {
  const { get } = await watchedServer();
  expect((await get("//%")).status).toBe(404);
  expect((await get("/varz", { method: "POST", body: "x" })).status).toBe(405);
});

test.each([
  [999, "0s"],
  [61_000, "1m1s"],
  [86_400_000, "1d0h0m0s"],
  [366 * 86_400_000 + 3_600_000, "1y1d1h0m0s"],
])("an uptime of %i ms reads %s", (ms, text) => {
  expect(formatUptime(ms)).toBe(text);
});
