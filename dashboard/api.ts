import { useEffect, useState } from "preact/hooks";

const POLL_MS = 2000;
/** A rate needs two samples, so the second comes sooner. */
const SECOND_POLL_MS = 600;
/** After a slow answer it rests this many times as long, so that watching a busy server adds little to its work. */
const REST_FACTOR = 3;
const ANSWER_MS_MAX = 12_000;

export type Parameters = Readonly<Record<string, string | number | boolean | undefined>>;

export class Failure extends Error {
  constructor(
    /** 0 if the server could not be reached. */
    readonly status: number,
    message: string,
  ) {
    super(message);
  }
}

export interface Polled<Data> {
  /** The last that came. It outlasts a failure. */
  readonly data?: Data;
  readonly receivedAtMs?: number;
  readonly failure?: Failure;
}

export function withParameters(path: string, parameters: Parameters): string {
  const given = Object.entries(parameters).filter(([, value]) => value !== undefined && value !== "");
  const search = new URLSearchParams(given.map(([name, value]) => [name, String(value)])).toString();
  return search === "" ? path : `${path}?${search}`;
}

/** Never rejects. */
export async function call<Data>(path: string, init: RequestInit = {}): Promise<Data | Failure> {
  try {
    const response = await fetch(`api/${path}`, { ...init, signal: AbortSignal.timeout(ANSWER_MS_MAX) });
    const body = (await response.json()) as Data & { error?: string };
    return response.ok ? body : new Failure(response.status, body.error ?? response.statusText);
  } catch {
    return new Failure(0, "The server cannot be reached.");
  }
}

/** Reads it again and again while the page is in view. `note` hears each answer once, before it is shown. */
export function usePolled<Data>(path: string, note?: (data: Data) => void): Polled<Data> {
  const [polled, setPolled] = useState<Polled<Data>>({});
  useEffect(() => {
    let wanted = true;
    void (async () => {
      for (let restMs = SECOND_POLL_MS; wanted; restMs = POLL_MS) {
        const askedAtMs = performance.now();
        const answer = await call<Data>(path);
        if (!wanted) return;
        if (answer instanceof Failure) setPolled((last) => ({ ...last, failure: answer }));
        else {
          note?.(answer);
          setPolled({ data: answer, receivedAtMs: Date.now() });
        }
        const tookMs = answer instanceof Failure ? 0 : performance.now() - askedAtMs;
        await new Promise((resolve) => setTimeout(resolve, Math.max(restMs, REST_FACTOR * tookMs)));
        await inView();
      }
    })();
    return () => void (wanted = false);
  }, [path]);
  return polled;
}

async function inView(): Promise<void> {
  while (document.hidden)
    await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
}
