import type { SeededRandom } from "./random.js";

export const SECTOR_BYTES = 512;
const SLAB_BYTES = 128 * SECTOR_BYTES;

/** A sector's buffer never changes once it is stored, so versions share it. A hole has none. */
type Sector = Uint8Array | undefined;

interface Unsynced<Value> {
  readonly version: number;
  readonly value: Value;
}

/** One file's contents, both as the page cache shows them and as the medium holds them. */
export class Inode {
  size = 0;
  allocatedSectors = 0;
  /** Counts changes. A sync covers those that were complete when it was asked for, and no later one. */
  version = 0;
  private cached: Sector[] = [];
  private readonly stored: Sector[] = [];
  private storedSize = 0;
  private readonly dirty = new Map<number, Unsynced<Sector>[]>();
  private dirtySizes: Unsynced<number>[] = [];

  read(position: number, length: number): Buffer {
    const bytes = Buffer.alloc(Math.max(0, Math.min(length, this.size - position)));
    for (let index = sectorOf(position); index * SECTOR_BYTES < position + bytes.length; index++) {
      const offset = index * SECTOR_BYTES - position;
      const sector = this.cached[index];
      if (sector === undefined) continue;
      const isWhole = offset >= 0 && offset + SECTOR_BYTES <= bytes.length;
      const part = isWhole ? sector : sector.subarray(Math.max(-offset, 0), bytes.length - offset);
      bytes.set(part, Math.max(offset, 0));
    }
    return bytes;
  }

  /** Gives the number of bytes written, which falls short when `freeSectors` do not fill the holes. */
  write(position: number, bytes: Buffer, freeSectors: number): number {
    if (bytes.length === 0) return 0;
    this.version++;
    const first = sectorOf(position);
    const last = sectorOf(position + bytes.length - 1);
    const span = zeros((last - first + 1) * SECTOR_BYTES);
    if (this.cached[first]) span.set(this.cached[first]);
    if (this.cached[last] && last > first) span.set(this.cached[last], span.length - SECTOR_BYTES);
    span.set(bytes, position - first * SECTOR_BYTES);
    const { buffer, byteOffset } = span;
    let index = first;
    for (; index <= last; index++) {
      if (this.cached[index] === undefined && freeSectors-- <= 0) break;
      this.change(index, new Uint8Array(buffer, byteOffset + (index - first) * SECTOR_BYTES, SECTOR_BYTES));
    }
    const written = Math.max(0, Math.min(bytes.length, index * SECTOR_BYTES - position));
    if (written > 0 && position + written > this.size) this.changeSize(position + written);
    return written;
  }

  resize(length: number): void {
    this.version++;
    for (let index = sectorOf(length); index < this.cached.length; index++) {
      const sector = this.cached[index];
      if (sector !== undefined) this.change(index, cutSector(sector, length - index * SECTOR_BYTES));
    }
    this.changeSize(length);
  }

  sync(throughVersion: number): void {
    for (const [index, versions] of this.dirty) {
      const covered = versions.findLastIndex(({ version }) => version <= throughVersion);
      if (covered < 0) continue;
      this.stored[index] = versions[covered]!.value;
      versions.splice(0, covered + 1);
      if (versions.length === 0) this.dirty.delete(index);
    }
    const size = this.dirtySizes.findLast(({ version }) => version <= throughVersion);
    this.storedSize = size?.value ?? this.storedSize;
    this.dirtySizes = this.dirtySizes.filter(({ version }) => version > throughVersion);
  }

  /** Syncs these bytes alone, and as much of the size as is needed to read them. */
  syncRange(position: number, length: number): void {
    const end = position + length;
    for (let index = sectorOf(position); index * SECTOR_BYTES < end; index++) {
      this.stored[index] = this.cached[index];
      this.dirty.delete(index);
    }
    this.storedSize = Math.max(this.storedSize, end);
    this.dirtySizes = this.dirtySizes.filter(({ value }) => value >= end);
  }

  /** As Linux does after a failed sync: the pages count as clean, though the medium never got them. */
  forgetDirty(position = 0, length = Infinity): void {
    for (const index of this.dirty.keys()) {
      if (index >= sectorOf(position) && index * SECTOR_BYTES < position + length) this.dirty.delete(index);
    }
  }

  losePower(random: SeededRandom): void {
    // An even chance alone would almost never keep all of a long write, or all but one sector of it.
    const keepChance = random.pick([0, 0.1, 0.5, 0.5, 0.9, 1]);
    const survivor = <Value>(versions: Unsynced<Value>[], stored: Value): Value => {
      const kept = versions.findLast(() => random.chance(keepChance));
      return kept === undefined ? stored : kept.value;
    };
    for (const [index, versions] of this.dirty) this.stored[index] = survivor(versions, this.stored[index]);
    this.storedSize = random.chance(0.3) ? this.size : survivor(this.dirtySizes, this.storedSize);
    this.dirty.clear();
    this.dirtySizes = [];

    this.size = this.storedSize;
    this.stored.length = Math.ceil(this.size / SECTOR_BYTES);
    const partial = this.stored[sectorOf(this.size)];
    if (partial !== undefined)
      this.stored[sectorOf(this.size)] = cutSector(partial, this.size % SECTOR_BYTES);
    this.cached = this.stored.slice();
    this.allocatedSectors = this.cached.filter((sector) => sector !== undefined).length;
  }

  private change(index: number, sector: Sector): void {
    this.allocatedSectors += Number(sector !== undefined) - Number(this.cached[index] !== undefined);
    this.cached[index] = sector;
    const unsynced = { version: this.version, value: sector };
    const versions = this.dirty.get(index);
    if (versions === undefined) this.dirty.set(index, [unsynced]);
    else versions.push(unsynced);
  }

  private changeSize(size: number): void {
    this.size = size;
    this.dirtySizes.push({ version: this.version, value: size });
  }
}

function sectorOf(position: number): number {
  return Math.floor(position / SECTOR_BYTES);
}

function cutSector(sector: Uint8Array, keptBytes: number): Sector {
  return keptBytes <= 0 ? undefined : sector.slice().fill(0, keptBytes);
}

let slab = new ArrayBuffer(0);
let slabUsedBytes = 0;

/** Memory of its own for each small write would cost more than the rest of the write. */
function zeros(length: number): Uint8Array {
  if (length > SLAB_BYTES / 4) return new Uint8Array(length);
  if (slabUsedBytes + length > slab.byteLength) [slab, slabUsedBytes] = [new ArrayBuffer(SLAB_BYTES), 0];
  slabUsedBytes += length;
  return new Uint8Array(slab, slabUsedBytes - length, length);
}
