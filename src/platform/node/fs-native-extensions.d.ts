// package.json pins this release, which has no types, because 1.6.0 crashes Node.js 20 as it loads.
declare module "fs-native-extensions" {
  /** Takes a lock on the whole file, exclusive by default, or gives false if it is held. */
  export function tryLock(descriptor: number, options?: { shared: boolean }): boolean;
}
