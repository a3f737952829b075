import { randomBytes } from "node:crypto";
import { headers } from "@nats-io/transport-node";
import { expect, test } from "vitest";
import { testClient, until } from "../support/server.js";
import { connectLine, MIB, rawClient, startFrontEnd } from "./harness.js";

function collect(nc, subject, options = {}) {
  const messages = [];
  nc.subscribe(subject, { ...options, callback: (_, message) => void messages.push(message) });
  return messages;
}

test("a request is answered with its headers, and fails at once when no one serves it", async () => {
  const server = await startFrontEnd();
  const [service, nc] = [await testClient(server), await testClient(server)];
  service.subscribe("greet.*", {
    callback: (_, request) => void request.respond(request.subject, { headers: request.headers }),
  });
  await service.flush();
  const sent = headers();
  sent.set("Trace", "7");
  const reply = await nc.request("greet.you", "", { headers: sent, timeout: 30_000 });
  expect([reply.string(), reply.headers.get("Trace")]).toEqual(["greet.you", "7"]);
  await expect(nc.request("nobody", "", { timeout: 30_000 })).rejects.toThrow("no responders");
});

test("a queue group gets each message once", async () => {
  const server = await startFrontEnd();
  const clients = [await testClient(server), await testClient(server)];
  const shares = clients.map((nc) => collect(nc, "jobs", { queue: "workers" }));
  for (const nc of clients) await nc.flush();
  for (let job = 0; job < 100; job++) clients[0].publish("jobs", String(job));
  for (const nc of clients) await nc.flush();
  expect(shares.map((share) => share.length)).toEqual([50, 50]);
  expect(new Set(shares.flat().map((message) => message.string())).size).toBe(100);
});

test("messages of every size arrive whole and in order", async () => {
  const nc = await testClient(await startFrontEnd());
  const received = collect(nc, "a");
  const sizes = [...Array.from({ length: 2200 }, (_, size) => size), 16_384, 131_040, 131_072, MIB, 1];
  const sent = sizes.map((size) => randomBytes(size));
  for (const payload of sent) nc.publish("a", payload);
  await nc.flush();
  expect(received.map(({ data }, index) => sent[index].equals(data))).toEqual(sent.map(() => true));
});

test("a message of 64 MiB gets through a max_pending of the same size", async () => {
  const server = await startFrontEnd({ maxPayloadBytes: 64 * MIB });
  const { socket, exchange } = await rawClient(server);
  await exchange(`${connectLine()}SUB a 1\r\n`);
  let received = 0;
  socket.removeAllListeners("data").on("data", (text) => (received += text.length));
  socket.write(`PUB a ${64 * MIB}\r\n`);
  socket.write(Buffer.alloc(64 * MIB, "x"));
  socket.write("\r\nPING\r\n");
  const expected = `MSG a 1 ${64 * MIB}\r\n\r\nPONG\r\n`.length + 64 * MIB;
  await until(() => received >= expected || socket.closed);
  expect(received).toBe(expected);
});

test("a subscriber that never reads is dropped, while one that reads gets everything", async () => {
  const server = await startFrontEnd({ maxPendingBytes: 4 * MIB });
  const stuck = await rawClient(server);
  await stuck.exchange(`${connectLine()}SUB a 1\r\n`);
  stuck.socket.pause();
  const nc = await testClient(server);
  const reader = nc.subscribe("a", { callback() {} });
  let sent = 0;
  for (; server.frontEnd.stats().slowConsumers === 0 && sent < 1000; sent++) {
    nc.publish("a", Buffer.alloc(MIB / 4));
    await nc.flush();
  }
  await until(() => server.frontEnd.stats().connections === 1);
  expect([server.frontEnd.stats().slowConsumers, reader.getReceived()]).toEqual([1, sent]);
});
