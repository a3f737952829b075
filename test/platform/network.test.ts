import { once } from "node:events";
import { connect } from "node:net";
import { text } from "node:stream/consumers";
import { expect, onTestFinished, test, vi } from "vitest";
import type { Connection } from "../../src/platform/network.js";
import { NodeNetwork } from "../../src/platform/node/network.js";
import { until } from "../support/server.js";

const network = new NodeNetwork();

async function listen() {
  const accepted: Connection[] = [];
  const listener = await network.listen({ host: "127.0.0.1", port: 0 }, (connection) =>
    accepted.push(connection),
  );
  onTestFinished(() => {
    listener.close();
    for (const connection of accepted) connection.destroy();
  });
  return { listener, accepted };
}

async function pair() {
  const { listener, accepted } = await listen();
  const socket = connect({ ...listener.address, allowHalfOpen: true });
  onTestFinished(() => void socket.destroy());
  await once(socket, "connect");
  return { socket, connection: await until(() => accepted[0]) };
}

test("bytes sent before a connection is started are not lost", async () => {
  const { listener, accepted } = await listen();
  const outgoing = await network.connect(listener.address);
  await new Promise<void>((resolve) => outgoing.write(Buffer.from("early"), resolve));
  let received = "";
  (await until(() => accepted[0])).start({ onData: (bytes) => (received += String(bytes)), onClose() {} });
  await until(() => received.length >= 5);
  outgoing.destroy();
  expect(received).toBe("early");
});

test("a peer that closes its half gets its answer and is then closed", async () => {
  const { socket, connection } = await pair();
  const onClose = vi.fn();
  connection.start({ onData: () => setImmediate(() => connection.write(Buffer.from("pong"))), onClose });
  socket.end("ping");
  expect(await text(socket)).toBe("pong");
  await until(() => onClose.mock.calls.length);
  expect(onClose).toHaveBeenCalledOnce();
});

test("a reset is a close, and a later write is dropped", async () => {
  const { socket, connection } = await pair();
  const closed = new Promise<void>((onClose) => connection.start({ onData() {}, onClose }));
  socket.resetAndDestroy();
  await closed;
  const onWritten = vi.fn();
  connection.write(Buffer.from("late"), onWritten);
  await new Promise(setImmediate);
  expect(onWritten).not.toHaveBeenCalled();
});

test("end sends what is pending, and closes though the peer keeps its half open", async () => {
  const { socket, connection } = await pair();
  const closed = new Promise<void>((onClose) => connection.start({ onData() {}, onClose }));
  connection.write(Buffer.alloc(32_000_000, "x"));
  expect(connection.pendingBytes).toBeGreaterThan(0);
  connection.end();
  let length = 0;
  socket.on("data", (bytes) => (length += bytes.length));
  await Promise.all([closed, once(socket, "end")]);
  expect(length).toBe(32_000_000);
});

test("a taken port is an error with its code", async () => {
  const { listener } = await listen();
  await expect(network.listen(listener.address, () => {})).rejects.toMatchObject({ code: "EADDRINUSE" });
});
