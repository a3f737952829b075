import { expect, test } from "vitest";
import { ACCOUNTS, login, optionsOf } from "../monitor/harness.js";
import { testCluster } from "../support/cluster.js";
import { jetstreamClient, runExecutable, serverAndClient, until } from "../support/server.js";

test("with no config, status shows the one server and says that all is well", async () => {
  const { server, js, jsm } = await serverAndClient({ serverName: "solo" });
  await jsm.streams.add({ name: "S" });
  await js.publish("S", "x");
  const { code, stdout } = await runExecutable(["status"], { env: { NATS_URL: server.url } });
  // The machine that runs the tests may be short of disk.
  expect(code).toBe(stdout.includes("% full") ? 3 : 0);
  expect(stdout).toMatch(/^solo +\S+ +\S+ +2 +1 +0 +1 +\d+ B /m);
});

test("status puts a lost majority first, with an exit code to match, for any form of login", async () => {
  const access = optionsOf(ACCOUNTS);
  const cluster = await testCluster(3, () => access);
  const node = cluster.node("n1");
  const { jsm } = await jetstreamClient(node, login("ann"));
  await jsm.streams.add({ name: "S", num_replicas: 3 });
  const status = (...args: string[]) => runExecutable(["status", ...args]);
  const hasConcern = async (kind: string) =>
    (await node.http("/statusz")).body.attention.some((concern) => concern.kind === kind);

  const refused = await status("-s", node.url.replace("//", "//ann:secret-guess@"));
  expect(refused).toMatchObject({ code: 1, stderr: expect.stringMatching(/authorization/i) });
  expect(refused.stderr).not.toContain("secret");

  for (const other of cluster.except("n1")) await other.stop();
  await until(() => hasConcern("no_quorum"));
  const all = await status("--json", "-s", node.url, "--user", "sys", "--password", "secret-sys");
  expect(all.code).toBe(4);
  expect(JSON.parse(all.stdout)).toMatchObject({ status: "critical", missing_servers: ["n2", "n3"] });
  expect(all.stdout).toContain('"about":"A > S"');
  const others = await status("-s", node.url.replace("//", "//bob:secret-bob@"));
  expect(others.stdout).toMatch(/1 of 3 servers[^]*CRITICAL +n2: It is down/);
  expect(others.stdout).not.toContain("A > S");
});
