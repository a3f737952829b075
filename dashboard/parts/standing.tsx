// How streams, replicas and consumers stand, in words and colours. The server has done the judging.
import type { JSX } from "preact";
import { count } from "../format.js";
import type { ConsumerRow, Replica, StreamRow, Tone } from "../shapes.js";
import { Badge, Name } from "./basics.js";

const HEALTHS: Partial<Record<StreamRow["health"], readonly [Tone, string]>> = {
  healthy: ["good", "Healthy"],
  degraded: ["warning", "Degraded"],
  held_up: ["warning", "Held up"],
  data_lost: ["critical", "Lost data"],
  no_quorum: ["critical", "No leader"],
  quarantined: ["critical", "Quarantined"],
};

/** Any other status reads well as it is. */
const STATUS_WORDS = new Map([
  ["ack_limit", "At its ack limit"],
  ["dead_letter_blocked", "Dead letters blocked"],
  ["no_subscriber", "Nobody is reading"],
  ["no_quorum", "No leader"],
]);

export function StreamBadge({ row }: { row: StreamRow }): JSX.Element {
  // During an upgrade the row may come from another release.
  const [tone, words] = HEALTHS[row.health] ?? ["warning", row.health];
  return <Badge tone={tone}>{words}</Badge>;
}

export function consumerTone({ trouble, status }: ConsumerRow): Tone {
  const tones = [status === "flowing" ? "good" : "quiet", "notice", "warning"] as const;
  return tones[trouble] ?? "critical";
}

export function ConsumerBadge({ row }: { row: ConsumerRow }): JSX.Element {
  const { status, stuck } = row;
  const words =
    STATUS_WORDS.get(status) ?? status.charAt(0).toUpperCase() + status.slice(1).replaceAll("_", " ");
  return <Badge tone={consumerTone(row)}>{stuck ? `Stuck: ${words.toLowerCase()}` : words}</Badge>;
}

export function Replicas({ replicas }: { replicas: readonly Replica[] }): JSX.Element {
  return (
    <span class="replicas">
      {replicas.map(({ name, standing, lag }) => (
        <span key={name} class={`replica ${standing}`}>
          <Name text={name} />
          {standing === "leader" && <small>leads</small>}
          {standing === "offline" && <small>offline</small>}
          {standing === "behind" && <small>{count(lag)} behind</small>}
        </span>
      ))}
    </span>
  );
}
