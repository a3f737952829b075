import type { JSX } from "preact";
import { visible } from "../format.js";
import { noteValue } from "../history.js";
import { Account, Figure, Heading, Name } from "../parts/basics.js";
import { Sparkline } from "../parts/chart.js";
import { ConsumerBadge } from "../parts/standing.js";
import { LiveTable } from "../parts/table.js";
import { consumerLink } from "../route.js";
import type { ConsumerRow } from "../shapes.js";

export function noteConsumer({ id, pending, ackPending }: ConsumerRow): void {
  noteValue(`pending ${id}`, pending);
  noteValue(`ackPending ${id}`, ackPending);
}

export function ConsumersView(): JSX.Element {
  return (
    <>
      <Heading title="Consumers">Lag is how many messages a consumer has yet to deliver.</Heading>
      <ConsumerTable />
    </>
  );
}

export function ConsumerTable({ scope }: { scope?: { account: string; stream: string } }): JSX.Element {
  return (
    <LiveTable
      name="consumers"
      noun="consumers"
      scope={scope}
      note={noteConsumer}
      hint={
        <>
          Make one with <code>nats consumer add</code>
        </>
      }
      columns={[
        {
          title: "Consumer",
          sort: "name",
          class: "lead",
          cell: (row) => (
            <>
              <div class="first">
                <a href={consumerLink(row.account, row.stream, row.name)}>
                  <Name text={row.name === "*" ? "Every consumer" : row.name} />
                </a>
              </div>
              {scope === undefined && (
                <div class="second">
                  <Name text={row.stream} />
                  <Account name={row.account} />
                </div>
              )}
            </>
          ),
        },
        {
          title: "Status",
          sort: "trouble",
          cell: (row) => (
            <>
              <ConsumerBadge row={row} />
              {row.trouble > 0 && <p class="reason minor">{visible(row.detail)}</p>}
            </>
          ),
        },
        {
          title: "Lag",
          sort: "pending",
          class: "figure trend",
          cell: ({ id, pending }) => (
            <div>
              <Sparkline trail={`pending ${id}`} />
              <Figure value={pending} />
            </div>
          ),
        },
        {
          title: "Unacked",
          sort: "ackPending",
          class: "figure minor",
          cell: (row) => <Figure value={row.ackPending} />,
        },
        {
          title: "Letters waiting",
          sort: "deadLetters",
          class: "figure slim spare",
          cell: (row) => <Figure value={row.deadLetters} />,
        },
      ]}
    />
  );
}
