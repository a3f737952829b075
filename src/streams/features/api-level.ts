import type { Refusal } from "../../support/refusal.js";
import { LEVEL_TOO_LOW } from "./refusals.js";

/** Not the level that is announced: when that rises, a log must still be applied as it first was. */
export const PUBLISH_API_LEVEL = 4;

export function checkApiLevel(required: string | undefined): Refusal | undefined {
  if (required === undefined || required === "") return undefined;
  return /^[+-]?\d+$/.test(required) && Number(required) <= PUBLISH_API_LEVEL ? undefined : LEVEL_TOO_LOW;
}
