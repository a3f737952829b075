import type { JSX } from "preact";
import { bytes, duration } from "../format.js";
import { Account, Badge, Figure, Heading, Name } from "../parts/basics.js";
import { LiveTable } from "../parts/table.js";
import type { Attention } from "../shapes.js";
import { listed } from "./streams.js";

const PROTOCOLS = { nats: "NATS", websocket: "WebSocket", mqtt: "MQTT" };

export function ConnectionsView({ isCluster }: { isCluster: boolean }): JSX.Element {
  return (
    <>
      <Heading title="Connections">A backlog that grows belongs to a client that is not reading.</Heading>
      <LiveTable
        name="connections"
        noun="connections"
        hint="Clients appear here as they connect."
        columns={[
          {
            title: "Client",
            sort: "name",
            cell: (row) => (
              <>
                <div class="first">
                  <Name text={row.name || `Unnamed ${row.number}`} />
                  <Account name={row.account} />
                </div>
                <div class="second">
                  <Name
                    text={[PROTOCOLS[row.protocol], row.address, row.user, row.library]
                      .filter(Boolean)
                      .join(" · ")}
                  />
                </div>
              </>
            ),
          },
          isCluster && {
            title: "Server",
            sort: "server",
            class: "slim minor",
            cell: (row) => <Name text={row.server} />,
          },
          {
            title: "Subscriptions",
            sort: "subscriptions",
            class: "figure slim spare",
            cell: (row) => <Figure value={row.subscriptions} />,
          },
          {
            title: "Published",
            sort: "inMessages",
            class: "figure",
            cell: (row) => <Figure value={row.inMessages} />,
          },
          {
            title: "Received",
            sort: "outMessages",
            class: "figure",
            cell: (row) => <Figure value={row.outMessages} />,
          },
          {
            title: "Backlog",
            sort: "pendingBytes",
            class: "figure minor",
            cell: (row) => <Figure value={row.pendingBytes} format={bytes} />,
          },
          { title: "Age", sort: "ageMs", class: "figure spare", cell: (row) => duration(row.ageMs) },
        ]}
      />
    </>
  );
}

export function SessionsView({ attention }: { attention: readonly Attention[] }): JSX.Element {
  return (
    <>
      <Heading title="MQTT sessions">
        A session keeps a device's subscriptions and messages while it is away.
      </Heading>
      {attention
        .filter(({ kind }) => kind === "sessions_no_quorum")
        .map(({ about, detail }) => (
          <p key={about} class="note critical">
            <Name text={about} /> are left out. {detail}
          </p>
        ))}
      <LiveTable
        name="sessions"
        noun="sessions"
        hint={
          <>
            Devices appear here once they connect to the port of the config file's <code>mqtt</code> block.
          </>
        }
        columns={[
          {
            title: "Client id",
            sort: "name",
            cell: (row) => (
              <>
                <div class="first">
                  <Name text={row.name} />
                  <Account name={row.account} />
                </div>
                <div class="second subject">
                  <Name text={listed(row.filters, row.subscriptions)} />
                </div>
              </>
            ),
          },
          {
            title: "Device",
            sort: "awayMs",
            class: "wide",
            cell: ({ server, awayMs }) =>
              server === undefined ? (
                <Badge tone="quiet">Away {duration(awayMs)}</Badge>
              ) : (
                <Badge tone="good">Connected{server && ` to ${server}`}</Badge>
              ),
          },
          {
            title: "Subscriptions",
            sort: "subscriptions",
            class: "figure slim spare",
            cell: (row) => <Figure value={row.subscriptions} />,
          },
          { title: "Queued", sort: "queued", class: "figure", cell: (row) => <Figure value={row.queued} /> },
          {
            title: "Queue size",
            class: "figure minor",
            cell: (row) => <Figure value={row.queuedBytes} format={bytes} />,
          },
          {
            title: "In flight",
            sort: "inFlight",
            class: "figure minor",
            cell: (row) => <Figure value={row.inFlight} />,
          },
        ]}
      />
    </>
  );
}
