import type { ComponentChildren, JSX } from "preact";
import type { Polled } from "../api.js";
import { count, visible } from "../format.js";
import type { Tone } from "../shapes.js";

export const GLOBAL_ACCOUNT = "$G";

interface Parent {
  children?: ComponentChildren;
}

/** Text that a client chose. */
export function Name({ text }: { text: string }): JSX.Element {
  const shown = visible(text);
  return <bdi title={shown}>{shown}</bdi>;
}

/** Nothing for the global account, which is the only one on most servers. */
export function Account({ name }: { name: string }): JSX.Element | null {
  if (name === GLOBAL_ACCOUNT || name === "") return null;
  return (
    <span class="account">
      <Name text={name} />
    </span>
  );
}

export function Badge({ tone, children }: Parent & { tone: Tone }): JSX.Element {
  return <span class={`badge ${tone}`}>{children}</span>;
}

/** A zero steps back, so that the eye finds the rest. */
export function Figure({
  value,
  format = count,
}: {
  value: number | undefined;
  format?: typeof count;
}): JSX.Element {
  return <span class={value ? "" : "faint"}>{format(value)}</span>;
}

export function Heading({ title, children }: Parent & { title: string }): JSX.Element {
  return (
    <div class="heading">
      <h1>{title}</h1>
      <p>{children}</p>
    </div>
  );
}

export function Empty({ title, children }: Parent & { title: string }): JSX.Element {
  return (
    <div class="empty">
      <strong>{title}</strong>
      <p>{children}</p>
    </div>
  );
}

/** In place of data that has yet to come. */
export function Awaited({ polled: { failure } }: { polled: Polled<unknown> }): JSX.Element {
  if (failure === undefined)
    return (
      <div class="empty loading" role="status">
        Loading…
      </div>
    );
  return (
    <Empty title={failure.status === 404 ? "Not found" : "Nothing to show yet"}>{failure.message}</Empty>
  );
}

/** For data that came and then stopped coming. The frame speaks for a server that is away. */
export function Lapse({ polled: { data, failure } }: { polled: Polled<unknown> }): JSX.Element | null {
  if (data === undefined || failure === undefined || failure.status === 0 || failure.status === 503)
    return null;
  return (
    <p class="note warning" role="status">
      This is out of date. {failure.message}
    </p>
  );
}

export type Fact = readonly [label: string, value: ComponentChildren];

/** Leaves out those with no value. */
export function Facts({ facts }: { facts: readonly Fact[] }): JSX.Element {
  return (
    <dl class="facts">
      {facts
        .filter(([, value]) => value)
        .map(([label, value]) => (
          <div key={label}>
            <dt>{label}</dt>
            <dd>{value}</dd>
          </div>
        ))}
    </dl>
  );
}
