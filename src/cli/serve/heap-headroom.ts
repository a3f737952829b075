import { PerformanceObserver } from "node:perf_hooks";
import { getHeapStatistics, setFlagsFromString } from "node:v8";

/** Above the 32 MiB of new buffers at which V8 makes a minor collection, which frees them cheaply. */
const HEADROOM_BYTES = 80 * 1024 * 1024;
const GROWTH_PERCENT_MIN = 60;

/**
 * V8 counts buffers towards the next full collection, and sets that limit as a multiple of the heap. A broker has a
 * small heap and a torrent of short-lived buffers, so left alone it makes a dozen full collections a second, which
 * cost a quarter of its throughput. This affects the whole process, so an embedded server leaves it to its host.
 */
export function keepHeapHeadroom(): void {
  const adjust = (): void => {
    const percent = Math.round((100 * HEADROOM_BYTES) / getHeapStatistics().used_heap_size);
    setFlagsFromString(`--heap-growing-percent=${Math.max(GROWTH_PERCENT_MIN, percent)}`);
  };
  adjust();
  new PerformanceObserver(adjust).observe({ entryTypes: ["gc"] });
}
