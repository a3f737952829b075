import { createServer, type IncomingMessage, type Server, type ServerResponse } from "node:http";
import type { Clock } from "../platform/clock.js";
import type { Address } from "../platform/network.js";
import { bind } from "../platform/node/network.js";
import type { Observation } from "./observation.js";
import { Varz } from "./varz.js";

/** Keeps those who watch the server from using up the descriptors that its clients and its store need. */
const CONNECTIONS_MAX = 1024;

interface Reply {
  readonly status: number;
  readonly body: object;
}

/** Answers HTTP requests about one server. */
export class Monitor {
  /** Gives undefined while the server is starting or stopping. */
  observe: () => Observation | undefined = () => undefined;
  private readonly pages: ReadonlyMap<string, (observation: Observation) => object>;

  private constructor(
    private readonly http: Server,
    readonly address: Address,
    varz: Varz,
  ) {
    this.pages = new Map([
      ["/healthz", (): object => ({ status: "ok" })],
      ["/varz", (observation: Observation): object => varz.report(observation, address)],
    ]);
    http.on("request", (request, response) => send(response, this.answer(request)));
  }

  static async listen(address: Address, clock: Clock): Promise<Monitor> {
    const http = createServer();
    http.maxConnections = CONNECTIONS_MAX;
    return new Monitor(http, await bind(http, address), new Varz(clock));
  }

  close(): Promise<void> {
    return new Promise((resolve) => {
      this.http.close(() => resolve());
      this.http.closeAllConnections();
    });
  }

  private answer({ method, url = "" }: IncomingMessage): Reply {
    const page = this.pages.get(url.replace(/\?.*/s, ""));
    if (page === undefined)
      return failure(404, "error", `the pages are ${[...this.pages.keys()].join(", ")}`);
    if (method !== "GET" && method !== "HEAD") return failure(405, "error", "only GET and HEAD are served");
    const observation = this.observe();
    if (observation === undefined) return failure(503, "unavailable", "the server is starting or stopping");
    return { status: 200, body: page(observation) };
  }
}

function failure(code: number, status: string, error: string): Reply {
  return { status: code, body: { status, status_code: code, error } };
}

function send(response: ServerResponse, { status, body }: Reply): void {
  response.statusCode = status;
  response.setHeader("Content-Type", "application/json");
  response.setHeader("Cache-Control", "no-store");
  if (status === 405) response.setHeader("Allow", "GET, HEAD");
  response.end(JSON.stringify(body));
}
