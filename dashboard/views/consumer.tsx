import type { JSX } from "preact";
import { usePolled, withParameters } from "../api.js";
import { count, dateTime, duration, rate, visible } from "../format.js";
import { noteRate } from "../history.js";
import { Account, Awaited, type Fact, Lapse, Name } from "../parts/basics.js";
import { Chart } from "../parts/chart.js";
import { Settings } from "../parts/settings.js";
import { ConsumerBadge, consumerTone } from "../parts/standing.js";
import { link, streamLink } from "../route.js";
import type { ConsumerDetail, ConsumerRow } from "../shapes.js";
import { noteConsumer } from "./consumers.js";

interface ConsumerInfo {
  readonly created: string;
  readonly config: {
    readonly deliver_subject?: string;
    readonly filter_subject?: string;
    readonly filter_subjects?: readonly string[];
    readonly ack_wait?: number;
    readonly max_deliver?: number;
    readonly max_ack_pending?: number;
    readonly metadata?: Readonly<Record<string, string>>;
  };
  readonly delivered: {
    readonly consumer_seq: number;
    readonly stream_seq: number;
    readonly last_active?: string;
  };
  readonly ack_floor: { readonly stream_seq: number };
  readonly num_redelivered: number;
  readonly num_waiting: number;
}

export function ConsumerView(name: { account: string; stream: string; consumer: string }): JSX.Element {
  const polled = usePolled<ConsumerDetail>(withParameters("consumer", name), (detail) => {
    noteConsumer(detail.row);
    noteRate(`delivered ${detail.row.id}`, detail.row, infoOf(detail)?.delivered.consumer_seq);
  });
  if (polled.data === undefined) return <Awaited polled={polled} />;
  const { row } = polled.data;
  const info = infoOf(polled.data);
  return (
    <>
      <div class="heading">
        <nav aria-label="Breadcrumbs">
          <a href={link("streams")}>Streams</a>
          <a href={streamLink(row.account, row.stream)}>
            <Name text={row.stream} />
          </a>
        </nav>
        <h1>
          <Name text={name.consumer === "*" ? "Every consumer" : name.consumer} />
        </h1>
        <Account name={row.account} />
        <ConsumerBadge row={row} />
      </div>
      <Lapse polled={polled} />
      <p class={`verdict ${consumerTone(row)}`}>{visible(row.detail)}</p>
      <div class="charts">
        <Chart title="Lag" trail={`pending ${row.id}`} format={count} />
        <Chart title="Unacknowledged" trail={`ackPending ${row.id}`} format={count} />
        <Chart title="Deliveries" trail={`delivered ${row.id}`} format={rate} />
      </div>
      {info && <Settings config={info.config} facts={factsOf(info, row)} />}
    </>
  );
}

function infoOf({ info }: ConsumerDetail): ConsumerInfo | undefined {
  return info === undefined ? undefined : (JSON.parse(info) as ConsumerInfo);
}

function factsOf(info: ConsumerInfo, row: ConsumerRow): Fact[] {
  const { config, delivered } = info;
  const limit = (value = 0): string => (value > 0 ? count(value) : "No limit");
  const subject = (text: string | undefined): JSX.Element | undefined =>
    text ? (
      <span class="subject">
        <Name text={text} />
      </span>
    ) : undefined;
  const deadLetter = config.metadata?.["holdfast.dead_letter"];
  return [
    ["Filter", subject(config.filter_subjects?.join(", ") ?? config.filter_subject) ?? "Every subject"],
    ["Pushes to", subject(config.deliver_subject)],
    ["Pulls waiting", config.deliver_subject === undefined && count(info.num_waiting)],
    ["Delivered through", `Sequence ${count(delivered.stream_seq)}`],
    ["Acknowledged through", `Sequence ${count(info.ack_floor.stream_seq)}`],
    ["Last delivery", delivered.last_active ? dateTime(delivered.last_active) : "Never"],
    ["Being redelivered", count(info.num_redelivered)],
    ["Ack wait", config.ack_wait && duration(config.ack_wait / 1e6)],
    ["Most unacknowledged", limit(config.max_ack_pending)],
    ["Most deliveries", limit(config.max_deliver)],
    [
      "Dead letters go to",
      deadLetter && <a href={link("dead-letters", { filter: deadLetter })}>{subject(deadLetter)}</a>,
    ],
    ["Dead letters waiting", deadLetter && count(row.deadLetters)],
    ["Created", dateTime(info.created)],
  ];
}
