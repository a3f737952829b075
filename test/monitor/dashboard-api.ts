import { once } from "node:events";
import { type IncomingMessage, request } from "node:http";
import { json } from "node:stream/consumers";
import { SIGN_IN_HEADER } from "../../src/monitor/dashboard/shapes.js";

type Fields = Record<string, string>;

/** Calls the dashboard as its page does. Not with `fetch`, which would not let a test choose `Host`. */
export function dashboardAt(monitorUrl: string, always: Fields = {}) {
  async function call(method: string, path: string, headers: Fields = {}, body?: string) {
    const sent = request(`${monitorUrl}/api/${path}`, {
      method,
      headers: { ...always, ...headers },
      agent: false,
    });
    const [response] = (await once(sent.end(body), "response")) as [IncomingMessage];
    return { status: response.statusCode, body: (await json(response)) as ReturnType<typeof JSON.parse> };
  }
  const get = (name: string, query: Fields = {}, headers: Fields = {}) =>
    call("GET", `${name}?${new URLSearchParams(query).toString()}`, headers);
  const signIn = (user = "", secret = user && `secret-${user}`) =>
    call("POST", "sign-in", { "content-type": "application/json" }, JSON.stringify({ user, secret }));
  return {
    call,
    get,
    signIn,
    read: async (name: string, query: Fields = {}) => (await get(name, query)).body,
    tokenOf: async (user = ""): Promise<string> => (await signIn(user)).body.token,
    messages: (token: string, query: Fields) => get("messages", query, { [SIGN_IN_HEADER]: token }),
  };
}
