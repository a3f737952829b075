import { createServer, type IncomingMessage, type Server, type ServerResponse } from "node:http";
import type { Clock } from "../platform/clock.js";
import type { Address } from "../platform/network.js";
import { bind } from "../platform/node/network.js";
import type { Gate } from "../platform/node/tls/gate.js";
import { healthz } from "./healthz.js";
import { jsz } from "./jsz.js";
import type { Observation } from "./observation.js";
import { failure, type Reply } from "./reply.js";
import { Varz } from "./varz.js";

/** Keeps those who watch the server from using up the descriptors that its clients and its store need. */
const CONNECTIONS_MAX = 1024;

type Page = (observation: Observation, query: URLSearchParams) => Reply | Promise<Reply>;

/** Answers HTTP requests about one server. */
export class Monitor {
  /** Gives undefined while the server is starting or stopping. */
  observe: () => Observation | undefined = () => undefined;
  private readonly pages: ReadonlyMap<string, Page>;

  private constructor(
    private readonly http: Server,
    readonly address: Address,
    clock: Clock,
  ) {
    const varz = new Varz(clock);
    this.pages = new Map<string, Page>([
      ["/healthz", healthz],
      ["/varz", (observation) => ({ status: 200, body: varz.report(observation, address) })],
      ["/jsz", (observation) => ({ status: 200, body: jsz(observation, clock) })],
      // Loaded on first use, so that a server which nobody scrapes does not pay for the library.
      ["/metrics", async (observation) => (await import("./metrics.js")).metrics(observation)],
    ]);
    http.on("request", (request, response) => {
      void this.answer(request)
        .catch((error: unknown) => failure(500, "error", String(error)))
        .then((reply) => send(response, reply));
    });
  }

  static async listen(address: Address, clock: Clock, tls?: Gate): Promise<Monitor> {
    const http = createServer();
    http.maxConnections = CONNECTIONS_MAX;
    tls?.guard(http);
    return new Monitor(http, await bind(http, address), clock);
  }

  close(): Promise<void> {
    return new Promise((resolve) => {
      this.http.close(() => resolve());
      this.http.closeAllConnections();
    });
  }

  private async answer({ method, url = "" }: IncomingMessage): Promise<Reply> {
    const [path = "", query] = url.split("?", 2);
    const page = this.pages.get(path);
    if (page === undefined)
      return failure(404, "error", `the pages are ${[...this.pages.keys()].join(", ")}`);
    if (method !== "GET" && method !== "HEAD") return failure(405, "error", "only GET and HEAD are served");
    const observation = this.observe();
    if (observation === undefined) return failure(503, "unavailable", "the server is starting or stopping");
    return page(observation, new URLSearchParams(query));
  }
}

function send(response: ServerResponse, { status, body, contentType = "application/json" }: Reply): void {
  response.statusCode = status;
  response.setHeader("Content-Type", contentType);
  response.setHeader("Cache-Control", "no-store");
  if (status === 405) response.setHeader("Allow", "GET, HEAD");
  response.end(typeof body === "string" ? body : JSON.stringify(body));
}
