import { expect } from "vitest";
import { silentLogger } from "../../src/platform/logger.js";
import { Store } from "../../src/store/store.js";
import { World } from "../sim/platform/index.js";

/** A store by itself on a simulated machine. */
export class Rig {
  complaints = [];
  writtenBytes = 0;
  store;
  recovery;

  constructor(tuning = {}, seed = 1) {
    this.tuning = tuning;
    this.world = new World(seed);
    this.machine = this.world.machine("server");
    this.disk = this.machine.disk;
  }

  async opening(options = {}) {
    const platform = this.machine.boot();
    const complain = (line) => this.complaints.push(line);
    for (const method of ["open", "create"]) {
      const open = platform.disk[method].bind(platform.disk);
      platform.disk[method] = async (path) => this.#counted(await open(path));
    }
    this.complaints = [];
    ({ store: this.store, recovery: this.recovery } = await Store.open({
      platform,
      logger: { ...silentLogger, warn: complain, error: complain },
      folder: "/data",
      tuning: this.tuning,
      halt: (error) => expect.unreachable(error),
      ...options,
    }));
    return this;
  }

  open(options = {}) {
    return this.run(this.opening(options));
  }

  /** After a power cut. */
  reopen(options = {}) {
    this.machine.powerCut();
    return this.open(options);
  }

  run(promise) {
    return this.world.run(promise, 600_000);
  }

  /** Cuts the power during that operation of the disk. False if the work ends first. */
  async cutDuring(operation, work) {
    const cut = new Promise((resolve) =>
      this.disk.trap(operation, () => {
        this.machine.powerCut();
        resolve(true);
      }),
    );
    const wasCut = await this.run(Promise.race([cut, work().then(() => false)]));
    this.disk.cancelTrap();
    return wasCut;
  }

  /** Saves a checkpoint's records, given as text. */
  saving(owner, records, along = []) {
    const changes = Object.entries<string>(records).map(([key, text]) => ({
      owner,
      key,
      value: text === undefined ? undefined : Buffer.from(text),
    }));
    return this.store.checkpoints.save(changes, along);
  }

  save(owner, records) {
    return this.run(this.saving(owner, records));
  }

  async read(group) {
    return textOf(await this.run(this.store.checkpoints.read(group)));
  }

  files(suffix = ".checkpoint") {
    return this.disk.list("/data/checkpoints").filter((path) => path.endsWith(suffix));
  }

  flip(path, text) {
    const position = this.disk.read(path).indexOf(text);
    expect(position).toBeGreaterThan(0);
    this.disk.flipBit(path, position);
  }

  #counted(file) {
    const write = file.write.bind(file);
    file.write = (position, parts) => {
      for (const part of parts) this.writtenBytes += part.length;
      return write(position, parts);
    };
    return file;
  }
}

export function textOf(records) {
  return Object.fromEntries([...records].map(([key, value]) => [key, value.toString("latin1")]));
}
