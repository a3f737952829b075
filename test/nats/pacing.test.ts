// How fast each side reads is the whole subject here, so time and the connections are scripted.

import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { Budget, Shortage } from "../../src/platform/budget.js";
import { LINGER_MS, STALL_MS_MAX } from "../../src/protocols/connection/socket.js";
import { connectLine, MIB, startFrontEnd } from "./harness.js";

const BLOCK = "x".repeat(60_000);
const PUBLISH = `PUB a ${BLOCK.length}\r\n${BLOCK}\r\n`;

beforeEach(() => void vi.useFakeTimers());
afterEach(() => void vi.useRealTimers());

const clock = {
  nowMs: () => Date.now(),
  monotonicMs: () => Date.now(),
  defer: (callback) => void setTimeout(() => callback(), 0),
  after(delayMs, callback) {
    const timeout = setTimeout(() => callback(), delayMs);
    return { cancel: () => clearTimeout(timeout) };
  },
};

/** A client that takes a write only when told to. */
class ScriptedConnection {
  remote = { host: "client", port: 1 };
  writes = [];
  paused = false;
  closed = false;
  handler;

  get pendingBytes() {
    return this.writes.reduce((sum, { bytes }) => sum + bytes.length, 0);
  }
  start = (handler) => (this.handler = handler);
  write = (bytes, onWritten) => this.writes.push({ bytes, onWritten });
  pause = () => (this.paused = true);
  resume = () => (this.paused = false);
  end = () => this.destroy();
  destroy() {
    if (!this.closed) clock.defer(() => this.handler.onClose());
    this.closed = true;
  }

  say(text) {
    this.handler.onData(Buffer.from(text));
  }

  takeWrite() {
    const write = this.writes.shift();
    const text = write?.bytes.toString() ?? "";
    write?.onWritten();
    return text;
  }
}

async function scriptedServer({ budgetBytes = 1024 * MIB, ...settings }) {
  const budget = new Budget(budgetBytes, clock);
  let accept;
  const listen = async (address, onConnection) => ((accept = onConnection), { address, close() {} });
  const server = await startFrontEnd({ platform: { budget, clock, network: { listen } }, ...settings });
  function connect(text = "") {
    const connection = new ScriptedConnection();
    accept(connection);
    connection.say(connectLine() + text);
    vi.advanceTimersByTime(0);
    connection.takeWrite();
    return connection;
  }
  return { ...server, budget, connect };
}

test("a turn's messages leave in one write", async () => {
  const { connect } = await scriptedServer({});
  const subscriber = connect("SUB a 1\r\n");
  connect("PUB a 1\r\nx\r\n".repeat(1000));
  expect(subscriber.takeWrite()).toBe("MSG a 1 1\r\nx\r\n".repeat(1000));
});

test("a fast publisher is held to the pace of a subscriber that keeps reading", async () => {
  const { connect, frontEnd } = await scriptedServer({ maxPendingBytes: 2 * MIB });
  const [subscriber, publisher] = [connect("SUB a 1\r\n"), connect()];
  for (let ms = 0; ms < 2000; ms++) {
    if (!publisher.paused) publisher.say(PUBLISH);
    if (ms % 15 === 0) subscriber.takeWrite();
    vi.advanceTimersByTime(1);
  }
  expect(frontEnd.stats().slowConsumers).toBe(0);
  expect(frontEnd.stats().outBytes).toBeGreaterThan(16 * MIB);
});

test("a subscriber that has stopped holds a publisher only briefly, and is dropped at max_pending", async () => {
  const { connect, frontEnd } = await scriptedServer({ maxPendingBytes: 2 * MIB });
  const [subscriber, publisher] = [connect("SUB a 1\r\n"), connect()];
  for (let sent = 0; sent < 50; sent++) {
    publisher.say(PUBLISH);
    vi.advanceTimersByTime(STALL_MS_MAX);
    expect(publisher.paused).toBe(false);
  }
  expect([subscriber.closed, frontEnd.stats().slowConsumers]).toEqual([true, 1]);
  expect(frontEnd.stats().outBytes).toBeLessThan(2 * MIB + BLOCK.length);
});

test("the message that drops a queue member goes to another", async () => {
  const { connect, router } = await scriptedServer({ maxPendingBytes: 100_000 });
  const [stuck, reader] = [connect("SUB a q 1\r\n"), connect("SUB a q 1\r\n")];
  let received = "";
  for (let sent = 0; sent < 10; sent++) {
    expect(router.send("a", BLOCK)).toBe(true);
    vi.advanceTimersByTime(1);
    received += reader.takeWrite();
  }
  expect([stuck.closed, received.match(/MSG/g).length]).toEqual([true, 8]);
});

test("a client that sends pings and never reads the pongs is dropped", async () => {
  const { connect } = await scriptedServer({ maxPendingBytes: 1000, maxPayloadBytes: 1000 });
  expect(connect("PING\r\n".repeat(1000)).closed).toBe(true);
});

test("the write deadline runs from a client's last progress", async () => {
  const { connect, router, frontEnd } = await scriptedServer({ writeDeadlineMs: 1000 });
  const subscriber = connect("SUB a 1\r\n");
  router.send("a", Buffer.alloc(MIB));
  for (let reads = 0; reads < 3; reads++) {
    vi.advanceTimersByTime(900);
    subscriber.takeWrite();
  }
  vi.advanceTimersByTime(999);
  expect(subscriber.closed).toBe(false);
  vi.advanceTimersByTime(2);
  expect([subscriber.closed, frontEnd.stats().slowConsumers]).toEqual([true, 1]);
});

test.each(["reads", "closes"])(
  "a sender that waits on a congested client is called once when it %s",
  async (how) => {
    const { connect, router } = await scriptedServer({});
    const subscriber = connect("SUB a 1\r\n");
    while (!router.congestedEndpoint("a")) router.send("a", BLOCK);
    const drained = vi.fn();
    router.congestedEndpoint("a").whenDrained(drained);
    vi.advanceTimersByTime(100);
    expect(drained).not.toHaveBeenCalled();
    if (how === "closes") subscriber.destroy();
    else while (subscriber.writes.length > 0) subscriber.takeWrite();
    vi.advanceTimersByTime(100);
    expect(drained).toHaveBeenCalledOnce();
  },
);

test("reads resume when the last hold ends, and a held client is not stale", async () => {
  const { connect, router } = await scriptedServer({ pingIntervalMs: 100 });
  const client = connect("SUB a 1\r\n");
  const { endpoint } = router.subscribers("a")[0];
  const [first, second] = [endpoint.holdReads(), endpoint.holdReads()];
  first();
  first();
  vi.advanceTimersByTime(5000);
  expect([client.paused, client.closed]).toEqual([true, false]);
  second();
  expect(client.paused).toBe(false);
});

test("a client that answers its pings stays", async () => {
  const client = (await scriptedServer({ pingIntervalMs: 100 })).connect();
  for (let round = 0; round < 10; round++) {
    vi.advanceTimersByTime(101);
    expect(client.takeWrite()).toBe("PING\r\n");
    client.say("PONG\r\n");
  }
  expect(client.closed).toBe(false);
});

test("closing waits only a moment for a client that does not read, and leaves no timer", async () => {
  const { connect, router, frontEnd } = await scriptedServer({});
  const subscriber = connect("SUB a 1\r\n");
  router.send("a", BLOCK);
  const closed = frontEnd.close();
  vi.advanceTimersByTime(LINGER_MS + 10);
  await closed;
  expect([subscriber.closed, vi.getTimerCount()]).toEqual([true, 0]);
});

test("when all backlogs together pass the budget, the largest go and a client that reads stays", async () => {
  const { connect, router, budget } = await scriptedServer({ budgetBytes: 16 * MIB });
  const stuck = Array.from({ length: 20 }, () => connect("SUB a 1\r\n"));
  const reader = connect("SUB a 1\r\n");
  for (let sent = 0; sent < 100; sent++) {
    router.send("a", BLOCK);
    expect(budget.bytesOf("client_output")).toBeLessThan(5 * MIB);
    vi.advanceTimersByTime(1);
    while (reader.writes.length > 0) reader.takeWrite();
  }
  expect([reader.closed, stuck.every(({ closed }) => closed)]).toEqual([false, true]);
});

test("large messages are read a few at a time, and each gets its turn", async () => {
  const { connect, budget, frontEnd } = await scriptedServer({ budgetBytes: 16 * MIB });
  const waiting = new Set(Array.from({ length: 20 }, () => connect(`PUB a ${MIB}\r\n`)));
  while (waiting.size > 0) {
    const reading = [...waiting].filter(({ paused }) => !paused);
    expect(reading).toHaveLength(1);
    reading[0].say(`${"x".repeat(MIB)}\r\n`);
    waiting.delete(reading[0]);
  }
  expect([frontEnd.stats().inMessages, budget.bytesOf("client_input")]).toEqual([20, 0]);
});

test("a large message that never ends does not keep the next from being read", async () => {
  const { connect } = await scriptedServer({ budgetBytes: 16 * MIB });
  const [, next] = [connect(`PUB a ${MIB}\r\n`), connect(`PUB a ${MIB}\r\n`)];
  expect(next.paused).toBe(true);
  vi.advanceTimersByTime(1000);
  expect(next.paused).toBe(false);
});

test("subscriptions and connections are refused when the budget is spent, and give it all back", async () => {
  const { connect, budget, frontEnd } = await scriptedServer({ budgetBytes: MIB });
  const greedy = connect();
  greedy.say(Array.from({ length: 1000 }, (_, sid) => `SUB a.${sid} ${sid}\r\n`).join(""));
  vi.advanceTimersByTime(1);
  expect(greedy.takeWrite()).toContain("maximum subscriptions exceeded");
  // Connections have a reserve, so that an operator can still get in.
  const clients = Array.from({ length: 10 }, () => connect());
  expect([clients[0].closed, clients[9].closed]).toEqual([false, true]);
  const closed = frontEnd.close();
  vi.advanceTimersByTime(LINGER_MS + 10);
  await closed;
  vi.advanceTimersByTime(1);
  expect(budget.usedBytes).toBe(0);
});

test("a client has room for an inbox when another's subscriptions have spent the budget", async () => {
  const { connect, router } = await scriptedServer({ budgetBytes: MIB });
  connect(Array.from({ length: 1000 }, (_, sid) => `SUB a.${sid} ${sid}\r\n`).join(""));
  connect("SUB _INBOX.abc.* 1\r\n");
  expect([router.hasInterest("a.999"), router.hasInterest("_INBOX.abc.1")]).toEqual([false, true]);
});

test("WebSocket messages that are still being gathered take turns too", async () => {
  const { connect, budget } = await scriptedServer({ budgetBytes: 16 * MIB });
  const [first, second] = [connect(), connect()];
  for (const { handler } of [first, second]) handler.onGathering(MIB);
  expect([first.paused, second.paused]).toEqual([false, true]);
  for (const each of [first, second]) each.say("PING\r\n");
  expect([second.paused, budget.bytesOf("client_input")]).toEqual([false, 0]);
});

test("a message that never ends delays other large messages once, and not each of them", async () => {
  const { connect } = await scriptedServer({ budgetBytes: 16 * MIB });
  const [, publisher] = [connect(`PUB a ${MIB}\r\n`), connect(`PUB a ${MIB}\r\n`)];
  vi.advanceTimersByTime(1000);
  for (let sent = 0; sent < 5; sent++) {
    expect(publisher.paused).toBe(false);
    publisher.say(`${"x".repeat(MIB)}\r\n`);
    publisher.say(`PUB a ${MIB}\r\n`);
  }
});

test("holding many publishers of small messages does not make memory short", async () => {
  const { connect, router, budget } = await scriptedServer({ budgetBytes: 16 * MIB });
  for (let count = 0; count < 500; count++) connect("SUB a 1\r\nPUB b 1\r\nx\r\n");
  for (const { endpoint } of router.subscribers("a")) endpoint.holdReads();
  expect(budget.shortage).toBe(Shortage.None);
});

test("a fan-out to clients that keep up is written before it fills the memory", async () => {
  const { connect, router, budget } = await scriptedServer({ budgetBytes: 16 * MIB });
  let writtenBytes = 0;
  for (let count = 0; count < 500; count++)
    connect("SUB a 1\r\n").write = (bytes) => (writtenBytes += bytes.length);
  router.send("a", BLOCK);
  expect(budget.bytesOf("client_output")).toBeLessThan(3 * MIB);
  vi.advanceTimersByTime(1);
  expect(writtenBytes).toBe(500 * `MSG a 1 ${BLOCK.length}\r\n${BLOCK}\r\n`.length);
});
