import { msToNanoseconds } from "../../support/time.js";
import type { AdvisedDelivery } from "../advisories.js";
import type { OutletHost } from "./outlet.js";

const PERCENTAGE = /^\+?\d{1,18}%?$/;

/** Reads a `sample_freq`, such as `25` or `25%`; undefined if it is no percentage. */
export function samplePercentOf(frequency: string): number | undefined {
  return PERCENTAGE.test(frequency) ? Math.min(100, Number.parseInt(frequency, 10)) : undefined;
}

/** `sample_freq`: reports how long a share of messages waited for their acks. The share is evenly spaced. */
export class AckSampler {
  #owedPercent = 0;

  constructor(
    private readonly host: OutletHost,
    private readonly percent: number,
  ) {}

  /** To be called before the ack is applied. Gives what to do once it is stored, if it is in the sample. */
  sample(delivery: AdvisedDelivery): (() => void) | undefined {
    const { consumer, context } = this.host;
    const deliveredAtMs = consumer.deliveredAtMs(delivery.sequence);
    if (deliveredAtMs === undefined || (this.#owedPercent += this.percent) < 100) return undefined;
    this.#owedPercent -= 100;
    const delay = msToNanoseconds(Math.max(0.001, context.platform.clock.nowMs() - deliveredAtMs));
    return () =>
      context.advisories.ackSampled(context.stream.config.name, consumer.config.name, delivery, delay);
  }
}
