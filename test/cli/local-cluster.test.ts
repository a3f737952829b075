import { fileURLToPath } from "node:url";
import { expect, onTestFinished, test } from "vitest";
import { freePort } from "../support/cluster.js";
import { jetstreamClient, spawnNode, until } from "../support/server.js";

const SCRIPT = fileURLToPath(new URL("../../scripts/cluster.js", import.meta.url));

/** The script needs nine ports around the one that it is given, so a start may find one taken. */
async function startScript() {
  for (let attempts = 1; ; attempts++) {
    const port = await freePort();
    const script = spawnNode([SCRIPT, "--port", String(port)]);
    // Killed outright, it could not stop its nodes.
    onTestFinished(async () => {
      await script.stop();
    });
    await until(() => script.output.stdout.includes("Ctrl-C") || script.child.exitCode !== null);
    if (script.child.exitCode === null) return { ...script, url: `nats://127.0.0.1:${port}` };
    if (attempts === 3) throw new Error(script.output.stderr);
  }
}

test("the local cluster serves a replicated stream, and Ctrl-C ends every node", async () => {
  const script = await startScript();
  const { js, jsm } = await jetstreamClient(script);
  await until(() => jsm.streams.add({ name: "S", num_replicas: 3 }));
  expect((await js.publish("S", "hello")).seq).toBe(1);

  const pids = [...script.output.stdout.matchAll(/process (\d+)/g)].map(([, pid]) => Number(pid));
  expect(pids).toHaveLength(3);
  expect(await script.stop("SIGINT")).toBe(0);
  for (const pid of pids) expect(() => process.kill(pid, 0)).toThrow("ESRCH");
});
