import type { IncomingMessage } from "node:http";
import { z } from "zod";
import type { Accounts } from "../../routing/account.js";
import { parseJson } from "../../support/json.js";
import { Limiter } from "../../support/limiter.js";
import type { Observation } from "../observation.js";
import { BadQuery, type Query } from "../query.js";
import { failure, type Reply } from "../format.js";
import { callerOf, isFromAnotherSite, Problem, SignIns, type SignInsSetup } from "./sign-ins.js";
import { askPeers, type Links, READINGS } from "./readings.js";
import { SIGN_IN_HEADER } from "./shapes.js";

/** Each reading is a pass over something on every server, which must not crowd out their clients. */
const READINGS_AT_ONCE = 8;
const READINGS_IN_HAND_MAX = 128;
const SIGN_IN_BYTES_MAX = 8 * 1024;

const credentials = z.object({ user: z.string().default(""), secret: z.string().default("") });

export interface ApiSetup extends SignInsSetup {
  readonly accounts: Accounts;
  readonly links: Links | undefined;
}

/** What the dashboard's page calls. Nothing here changes the server. */
export class DashboardApi {
  readonly #setup: ApiSetup;
  readonly #signIns: SignIns;
  readonly #limiter = new Limiter(READINGS_AT_ONCE);
  #inHand = 0;

  constructor(setup: ApiSetup) {
    this.#setup = setup;
    this.#signIns = new SignIns(setup);
  }

  async answer(
    name: string,
    request: IncomingMessage,
    query: Query,
    observation: Observation,
  ): Promise<Reply> {
    try {
      if (isFromAnotherSite(request)) throw new Problem(403, "Only the dashboard's own page may ask this.");
      const body = await (name === "sign-in"
        ? this.#signIn(request)
        : this.#read(name, request, query, observation));
      return { status: 200, body };
    } catch (error) {
      if (error instanceof Problem) return failure(error.status, "error", error.message);
      throw error;
    }
  }

  async #read(
    name: string,
    request: IncomingMessage,
    query: Query,
    observation: Observation,
  ): Promise<object> {
    const reading = READINGS.get(name);
    if (reading === undefined) throw new Problem(404, "The dashboard has no such reading.");
    if (request.method !== "GET") throw new Problem(405, "The dashboard only reads.");
    if (this.#inHand >= READINGS_IN_HAND_MAX) throw new Problem(429, "Too many dashboards are open.");
    const { accounts, links } = this.#setup;
    this.#inHand++;
    return this.#limiter
      .run(() =>
        reading({
          self: observation.serverName,
          accounts,
          query,
          ask: (question, input) => askPeers(observation, links, question, input),
          identify: () => this.#signIns.identify(tokenOf(request), callerOf(request)),
        }),
      )
      .finally(() => this.#inHand--);
  }

  async #signIn(request: IncomingMessage): Promise<object> {
    if (request.method === "DELETE") {
      this.#signIns.end(tokenOf(request));
      return {};
    }
    // A form on another site cannot send this type.
    if (request.method !== "POST" || request.headers["content-type"] !== "application/json")
      throw new BadQuery("a sign-in is a POST of application/json");
    const { user, secret } = await readCredentials(request);
    return this.#signIns.begin(user, secret, callerOf(request));
  }
}

function tokenOf({ headers }: IncomingMessage): string {
  return String(headers[SIGN_IN_HEADER] ?? "");
}

async function readCredentials(request: IncomingMessage): Promise<z.infer<typeof credentials>> {
  if (!(Number(request.headers["content-length"]) <= SIGN_IN_BYTES_MAX))
    throw new Problem(413, `A sign-in must state its length, which is at most ${SIGN_IN_BYTES_MAX} bytes.`);
  const body = Buffer.concat((await request.toArray()) as Buffer[]).toString();
  try {
    return credentials.parse(parseJson(body));
  } catch {
    throw new BadQuery('a sign-in is {"user": "...", "secret": "..."}');
  }
}
