/** The server broke a promise. */
export class Violation extends Error {
  override readonly name = "Violation";
}

export function demand(condition: boolean, complaint: string): asserts condition {
  if (!condition) throw new Violation(complaint);
}
