import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { expect, test } from "vitest";
import { Advisories } from "../../src/streams/advisories.js";
import { SeededRandom } from "../sim/platform/random.js";
import { spawnCluster } from "../support/cluster.js";
import { spawnServer, temporaryFolder, testClient, until } from "../support/server.js";
import { Peer } from "./peer.js";
import { Inspector, SCHEMAS, STATUS_BY_CODE } from "./published.js";
import { clear } from "./run.js";
import { Script } from "./script.js";
import { putConsumer, succeed, tour } from "./tour.js";

const RANDOM_STEPS = 120;

/** Requests that Holdfast does not serve. All but the first came after 2.14. */
const ABSENT = /account_purge|evacuate|rescue|cancel_move/;
const CLUSTERED = /leader|quorum|remove/;
/** Each has a test of its own. */
const RARE = /out_of_space|api_limit_reached/;

function startServer(settings = "") {
  const cwd = temporaryFolder();
  writeFileSync(`${cwd}/server.conf`, `jetstream { store_dir: store\n${settings}\n}`);
  return spawnServer(["-c", "server.conf"], { cwd });
}

async function watch(server: { url: string }, inspector = new Inspector()) {
  const nc = await testClient(server);
  nc.subscribe("$JS.EVENT.>", { callback: (_, message) => inspector.inspect(message.json()) });
  await nc.flush();
  return { inspector, peer: new Peer(nc, inspector.inspect) };
}

async function takeRandomSteps(peer: Peer, seed: number) {
  const script = new Script(seed);
  for (let count = 0; count < RANDOM_STEPS; count++)
    for (const step of script.next(await peer.view())) script.heard(await peer.perform(step));
  await clear(peer);
}

async function expectAllTried({ succeeded, failed, faults }: Inspector, schemas: string[]) {
  await expect.poll(() => schemas.filter((name) => !succeeded.has(name)), { timeout: 40_000 }).toEqual([]);
  const canFail = schemas.filter((name) => name.startsWith("api.") && !name.includes("account_info"));
  expect(canFail.filter((name) => !failed.has(name))).toEqual([]);
  expect([...faults]).toEqual([]);
}

test("every reply and event of one server fits its schema", async () => {
  const { inspector, peer } = await watch(await startServer());
  await takeRandomSteps(peer, 1);
  await tour(peer, 1);
  await expectAllTried(
    inspector,
    SCHEMAS.filter((name) => ![ABSENT, CLUSTERED, RARE].some((pattern) => pattern.test(name))),
  );
});

test("every reply and event of a cluster fits its schema", async () => {
  const cluster = await spawnCluster(4);
  const first = await watch(cluster.node("n1"));
  const { inspector } = first;
  await takeRandomSteps(first.peer, 2);
  await tour(first.peer, 3);

  /** The leader comes first. */
  const settledReplicas = (peer: Peer) =>
    until(async () => {
      const { leader, replicas } = (await peer.api("STREAM.INFO.S")).cluster as {
        leader: string;
        replicas: { name: string; current: boolean }[];
      };
      const isSettled = replicas.length === 2 && replicas.every(({ current }) => current);
      return isSettled ? [leader, ...replicas.map(({ name }) => name)] : undefined;
    });
  for (const subject of [
    "STREAM.LEADER.STEPDOWN.S",
    "CONSUMER.LEADER.STEPDOWN.S.A",
    "META.LEADER.STEPDOWN",
  ]) {
    await settledReplicas(first.peer);
    // A hand-over may run out of time on a busy machine.
    await until(() => succeed(first.peer, subject));
  }
  for (const subject of ["SERVER.REMOVE", "META.LEADER.STEPDOWN"])
    expect(await first.peer.api(subject, "not JSON")).toHaveProperty("error");
  const removed = (await settledReplicas(first.peer)).slice(1).find((name) => name !== "n1")!;
  await until(() => succeed(first.peer, "STREAM.PEER.REMOVE.S", { peer: removed }));
  await until(async () => !(await settledReplicas(first.peer)).includes(removed));
  await succeed(first.peer, "SERVER.REMOVE", { peer: removed });
  await putConsumer(first.peer, "B");
  await until(() => inspector.succeeded.has("advisory.v1.server_removed"));

  await Promise.all(cluster.except("n1").map((node) => node.kill()));
  await expectAllTried(
    inspector,
    SCHEMAS.filter((name) => !ABSENT.test(name) && !RARE.test(name)),
  );
});

test("the advisory of a full store fits its schema", async () => {
  const { inspector, peer } = await watch(await startServer("max_file_store: 1000"));
  await succeed(peer, "STREAM.CREATE.S", { name: "S" });
  expect(await peer.request("S", "x".repeat(2000))).toHaveProperty("error");
  await expectAllTried(inspector, ["advisory.v1.server_out_of_space"]);
});

// To cause it would take 128 MiB of unanswered requests.
test("the advisory of a full request queue fits its schema", async () => {
  const inspector = new Inspector();
  const platform = { clock: { nowMs: Date.now }, random: new SeededRandom(1) };
  const router = {
    isHeard: () => true,
    send: (_: string, text: string) => inspector.inspect(JSON.parse(text)),
  };
  new Advisories({ platform, router }).apiLimitReached("n1", 1);
  await expectAllTried(inspector, ["advisory.v1.api_limit_reached"]);
});

test("a reply that does not fit is noticed", () => {
  const inspector = new Inspector();
  inspector.inspect({ stream: "S", seq: "1" });
  inspector.inspect({ stream: "S", error: { code: 500, err_code: 10059, description: "stream not found" } });
  expect([...inspector.faults]).toEqual([
    expect.stringMatching("/seq"),
    expect.stringMatching("errors.json"),
  ]);
});

test("every error code in the source is published, with the same status", () => {
  const root = new URL("../../src/", import.meta.url);
  const sources = readdirSync(root, { recursive: true, encoding: "utf8" })
    .filter((file) => file.endsWith(".ts"))
    .map((file) => readFileSync(new URL(file, root), "utf8"))
    .filter((source) => source.includes("new Refusal("));
  // A code that stands apart from its status goes to a helper, and every such helper gives 400.
  const used = sources
    .flatMap((source) => [...source.matchAll(/(?<=new Refusal\(\s*(\d{3}),[^,]*|)\b10[0-2]\d\d\b/g)])
    .map(([code, status = 400]) => ({ code: Number(code), status: Number(status) }));
  expect(used.length).toBeGreaterThan(100);
  expect(used.filter(({ code, status }) => STATUS_BY_CODE.get(code) !== status)).toEqual([]);
});
