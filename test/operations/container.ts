// Stands in for a container engine: runs the executable with a container's files, arguments and environment, and
// changes only the addresses and paths in them.

import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { freePort } from "../support/cluster.js";
import { EXECUTABLE, spawnNode, temporaryFolder } from "../support/server.js";

/** Gives each port of each host a port of its own on loopback. */
export async function loopbackNetwork(hosts: string[], ports: number[]) {
  const network = new Map<string, string>();
  for (const host of hosts)
    for (const port of ports) network.set(`${host}:${port}`, `127.0.0.1:${await freePort()}`);
  return network;
}

export class Container {
  /** Of its latest start. */
  process!: ReturnType<typeof spawnNode>;
  private readonly root = temporaryFolder();

  constructor(
    readonly host: string,
    private readonly network: Map<string, string>,
    /** The folders that it has. The rest of its file system is taken to be read-only. */
    private readonly folders: string[],
  ) {
    for (const folder of folders) mkdirSync(join(this.root, folder), { recursive: true });
  }

  address(port: number) {
    return this.localize(`${this.host}:${port}`);
  }

  /** Throws on an address or path that would not exist in the real container either. */
  localize(text: string) {
    return text
      .replace(/\b(?:0\.0\.0\.0|[a-z][\w.-]*):\d{4}\b/g, (address) => {
        const local = this.network.get(address.replace("0.0.0.0", this.host));
        if (local === undefined) throw new Error(`nothing has the address ${address}`);
        return local;
      })
      .replace(/(?<![\w/])\/(?:etc|run|var)\/[\w./-]+/g, (path) => {
        const isMounted = this.folders.some((folder) => `${path}/`.startsWith(`${folder}/`));
        if (!isMounted) throw new Error(`nothing is mounted at ${path}`);
        return join(this.root, path);
      });
  }

  write(path: string, text: string) {
    writeFileSync(this.localize(path), this.localize(text));
  }

  start(args: string[], environment: Record<string, string> = {}) {
    const env = Object.entries(environment).map(([name, value]) => [name, this.localize(value)]);
    this.process = spawnNode([EXECUTABLE, ...args.map((arg) => this.localize(arg))], {
      env: Object.fromEntries(env),
    });
  }

  get log() {
    return this.process.output.stderr;
  }

  async answers(port: number, path: string) {
    const url = `http://${this.address(port)}${path}`;
    const response = await fetch(url, { headers: { connection: "close" } }).catch(() => undefined);
    await response?.body?.cancel();
    return response?.ok === true;
  }
}
