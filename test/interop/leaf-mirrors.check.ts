// Mirrors and sources between Holdfast and each nats-server in `NATS_SERVERS`, with either as the hub and the origin.
import { cpSync, rmSync } from "node:fs";
import { describe, expect, test } from "vitest";
import { numbered, originAt, streamsOf } from "../leaf/copies.js";
import { freePorts, hubUrl, leafnodes, linked, openCable, site } from "../leaf/harness.js";
import { NATS_SERVERS, startNatsServer } from "../migration/nats-server.js";
import { freePort } from "../support/cluster.js";
import { temporaryFolder, until } from "../support/server.js";

const RETENTIONS = ["limits", "workqueue", "interest"];
const subjects = ["s.>"];

/** Holdfast has the domain `own`, and nats-server `peer`. */
async function pair(path: string, hub: string, remoteSettings = "") {
  const port = await freePort();
  const cable = await openCable(port);
  const linkOf = (side: string) =>
    side === hub
      ? leafnodes({ listen: port, more: `advertise: "127.0.0.1:${cable.port}"` })
      : leafnodes({ remotes: [`url: ${hubUrl(cable.port)}\n${remoteSettings}`], more: "reconnect: 1" });
  const store = temporaryFolder();
  const config = `server_name: peer\njetstream { store_dir: ${JSON.stringify(store)}, domain: peer }\n${linkOf("peer")}`;
  let process = await startNatsServer(path, { store, config });
  const own = await site("own", `jetstream { domain: own }\n${linkOf("own")}`);
  await linked(own);
  const peer = {
    store,
    get url() {
      return process.url;
    },
    async restart(meanwhile = () => {}, signal: NodeJS.Signals = "SIGKILL") {
      await process.stop(signal);
      meanwhile();
      process = await startNatsServer(path, { store, config });
    },
  };
  return { own, peer, cable };
}

type Side = { url: string; restart(): Promise<void> };

/** The taker's stream T sources the giver's S, and M mirrors its R. */
async function copiesThroughFaults(
  { giver, taker, cable }: { giver: Side; taker: Side; cable: Awaited<ReturnType<typeof openCable>> },
  domain: string,
  retention: string,
) {
  let [from, to] = [await streamsOf(giver), await streamsOf(taker)];
  await from.add("S", { subjects, retention });
  await from.add("R", { subjects: ["r"], retention });
  await to.add("T", { sources: [originAt(domain)] });
  await to.add("M", { mirror: originAt(domain, { name: "R", filter_subject: "r" }) });
  if (retention !== "limits")
    for (const name of ["S", "R"]) await until(async () => (await from.consumers(name)).length > 0);
  let count = 0;
  const publish = async (more: number, bytes = 0) => {
    for (const subject of ["s.a", "r"]) await from.publish(numbered(more, count + 1), { subject, bytes });
    count += more;
  };
  for (const fault of [async () => cable.cut(), () => taker.restart(), () => giver.restart()]) {
    await publish(1200, 4000);
    await until(async () => (await to.count("T")) > count - 1200, 90_000);
    await fault();
    [from, to] = [await streamsOf(giver), await streamsOf(taker)];
    await publish(50);
    cable.mend();
  }
  for (const name of ["T", "M"]) await to.expectCopies(name, numbered(count));
  if (retention === "limits") return;
  for (const name of ["S", "R"]) {
    const [consumer] = await from.consumers(name);
    await until(async () => (await from.jsm.consumers.info(name, consumer)).ack_floor.stream_seq === count);
    // A nats-server that is killed while it removes acknowledged messages may keep some of them.
    if (domain === "own") await until(async () => (await from.count(name)) === 0);
  }
  await to.jsm.streams.delete("M");
  await to.jsm.streams.update("T", { sources: [] });
  for (const name of ["S", "R"]) await until(async () => (await from.consumers(name)).length === 0);
}

async function readsOriginMadeAgain(path: string, side: string) {
  const { own, peer, cable } = await pair(path, "peer");
  const [from, to] = await Promise.all((side === "peer" ? [peer, own] : [own, peer]).map(streamsOf));
  await from.add("S", { subjects, retention: "workqueue" });
  await to.add("T", { sources: [originAt(side)] });
  await from.publish(numbered(3));
  await to.expectCopies("T", numbered(3));
  cable.cut();
  await from.jsm.streams.delete("S");
  await from.add("S", { subjects, retention: "workqueue" });
  await from.publish(numbered(5, 4));
  cable.mend();
  await to.expectCopies("T", numbered(8));
}

const SERVERS = NATS_SERVERS.filter(({ minor }) => minor >= 10);
/** Each retention, and the side that is the hub. */
const CASES = RETENTIONS.map((retention, at) => [retention, at % 2 ? "own" : "peer"]);

// After a fault, nats-server waits for up to 40 s before it asks any origin again, so these cases run side by side.
// They share one test because the helpers clean up through `onTestFinished`, which concurrent tests cannot use.
test("nats-server copies Holdfast's streams through faults, and reads one that is made again", async () => {
  const failures: Error[] = [];
  const note = (title: string) => (cause: unknown) => void failures.push(new Error(title, { cause }));
  const copy = async (path: string, retention: string, hub: string) => {
    const { own, peer, cable } = await pair(path, hub);
    await copiesThroughFaults({ giver: own, taker: peer, cable }, "own", retention);
  };
  await Promise.all(
    SERVERS.flatMap(({ path, version, minor }) => [
      ...[["limits", "own"], ...(minor >= 14 ? CASES.slice(1) : CASES.slice(0, 1))].map(([retention, hub]) =>
        copy(path, retention, hub).catch(note(`${version}, ${retention}, with the hub ${hub}`)),
      ),
      ...(minor >= 15 ? [readsOriginMadeAgain(path, "own").catch(note(`${version}, made again`))] : []),
    ]),
  );
  if (failures.length > 0) throw new AggregateError(failures);
});

describe.each(SERVERS)("nats-server $version", ({ path, minor }) => {
  const hasSourcing = minor >= 14;

  test.each([...CASES, ["workqueue", "peer"]])(
    "Holdfast copies its %s stream, with the hub %s",
    async (retention, hub) => {
      const { own, peer, cable } = await pair(path, hub);
      await copiesThroughFaults({ giver: peer, taker: own, cable }, "peer", retention);
    },
  );

  test("Holdfast copies a cluster's streams under each of their leaders", async () => {
    const routePorts = await freePorts(3);
    const port = await freePort();
    const routes = routePorts.map((each) => hubUrl(each)).join(", ");
    const nodes = await Promise.all(
      routePorts.map((routePort, at) =>
        startNatsServer(path, {
          domain: "peer",
          config: `server_name: n${at}
            cluster { name: peer, listen: "127.0.0.1:${routePort}", routes: [${routes}] }
            ${leafnodes({ listen: at === 0 ? port : -1, more: "no_advertise: true" })}`,
        }),
      ),
    );
    const own = await site("own", `jetstream { domain: own }\n${leafnodes({ remotes: [port] })}`);
    const [from, to] = [await streamsOf(nodes[1]), await streamsOf(own)];
    const leaderOf = (name: string) => until(async () => (await from.jsm.streams.info(name)).cluster!.leader);
    for (const name of RETENTIONS) {
      await until(() => from.add(name, { retention: name, num_replicas: 3 }));
      await to.add(name, { mirror: originAt("peer", { name }) });
      await until(async () => (await to.jsm.streams.info(name)).mirror!.active > 0);
    }
    for (const first of [1, 101, 201])
      for (const name of RETENTIONS) {
        const before = await leaderOf(name);
        await from.publish(numbered(100, first), { subject: name });
        for (const consumer of name === "limits" ? [] : await from.consumers(name))
          await from.nc.request(`$JS.API.CONSUMER.LEADER.STEPDOWN.${name}.${consumer}`, "", {
            timeout: 30_000,
          });
        await from.nc.request(`$JS.API.STREAM.LEADER.STEPDOWN.${name}`, "", { timeout: 30_000 });
        await until(async () => (await leaderOf(name)) !== before);
      }
    for (const name of RETENTIONS) {
      await from.publish(["m301"], { subject: name });
      await to.expectCopies(name, numbered(301));
      await until(async () => (await from.count(name)) === (name === "limits" ? 301 : 0));
    }
  });

  test("Holdfast passes over what an interest stream keeps for others, when its own consumer is deleted", async () => {
    const { own, peer, cable } = await pair(path, "own");
    const [from, to] = [await streamsOf(peer), await streamsOf(own)];
    await from.add("S", { subjects, retention: "interest" });
    await from.jsm.consumers.add("S", { durable_name: "IDLE", ack_policy: "explicit" });
    await from.publish(numbered(2500));
    await to.add("T", { sources: [originAt("peer")] });
    await until(async () => (await to.count("T")) === 2500);
    cable.cut();
    for (const name of await from.consumers("S"))
      if (name !== "IDLE") await from.jsm.consumers.delete("S", name);
    await from.publish(["m2501"]);
    cable.mend();
    await to.expectCopies("T", numbered(2501));
  });

  test.runIf(!hasSourcing)("it is refused Holdfast's work queue, which keeps its messages", async () => {
    const { own, peer } = await pair(path, "peer");
    const [from, to] = [await streamsOf(own), await streamsOf(peer)];
    await from.add("S", { subjects, retention: "workqueue" });
    await from.publish(numbered(3));
    await to.add("T", { sources: [originAt("own")] });
    await to.expectTrouble("T", /nats-server 2\.14 or later/);
    expect(await from.bodies("S")).toEqual(numbered(3));
  });

  test.each(["limits", "workqueue"])(
    "Holdfast copies what it stores under sequences that it has lost: %s",
    async (retention) => {
      const { own, peer, cable } = await pair(path, "own");
      const to = await streamsOf(own);
      await (await streamsOf(peer)).add("S", { subjects, retention });
      await to.add("T", { sources: [originAt("peer")] });
      await (await streamsOf(peer)).publish(numbered(5));
      await to.expectCopies("T", numbered(5));
      const earlier = temporaryFolder();
      await peer.restart(() => cpSync(peer.store, earlier, { recursive: true }), "SIGTERM");
      await (await streamsOf(peer)).publish(numbered(5, 6));
      await to.expectCopies("T", numbered(10));
      cable.cut();
      await peer.restart(() => {
        rmSync(peer.store, { recursive: true });
        cpSync(earlier, peer.store, { recursive: true });
      });
      await (await streamsOf(peer)).publish(numbered(8, 11));
      cable.mend();
      await to.expectCopies("T", numbered(18));
    },
  );

  test("Holdfast copies a work queue that has gone back by more than its consumer's window", async () => {
    const { own, peer, cable } = await pair(path, "own");
    const [to, earlier] = [await streamsOf(own), temporaryFolder()];
    await (await streamsOf(peer)).add("S", { subjects, retention: "workqueue" });
    await (await streamsOf(peer)).publish(numbered(1500));
    await peer.restart(() => cpSync(peer.store, earlier, { recursive: true }), "SIGTERM");
    await (await streamsOf(peer)).publish(numbered(5, 1501));
    await to.add("T", { sources: [originAt("peer")] });
    await until(async () => (await to.count("T")) === 1505);
    cable.cut();
    await peer.restart(() => {
      rmSync(peer.store, { recursive: true });
      cpSync(earlier, peer.store, { recursive: true });
    });
    await (await streamsOf(peer)).publish(numbered(8, 1506));
    cable.mend();
    await to.expectCopies("T", numbered(1513));
  });

  test("Holdfast reads a stream that it has made again", () => readsOriginMadeAgain(path, "peer"));

  test.runIf(hasSourcing).each(["peer", "own"])(
    "a consumer of the user's own on %s is read, and reset",
    async (side) => {
      const { own, peer, cable } = await pair(path, "own");
      const [from, to] = await Promise.all((side === "peer" ? [peer, own] : [own, peer]).map(streamsOf));
      await from.add("S", { subjects, retention: "workqueue" });
      const config = { durable_name: "C", deliver_subject: "deliver", ack_policy: "flow_control" };
      await from.nc.request("$JS.API.CONSUMER.CREATE.S.C", JSON.stringify({ stream_name: "S", config }));
      await to.add("T", {
        sources: [originAt(side, { consumer: { name: "C", deliver_subject: "deliver" } })],
      });
      await from.publish(numbered(3));
      await to.expectCopies("T", numbered(3));
      cable.freeze();
      await from.publish(numbered(3, 4));
      cable.cut();
      cable.mend();
      await to.expectCopies("T", numbered(6));
      await until(async () => (await from.count("S")) === 0);
    },
  );

  test.each(["limits", "workqueue"])(
    "Holdfast copies a %s stream whose info it may not ask for",
    async (retention) => {
      const { own, peer, cable } = await pair(path, "peer", 'deny_exports: ["$JS.peer.API.STREAM.>"]');
      const [from, to] = [await streamsOf(peer), await streamsOf(own)];
      await from.add("S", { subjects, retention });
      await to.add("T", { sources: [originAt("peer")] });
      for (const first of [1, 4, 7]) {
        cable.cut();
        await from.publish(numbered(3, first));
        cable.mend();
        await to.expectCopies("T", numbered(first + 2));
      }
      await until(async () => (await from.count("S")) === (retention === "limits" ? 9 : 0));
    },
  );

  test("a message that it would not pass on stops the copy, and stays in the queue", async () => {
    const port = await freePort();
    await startNatsServer(path, { config: `max_payload: 8192\n${leafnodes({ listen: port })}` });
    const leafOf = async (name: string) =>
      streamsOf(await site(name, `jetstream { domain: ${name} }\n${leafnodes({ remotes: [port] })}`));
    const [from, to] = [await leafOf("giver"), await leafOf("taker")];
    await from.add("S", { subjects, retention: "workqueue" });
    for (const [body, bytes] of Object.entries({ a: 0, large: 10_000, c: 0 }))
      await from.publish([body], { bytes });
    await to.add("T", { sources: [originAt("giver")] });
    await to.expectTrouble("T", /after sequence 1 .*max_payload/);
    expect((await from.bodies("S")).slice(-2)).toEqual(["large", "c"]);
    await from.jsm.streams.deleteMessage("S", 2);
    await to.expectCopies("T", ["a", "c"]);
  });

  test("Holdfast takes several filters, and a start in time", async () => {
    const { own, peer } = await pair(path, "peer");
    const [from, to] = [await streamsOf(peer), await streamsOf(own)];
    await from.add("S", { subjects });
    for (const subject of ["s.a", "s.b", "s.c", "s.a"]) await from.publish([subject], { subject });
    const { timestamp } = await from.jsm.streams.getMessage("S", { seq: 2 });
    const subject_transforms = [{ src: "s.a", dest: "x.a" }, { src: "s.c" }];
    await to.add("T", { mirror: originAt("peer", { subject_transforms, opt_start_time: timestamp }) });
    await to.expectCopies("T", ["s.c", "s.a"]);
  });
});
