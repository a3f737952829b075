// Bundled for the page: the official client, as a web application would ship it.

export { jetstream, jetstreamManager } from "@nats-io/jetstream";
export { wsconnect } from "@nats-io/nats-core";
