// What the API has and this server lacks. A request that asks for one of these is refused by its name.
import { invalidConfig, type Rule } from "./errors.js";
import type { RequestedStream } from "./requests.js";

const STREAM_FEATURES: Record<string, (config: RequestedStream) => boolean> = {};

export const UNSUPPORTED_STREAM_RULES = Object.entries(STREAM_FEATURES).map(
  ([feature, asked]): Rule<[RequestedStream]> => [asked, invalidConfig(lacks(feature))],
);

function lacks(feature: string): string {
  return `${feature} is not supported by this server`;
}
