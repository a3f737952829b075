// The parts of a stream's configuration that say where its messages come from and go on to.
import { createHash } from "node:crypto";
import type { RepublishConfig, TransformConfig } from "../transforms/config.js";

/** A stream that is mirrored or sourced. */
export interface OriginConfig {
  readonly name: string;
  readonly opt_start_seq?: number;
  readonly opt_start_time?: bigint;
  readonly filter_subject?: string;
  readonly subject_transforms?: readonly TransformConfig[];
  readonly external?: { readonly api: string; readonly deliver: string };
  /** A consumer of the origin that the user has made for the purpose. */
  readonly consumer?: { readonly name: string; readonly deliver_subject: string };
}

export interface MirroringConfig {
  readonly mirror?: OriginConfig;
  readonly mirror_direct?: boolean;
  readonly sources?: readonly OriginConfig[];
  readonly subject_transform?: TransformConfig;
  readonly republish?: RepublishConfig;
}

/** How many sources one stream may have. */
export const ORIGINS_MAX = 10_000;

export function originsOf({ mirror, sources = [] }: MirroringConfig): readonly OriginConfig[] {
  return mirror === undefined ? sources : [mirror];
}

/** What is taken from the origin, and under which subjects. There is at least one. */
export function selectionsOf({ filter_subject = "", subject_transforms }: OriginConfig): TransformConfig[] {
  const selections = subject_transforms ?? [{ src: filter_subject, dest: "" }];
  return selections.map(({ src, dest }) => ({ src: src || ">", dest }));
}

/** Names the position in an origin. Where it starts is left out, since that matters only until it has one. */
export function originKeyOf(origin: OriginConfig): string {
  const { name, external, consumer } = origin;
  return digestOf(
    JSON.stringify([name, external?.api ?? "", consumer?.name ?? "", selectionsOf(origin)]),
    16,
  );
}

export function digestOf(text: string, length: number): string {
  return createHash("sha256").update(text).digest("hex").slice(0, length);
}

export const placeOf = (account: string, name: string): string => `${name} ${account}`;
