import { renameSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import type { Options } from "../config/options.js";
import { localUrl } from "../server/addresses.js";
import type { Launched } from "../server/launch.js";

/** The pid file and the ports file, by which scripts find a running server. */
export class ProcessFiles {
  private readonly written: string[] = [];

  write({ pidFile, portsFileDir }: Options, { server, monitorAddress }: Launched): void {
    if (pidFile !== undefined) {
      writeFileSync(pidFile, String(process.pid));
      this.written.push(pidFile);
    }
    if (portsFileDir !== undefined) {
      const path = join(portsFileDir, `holdfast_${process.pid}.ports`);
      const ports = {
        nats: [localUrl("nats", server.address)],
        cluster: server.cluster && [localUrl("nats", server.cluster.address)],
        mqtt: server.mqttAddress && [localUrl("mqtt", server.mqttAddress)],
        monitoring: monitorAddress && [localUrl("http", monitorAddress)],
      };
      // Whoever waits for the file must never find it half written.
      writeFileSync(`${path}.new`, JSON.stringify(ports));
      renameSync(`${path}.new`, path);
      this.written.push(path);
    }
  }

  remove(): void {
    for (const path of this.written.splice(0)) rmSync(path, { force: true });
  }
}
