import { serverConcerns, groupConcerns, surveyConcerns, type Concern } from "../attention.js";
import { formatUptime, pageHeader, sum } from "../format.js";
import type { Observation } from "../observation.js";
import { Pacing } from "../json-stream.js";
import type { Query } from "../query.js";
import { survey } from "../survey.js";
import { linksOf } from "./routez.js";
import { budgetView } from "./varz.js";

const CONCERNS_MAX = 100;

/** Holdfast's own page: one server at a glance. Its counts are of what it leads, so they add up across a cluster. */
export async function statusz(observation: Observation, query: Query): Promise<object> {
  const { store, cluster, vitals, options, clients } = observation;
  const account = query.text("acc");
  const disk = store && (await vitals.disk(options.storeDir));
  const surveyed = await survey(observation, account);
  const concerns: Concern[] = [
    ...serverConcerns(observation, disk, account !== undefined),
    ...groupConcerns(observation, account),
  ];
  let omitted = 0;
  await new Pacing(observation.clock).each(surveyConcerns(observation, surveyed), (concern) => {
    if (concerns.length < CONCERNS_MAX) concerns.push(concern);
    else omitted++;
  });
  const states = surveyed.streams.flatMap(({ state }) => state ?? []);
  const figures = surveyed.consumers.flatMap(({ consumer }) => consumer.figures ?? []);
  const tallies = [...clients.tallies()].filter(([name]) => (account ?? name) === name);
  const catalog = store?.catalog();
  return {
    ...pageHeader(observation),
    name: observation.serverName,
    version: observation.holdfastVersion,
    uptime: formatUptime(vitals.uptimeMs),
    account,
    cluster: cluster?.name,
    peers: linksOf(observation).map(({ name }) => name),
    members: catalog?.members ?? [],
    catalog_leader: catalog?.leader,
    connections: sum(tallies, ([, { connections }]) => connections),
    streams: states.length,
    consumers: figures.length,
    messages: sum(states, ({ messages }) => messages),
    bytes: sum(states, ({ bytes }) => bytes),
    pending: sum(figures, ({ pending }) => pending),
    disk_free_bytes: disk?.freeBytes,
    memory_budget: account === undefined ? budgetView(observation) : undefined,
    attention: concerns,
    attention_omitted: omitted,
  };
}
