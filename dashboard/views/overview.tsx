import type { JSX } from "preact";
import { type Polled, usePolled } from "../api.js";
import { ABSENT, bytes, count, duration, plural, rate } from "../format.js";
import { noteValue, rateOf } from "../history.js";
import { Awaited, Badge, Name } from "../parts/basics.js";
import { Chart } from "../parts/chart.js";
import { link } from "../route.js";
import type { DeadLetterTable, Overview, ServerSummary } from "../shapes.js";
import { AttentionPanel } from "./attention.js";

export function noteOverview({ servers }: Overview): void {
  for (const counter of ["inMessages", "outMessages"] as const) {
    const rates = servers.flatMap((one) => rateOf(`${counter} ${one.server}`, one, one[counter]) ?? []);
    noteValue(counter, rates.length === 0 ? undefined : rates.reduce((sum, one) => sum + one));
  }
  noteValue("pending", total(servers, "pending"));
}

export function OverviewView({ polled }: { polled: Polled<Overview> }): JSX.Element {
  const deadLetters = usePolled<DeadLetterTable>("dead-letters").data;
  const { data } = polled;
  if (data === undefined) return <Awaited polled={polled} />;
  const { servers, missingServers } = data;
  return (
    <>
      <AttentionPanel overview={data} />
      <div class="charts">
        <Chart title="Messages from clients" trail="inMessages" format={rate} />
        <Chart title="Messages to clients" trail="outMessages" format={rate} />
        <Chart title="Waiting for consumers" trail="pending" format={count} />
      </div>
      <div class="card totals">
        <Total view="streams" label="Streams" value={count(total(servers, "streams"))} />
        <Total
          view="streams"
          label="Messages stored"
          value={count(total(servers, "messages"))}
          aside={bytes(total(servers, "bytes"))}
        />
        <Total view="consumers" label="Consumers" value={count(total(servers, "consumers"))} />
        <Total
          view="dead-letters"
          label="Dead letters"
          value={deadLetters ? count(deadLetters.stored + deadLetters.waiting) : ABSENT}
          aside={deadLetters?.waiting ? `${count(deadLetters.waiting)} waiting` : ""}
        />
        <Total view="connections" label="Connections" value={count(total(servers, "connections"))} />
      </div>
      <section>
        <h2>{data.cluster === undefined ? "Server" : "Servers"}</h2>
        <div class="servers">
          {servers.map((server) => (
            <Server key={server.server} summary={server} isCluster={data.cluster !== undefined} />
          ))}
          {missingServers.map((name) => (
            <article key={name} class="card server missing">
              <header>
                <h3>
                  <Name text={name} />
                </h3>
                <Badge tone="critical">Not answering</Badge>
              </header>
              <p>Its figures are left out of those above.</p>
            </article>
          ))}
        </div>
      </section>
    </>
  );
}

function total(
  servers: readonly ServerSummary[],
  figure: "pending" | "streams" | "messages" | "bytes" | "consumers" | "connections",
): number {
  return servers.reduce((sum, server) => sum + server[figure], 0);
}

function Total(props: { view: string; label: string; value: string; aside?: string }): JSX.Element {
  return (
    <a href={link(props.view)}>
      <span>{props.label}</span>
      <strong>{props.value}</strong> <small>{props.aside}</small>
    </a>
  );
}

function Server({ summary, isCluster }: { summary: ServerSummary; isCluster: boolean }): JSX.Element {
  const { server, disk, streams, consumers } = summary;
  const filter = isCluster ? server : undefined;
  return (
    <article class="card server">
      <header>
        <h3>
          <Name text={server} />
        </h3>
        {summary.leadsCatalog && <Badge tone="notice">Cluster leader</Badge>}
      </header>
      <p>
        Up {duration(summary.uptimeMs)} · version {summary.version}
      </p>
      <dl>
        <dt>{isCluster ? "Leads" : "Holds"}</dt>
        <dd>
          <a href={link("streams", { filter })}>{plural(streams, "stream")}</a>,{" "}
          {plural(consumers, "consumer")}
        </dd>
        <dt>Clients</dt>
        <dd>
          <a href={link("connections", { filter })}>{plural(summary.connections, "connection")}</a>
        </dd>
        <dt>Process</dt>
        <dd>
          {summary.cpuPercent}% of a core, {bytes(summary.memoryBytes)}
        </dd>
        {disk && (
          <>
            <dt>Disk</dt>
            <dd>
              {bytes(disk.freeBytes)} free of {bytes(disk.sizeBytes)}
            </dd>
          </>
        )}
      </dl>
      {disk && (
        <div class="gauge" aria-hidden="true">
          <div style={{ width: `${100 - (100 * disk.freeBytes) / disk.sizeBytes}%` }} />
        </div>
      )}
    </article>
  );
}
