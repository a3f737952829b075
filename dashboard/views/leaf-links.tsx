import type { JSX } from "preact";
import { bytes, duration, visible } from "../format.js";
import { Account, Badge, Figure, Heading, Name } from "../parts/basics.js";
import { LiveTable } from "../parts/table.js";

export function LeafLinksView({ isCluster }: { isCluster: boolean }): JSX.Element {
  return (
    <>
      <Heading title="Leaf links">A link that is down is listed only at the end that dials it.</Heading>
      <LiveTable
        name="leaf-links"
        noun="leaf links"
        hint={
          <>
            Hubs and leaves appear here once the config file has a <code>leafnodes</code> block.
          </>
        }
        columns={[
          {
            title: "Other end",
            sort: "name",
            cell: (row) => (
              <>
                <div class="first">
                  <Name text={row.name} />
                  <Account name={row.account} />
                </div>
                {row.problem === undefined ? (
                  <div class="second">
                    <Name text={row.traits.join(" · ")} />
                  </div>
                ) : (
                  <p class="reason">{visible(row.problem)}</p>
                )}
              </>
            ),
          },
          {
            title: "Status",
            sort: "trouble",
            class: "slim",
            cell: ({ problem, ageMs }) => (
              <>
                {problem === undefined ? <Badge tone="good">Up</Badge> : <Badge tone="warning">Down</Badge>}
                <div class="second">for {duration(ageMs)}</div>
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
            title: "Received",
            sort: "inMessages",
            class: "figure minor",
            cell: (row) => <Figure value={row.inMessages} />,
          },
          {
            title: "Sent",
            sort: "outMessages",
            class: "figure minor",
            cell: (row) => <Figure value={row.outMessages} />,
          },
          {
            title: "Dropped",
            sort: "droppedMessages",
            class: "figure spare",
            cell: (row) => <Figure value={row.droppedMessages} />,
          },
          {
            title: "Backlog",
            sort: "pendingBytes",
            class: "figure minor",
            cell: (row) => <Figure value={row.pendingBytes} format={bytes} />,
          },
        ]}
      />
    </>
  );
}
