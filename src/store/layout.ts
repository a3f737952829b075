import { join } from "node:path";
import { type Disk, errorCode, isMissing } from "../platform/disk.js";
import { StoreRefusedError } from "./errors.js";
import type { DiskFaults } from "./faults.js";

/** Most names beside a store's are not folders, and some, such as lost+found, are not the server's to list. */
const NOT_AN_ACCOUNT = ["ENOENT", "ENOTDIR", "ELOOP", "EACCES", "EPERM"];

/** Where a store keeps what. Every name is ours: nothing that a user chose becomes a path. */
export class Layout {
  readonly lock: string;
  readonly ballast: string;
  /** They keep format 1's names, because that is where an earlier release looks for a format to refuse. */
  readonly superblocks: readonly string[];
  readonly checkpoints: string;
  readonly journal: string;
  readonly streams: string;
  readonly damaged: string;

  constructor(readonly root: string) {
    this.lock = join(root, "lock");
    this.ballast = join(root, "ballast");
    this.superblocks = [join(root, "manifest.1"), join(root, "manifest.2")];
    this.checkpoints = join(root, "checkpoints");
    this.journal = join(root, "journal");
    this.streams = join(root, "streams");
    this.damaged = join(root, "damaged");
  }

  /** Those whose files the superblock names. */
  get folders(): string[] {
    return [this.checkpoints, this.journal, this.streams];
  }
}

export async function listOrEmpty(disk: Disk, folder: string): Promise<string[]> {
  try {
    return await disk.list(folder);
  } catch (error) {
    if (isMissing(error)) return [];
    throw error;
  }
}

/** Starting empty beside nats-server's data would look to its owner as though every stream had been lost. */
export async function refuseForeignStore(disk: Disk, root: string, faults?: DiskFaults): Promise<void> {
  const attempt = (path: string, listing: () => Promise<string[]>): Promise<string[]> =>
    faults?.attempt(path, listing) ?? listing();
  const names = await attempt(root, () => listOrEmpty(disk, root));
  const accounts = names.includes("jetstream") ? join(root, "jetstream") : root;
  const list = (...parts: string[]): Promise<string[]> =>
    attempt(join(accounts, ...parts), () =>
      disk.list(join(accounts, ...parts)).catch((error: unknown) => {
        if (NOT_AN_ACCOUNT.includes(errorCode(error) ?? "")) return [];
        throw error;
      }),
    );
  for (const account of await list()) {
    const inside = await list(account);
    if (!inside.includes("streams")) continue;
    for (const stream of await list(account, "streams")) {
      const files = await list(account, "streams", stream);
      if (!files.includes("meta.inf")) continue;
      throw new StoreRefusedError(
        `${root} holds nats-server's data, which Holdfast cannot read and has not changed. ` +
          "Give Holdfast an empty store directory, and copy the messages over from a running nats-server.",
      );
    }
  }
}

/** Moves a damaged file to where an operator can examine it. Nothing there is ever read or removed. */
export async function setAside(disk: Disk, layout: Layout, path: string, as: string): Promise<void> {
  await disk.createFolder(layout.damaged);
  await disk.rename(path, join(layout.damaged, as)).catch((error: unknown) => {
    if (!isMissing(error)) throw error;
  });
}
