import type { JSX } from "preact";
import { usePolled, withParameters } from "../api.js";
import { bytes, count, dateTime, duration, plural, rate } from "../format.js";
import { Account, Awaited, type Fact, Lapse, Name } from "../parts/basics.js";
import { Chart } from "../parts/chart.js";
import { Settings } from "../parts/settings.js";
import { Replicas, StreamBadge } from "../parts/standing.js";
import { link } from "../route.js";
import type { StreamDetail } from "../shapes.js";
import { ConsumerTable } from "./consumers.js";
import { Messages } from "./messages.js";
import { OriginTable } from "./origins.js";
import { listed, noteStream } from "./streams.js";

const RETENTIONS = {
  limits: "Until a limit",
  interest: "Until every consumer acks",
  workqueue: "Work queue",
};

interface StreamInfo {
  readonly created: string;
  readonly config: {
    readonly description?: string;
    readonly retention: keyof typeof RETENTIONS;
    readonly storage: string;
    readonly num_replicas: number;
    readonly max_msgs: number;
    readonly max_bytes: number;
    readonly max_age: number;
    readonly mirror?: object;
    readonly sources?: readonly object[];
  };
  readonly state?: {
    readonly messages: number;
    readonly first_seq: number;
    readonly last_seq: number;
    readonly first_ts: string;
    readonly last_ts: string;
  };
}

export function StreamView(props: { account: string; stream: string; isCluster: boolean }): JSX.Element {
  const scope = { account: props.account, stream: props.stream };
  const polled = usePolled<StreamDetail>(withParameters("stream", scope), ({ row }) => noteStream(row));
  if (polled.data === undefined) return <Awaited polled={polled} />;
  const { row } = polled.data;
  const info = JSON.parse(polled.data.info) as StreamInfo;
  return (
    <>
      <div class="heading">
        <nav aria-label="Breadcrumbs">
          <a href={link("streams")}>Streams</a>
        </nav>
        <h1>
          <Name text={row.name} />
        </h1>
        <Account name={row.account} />
        <StreamBadge row={row} />
        {props.isCluster && <Replicas replicas={row.replicas} />}
        {info.config.description && (
          <p>
            <Name text={info.config.description} />
          </p>
        )}
      </div>
      <Lapse polled={polled} />
      <div class="charts">
        <Chart title="Incoming" trail={`stored ${row.id}`} format={rate} />
        <Chart title="Messages" trail={`messages ${row.id}`} format={count} />
        <Chart title="Size" trail={`bytes ${row.id}`} format={bytes} isBytes />
      </div>
      {(info.config.mirror ?? info.config.sources?.[0]) && (
        <section>
          <h2>{info.config.mirror ? "Mirror of" : "Sources"}</h2>
          <OriginTable scope={scope} />
        </section>
      )}
      <section>
        <h2>Consumers</h2>
        <ConsumerTable scope={scope} />
      </section>
      <Settings
        config={info.config}
        facts={[
          [
            "Subjects",
            row.subjectCount > 0 && (
              <span class="subject">
                <Name text={listed(row.subjects, row.subjectCount)} />
              </span>
            ),
          ],
          ...factsOf(info),
        ]}
      />
      <Messages {...scope} />
    </>
  );
}

function factsOf({ config, state, created }: StreamInfo): Fact[] {
  const limits = [
    config.max_msgs > 0 && plural(config.max_msgs, "message"),
    config.max_bytes > 0 && bytes(config.max_bytes),
    config.max_age > 0 && duration(config.max_age / 1e6),
  ];
  const held = state?.messages ? state : undefined;
  return [
    ["Retention", RETENTIONS[config.retention]],
    ["Limits", limits.filter(Boolean).join(", ") || "None"],
    [
      "Storage",
      `${config.storage === "file" ? "File" : "Memory"}, ${plural(config.num_replicas, "replica")}`,
    ],
    ["Sequences", held && `${count(held.first_seq)} to ${count(held.last_seq)}`],
    ["Oldest message", held && dateTime(held.first_ts)],
    ["Newest message", held && dateTime(held.last_ts)],
    ["Created", dateTime(created)],
  ];
}
