import { type Host, STORE_FOLDER } from "../host.js";

/** A store's files as they read at one moment, as a snapshot of its volume has them. */
export class StoreCopy {
  private readonly files: ReadonlyMap<string, Buffer>;

  constructor(readonly host: Host) {
    const { disk } = host.machine;
    this.files = new Map(disk.list(STORE_FOLDER).map((path) => [path, disk.read(path)]));
    host.note("has its store copied");
  }

  /** While the server is down. */
  restore(): void {
    const { disk } = this.host.machine;
    this.host.note("is given an old copy of its store");
    for (const path of disk.list(STORE_FOLDER)) disk.delete(path);
    for (const [path, bytes] of this.files) disk.write(path, bytes);
  }
}
