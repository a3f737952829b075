import type { JSX } from "preact";
import { useContext, useEffect, useRef, useState } from "preact/hooks";
import uPlot from "uplot";
import { compact, timeOfDay } from "../format.js";
import { latest, trailOf } from "../history.js";
import { ThemeContext } from "../theme.js";

const HEIGHT = 128;
const TIME_LABEL_WIDTH = 48;
const SPAN_SECONDS_MIN = 30;
const TIME_STEPS = [10, 30, 60, 120, 300, 600, 1800, 3600, 21_600, 86_400];
const WHOLE_STEPS = Array.from({ length: 16 }, (_, power) =>
  [1, 2, 5].map((step) => step * 10 ** power),
).flat();
const BYTE_STEPS = Array.from({ length: 52 }, (_, power) => 2 ** power);
const SPARK = { width: 64, height: 20, points: 30 };

interface ChartProps {
  title: string;
  /** Its key in the history. */
  trail: string;
  format: (value: number | undefined) => string;
  isBytes?: boolean;
}

/** A figure, with its recent past. Under the pointer it shows the figure of that moment. */
export function Chart(props: ChartProps): JSX.Element {
  const { title, trail, format } = props;
  const theme = useContext(ThemeContext);
  const host = useRef<HTMLDivElement>(null);
  const plot = useRef<uPlot | null>(null);
  const [pointed, setPointed] = useState<number | undefined>(undefined);
  const { seconds, values } = trailOf(trail);

  useEffect(() => {
    const element = host.current!;
    const made = (plot.current = new uPlot(optionsOf(element, props, setPointed), [[], []], element));
    const observer = new ResizeObserver(() => made.setSize({ width: element.clientWidth, height: HEIGHT }));
    observer.observe(element);
    return () => {
      observer.disconnect();
      made.destroy();
    };
  }, [theme]);
  useEffect(() => plot.current?.setData([[...seconds], [...values]]), [theme, seconds.at(-1)]);

  const at = pointed === undefined ? undefined : seconds[pointed];
  return (
    <figure class="card chart">
      <figcaption>
        <span>
          {title}
          {at !== undefined && ` at ${timeOfDay(1000 * at)}`}
        </span>
        <strong>{format(pointed === undefined ? latest(trail) : (values[pointed] ?? undefined))}</strong>
      </figcaption>
      <div ref={host} class="plot" aria-hidden="true" />
    </figure>
  );
}

export function Sparkline({ trail }: { trail: string }): JSX.Element {
  const { width, height, points } = SPARK;
  const values = trailOf(trail)
    .values.slice(-points)
    .filter((value) => value !== null);
  const top = Math.max(...values, 0);
  const line = values.map(
    (value, at) =>
      `${(width * at) / Math.max(values.length - 1, 1)},${height - 1 - ((height - 2) * value) / top}`,
  );
  return (
    <svg class="spark" width={width} height={height} aria-hidden="true">
      {top > 0 && values.length > 1 && (
        <>
          <polygon points={`0,${height} ${line.join(" ")} ${width},${height}`} />
          <polyline points={line.join(" ")} />
        </>
      )}
    </svg>
  );
}

function optionsOf(
  element: HTMLElement,
  { format, isBytes }: ChartProps,
  onPoint: (index: number | undefined) => void,
): uPlot.Options {
  const style = getComputedStyle(element);
  const colour = (name: string): string => style.getPropertyValue(name);
  const axis = { stroke: colour("--muted"), font: `11px ${style.fontFamily}`, ticks: { show: false } };
  return {
    width: element.clientWidth,
    height: HEIGHT,
    padding: [8, 4, 0, 0],
    legend: { show: false },
    cursor: { y: false, drag: { x: false, y: false } },
    hooks: { setCursor: [({ cursor }) => onPoint(cursor.idx ?? undefined)] },
    scales: {
      x: { range: ({ data: [times] }) => spanOf(times[0], times[times.length - 1]) },
      y: { range: (_, __, top) => [0, Math.max(1.15 * (top ?? 0), 2)] },
    },
    axes: [
      {
        ...axis,
        size: 26,
        gap: 9,
        space: 80,
        incrs: TIME_STEPS,
        grid: { show: false },
        values: (plot, ticks) => ticks.map((tick) => (hasRoom(plot, tick) ? timeOfDay(1000 * tick) : null)),
      },
      {
        ...axis,
        size: isBytes ? 58 : 38,
        space: 20,
        incrs: isBytes ? BYTE_STEPS : WHOLE_STEPS,
        grid: { stroke: colour("--line"), width: 1 },
        values: (_, ticks) => ticks.map((tick) => (isBytes ? format(tick) : compact(tick))),
      },
    ],
    series: [
      {},
      { stroke: colour("--accent"), fill: colour("--accent-wash"), width: 2, points: { show: false } },
    ],
  };
}

/** A time too near the right edge would be cut off. */
function hasRoom(plot: uPlot, tick: number): boolean {
  return plot.bbox.width / devicePixelRatio - plot.valToPos(tick, "x") >= TIME_LABEL_WIDTH / 2;
}

function spanOf(first: number | undefined, last = Date.now() / 1000): uPlot.Range.MinMax {
  return [Math.min(first ?? last, last - SPAN_SECONDS_MIN), last];
}
