import { spawn } from "node:child_process";
import { once } from "node:events";
import { readdir, readFile, stat, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";

const START_MS_MAX = 300_000;
const LOG_KEPT = 2000;

/** A server under test, with a folder and a port of its own. What it has used is read from Linux's /proc. */
export class ServerProcess {
  /** The end of what it has printed. */
  log = "";
  #child;
  #exited;

  constructor(server, folder, port) {
    this.server = server;
    this.folder = folder;
    this.port = port;
  }

  get pid() {
    return this.#child.pid;
  }

  async start() {
    const { command, config, stdio } = this.server;
    const configPath = join(this.folder, "server.conf");
    await writeFile(configPath, config(this.folder, this.port));
    this.#child = spawn(command[0], [...command.slice(1), "-c", configPath], { stdio });
    this.#exited = once(this.#child, "close");
    for (const output of [this.#child.stdout, this.#child.stderr])
      output.on("data", (text) => (this.log = (this.log + text).slice(-LOG_KEPT)));
  }

  async untilServing() {
    const deadlineMs = performance.now() + START_MS_MAX;
    while (
      this.#child.exitCode === null &&
      this.#child.signalCode === null &&
      performance.now() < deadlineMs
    ) {
      const client = await this.server.connect(this.port).catch(() => sleep(10));
      if (client) return client.close();
    }
    throw new Error("It did not start");
  }

  async kill() {
    this.#child?.kill("SIGKILL");
    await this.#exited;
  }

  /** Only for a server that is `probed`. One question at a time. */
  async ask(question, argument) {
    this.#child.send({ question, argument });
    const [{ answer }] = await once(this.#child, "message");
    return answer;
  }

  async memory() {
    const status = await readFile(`/proc/${this.pid}/status`, "utf8");
    const bytesOf = (field) => 1024 * Number(new RegExp(`^${field}:\\s+(\\d+)`, "m").exec(status)[1]);
    return { residentBytes: bytesOf("VmRSS"), peakBytes: bytesOf("VmHWM") };
  }

  /** Of all its threads. Unlike the time that passes, it changes little when the machine is busy. */
  async cpuMs() {
    const tasks = `/proc/${this.pid}/task`;
    let nanoseconds = 0;
    for (const task of await readdir(tasks))
      nanoseconds += parseInt(await readFile(join(tasks, task, "schedstat"), "utf8").catch(() => "0"));
    return nanoseconds / 1e6;
  }

  /** Its system calls that read or write, and how often one of its threads has slept and so had to be woken. */
  async kernelCounts() {
    const field = (text, name) => Number(new RegExp(`^${name}:\\s+(\\d+)`, "m").exec(text)?.[1] ?? 0);
    const io = await readFile(`/proc/${this.pid}/io`, "utf8");
    const tasks = `/proc/${this.pid}/task`;
    let wakeUps = 0;
    for (const task of await readdir(tasks)) {
      const status = await readFile(join(tasks, task, "status"), "utf8").catch(() => "");
      wakeUps += field(status, "voluntary_ctxt_switches");
    }
    return { calls: field(io, "syscr") + field(io, "syscw"), wakeUps };
  }

  async handleCount() {
    return (await readdir(`/proc/${this.pid}/fd`)).length;
  }

  /** A file that is removed meanwhile is left out. */
  async files() {
    const paths = (await readdir(this.folder, { recursive: true })).map((name) => join(this.folder, name));
    const found = await Promise.all(paths.map((path) => stat(path).catch(() => undefined)));
    return paths.flatMap((path, at) => (found[at]?.isFile() ? { path, bytes: found[at].size } : []));
  }

  async diskBytes() {
    return (await this.files()).reduce((sum, { bytes }) => sum + bytes, 0);
  }
}
