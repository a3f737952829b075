// The address's fragment says what is shown, so that every view can be linked to.
import { useEffect, useState } from "preact/hooks";
import { type Parameters, withParameters } from "./api.js";

export interface Route {
  readonly view: string;
  readonly parameters: URLSearchParams;
  /** Counts the moves since the page loaded. */
  readonly visit: number;
}

export function link(view: string, parameters: Parameters = {}): string {
  return withParameters(`#/${view}`, parameters);
}

export function streamLink(account: string, stream: string): string {
  return link("stream", { account, stream });
}

export function consumerLink(account: string, stream: string, consumer: string): string {
  return link("consumer", { account, stream, consumer });
}

export function currentRoute(visit = 0): Route {
  const [view = "", ...search] = location.hash.replace(/^#\/?/, "").split("?");
  return { view, parameters: new URLSearchParams(search.join("?")), visit };
}

/** Without a move, so that Back returns to a table as it was left. */
export function remember(changed: Parameters): void {
  const { view, parameters } = currentRoute();
  history.replaceState(null, "", link(view, { ...Object.fromEntries(parameters), ...changed }));
}

export function useRoute(): Route {
  const [route, setRoute] = useState(() => currentRoute());
  useEffect(() => {
    const follow = (): void => setRoute(({ visit }) => currentRoute(visit + 1));
    addEventListener("hashchange", follow);
    return () => removeEventListener("hashchange", follow);
  }, []);
  return route;
}
