import type { JSX } from "preact";
import { duration, visible } from "../format.js";
import { Badge, Figure, Name } from "../parts/basics.js";
import { LiveTable } from "../parts/table.js";
import type { OriginRow } from "../shapes.js";
import { listed } from "./streams.js";

/** What one stream mirrors or sources. */
export function OriginTable({ scope }: { scope: { account: string; stream: string } }): JSX.Element {
  return (
    <LiveTable
      name="origins"
      noun="origins"
      scope={scope}
      isSecondary
      hint="Only a stream that has a leader copies from its origins."
      columns={[
        {
          title: "Origin",
          sort: "name",
          cell: (row) => (
            <>
              <div class="first">
                <Name text={row.name} />
              </div>
              <div class="second subject">
                <Name text={placeOf(row)} />
              </div>
              {row.error && <p class="reason">{visible(row.error)}</p>}
            </>
          ),
        },
        { title: "Status", sort: "trouble", class: "slim minor", cell: (row) => <OriginBadge row={row} /> },
        { title: "Lag", sort: "lag", class: "figure", cell: (row) => <Figure value={row.lag} /> },
        { title: "Last heard", sort: "silentMs", class: "figure slim minor", cell: lastHeard },
      ]}
    />
  );
}

function OriginBadge({ row }: { row: OriginRow }): JSX.Element {
  if (row.error !== undefined) return <Badge tone="warning">Held up</Badge>;
  if (row.silentMs === undefined) return <Badge tone="notice">Starting</Badge>;
  return row.lag > 0 ? <Badge tone="good">Copying</Badge> : <Badge tone="quiet">Caught up</Badge>;
}

function placeOf({ api, filters, filterCount }: OriginRow): string {
  const subjects = listed(filters, filterCount);
  return [api, subjects !== ">" && subjects].filter(Boolean).join(" · ");
}

function lastHeard({ silentMs }: OriginRow): string {
  if (silentMs === undefined) return "Never";
  return silentMs < 1000 ? "Now" : `${duration(silentMs)} ago`;
}
