import type { JSX } from "preact";
import { Account, Badge, Figure, Heading, Name } from "../parts/basics.js";
import { LiveTable } from "../parts/table.js";
import { link } from "../route.js";

export function DeadLettersView(): JSX.Element {
  return (
    <>
      <Heading title="Dead letters">
        Messages that were terminated or ran out of deliveries. <code>holdfast redrive</code> puts them back.
      </Heading>
      <LiveTable
        name="dead-letters"
        noun="dead-letter subjects"
        hint={
          <>
            Give a consumer one with <code>--metadata holdfast.dead_letter=dead.jobs</code>
          </>
        }
        columns={[
          {
            title: "Subject",
            sort: "name",
            class: "lead",
            cell: (row) => (
              <div class="first">
                <span class="subject">
                  <Name text={row.name} />
                </span>
                <Account name={row.account} />
              </div>
            ),
          },
          {
            title: "Kept in",
            sort: "trouble",
            cell: ({ account, stream, name }) =>
              stream === undefined ? (
                <Badge tone="warning">No stream takes it</Badge>
              ) : (
                <a href={link("stream", { account, stream, subject: name })}>
                  <Name text={stream} />
                </a>
              ),
          },
          { title: "Stored", sort: "stored", class: "figure", cell: (row) => <Figure value={row.stored} /> },
          {
            title: "Waiting",
            sort: "waiting",
            class: "figure",
            cell: (row) => <Figure value={row.waiting} />,
          },
          {
            title: "Consumers",
            sort: "consumers",
            class: "figure minor",
            cell: (row) => <Figure value={row.consumers} />,
          },
        ]}
      />
    </>
  );
}
