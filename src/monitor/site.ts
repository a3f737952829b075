import { EXPOSITION_TYPE } from "./metrics/exposition.js";
import { metrics } from "./metrics/metrics.js";
import type { Observation } from "./observation.js";
import { healthz } from "./pages/healthz.js";
import { PAGES } from "./pages/pages.js";
import { subsz } from "./pages/subsz.js";
import type { Query } from "./query.js";
import type { Reply } from "./reply.js";

export type Handler = (observation: Observation, query: Query) => Reply | Promise<Reply>;

/** What the monitoring port serves, by path. */
export const SITE: ReadonlyMap<string, Handler> = new Map<string, Handler>([
  [
    "/healthz",
    (observation, query) => {
      const body = healthz(observation, query);
      return { status: body.status_code ?? 200, body };
    },
  ],
  ...Array.from(new Map(PAGES).set("subscriptionsz", subsz), ([name, page]): [string, Handler] => [
    `/${name}`,
    async (observation, query) => ({ status: 200, body: await page(observation, query) }),
  ]),
  [
    "/metrics",
    async (observation) => ({ status: 200, body: await metrics(observation), contentType: EXPOSITION_TYPE }),
  ],
]);
