// A throw in a stream's leader quarantines that stream, by whichever way its code was entered.
import { expect, onTestFinished, test, vi } from "vitest";
import { AckReader } from "../../src/streams/delivery/acks.js";
import { ConsumerService } from "../../src/streams/delivery/consumer-service.js";
import { Dispatcher } from "../../src/streams/delivery/dispatcher.js";
import { PullMode } from "../../src/streams/delivery/pull.js";
import { PauseTimer } from "../../src/streams/delivery/timers.js";
import { StreamConsumers } from "../../src/streams/leader/consumers.js";
import { Ingress } from "../../src/streams/leader/ingress.js";
import { StreamLog } from "../../src/streams/leader/log.js";
import { StreamLeader } from "../../src/streams/leader/stream.js";
import { Router } from "../../src/routing/router.js";
import { PLANTED } from "../sim/planted-bug.js";
import { Bench, range } from "./bench.js";

const PUSH = { deliver_subject: "pushed", flow_control: true, idle_heartbeat: 1e9 };
const ORDERED = { ...PUSH, name: "O", ack_policy: "none", max_deliver: 1, num_replicas: 1 };

const streamOf = (bench, name = "S") => bench.server.directory.streams("$G").get(name);
const send = (bench, subject, payload = "") => bench.client.publish({ subject, payload }, "nobody");
const createOrdered = (bench) => bench.api("CONSUMER.CREATE.S.O", { stream_name: "S", config: ORDERED });

function fail(): never {
  throw new TypeError(PLANTED);
}

function plant({ prototype }, method, implementation: (...args: never[]) => unknown = fail) {
  const spy = vi.spyOn(prototype, method).mockImplementation(implementation);
  onTestFinished(() => spy.mockRestore());
  return spy;
}

async function twoStreams(other = {}) {
  const bench = await Bench.withStream();
  await bench.createStream(other, "OTHER");
  await bench.publishEach(3);
  return bench;
}

/** The client's connection, the other stream and the node go on, and S is whole at the next start. */
async function expectContained(bench) {
  // A timer that the fault has left set comes due in this time, and must not be set again.
  await bench.world.advance(90_000);
  vi.restoreAllMocks();
  expect((await bench.publish())?.error?.description).toContain(PLANTED);
  expect(await bench.publish({ subject: "OTHER.a" })).toMatchObject({ seq: expect.any(Number) });
  expect(bench.server.parts.accounts.global.router.subscribers("S.a").filter(({ shared }) => shared)).toEqual(
    [],
  );
  expect(bench.failures).toEqual([]);
  await bench.restart();
  expect(bench.complaints).toEqual([]);
  expect(await bench.missing()).toEqual([]);
  expect((await bench.publish()).error).toBeUndefined();
}

test.each([
  ["a publish", Ingress, "publish", {}, "S.a"],
  ["an ack", AckReader, "read", {}, "$JS.ACK.S.C.1.1.1.0.0"],
  ["a pull", PullMode, "pull", {}, "$JS.API.CONSUMER.MSG.NEXT.S.C"],
  ["an answer to flow control", ConsumerService, "wake", PUSH, "$JS.FC.S.C.a"],
])("a throw in handling %s", async (_, owner, method, consumer, subject) => {
  const bench = await twoStreams();
  await bench.createConsumer(consumer);
  plant(owner, method);
  send(bench, subject);
  await expectContained(bench);
});

test("a throw as a push consumer's subscriber comes", async () => {
  const bench = await twoStreams();
  await bench.createConsumer(PUSH);
  plant(Router, "receivers");
  bench.client.subscribe("pushed", () => {});
  await expectContained(bench);
});

test("a throw in sending what was read from the disk", async () => {
  const bench = await twoStreams();
  await bench.createConsumer();
  await bench.restart();
  plant(PullMode, "serve", function (this: PullMode, ...args) {
    vi.restoreAllMocks();
    this.serve(...args);
    plant(Router, "congestedEndpoint");
  });
  bench.client.subscribe("nobody", () => {});
  send(bench, "$JS.API.CONSUMER.MSG.NEXT.S.C");
  await expectContained(bench);
});

test("a throw in sending to a client that has drained", async () => {
  const bench = await twoStreams();
  await bench.createConsumer();
  const waiting = [];
  const endpoint = { whenDrained: (callback) => waiting.push(callback) };
  plant(Dispatcher, "canSendTo", () => true);
  const congestion = plant(Router, "congestedEndpoint", () => endpoint);
  bench.client.subscribe("nobody", () => {});
  send(bench, "$JS.API.CONSUMER.MSG.NEXT.S.C");
  await bench.world.advance(100);
  congestion.mockImplementation(fail);
  waiting[0]();
  await expectContained(bench);
});

test("a throw as rights are revoked", async () => {
  const bench = await twoStreams();
  await bench.createConsumer({ deliver_policy: "new" });
  bench.client.subscribe("nobody", () => {});
  send(bench, "$JS.API.CONSUMER.MSG.NEXT.S.C");
  await bench.world.advance(100);
  bench.server.parts.accounts.global.router.revoke(fail);
  await expectContained(bench);
});

test("a throw in taking what another stream republishes is not that stream's", async () => {
  const bench = await twoStreams({ republish: { src: "OTHER.again", dest: "S.a" } });
  vi.spyOn(streamOf(bench).ingress, "publish").mockImplementation(fail);
  await bench.publish({ subject: "OTHER.again" });
  await expectContained(bench);
});

test("a throw halfway through writing a request's command leaves none of it in the log", async () => {
  const bench = await twoStreams();
  const spy = plant(StreamLog, "send", function (this: StreamLog, command: { kind: string }, done) {
    spy.mockRestore();
    this.send(new Proxy(command, { get: ({ kind }, key) => (key === "kind" ? kind : fail()) }), done);
  });
  expect((await bench.api("STREAM.MSG.DELETE.S", { seq: 1, no_erase: true })).error).toBeDefined();
  await expectContained(bench);
});

test("a throw in serving a consumer that lives only on the leader", async () => {
  const bench = await twoStreams();
  plant(PauseTimer, "configure");
  await createOrdered(bench);
  await expectContained(bench);
});

test("a throw in making an ordered consumer again at a start", async () => {
  const bench = await twoStreams();
  expect((await createOrdered(bench)).error).toBeUndefined();
  plant(StreamConsumers, "has");
  await bench.restart();
  await expectContained(bench);
});

test("a throw as the stream begins to be served", async () => {
  const bench = await twoStreams();
  await bench.createConsumer();
  plant(PauseTimer, "configure");
  await bench.restart();
  await expectContained(bench);
});

test("a further throw as its leader stops does not leave it served", async () => {
  const bench = await twoStreams();
  await createOrdered(bench);
  const { consumers, log } = streamOf(bench);
  Object.defineProperty(consumers.get("O").config, "deliver_policy", { get: fail });
  vi.spyOn(log.memory, "recount").mockImplementation(fail);
  await bench.createConsumer();
  plant(PullMode, "stop");
  const service = vi.spyOn(ConsumerService.prototype, "stop");
  log.group.quarantine(new Error(PLANTED));
  expect(service).toHaveBeenCalledTimes(2);
  await expectContained(bench);
});

test("a throw as the node stops does not keep it from stopping", async () => {
  const bench = await twoStreams();
  plant(StreamLeader, "onStopping");
  await bench.restart();
  expect(await bench.missing()).toEqual([]);
});

test("no odd ack, pull or header is taken for a fault", async () => {
  const bench = await twoStreams();
  const features = { allow_msg_ttl: true, allow_atomic: true, allow_batched: true, allow_rollup_hdrs: true };
  await bench.createStream({ ...features, allow_msg_schedules: true }, "RICH");
  await bench.createStream({ allow_msg_counter: true }, "COUNTER");
  await bench.createConsumer({ sample_freq: "100" });
  await bench.fetch(3);
  const odd = [
    "0",
    "-1",
    "1.5",
    "1e308",
    "-1e308",
    "1e999",
    "9007199254740991",
    "9".repeat(400),
    "x",
    "null",
    "é",
  ];
  const headers = [
    "Msg-Id",
    "TTL",
    "Rollup",
    "Incr",
    "Counter-Sources",
    "Schedule",
    "Schedule-TTL",
    "Schedule-Time-Zone",
    "Expected-Last-Sequence",
    "Expected-Last-Subject-Sequence",
    "Batch-Sequence",
    "Batch-Commit",
  ];
  for (const value of odd) {
    for (const body of ["", "+WPI", "-NAK", `-NAK ${value}h`, `-NAK {"delay":${value}}`, `+TERM ${value}`])
      for (const at of range(0, 5))
        send(
          bench,
          `$JS.ACK.S.C.${range(1, 5)
            .map((each) => (each === at ? value : 1))
            .join(".")}`,
          body,
        );
    for (const field of ["batch", "max_bytes", "expires", "idle_heartbeat", "priority", "min_pending", "id"])
      for (const rest of ["", `"expires":1e308,`])
        send(bench, "$JS.API.CONSUMER.MSG.NEXT.S.C", `{${rest}"${field}":${value}}`);
    for (const subject of ["S.a", "RICH.a", "COUNTER.a"]) {
      for (const name of headers) {
        for (const rest of ["", "Nats-Batch-Id: b\r\n", "Nats-Schedule-Target: RICH.b\r\nNats-Incr: 1\r\n"]) {
          const headerBlock = Buffer.from(`NATS/1.0\r\nNats-${name}: ${value}\r\n${rest}\r\n`);
          bench.client.publish({ subject, headerBlock, payload: "" }, "nobody");
        }
      }
      for (const tail of [`${value}.ok.1.0`, `1.ok.${value}.0`, `1.ok.1.${value}`])
        bench.client.publish({ subject, payload: "" }, `nobody.b.${tail}.$FI`);
    }
    await bench.world.advance(100);
  }
  expect(bench.complaints.filter((line) => line.includes("quarantined"))).toEqual([]);
  expect((await bench.publish()).error).toBeUndefined();
});

test("a throw as it is asked whether it has garbage", async () => {
  const bench = await twoStreams();
  Object.defineProperty(streamOf(bench).log.payloads, "hasGarbage", { get: fail });
  expect(streamOf(bench).log.group.hasGarbage).toBe(false);
  await expectContained(bench);
});

test("a throw as it is counted against its account's new limits", async () => {
  const bench = await twoStreams();
  vi.spyOn(streamOf(bench), "state").mockImplementation(fail);
  const account = bench.server.parts.accounts.global;
  const jetstream = { ...account.settings.jetstream, bytesMax: { file: 1e9, memory: 1e9 } };
  account.configure({ ...account.settings, jetstream });
  await expectContained(bench);
});
