import type { ClientSubscriptionReport } from "../../routing/clients.js";
import { isLiteralSubject, subjectMatches } from "../../subject/syntax.js";
import { pageHeader, sum } from "../format.js";
import { Pacing, LazyRows } from "../json-stream.js";
import type { Observation } from "../observation.js";
import { BadQuery, type Query } from "../query.js";
import { subscriptionView } from "./connz.js";

interface Found {
  readonly account: string;
  readonly cid: number;
  readonly subscription: ClientSubscriptionReport;
}

/** The subscriptions of this server's NATS clients. */
export async function subsz(observation: Observation, query: Query): Promise<object> {
  const [account, test, paging] = [query.text("acc", "account"), query.text("test"), query.paging()];
  if (test !== undefined && !isLiteralSubject(test))
    throw new BadQuery(`invalid test subject, must be valid publish subject: ${test}`);
  const tallies = [...observation.clients.tallies()].filter(([name]) => (account ?? name) === name);
  const count = sum(tallies, ([, { subscriptions }]) => subscriptions);
  const summary = { ...pageHeader(observation), num_subscriptions: count, ...paging };
  if (!query.flag("subs", "subscriptions")) return { ...summary, total: 0 };

  const page: Found[] = [];
  let total = 0;
  await new Pacing(observation.clock).each(allOf(observation, account), (found) => {
    if (test !== undefined && !subjectMatches(found.subscription.subject, test)) return;
    if (total++ >= paging.offset && page.length < paging.limit) page.push(found);
  });
  const view = ({ account, cid, subscription }: Found): object => ({
    account,
    ...subscriptionView(subscription, cid),
  });
  return { ...summary, total, subscriptions_list: new LazyRows(page, view) };
}

function* allOf({ clients }: Observation, wanted: string | undefined): Iterable<Found> {
  for (const client of Array.from(clients.present.values())) {
    const { account } = client.profile();
    if ((wanted ?? account) !== account) continue;
    for (const subscription of client.subscriptions()) yield { account, cid: client.stats.id, subscription };
  }
}
