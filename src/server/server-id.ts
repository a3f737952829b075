import type { Random } from "../platform/random.js";

const BASE_32 = "ABCDEFGHIJKLMNOPQRSTUVWXYZ234567";

/** In the shape of nats-server's ids, 56 characters from "N", since tools lay out their columns by it. */
export function newServerId(random: Random): string {
  return `N${Array.from(random.bytes(55), (byte) => BASE_32.charAt(byte % BASE_32.length)).join("")}`;
}
