import type { JSX } from "preact";
import { bytes, rate } from "../format.js";
import { latest, noteRate, noteValue } from "../history.js";
import { Account, Figure, Heading, Name } from "../parts/basics.js";
import { Sparkline } from "../parts/chart.js";
import { Replicas, StreamBadge } from "../parts/standing.js";
import { LiveTable } from "../parts/table.js";
import { streamLink } from "../route.js";
import type { StreamRow } from "../shapes.js";

export function noteStream(row: StreamRow): void {
  noteRate(`stored ${row.id}`, row, row.lastSequence);
  noteValue(`messages ${row.id}`, row.messages);
  noteValue(`bytes ${row.id}`, row.bytes);
}

export function listed(few: readonly string[], total: number): string {
  return few.join(", ") + (total > few.length ? ` +${total - few.length}` : "");
}

export function StreamsView({ isCluster }: { isCluster: boolean }): JSX.Element {
  return (
    <>
      <Heading title="Streams">Key-value buckets and object stores are streams too.</Heading>
      <LiveTable
        name="streams"
        noun="streams"
        note={noteStream}
        hint={
          <>
            Make one with <code>nats stream add ORDERS --subjects "orders.&gt;" --defaults</code>
          </>
        }
        columns={[
          {
            title: "Stream",
            sort: "name",
            cell: (row) => (
              <>
                <div class="first">
                  <a href={streamLink(row.account, row.name)}>
                    <Name text={row.name} />
                  </a>
                  <Account name={row.account} />
                </div>
                <div class="second subject">
                  <Name text={listed(row.subjects, row.subjectCount)} />
                </div>
              </>
            ),
          },
          { title: "Health", sort: "trouble", class: "slim", cell: (row) => <StreamBadge row={row} /> },
          isCluster && {
            title: "Replicas",
            class: "wide minor",
            cell: (row) => <Replicas replicas={row.replicas} />,
          },
          {
            title: "Incoming",
            class: "figure trend spare",
            cell: ({ id }) => (
              <div>
                <Sparkline trail={`stored ${id}`} />
                <Figure value={latest(`stored ${id}`)} format={rate} />
              </div>
            ),
          },
          {
            title: "Messages",
            sort: "messages",
            class: "figure",
            cell: (row) => <Figure value={row.messages} />,
          },
          {
            title: "Size",
            sort: "bytes",
            class: "figure minor",
            cell: (row) => <Figure value={row.bytes} format={bytes} />,
          },
          {
            title: "Consumers",
            sort: "consumers",
            class: "figure spare",
            cell: (row) => <Figure value={row.consumers} />,
          },
        ]}
      />
    </>
  );
}
