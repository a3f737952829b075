/** Catches our own bugs, and stays on in production: carrying on from an impossible state risks data. */
export function assert(condition: boolean, invariant: string): asserts condition {
  if (!condition) throw new Error(`Holdfast bug, expected: ${invariant}`);
}
