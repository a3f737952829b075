// What a consumer may be when it is there to feed a mirror or a source (ADR-60).
import { Refusal } from "../../support/refusal.js";
import { msToNanoseconds } from "../../support/time.js";
import type { Rule } from "./errors.js";
import type { RequestedConsumer } from "./requests.js";

const HEARTBEAT_DEFAULT = msToNanoseconds(1000);

const acksByFlowControl = (c: RequestedConsumer): boolean => c.ack_policy === "flow_control";
const bad = (code: number, description: string): Refusal => new Refusal(400, code, description);

export const SOURCING_RULES: readonly Rule<[RequestedConsumer]>[] = [
  [
    (c) => acksByFlowControl(c) && c.deliver_subject === "",
    bad(10218, "flow control ack policy requires a push based consumer"),
  ],
  [
    (c) => acksByFlowControl(c) && c.max_ack_pending < 0,
    bad(10220, "flow control ack policy requires max ack pending"),
  ],
  [
    (c) => acksByFlowControl(c) && (c.ack_wait !== 0n || c.backoff.length > 0),
    bad(10221, "flow control ack policy requires unset ack wait"),
  ],
  [
    (c) => acksByFlowControl(c) && c.max_deliver > 0,
    bad(10222, "flow control ack policy requires unset max deliver"),
  ],
];

export const DIRECT_RULES: readonly Rule<[RequestedConsumer]>[] = [
  [(c) => c.direct && c.deliver_subject === "", bad(10090, "consumer direct requires a push based consumer")],
  [(c) => c.direct && c.durable_name !== "", bad(10091, "consumer direct requires an ephemeral consumer")],
];

/** The fields of the stored configuration that differ from a plain consumer's. */
export function sourcingSettings(requested: RequestedConsumer): object {
  const flags = { direct: requested.direct || undefined, sourcing: requested.sourcing || undefined };
  if (!acksByFlowControl(requested)) return flags;
  const idle_heartbeat = requested.idle_heartbeat > 0n ? requested.idle_heartbeat : HEARTBEAT_DEFAULT;
  return { ...flags, ack_wait: undefined, flow_control: true, idle_heartbeat };
}
