export interface Outcome {
  readonly name: string;
  readonly verdict: "passed" | "failed" | "undecided";
  readonly reached: readonly string[];
  readonly peaks: readonly (readonly [name: string, value: number])[];
  readonly processorMs: number;
}

/** What many runs came to: their cost, and how many of them met each fault and limit. */
export class Summary {
  runs = 0;
  readonly verdicts = { passed: 0, failed: 0, undecided: 0 };
  private readonly costs = new Map<string, { runs: number; processorMs: number }>();
  private readonly reached = new Map<string, number>();
  private readonly peaks = new Map<string, number>();

  add({ name, verdict, reached, peaks, processorMs }: Outcome): void {
    this.runs++;
    this.verdicts[verdict]++;
    const cost = this.costs.get(name) ?? { runs: 0, processorMs: 0 };
    this.costs.set(name, { runs: cost.runs + 1, processorMs: cost.processorMs + processorMs });
    for (const what of reached) this.reached.set(what, (this.reached.get(what) ?? 0) + 1);
    for (const [what, value] of peaks) this.peaks.set(what, Math.max(value, this.peaks.get(what) ?? value));
  }

  toString(): string {
    const costs = [...this.costs].map(
      ([name, { runs, processorMs }]) => `${name} ${Math.round(processorMs / runs)}`,
    );
    const totalMs = [...this.costs.values()].reduce((sum, { processorMs }) => sum + processorMs, 0);
    const reached = (kind: string): string =>
      [...this.reached]
        .filter(([what]) => what.startsWith(`${kind}: `))
        .map(([what, runs]) => `${what.slice(kind.length + 2)} ${runs}`)
        .sort()
        .join(", ");
    const peaks = [...this.peaks].map(([what, value]) => `${what} ${Math.round(value)}`);
    const { passed, failed, undecided } = this.verdicts;
    return [
      `Runs that met each fault: ${reached("fault")}`,
      `Runs that hit each limit: ${reached("limit")}`,
      `Runs that ended with: ${reached("ending")}`,
      `The most in any run: ${peaks.sort().join(", ")}`,
      `Processor time for a run, in ms: ${Math.round(totalMs / this.runs)} (${costs.sort().join(", ")})`,
      `${passed} passed, ${failed} failed, ${undecided} undecided`,
    ].join("\n");
  }
}
