import type { JSX } from "preact";

const RING = "M8 1.75a6.25 6.25 0 1 0 0 12.5a6.25 6.25 0 0 0 0-12.5";
const PATHS = {
  ok: `${RING}M5.4 8.2l1.8 1.8l3.4-3.8`,
  warning: "M8 2.2l6.4 11.3h-12.8zM8 6.6v3M8 11.5v.1",
  critical: "M5.4 1.75h5.2l3.65 3.65v5.2l-3.65 3.65h-5.2l-3.65-3.65v-5.2zM8 4.8v3.7M8 11v.1",
  sun: "M8 5.25a2.75 2.75 0 1 0 0 5.5a2.75 2.75 0 0 0 0-5.5M8 1v1.5M8 13.5v1.5M1 8h1.5M13.5 8h1.5M3 3l1.1 1.1M11.9 11.9l1.1 1.1M13 3l-1.1 1.1M4.1 11.9l-1.1 1.1",
  moon: "M13.7 9.7a6 6 0 1 1-7.4-7.4a5.3 5.3 0 0 0 7.4 7.4z",
  lock: "M3.5 7.25h9v6.5h-9zM5.25 7.25v-2.25a2.75 2.75 0 0 1 5.5 0v2.25",
  up: "M8 12.5v-9M4.5 7l3.5-3.5l3.5 3.5",
  down: "M8 3.5v9M4.5 9l3.5 3.5l3.5-3.5",
  open: "M6 4l4 4l-4 4",
};

export function Icon({ name }: { name: keyof typeof PATHS }): JSX.Element {
  return (
    <svg class="icon" viewBox="0 0 16 16" aria-hidden="true">
      <path d={PATHS[name]} />
    </svg>
  );
}
