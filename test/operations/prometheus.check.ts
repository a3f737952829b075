import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { freePort, testCluster } from "../support/cluster.js";
import { jetstreamClient, temporaryFolder, until } from "../support/server.js";
import { repositoryPath, runProgram, startProgram } from "./programs.js";

const RULES = repositoryPath("deploy/prometheus/alerts.yml");
const read = (path: string) => readFileSync(repositoryPath(path), "utf8");
const rules = readFileSync(RULES, "utf8");
const alerts = [...rules.matchAll(/alert: (\w+)/g)].map(([, name]) => name!);

async function startPrometheus(targets: string[]) {
  const [folder, port] = [temporaryFolder(), await freePort()];
  const config = {
    global: { scrape_interval: "1s", evaluation_interval: "1s" },
    rule_files: [RULES],
    scrape_configs: [{ job_name: "holdfast", static_configs: [{ targets }] }],
  };
  writeFileSync(join(folder, "prometheus.yml"), JSON.stringify(config));
  await startProgram("prometheus", [
    `--config.file=${join(folder, "prometheus.yml")}`,
    `--storage.tsdb.path=${join(folder, "data")}`,
    `--web.listen-address=127.0.0.1:${port}`,
  ]);
  return async (query: string): Promise<{ metric: Record<string, string>; value: [number, string] }[]> => {
    const response = await fetch(
      `http://127.0.0.1:${port}/api/v1/query?${new URLSearchParams({ query }).toString()}`,
    );
    const { data, error } = await response.json();
    if (error !== undefined) throw new Error(`${query}: ${error}`);
    return data.result;
  };
}

test("the alerts fire when they should, and not otherwise", () => {
  const cases = repositoryPath("test/operations/alerts.test.yml");
  expect(runProgram("promtool", ["test", "rules", cases])).toMatchObject({ code: 0 });
});

test.each(alerts)("%s has a test and a runbook", (alert) => {
  expect(read("test/operations/alerts.test.yml")).toContain(`runbooks.md#${alert.toLowerCase()}\n`);
  expect(read("docs/runbooks.md")).toContain(`## ${alert}\n`);
});

test("Prometheus, scraping a cluster, answers every query of the dashboard and sees it lose its majority", async () => {
  const cluster = await testCluster(3, () => ({ mqttPort: 0 }));
  const query = await startPrometheus(cluster.nodes.map(({ monitorUrl }) => new URL(monitorUrl).host));
  const { js, jsm } = await jetstreamClient(cluster.node("n1"));
  await jsm.streams.add({ name: "S", num_replicas: 3 });
  await jsm.consumers.add("S", { durable_name: "idle", ack_policy: "explicit" });

  const panels = JSON.parse(read("deploy/grafana/holdfast.json")).panels;
  const expressions: string[] = panels.flatMap(({ targets = [] }) => targets.map(({ expr }) => expr));
  expect(expressions.length).toBeGreaterThan(20);
  for (const expression of expressions) {
    const filled = expression.replaceAll("$job", "holdfast").replaceAll("$__rate_interval", "1m");
    await until(async () => {
      await js.publish("S", "traffic");
      if ((await query(filled)).some(({ value }) => Number.isFinite(Number(value[1])))) return true;
      throw new Error(`no figure comes of ${filled}`);
    });
  }

  const scrape = await (await fetch(`${cluster.node("n1").monitorUrl}/metrics`)).text();
  expect(runProgram("promtool", ["check", "metrics"], scrape)).toEqual({ code: 0, output: "" });
  for (const [name] of rules.matchAll(/holdfast_\w+/g))
    expect(scrape).toContain(`# TYPE ${name.replace(/_bucket$/, "")} `);

  for (const node of cluster.except("n1")) await node.stop();
  for (const alert of ["HoldfastStreamNoQuorum", "HoldfastClusterNoQuorum", "HoldfastServerMissing"])
    await until(async () => (await query(`ALERTS{alertname="${alert}"}`)).length === 1);
});
