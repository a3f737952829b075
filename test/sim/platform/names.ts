import { posix } from "node:path";
import type { Inode } from "./inode.js";
import type { SeededRandom } from "./random.js";

/** A creation has only `to`, a removal only `from`, and a rename both. */
interface NameChange {
  readonly version: number;
  readonly inode: Inode;
  readonly from: string | undefined;
  readonly to: string | undefined;
}

/** Which path names which file, both as a process sees it and as the medium holds it. */
export class Names {
  /** Counts changes, as an inode's version does. */
  version = 0;
  visible = new Map<string, Inode>();
  private readonly stored = new Map<string, Inode>();
  private unsynced: NameChange[] = [];

  change(inode: Inode, from: string | undefined, to: string | undefined): void {
    const change = { version: ++this.version, inode, from, to };
    apply(change, this.visible);
    this.unsynced.push(change);
  }

  syncFolder(folder: string, throughVersion: number): void {
    this.sync(
      (change) => change.version <= throughVersion && posix.dirname(change.to ?? change.from!) === folder,
    );
  }

  syncPath(path: string): void {
    this.sync((change) => pathsOf(change).includes(path));
  }

  losePower(random: SeededRandom): void {
    const keepChance = random.pick([0, 0.3, 0.6, 1]);
    this.sync(() => random.chance(keepChance));
    this.unsynced = [];
    this.visible = new Map(this.stored);
  }

  /** Changes to different names last in any order, but none lasts without the earlier ones to its own. */
  private sync(isChosen: (change: NameChange) => boolean): void {
    const neededPaths = new Set<string>();
    const lasting = new Set<NameChange>();
    for (const change of this.unsynced.toReversed()) {
      if (!isChosen(change) && !pathsOf(change).some((path) => neededPaths.has(path))) continue;
      lasting.add(change);
      for (const path of pathsOf(change)) neededPaths.add(path);
    }
    for (const change of this.unsynced) if (lasting.has(change)) apply(change, this.stored);
    this.unsynced = this.unsynced.filter((change) => !lasting.has(change));
  }
}

function pathsOf({ from, to }: NameChange): string[] {
  return [from, to].filter((path) => path !== undefined);
}

function apply({ inode, from, to }: NameChange, names: Map<string, Inode>): void {
  if (from !== undefined) names.delete(from);
  if (to !== undefined) names.set(to, inode);
}
