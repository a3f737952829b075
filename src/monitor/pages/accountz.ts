import { AccountStats } from "../../routing/clients.js";
import { pageHeader, timeView } from "../format.js";
import { LazyRows } from "../json-stream.js";
import type { Observation } from "../observation.js";
import { BadQuery, type Query } from "../query.js";

export function accountz(observation: Observation, query: Query): object {
  const header = { ...pageHeader(observation), system_account: observation.options.systemAccount };
  if (query.text("acc", "account") === undefined) return { ...header, accounts: observation.accounts() };
  return { ...header, account_detail: accountDetail(observation, query) };
}

export function accountDetail(observation: Observation, query: Query): object {
  const name = query.text("acc", "account") ?? "";
  if (!observation.accounts().includes(name)) throw new BadQuery(`account ${name} does not exist`);
  const { connections, subscriptions } = observation.clients.tallies().get(name) ?? new AccountStats();
  const isSystem = name === observation.options.systemAccount;
  return {
    account_name: name,
    name_tag: name,
    update_time: timeView(observation.vitals.configuredAtMs),
    is_system: isSystem || undefined,
    expired: false,
    complete: true,
    jetstream_enabled: observation.store?.api(name) !== undefined,
    leafnode_connections: 0,
    client_connections: connections,
    subscriptions,
    sublist_stats: { num_subscriptions: subscriptions },
  };
}

export function accstatz(observation: Observation, query: Query): object {
  const wanted = query.texts("accounts");
  const showsUnused = query.flag("unused", "include_unused");
  const tallies = observation.clients.tallies();
  const names = observation.accounts().filter((name) => wanted.length === 0 || wanted.includes(name));
  const view = (name: string): object | undefined => {
    const tally = tallies.get(name) ?? new AccountStats();
    return showsUnused || tally.connections > 0 ? accountStats(name, tally) : undefined;
  };
  return { ...pageHeader(observation), account_statz: new LazyRows(names, view) };
}

export function accountStats(name: string, tally: AccountStats): object {
  return {
    acc: name,
    name,
    conns: tally.connections,
    leafnodes: 0,
    total_conns: tally.connections,
    num_subscriptions: tally.subscriptions,
    sent: { msgs: tally.outMessages, bytes: tally.outBytes },
    received: { msgs: tally.inMessages, bytes: tally.inBytes },
    slow_consumers: tally.slowConsumers,
  };
}
