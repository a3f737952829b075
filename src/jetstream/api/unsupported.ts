// What the API has and this server lacks. A request that asks for one of these is refused by its name.
import { consumerFailure, invalidConfig, type Rule } from "./errors.js";
import type { RequestedConsumer, RequestedStream } from "./requests.js";

const STREAM_FEATURES: Record<string, (config: RequestedStream) => boolean> = {
  mirror: (config) => config.mirror !== undefined,
  sources: (config) => config.sources.length > 0,
  republish: (config) => config.republish !== undefined,
  subject_transform: (config) => config.subject_transform !== undefined,
  "compression s2": (config) => config.compression === "s2",
};

const CONSUMER_FEATURES: Record<string, (config: RequestedConsumer) => boolean> = {
  "ack_policy flow_control": (config) => config.ack_policy === "flow_control",
  direct: (config) => config.direct,
  sourcing: (config) => config.sourcing,
};

export const UNSUPPORTED_STREAM_RULES = Object.entries(STREAM_FEATURES).map(
  ([feature, asked]): Rule<[RequestedStream]> => [asked, invalidConfig(lacks(feature))],
);

export const UNSUPPORTED_CONSUMER_RULES = Object.entries(CONSUMER_FEATURES).map(
  ([feature, asked]): Rule<[RequestedConsumer]> => [asked, consumerFailure(lacks(feature))],
);

function lacks(feature: string): string {
  return `${feature} is not supported by this server`;
}
