import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { describePlan } from "../../src/cli/offline/recover.js";
import { spawnCluster } from "../support/cluster.js";
import { digestOfFolder } from "../support/digest.js";
import {
  jetstreamClient,
  runExecutable,
  spawnServer,
  temporaryFolder,
  testClient,
  until,
} from "../support/server.js";

test("flags alone form a cluster, and its password reaches no log, page or ports file", async () => {
  const folder = temporaryFolder();
  const flags = ["-js=false", "-DV", "-m", "-1", "--cluster", "nats://u:hunter2@127.0.0.1:-1"];
  const seed = await spawnServer([...flags, "--ports_file_dir", folder]);
  const ports = JSON.parse(readFileSync(join(folder, readdirSync(folder)[0]!), "utf8"));
  expect(ports.cluster).toEqual([expect.stringMatching(/^nats:\/\/127\.0\.0\.1:\d+$/)]);

  const joiner = await spawnServer([...flags, "--routes", ports.cluster[0].replace("//", "//u:hunter2@")]);
  const varz = async () => (await fetch(`${joiner.monitorUrl}/varz`)).text();
  await until(async () => JSON.parse(await varz()).routes === 1);
  expect([await varz(), seed.output.stderr, joiner.output.stderr].join()).not.toContain("hunter2");
});

test("SIGUSR2 tells the clients of a standalone server, and it exits once they are gone", async () => {
  const server = await spawnServer();
  const { nc, js, jsm } = await jetstreamClient(server);
  await jsm.streams.add({ name: "S" });
  server.child.kill("SIGUSR2");
  await until(() => nc.info!.ldm);
  expect((await js.publish("S", "still served")).seq).toBe(1);
  await nc.close();
  expect(await server.exited).toBe(0);
});

test("SIGTERM cuts lame duck mode short", async () => {
  const server = await spawnServer();
  const nc = await testClient(server);
  server.child.kill("SIGUSR2");
  await until(() => nc.info!.ldm);
  expect(await server.stop()).toBe(0);
});

test("a rolling restart that waits on /healthz loses nothing, and each stop is clean", async () => {
  const cluster = await spawnCluster();
  await (await jetstreamClient(cluster.node("n1"))).jsm.streams.add({ name: "S", num_replicas: 3 });
  for (const [index, node] of cluster.nodes.entries()) {
    const { js } = await jetstreamClient(cluster.except(node.name)[0]!);
    expect(await node.stop()).toBe(0);
    expect((await until(() => js.publish("S", "a", { msgID: node.name }))).seq).toBe(index + 1);
    await node.start();
    await node.healthy();
  }
});

test.each(["stop", "kill"] as const)(
  "after a %s, recover changes nothing without --yes, and with it the cluster grows back",
  async (end) => {
    const cluster = await spawnCluster();
    const { js, jsm } = await jetstreamClient(cluster.node("n1"));
    const kept = await jsm.streams.add({ name: "KEPT", num_replicas: 3 });
    await js.publish("KEPT", "hello");
    const survivor = cluster.node(kept.cluster!.leader);
    const recover = (...flags: string[]) => runExecutable(["recover", "-c", survivor.configFile, ...flags]);
    expect(await recover("--yes")).toMatchObject({ code: 1, stdout: "" });

    await Promise.all(cluster.except(survivor.name).map((node) => node.kill()));
    await survivor[end]();
    const before = digestOfFolder(survivor.storeDir);
    const rehearsal = await recover();
    expect(rehearsal).toMatchObject({ code: 0, stdout: expect.stringContaining("Nothing has been changed") });
    if (end === "stop") expect(rehearsal.stdout).toMatch(/KEPT .*through sequence 1\n/);
    expect(digestOfFolder(survivor.storeDir)).toBe(before);

    expect(await recover("--yes")).toMatchObject({
      code: 0,
      stdout: expect.stringContaining("Empty the store"),
      stderr: expect.stringMatching(/KEPT': it goes on without its other copies\. Any messages .* 2 to/),
    });
    await survivor.start();
    await survivor.healthy();
    const after = await jetstreamClient(survivor);
    expect((await until(() => after.js.publish("KEPT", "again", { msgID: "again" }))).seq).toBeGreaterThan(1);

    for (const node of cluster.except(survivor.name)) {
      node.wipe();
      await node.start();
    }
    await cluster.healthy();
    const currentReplicas = async () =>
      (await after.jsm.streams.info("KEPT")).cluster!.replicas!.filter(({ current }) => current).length;
    await until(async () => (await currentReplicas()) === 2);
    expect((await after.jsm.streams.getMessage("KEPT", { seq: 1 }))!.string()).toBe("hello");
  },
);

test("the plan of a recovery sorts streams by what they stand to lose", () => {
  const stream = { account: "A", heldHere: true, mark: 7, damaged: false };
  const streams = [
    { ...stream, name: "OWN", replicas: ["a"] },
    { ...stream, name: "SHARED", replicas: ["a", "b"] },
    { ...stream, name: "HURT", replicas: ["a"], damaged: true },
    { ...stream, name: "AWAY", replicas: ["b"], heldHere: false },
  ];
  expect(describePlan({ members: ["a", "b"], groups: streams }, "a").join("\n")).toMatch(
    /gives up b\.\n\nKept whole:\n {2}OWN .*\n\nKept, but .*\n {2}SHARED .*\n {2}HURT .*damaged.*\n\nLost.*\n {2}AWAY .*on b\n/,
  );
});

test.each([
  [["recover"], 1, "recover is for a server of a JetStream cluster"],
  [
    ["recover", "-n=a", "--cluster_name=c", "--cluster=127.0.0.1:-1", "--routes=127.0.0.1:1"],
    1,
    "There is no store",
  ],
  [["--yes"], 2, "--yes is only for holdfast recover"],
])("%j is refused", async (args, code, message) => {
  expect(await runExecutable(args)).toMatchObject({ code, stderr: expect.stringContaining(message) });
});
