// Bounds on what a stream's or a consumer's configuration may hold.
import { isValidSubject } from "../../subject/syntax.js";

export const NAME_BYTES_MAX = 255;
export const DESCRIPTION_BYTES_MAX = 4096;
export const METADATA_BYTES_MAX = 128 * 1024;
/** A stream's subjects, or a consumer's filters. */
export const SUBJECTS_MAX = 10_000;

/** As many as fit a control line of the default length. Each costs a node of a trie, on every server. */
const SUBJECT_TOKENS_MAX = 2048;

/** For a subject or filter that a configuration keeps. */
export function isKeepableSubject(subject: string): boolean {
  return isValidSubject(subject) && subject.split(".", SUBJECT_TOKENS_MAX + 1).length <= SUBJECT_TOKENS_MAX;
}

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
