// Mistakes in the published schemas. Each would fail nats-server's own message, whose shape clients depend on.

export interface Schema {
  type?: string;
  required?: string[];
  properties?: Record<string, Schema>;
  items?: Schema;
  oneOf?: Schema[];
  not?: Schema;
}

function sequenceIsNumber(schema: Schema): void {
  schema.properties!.consumer_seq!.type = "integer";
}

/** It requires a field that it does not allow. */
function hasNoServer(schema: Schema): void {
  schema.required = schema.required!.filter((name) => name !== "server");
}

export const ERRATA: Record<string, (schema: Schema) => void> = {
  "advisory.v1.nak": sequenceIsNumber,
  "advisory.v1.terminated": sequenceIsNumber,
  "advisory.v1.consumer_group_pinned": hasNoServer,
  "advisory.v1.consumer_group_unpinned": hasNoServer,
  "advisory.v1.domain_leader_elected"({ properties }) {
    properties!.replicas = { type: "array", items: properties!.replicas };
  },
  /** Any error fits both of its alternatives, and so fails. */
  "api.v1.consumer_pause_response"({ oneOf }) {
    oneOf![1]!.not = { required: ["error"] };
  },
  /** It wants the error inside another. */
  "api.v1.consumer_unpin_response"({ properties }) {
    properties!.error = properties!.error!.properties!.error!;
  },
};
