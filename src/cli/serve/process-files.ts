import { renameSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import type { Options } from "../../config/options.js";
import type { Logger } from "../../platform/logger.js";
import { localUrl, schemesOf } from "../../server/addresses.js";
import type { Launched } from "../../server/launch.js";
import type { Commit, Reloadable } from "../../server/reload.js";
import { describeError } from "../../support/errors.js";
import { EXECUTABLE_NAME } from "../executable-name.js";

/** The pid file and the ports file, by which scripts find a running server. */
export class ProcessFiles implements Reloadable {
  readonly options = ["pidFile", "portsFileDir"] as const;
  private readonly written: string[] = [];
  private launched: Launched | undefined;

  constructor(private readonly logger: Logger) {}

  /** Every reload writes them again, since it may change the schemes in the ports file. */
  prepare(next: Options): Commit {
    return () => {
      const before = this.written.splice(0);
      try {
        if (this.launched !== undefined) this.write(next, this.launched, before);
        for (const path of before) if (!this.written.includes(path)) rmSync(path, { force: true });
      } catch (error) {
        this.written.push(...before);
        this.logger.error(`Cannot write the pid or ports file: ${describeError(error)}`);
      }
    };
  }

  write(options: Options, launched: Launched, before: readonly string[] = []): void {
    const { server, monitorAddress } = (this.launched = launched);
    const { pidFile, portsFileDir } = options;
    if (pidFile !== undefined) {
      // Rewriting it would leave it empty for a moment, just when a script may be signalling by it.
      if (!before.includes(pidFile)) writeFileSync(pidFile, String(process.pid));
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
