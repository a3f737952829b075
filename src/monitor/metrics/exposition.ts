import { LATENCY_BOUNDS_MS, type LatencyHistogram } from "../../support/histogram.js";

export const EXPOSITION_TYPE = "text/plain; version=0.0.4; charset=utf-8";

export type Labels = Readonly<Record<string, string>>;
export type Sample = readonly [labels: Labels, value: number];

/** One scrape in Prometheus's text format. The figures are kept where they arise, so there is no registry. */
export class Exposition {
  readonly #lines: string[] = [];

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
      this.#sample(
        `${name}_bucket`,
        { le: boundMs === undefined ? "+Inf" : `${boundMs / 1000}` },
        (below += count),
      );
    });
    this.#sample(`${name}_sum`, {}, sumMs / 1000);
    this.#sample(`${name}_count`, {}, below);
  }

  text(): string {
    return `${this.#lines.join("\n")}\n`;
  }

  #family(name: string, type: string, help: string, samples: number | Iterable<Sample>): void {
    this.#lines.push(`# HELP holdfast_${name} ${help}`, `# TYPE holdfast_${name} ${type}`);
    if (typeof samples === "number") this.#sample(name, {}, samples);
    else for (const [labels, value] of samples) this.#sample(name, labels, value);
  }

  #sample(name: string, labels: Labels, value: number): void {
    const pairs = Object.entries(labels).map(([label, text]) => `${label}="${escape(text)}"`);
    this.#lines.push(`holdfast_${name}${pairs.length > 0 ? `{${pairs.join(",")}}` : ""} ${value}`);
  }
}

/** A sample for each entry, told apart by one label. */
export function labelled(label: string, values: Readonly<Record<string, number>>): Sample[] {
  return Object.entries(values).map(([text, value]) => [{ [label]: text }, value]);
}

function escape(text: string): string {
  return text.replace(/["\\\n]/g, (character) => (character === "\n" ? "\\n" : `\\${character}`));
}
