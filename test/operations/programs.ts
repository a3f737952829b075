import { spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import { fileURLToPath } from "node:url";
import { onTestFinished } from "vitest";

export const repositoryPath = (path: string) => fileURLToPath(new URL(`../../${path}`, import.meta.url));

/** Runs a program from the PATH to its end. */
export function runProgram(name: string, args: string[], input = "") {
  const { error, status, stdout, stderr } = spawnSync(name, args, { input, encoding: "utf8" });
  if (error) throw new Error(`these tests need ${name} on the PATH`, { cause: error });
  return { code: status, output: stdout + stderr };
}

/** Starts a program from the PATH, which is killed when the calling test ends. */
export async function startProgram(name: string, args: string[]) {
  const child = spawn(name, args, { stdio: "ignore" });
  await once(child, "spawn").catch((cause: unknown) => {
    throw new Error(`these tests need ${name} on the PATH`, { cause });
  });
  const exited = once(child, "exit");
  onTestFinished(async () => {
    child.kill("SIGKILL");
    await exited;
  });
}
