import type { JSX } from "preact";
import { useState } from "preact/hooks";
import { count, plural, visible } from "../format.js";
import { Account, Name } from "../parts/basics.js";
import { Icon } from "../parts/icon.js";
import { consumerLink, link, streamLink } from "../route.js";
import type { Attention, Overview } from "../shapes.js";

const GROUPS_AT_FIRST = 5;
const NAMES_PER_GROUP = 4;
const SEPARATOR = " > ";

/** `names` is how many follow the account in its `about`: none for a server, a stream, or also a consumer. */
const KINDS = new Map([
  ["server_down", { title: "Server away", names: 0 }],
  ["unhealthy", { title: "Server not serving", names: 0 }],
  ["damage", { title: "Damaged files", names: 0 }],
  ["disk", { title: "Short of room", names: 0 }],
  ["memory", { title: "Short of memory", names: 0 }],
  ["file_handles", { title: "Short of file handles", names: 0 }],
  ["no_quorum", { title: "No leader", names: 1 }],
  ["sessions_no_quorum", { title: "No leader", names: 0 }],
  ["quarantined", { title: "Quarantined", names: 0 }],
  ["data_lost", { title: "Messages lost", names: 1 }],
  ["replica_behind", { title: "Replica behind", names: 1 }],
  ["replicas_missing", { title: "Too few replicas", names: 1 }],
  ["remote_down", { title: "Leaf link down", names: 0 }],
  ["origin_held_up", { title: "Copy held up", names: 1 }],
  ["consumer_stuck", { title: "Consumer stuck", names: 2 }],
]);

type Group = readonly [Attention, ...Attention[]];

export function AttentionPanel({ overview }: { overview: Overview }): JSX.Element {
  const [showsAll, setShowsAll] = useState(false);
  const { status, attention, attentionOmitted, cluster, servers, missingServers } = overview;
  const total = attention.length + attentionOmitted;
  const groups = grouped(attention);
  return (
    <section class={`card attention ${status === "ok" ? "good" : status}`}>
      <header>
        <Icon name={status} />
        <h1>
          {total === 0
            ? "All is well"
            : `${plural(total, "thing")} ${total === 1 ? "needs" : "need"} attention`}
        </h1>
        <p>
          {cluster === undefined
            ? "Standalone server"
            : `Cluster ${cluster}, ${servers.length} of ${plural(servers.length + missingServers.length, "server")} answering`}
        </p>
      </header>
      {total > 0 && (
        <ul>
          {groups.slice(0, showsAll ? undefined : GROUPS_AT_FIRST).map((group) => (
            <Concerns key={group[0].kind + group[0].about + group.length} group={group} />
          ))}
        </ul>
      )}
      {(groups.length > GROUPS_AT_FIRST || attentionOmitted > 0) && (
        <footer>
          {groups.length > GROUPS_AT_FIRST && (
            <button aria-expanded={showsAll} onClick={() => setShowsAll(!showsAll)}>
              {showsAll ? "Show fewer" : `Show ${groups.length - GROUPS_AT_FIRST} more`}
            </button>
          )}
          {attentionOmitted > 0 && (
            <span>
              Another {count(attentionOmitted)} are at the top of <a href={link("streams")}>Streams</a> and{" "}
              <a href={link("consumers")}>Consumers</a>.
            </span>
          )}
        </footer>
      )}
    </section>
  );
}

/** One server that goes away says the same of every stream that it holds. */
function grouped(attention: readonly Attention[]): Group[] {
  const groups = new Map<string, Group>();
  for (const one of attention) {
    const key = one.kind + one.detail;
    const group = groups.get(key);
    groups.set(key, group === undefined ? [one] : [...group, one]);
  }
  return [...groups.values()];
}

function Concerns({ group }: { group: Group }): JSX.Element {
  const [{ severity, kind, detail }] = group;
  const { title, names } = KINDS.get(kind) ?? { title: kind, names: 0 };
  return (
    <li class={severity}>
      <span class="kind">
        <Icon name={severity} />
        {title}
      </span>
      <div>
        <div class="abouts">
          {group.slice(0, NAMES_PER_GROUP).map(({ about }) => (
            <About key={about} about={about} names={names} />
          ))}
          {group.length > NAMES_PER_GROUP && (
            <a
              href={link(kind === "remote_down" ? "leaf-links" : (["", "streams", "consumers"][names] ?? ""))}
            >
              and {group.length - NAMES_PER_GROUP} more
            </a>
          )}
        </div>
        {/* A stuck consumer's begins with its status's code, which the words repeat. */}
        <p>{visible(detail.replace(/^[a-z_]+\. /, ""))}</p>
      </div>
    </li>
  );
}

/** Split from the right, since only an account's name can hold the separator. */
function About({ about, names }: { about: string; names: number }): JSX.Element {
  if (names === 0)
    return (
      <strong>
        <Name text={about} />
      </strong>
    );
  const parts = about.split(SEPARATOR);
  const account = parts.slice(0, -names).join(SEPARATOR);
  const [stream = "", consumer] = parts.slice(-names);
  return (
    <span>
      <a
        href={consumer === undefined ? streamLink(account, stream) : consumerLink(account, stream, consumer)}
      >
        <Name text={parts.slice(-names).join(" / ")} />
      </a>
      <Account name={account} />
    </span>
  );
}
