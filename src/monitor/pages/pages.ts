import type { Observation } from "../observation.js";
import type { Query } from "../query.js";
import { accountz, accstatz, connz, subsz } from "./connz.js";
import { jsz } from "./jsz.js";
import { leafz } from "./leafz.js";
import { gatewayz, routez, varz } from "./varz.js";
import { statusz } from "./statusz.js";

/** Gives a body for `jsonChunks`. Throws `BadQuery` before it gives anything. */
export type MonitorPage = (observation: Observation, query: Query) => object | Promise<object>;

/** nats-server's pages in its shapes, and `statusz`. The monitoring port and the system account both serve them. */
export const PAGES: ReadonlyMap<string, MonitorPage> = new Map<string, MonitorPage>([
  ["varz", varz],
  ["connz", connz],
  ["subsz", subsz],
  ["routez", routez],
  ["accountz", accountz],
  ["accstatz", accstatz],
  ["jsz", jsz],
  ["statusz", statusz],
  ["leafz", leafz],
  ["gatewayz", gatewayz],
]);
