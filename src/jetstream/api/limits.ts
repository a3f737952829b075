// Bounds on what a stream's or a consumer's configuration may hold.

export const NAME_BYTES_MAX = 255;
export const DESCRIPTION_BYTES_MAX = 4096;
export const METADATA_BYTES_MAX = 128 * 1024;
/** A stream's subjects, or a consumer's filters. */
export const SUBJECTS_MAX = 10_000;

/** Whether it can be one token of a subject, and a name on any nats-server that a client also talks to. */
export function isValidName(name: string): boolean {
  return /^[^\s.*>/\\\p{Cc}]+$/u.test(name);
}

export function hasPathSeparator(name: string): boolean {
  return /[/\\]/.test(name);
}

export function exceeds(value: string, bytesMax: number): boolean {
  return Buffer.byteLength(value) > bytesMax;
}
