import { LATENCY_BOUNDS_MS, type LatencyHistogram } from "../../support/histogram.js";

export const EXPOSITION_TYPE = "text/plain; version=0.0.4; charset=utf-8";

export type Labels = Readonly<Record<string, string>>;
export type Sample = readonly [labels: Labels, value: number];

/** One scrape in Prometheus's text format. The figures are kept where they arise, so there is no registry. */
export class Exposition {
  /** A family is joined at once, so that its lines are garbage before a collection has to copy them. */
  readonly #parts: string[] = [];

  gauge(name: string, help: string, samples: number | Iterable<Sample>): void {
    this.#family(name, "gauge", help, samples);
  }

  counter(name: string, help: string, samples: number | Iterable<Sample>): void {
    this.#family(name, "counter", help, samples);
  }

  histogram(name: string, help: string, { counts, sumMs }: LatencyHistogram): void {
    this.#family(name, "histogram", help, []);
    let below = 0;
    counts.forEach((count, bucket) => {
      const boundMs = LATENCY_BOUNDS_MS[bucket];
      const le = boundMs === undefined ? "+Inf" : `${boundMs / 1000}`;
      this.#parts.push(lineOf(`${name}_bucket`, { le }, (below += count)));
    });
    this.#parts.push(lineOf(`${name}_sum`, {}, sumMs / 1000), lineOf(`${name}_count`, {}, below));
  }

  text(): string {
    return `${this.#parts.join("\n")}\n`;
  }

  #family(name: string, type: string, help: string, samples: number | Iterable<Sample>): void {
    const lines = [`# HELP holdfast_${name} ${help}`, `# TYPE holdfast_${name} ${type}`];
    if (typeof samples === "number") lines.push(lineOf(name, {}, samples));
    else for (const [labels, value] of samples) lines.push(lineOf(name, labels, value));
    this.#parts.push(lines.join("\n"));
  }
}

function lineOf(name: string, labels: Labels, value: number): string {
  let pairs = "";
  for (const label in labels) pairs += `${pairs && ","}${label}="${escape(labels[label]!)}"`;
  return `holdfast_${name}${pairs && `{${pairs}}`} ${value}`;
}

/** A sample for each entry, told apart by one label. */
export function labelled(label: string, values: Readonly<Record<string, number>>): Sample[] {
  return Object.entries(values).map(([text, value]) => [{ [label]: text }, value]);
}

function escape(text: string): string {
  return text.replace(/["\\\n]/g, (character) => (character === "\n" ? "\\n" : `\\${character}`));
}
