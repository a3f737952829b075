import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { delimiter, join } from "node:path";
import { onTestFinished } from "vitest";
import { temporaryFolder, until } from "../support/server.js";

/** Each executable in `NATS_SERVERS`, which is a list like `PATH`; or else the `nats-server` on `PATH`. */
export const NATS_SERVERS = (process.env.NATS_SERVERS || "nats-server").split(delimiter).map((path) => {
  let banner: string;
  try {
    banner = execFileSync(path, ["-v"], { encoding: "utf8" });
  } catch (cause) {
    throw new Error(`cannot run ${path}: put nats-server on PATH, or name executables in NATS_SERVERS`, {
      cause,
    });
  }
  const [version, minor] = /2\.(\d+)\.\d+/.exec(banner)!;
  return { path, version, minor: Number(minor) };
});

export async function startNatsServer(
  path: string,
  { store = temporaryFolder(), config = "", domain = "" } = {},
) {
  const file = join(temporaryFolder(), "nats.conf");
  const jetstream = `store_dir: ${JSON.stringify(store)}${domain && `, domain: ${domain}`}`;
  writeFileSync(file, `listen: "127.0.0.1:-1"\njetstream { ${jetstream} }\n${config}`);
  const child = spawn(path, ["-c", file], { stdio: ["ignore", "ignore", "pipe"] });
  const exited = once(child, "close");
  const stop = async (signal: NodeJS.Signals = "SIGTERM") => {
    child.kill(signal);
    await exited;
  };
  onTestFinished(() => stop("SIGKILL"));
  let log = "";
  child.stderr.setEncoding("utf8").on("data", (text) => (log += text));
  await until(() => log.includes("Server is ready"));
  return { url: `nats://${/client connections on (\S+)/.exec(log)![1]}`, store, stop };
}
