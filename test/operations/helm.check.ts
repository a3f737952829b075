import { readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { AckPolicy, type JetStreamClient } from "@nats-io/jetstream";
import { connectAsync } from "mqtt";
import { expect, onTestFinished, test } from "vitest";
import { HOLDFAST_VERSION } from "../../src/server/version.js";
import { type Issued, testAuthority } from "../support/certificates.js";
import { jetstreamClient, testClient, until } from "../support/server.js";
import { CHART, helmTemplate, render } from "./chart.js";
import { podsOf } from "./pod.js";
import { repositoryPath, runProgram } from "./programs.js";

const EVERYTHING = [
  "auth.secretName=users",
  "tls.secretName=client-tls",
  "cluster.tlsSecretName=cluster-tls",
  "cluster.passwordSecretName=route",
  "mqtt.enabled=true",
  "websocket.enabled=true",
  "websocket.allowedOrigins={https://shop.example}",
  "podMonitor.enabled=true",
  "antiAffinity=preferred",
  "extraConfig=max_payload: 2MB",
  "extraJetStreamConfig=max_memory_store: 64MB",
];

const forClients = await (await testAuthority("Clients")).issue({ name: "bus" });
const forPeers = await (await testAuthority("Peers")).issue({ name: "bus" });
const tlsSecret = ({ pem }: Issued) => ({ "tls.crt": pem.cert, "tls.key": pem.key, "ca.crt": pem.ca });
const SECRETS = {
  users: { "auth.conf": "authorization { user: app, password: secret }" },
  // The config language would stumble on this, if the chart did not quote it.
  route: { password: '$ecret [1] # "2"' },
  "client-tls": tlsSecret(forClients),
  "cluster-tls": tlsSecret(forPeers),
};
const LOGIN = { user: "app", pass: "secret", tls: { ca: forClients.pem.ca } };

test.each([
  ["its defaults", []],
  ["every option", EVERYTHING],
])("the chart passes helm lint with %s", (_, settings) => {
  const flags = ["image.repository=holdfast", ...settings].flatMap((setting) => ["--set", setting]);
  expect(runProgram("helm", ["lint", "--strict", CHART, ...flags])).toMatchObject({ code: 0 });
});

test.each([
  ["replicas=2", "replicas"],
  ["auth.secret=users", "secret"],
  ["image.repository=", "set image.repository"],
  ["lameDuck.durationSeconds=5", "durationSeconds"],
  ["lameDuck.gracePeriodSeconds=30", "must be less than"],
  ["tls.verifyClients=true", "needs tls.secretName"],
])("the chart refuses %s", (setting, reason) => {
  expect(helmTemplate([setting])).toEqual({ code: 1, output: expect.stringContaining(reason) });
});

test("everything selects the pods, and names ports that they have", () => {
  const { all, find } = render([...EVERYTHING, "podLabels.team=shop"]);
  const { metadata, spec } = find("StatefulSet").spec.template;
  const selectors = all.flatMap((manifest) => manifest.spec?.selector ?? []);
  expect(selectors).toHaveLength(5);
  for (const selector of selectors) expect(metadata.labels).toMatchObject(selector.matchLabels ?? selector);
  const named = [
    ...all.flatMap((manifest) => manifest.spec?.ports ?? []).map(({ targetPort }) => targetPort),
    find("PodMonitor").spec.podMetricsEndpoints[0].port,
  ];
  expect(new Set(named)).toEqual(new Set(spec.containers[0].ports.map(({ name }: { name: string }) => name)));
  expect(spec.containers[0].image).toBe(`holdfast:${HOLDFAST_VERSION}`);
});

test("the longest release name leaves room for what Kubernetes adds", () => {
  const { all, find } = render([], "a".repeat(53));
  for (const { metadata } of all) expect(metadata.name.length).toBeLessThanOrEqual(63);
  expect(find("StatefulSet").metadata.name.length).toBeLessThanOrEqual(52);
});

test("no pod has to be ready before the others start and find it, and none is killed while it waits", () => {
  const { find } = render();
  const { podManagementPolicy, serviceName, template } = find("StatefulSet").spec;
  expect(podManagementPolicy).toBe("Parallel");
  expect(find("Service", serviceName).spec).toMatchObject({
    clusterIP: "None",
    publishNotReadyAddresses: true,
  });
  expect(template.spec.containers[0].startupProbe.failureThreshold).toBe(2 ** 31 - 1);
});

test("the grace period and the liveness probe outlast lame duck mode", () => {
  const { spec } = render(["lameDuck.durationSeconds=600"]).find("StatefulSet").spec.template;
  const { periodSeconds, failureThreshold } = spec.containers[0].livenessProbe;
  expect(spec.terminationGracePeriodSeconds).toBeGreaterThan(600);
  expect(periodSeconds * (failureThreshold - 1)).toBeGreaterThan(600);
});

test("one pod with the chart's own password serves a replica, to clients with a certificate only", async () => {
  const [pod] = await podsOf(
    render(["replicas=1", "tls.secretName=client-tls", "tls.verifyClients=true"]),
    SECRETS,
  );
  pod!.start();
  await pod!.ready();
  const server = { url: pod!.address("nats") };
  await expect(testClient(server, { tls: LOGIN.tls })).rejects.toThrow();
  const { js, jsm } = await jetstreamClient(server, { tls: forClients.pem });
  await jsm.streams.add({ name: "ORDERS", subjects: ["orders"] });
  expect(await js.publish("orders")).toMatchObject({ seq: 1 });
});

/** Publishes 0, 1, 2 and so on, each until it is acknowledged. */
function keepPublishing(js: JetStreamClient) {
  const acknowledged: { seq: number; text: string }[] = [];
  let stopping = false;
  onTestFinished(() => void (stopping = true));
  const done = (async () => {
    while (!stopping) {
      const text = String(acknowledged.length);
      const { seq } = await until(() => js.publish("orders", text, { msgID: text, timeout: 1000 }));
      acknowledged.push({ seq, text });
      await sleep(2);
    }
  })();
  return {
    acknowledged,
    async more(count: number) {
      const goal = acknowledged.length + count;
      await until(() => acknowledged.length >= goal);
    },
    stop: () => ((stopping = true), done),
  };
}

test("three pods form a cluster, and a rolling restart under load loses nothing that was acknowledged", async () => {
  const chart = render([...EVERYTHING, "lameDuck.gracePeriodSeconds=1"]);
  const pods = await podsOf(chart, SECRETS);
  const [first, ...others] = pods;

  // Alone, it waits for the others, and nothing would restart it for that.
  first!.start();
  await until(() => first!.passes("livenessProbe"));
  expect(await first!.passes("startupProbe")).toBe(false);
  for (const pod of others) pod.start();
  for (const pod of pods) await pod.ready();

  const url = first!.address("nats");
  await expect(testClient({ url }, { tls: LOGIN.tls })).rejects.toThrow(/Authorization/);
  const device = { username: "app", password: "secret", ca: forClients.pem.ca, reconnectPeriod: 0 };
  for (const to of [`mqtts://${first!.address("mqtt")}`, `wss://${first!.address("websocket")}/mqtt`])
    await (await connectAsync(to, device)).endAsync();

  const servers = pods.map((pod) => pod.address("nats"));
  const reconnecting = { servers, reconnect: true, reconnectTimeWait: 100, maxReconnectAttempts: -1 };
  const { nc, js, jsm } = await jetstreamClient({ url }, { ...LOGIN, ...reconnecting });
  expect(nc.info?.max_payload).toBe(2 * 1024 * 1024);
  await until(() => jsm.streams.add({ name: "ORDERS", subjects: ["orders"], num_replicas: 3 }));
  await jsm.consumers.add("ORDERS", { durable_name: "audit", ack_policy: AckPolicy.None });
  const publisher = keepPublishing(js);

  for (const pod of pods.toReversed()) {
    const bystander = await testClient({ url: pod.address("nats") }, LOGIN);
    const warned = (async () => {
      for await (const { type } of bystander.status()) if (type === "ldm") return true;
      return false;
    })();
    await publisher.more(20);
    const startedMs = performance.now();
    expect(await pod.terminate()).toEqual({ killed: false });
    expect(await warned).toBe(true);
    // A hook that did not wait would have had SIGTERM close the bystander before its grace period was over.
    expect(performance.now() - startedMs).toBeGreaterThan(1000);
    expect(pod.container.log).toContain("Server Exiting");
    await publisher.more(20);
    const missed = publisher.acknowledged.length;
    pod.start();
    await pod.ready();
    const held = await (await fetch(`http://${pod.address("monitor")}/jsz`)).json();
    expect(held.messages).toBeGreaterThanOrEqual(missed);
  }
  await publisher.more(20);
  await publisher.stop();

  const stored: typeof publisher.acknowledged = [];
  const audit = await js.consumers.get("ORDERS", "audit");
  for await (const message of await audit.consume()) {
    stored.push({ seq: message.seq, text: message.string() });
    if (message.info.pending === 0) break;
  }
  expect(stored).toEqual(publisher.acknowledged);

  // Without a majority it stays in the Service, where it can say why it refuses, and is not restarted.
  for (const pod of others) await pod.container.process.stop("SIGKILL");
  await until(async () => !(await first!.container.answers(8222, "/healthz?js-meta-only=true")));
  expect([await first!.passes("readinessProbe"), await first!.passes("livenessProbe")]).toEqual([true, true]);
}, 300_000);

test("the pods run as the image's user", () => {
  const { runAsUser, runAsGroup } = render().find("StatefulSet").spec.template.spec.securityContext;
  expect(readFileSync(repositoryPath("deploy/Dockerfile"), "utf8")).toContain(
    `\nUSER ${runAsUser}:${runAsGroup}\n`,
  );
});
