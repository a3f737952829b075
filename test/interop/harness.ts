import { spawn } from "node:child_process";
import { once } from "node:events";
import { fileURLToPath } from "node:url";
import { spawnCluster } from "../support/cluster.js";
import { spawnServer } from "../support/server.js";

export const pathOf = (relative: string) => fileURLToPath(new URL(relative, import.meta.url));
export const CACHE = pathOf("../../node_modules/.cache/interop/");

/** Each is stopped when the calling test ends. */
export const DEPLOYMENTS = [
  { name: "one node", replicas: 1, start: async () => (await spawnServer()).url },
  { name: "a cluster", replicas: 3, start: async () => (await spawnCluster()).node("n1").url },
];

interface RunOptions {
  cwd?: string;
  env?: Record<string, string>;
}

/** Runs a program to its end, and throws with all that it printed unless it succeeds. */
export async function run(program: string, args: string[], { cwd, env }: RunOptions = {}) {
  const child = spawn(program, args, {
    cwd,
    env: { ...process.env, ...env },
    stdio: ["ignore", "pipe", "pipe"],
    timeout: 280_000,
  });
  const output = { stdout: "", stderr: "" };
  child.stdout.setEncoding("utf8").on("data", (text) => (output.stdout += text));
  child.stderr.setEncoding("utf8").on("data", (text) => (output.stderr += text));
  const [code] = await once(child, "close").catch((cause: unknown) => {
    throw new Error(`these tests need ${program} on the PATH`, { cause });
  });
  if (code === 0) return output;
  throw new Error(`${program} ${args.join(" ")} failed:\n${output.stdout}${output.stderr}`);
}
