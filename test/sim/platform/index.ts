export { EPOCH_MS } from "./clock.js";
export type { Device } from "./device.js";
export { SECTOR_BYTES } from "./inode.js";
export type { Machine } from "./machine.js";
export { SeededRandom } from "./random.js";
export { World } from "./world.js";
