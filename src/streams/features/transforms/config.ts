// A stream's subject transforms: of what it takes in, of what it copies, and of what it republishes.
import { SubjectTransform } from "../../../subject/transform.js";

export interface TransformConfig {
  /** Empty stands for `>`. */
  readonly src: string;
  /** Empty leaves the subject as it is. */
  readonly dest: string;
}

export interface RepublishConfig extends TransformConfig {
  readonly headers_only?: boolean;
}

export interface Chance {
  fraction(): number;
}

/** A stored configuration is never changed, only replaced. */
const compiled = new WeakMap<TransformConfig, SubjectTransform>();

/** Undefined if it has no destination. Throws a `TransformError` if it is not valid. */
export function transformOf(config: TransformConfig): SubjectTransform | undefined {
  if (config.dest === "") return undefined;
  let transform = compiled.get(config);
  if (transform === undefined)
    compiled.set(config, (transform = new SubjectTransform(config.src, config.dest)));
  return transform;
}

/** A subject that the transform does not match stays as it is. */
export function rewriteSubject(config: TransformConfig | undefined, subject: string, chance: Chance): string {
  const transform = config && transformOf(config);
  return transform?.matches(subject) ? transform.apply(subject, chance) : subject;
}

/** The message as a stream with this `subject_transform` stores it. */
export function rewritten<Message extends { readonly subject: string }>(
  config: TransformConfig | undefined,
  message: Message,
  chance: Chance,
): Message {
  return config === undefined
    ? message
    : { ...message, subject: rewriteSubject(config, message.subject, chance) };
}
