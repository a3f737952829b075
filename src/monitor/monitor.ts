import { createServer, type IncomingMessage, type Server, type ServerResponse } from "node:http";
import { pipeline } from "node:stream/promises";
import type { Clock } from "../platform/clock.js";
import type { Address } from "../platform/network.js";
import { bind } from "../platform/node/network.js";
import type { DashboardApi } from "./dashboard/api.js";
import { API_PREFIX, dashboardFile, isDashboardFile } from "./dashboard/dashboard.js";
import { namesLoopback } from "./dashboard/sign-ins.js";
import { jsonChunks, Pacing } from "./json-stream.js";
import { EXPOSITION_TYPE } from "./metrics/exposition.js";
import { metrics } from "./metrics/metrics.js";
import type { Observation } from "./observation.js";
import { healthz } from "./pages/healthz.js";
import { PAGES } from "./pages/pages.js";
import { subsz } from "./pages/connz.js";
import { BadQuery, Query } from "./query.js";
import { failure, type Reply } from "./format.js";

export type PageHandler = (observation: Observation, query: Query) => Reply | Promise<Reply>;

/** What the monitoring port serves, by path. */
export const SITE: ReadonlyMap<string, PageHandler> = new Map<string, PageHandler>([
  [
    "/healthz",
    (observation, query) => {
      const body = healthz(observation, query);
      return { status: body.status_code ?? 200, body };
    },
  ],
  ...Array.from(new Map(PAGES).set("subscriptionsz", subsz), ([name, page]): [string, PageHandler] => [
    `/${name}`,
    async (observation, query) => ({ status: 200, body: await page(observation, query) }),
  ]),
  [
    "/metrics",
    async (observation) => ({ status: 200, body: await metrics(observation), contentType: EXPOSITION_TYPE }),
  ],
]);

/** Keeps those who watch the server from using up the descriptors that its clients and its store need. */
const CONNECTIONS_MAX = 1024;
/** One connection can ask for any number without waiting, and each may hold a list of every client or consumer. */
const PAGES_IN_HAND_MAX = 128;
/** A reader who stops half way is holding the rest of the answer. */
const SILENCE_MS_MAX = 60_000;
/** Node.js would let a request that trickles in keep its place for minutes. */
const REQUEST_LIMITS = {
  maxHeaderSize: 16 * 1024,
  headersTimeout: 10_000,
  requestTimeout: 10_000,
  connectionsCheckingInterval: 5000,
};
const UNAVAILABLE = failure(503, "unavailable", "the server is starting or stopping");

export interface MonitorSetup {
  readonly clock: Clock;
  /** What every path begins with: empty, or a path with no slash at its end. */
  readonly basePath: string;
  /** Refuses a request for any other name, which may be that of a site that has pointed it at this machine. */
  readonly needsLoopbackName: boolean;
  /** Is given the HTTP server before it listens. */
  guard(http: Server): void;
  /** Both give undefined while the server is starting or stopping. */
  observe(): Observation | undefined;
  dashboard(): DashboardApi | undefined;
}

/** Answers HTTP requests about one server. */
export class Monitor {
  readonly #http: Server;
  readonly #setup: MonitorSetup;
  #pagesInHand = 0;

  private constructor(
    http: Server,
    readonly address: Address,
    setup: MonitorSetup,
  ) {
    this.#http = http;
    this.#setup = setup;
    http.on("request", (request, response) => {
      void this.#answer(request)
        .catch((error: unknown) =>
          error instanceof BadQuery
            ? failure(400, "error", error.message)
            : failure(500, "error", String(error)),
        )
        .then((reply) => this.#send(response, reply))
        // Its status has gone, so only a cut connection can say that the body is not whole.
        .catch(() => response.destroy());
    });
  }

  static async listen(address: Address, setup: MonitorSetup): Promise<Monitor> {
    const http = createServer(REQUEST_LIMITS);
    http.maxConnections = CONNECTIONS_MAX;
    http.timeout = SILENCE_MS_MAX;
    setup.guard(http);
    return new Monitor(http, await bind(http, address), setup);
  }

  close(): Promise<void> {
    return new Promise((resolve) => {
      this.#http.close(() => resolve());
      this.#http.closeAllConnections();
    });
  }

  async #answer(request: IncomingMessage): Promise<Reply> {
    const { method, url = "" } = request;
    const { basePath, needsLoopbackName } = this.#setup;
    const [whole = "", ...search] = url.split("?");
    const path = whole.startsWith(basePath) ? whole.slice(basePath.length) : "";
    const query = Query.ofUrl(search.join("?"));
    if (needsLoopbackName && !namesLoopback(request))
      return failure(403, "error", "ask for localhost or 127.0.0.1, or open this port yourself with -m");
    // The page's links are relative, and so need the slash.
    if (whole === basePath)
      return { status: 302, body: "", headers: { Location: `./${basePath.split("/").at(-1)}/` } };
    const observation = this.#setup.observe();
    if (path.startsWith(API_PREFIX))
      return (
        (observation &&
          this.#setup.dashboard()?.answer(path.slice(API_PREFIX.length), request, query, observation)) ??
        UNAVAILABLE
      );
    const handler = SITE.get(path);
    if (handler === undefined && !isDashboardFile(path))
      return failure(
        404,
        "error",
        `the pages are ${["/", ...SITE.keys()].map((page) => basePath + page).join(", ")}`,
      );
    if (method !== "GET" && method !== "HEAD") return failure(405, "error", "only GET and HEAD are served");
    if (handler === undefined) return dashboardFile(path);
    if (observation === undefined) return UNAVAILABLE;
    const { httpRequests } = observation.vitals;
    httpRequests.set(path, (httpRequests.get(path) ?? 0) + 1);
    // A probe that waited behind the other pages, or was refused with them, would get a sound server restarted.
    return path === "/healthz" ? handler(observation, query) : this.#inTurn(handler, query);
  }

  async #inTurn(handler: PageHandler, query: Query): Promise<Reply> {
    if (this.#pagesInHand >= PAGES_IN_HAND_MAX)
      return failure(429, "error", `${PAGES_IN_HAND_MAX} pages are being made already`);
    this.#pagesInHand++;
    try {
      await new Pacing(this.#setup.clock).rest();
      const observation = this.#setup.observe();
      return observation === undefined ? UNAVAILABLE : await handler(observation, query);
    } finally {
      this.#pagesInHand--;
    }
  }

  async #send(
    response: ServerResponse,
    { status, body, contentType = "application/json", headers = {} }: Reply,
  ): Promise<void> {
    response.statusCode = status;
    response.setHeader("Content-Type", contentType);
    response.setHeader("X-Content-Type-Options", "nosniff");
    response.setHeader("Cache-Control", "no-store");
    for (const [name, value] of Object.entries(headers)) response.setHeader(name, value);
    if (status === 405) response.setHeader("Allow", "GET, HEAD");
    if (typeof body === "string") response.end(body);
    else await pipeline(jsonChunks(body, this.#setup.clock), response);
  }
}
