import { renameSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import type { Options } from "../../config/options.js";
import { localUrl, schemesOf } from "../../server/addresses.js";
import type { Launched } from "../../server/launch.js";
import { EXECUTABLE_NAME } from "../executable-name.js";

/** The pid file and the ports file, by which scripts find a running server. */
export class ProcessFiles {
  private readonly written: string[] = [];

  write(options: Options, { server, monitorAddress }: Launched): void {
    const { pidFile, portsFileDir } = options;
    if (pidFile !== undefined) {
      writeFileSync(pidFile, String(process.pid));
      this.written.push(pidFile);
    }
    if (portsFileDir !== undefined) {
      const schemes = schemesOf(options);
      const ports = {
        nats: [localUrl(schemes.nats, server.address)],
        cluster: server.cluster && [localUrl(schemes.cluster, server.cluster.address)],
        mqtt: server.mqttAddress && [localUrl(schemes.mqtt, server.mqttAddress)],
        websocket: server.websocketAddress && [localUrl(schemes.websocket, server.websocketAddress)],
        monitoring: monitorAddress && [localUrl(schemes.monitoring, monitorAddress)],
      };
      // Behind a wrapper script named nats-server, the name that its caller waits for cannot be learned.
      for (const name of new Set([EXECUTABLE_NAME, "nats-server"])) {
        const path = join(portsFileDir, `${name}_${process.pid}.ports`);
        // Whoever waits for the file must never find it half written.
        writeFileSync(`${path}.new`, JSON.stringify(ports));
        renameSync(`${path}.new`, path);
        this.written.push(path);
      }
    }
  }

  remove(): void {
    for (const path of this.written.splice(0)) rmSync(path, { force: true });
  }
}
