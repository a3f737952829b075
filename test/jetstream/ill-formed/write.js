// Writes the stores beside this file: `node write.js EXECUTABLE`, with the executable of Holdfast 0.1.0. That
// release keeps a filter that is cut inside an emoji, and then stops on a command of its own log at every start.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { connect } from "@nats-io/transport-node";
import { pack } from "../../fixtures/contents.js";

const FIRST_PORT = 24_610;
const scratch = mkdtempSync(join(tmpdir(), "holdfast-fixture-"));

function start(name, port, settings) {
  const [store, file] = [join(scratch, name), join(scratch, `${name}.conf`)];
  const common = `server_name: ${name}\nlisten: 127.0.0.1:${port}\njetstream { store_dir: '${store}' }`;
  writeFileSync(file, `${common}\n${settings}`);
  const child = spawn(process.execPath, [process.argv[2], "-c", file], { stdio: "inherit" });
  return { name, store, child, exited: once(child, "close") };
}

async function retry(attempt) {
  for (;;) {
    const result = await attempt().catch(() => undefined);
    if (result) return result;
    await sleep(200);
  }
}

async function ruin(servers) {
  const nc = await retry(() => connect({ servers: `127.0.0.1:${FIRST_PORT}`, reconnect: false }));
  const api = (subject, body) =>
    retry(async () => !(await nc.request(`$JS.API.${subject}`, JSON.stringify(body))).json().error);
  const consumer = (subject, config) =>
    api(subject, { stream_name: "S", config: { ack_policy: "explicit", ...config } });

  await api("STREAM.CREATE.S", { name: "S", subjects: ["u.*"], max_msgs: 1, num_replicas: servers.length });
  await nc.request("u.ab\ud83d", "first");
  for (const name of ["n\ud83d", "n\ud83e"])
    await consumer("CONSUMER.CREATE.S", { name, description: name, inactive_threshold: 1e18 });
  await consumer("CONSUMER.CREATE.S.C", { durable_name: "C", filter_subjects: ["u.ab\ud83d"] });
  await nc.request("u.other", "second");
  nc.publish("$JS.API.CONSUMER.MSG.NEXT.S.C", "1", { reply: nc.subscribe("inbox").getSubject() });

  // A last member is left without a quorum, and so may never apply the command.
  await Promise.race(servers.map(({ exited }) => exited));
  await sleep(5000);
  await nc.close();
  for (const { name, store, child, exited } of servers) {
    child.kill("SIGKILL");
    await exited;
    pack(store, fileURLToPath(new URL(name, import.meta.url)));
  }
}

await ruin([start("standalone", FIRST_PORT, "")]);
const routes = [0, 1, 2].map((at) => `nats://127.0.0.1:${FIRST_PORT + 10 + at}`);
const cluster = (at) =>
  `cluster { name: sim, listen: 127.0.0.1:${FIRST_PORT + 10 + at}, routes: [${routes.join()}] }`;
await ruin([0, 1, 2].map((at) => start(`n${at + 1}`, FIRST_PORT + at, cluster(at))));
rmSync(scratch, { recursive: true });
