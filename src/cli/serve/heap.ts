// V8 fixes the limits of its heap before any script runs, and takes no account of a limit that is set on a parent
// cgroup or in our configuration. What a script can still set is how each generation grows, and that is done here.
// It affects the whole process, so an embedded server leaves it to its host.
import { constants, type PerformanceEntry, PerformanceObserver } from "node:perf_hooks";
import { getHeapSpaceStatistics, getHeapStatistics, setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";
import type { Budget } from "../../platform/budget.js";
import type { Logger } from "../../platform/logger.js";

const MIB = 1024 * 1024;
/** Above the 32 MiB of new buffers at which V8 makes a minor collection, which frees them cheaply. */
const HEADROOM_BYTES_MAX = 80 * MIB;
const HEADROOM_BYTES_MIN = 8 * MIB;
const GROWTH_PERCENT_MIN = 60;
/** The headroom is what fills with garbage in about this long. */
const FULL_COLLECTION_INTERVAL_MS = 20_000;
/** The young generation stops growing at this part of the limit. */
const YOUNG_SHARE = 1 / 32;
/** The heap and the buffers of a server that holds nothing. */
const IDLE_BYTES = 24 * MIB;
/** What the process has outside its heap and buffers: Node.js's code, stacks, and its share of the kernel. */
const NATIVE_BYTES = 64 * MIB;
/** Near its own limit, V8 collects without pause and then aborts. */
const HEAP_SHARE_MAX = 0.8;
/** A process that is out of memory collects again after this long, or after so many times its last pause. */
const RECHECK_MS_MIN = 500;
const RECHECK_PAUSES = 20;
/** The clients that waited for the start are served first. */
const RECOVERY_COLLECTION_DELAY_MS = 500;
/** Less than this is not worth the pause. */
const RECOVERY_GARBAGE_BYTES_MIN = 32 * MIB;

type Collect = (options?: { type: "minor" }) => void;

function isFullCollection(entry: PerformanceEntry & { detail?: { kind: number } }): boolean {
  return entry.detail?.kind === constants.NODE_PERFORMANCE_GC_MAJOR;
}

/** Keeps the heap and the buffers, garbage included, within the memory limit. It works only after a collection. */
export class HeapGovernor {
  readonly #limitBytes: number;
  readonly #budget: Budget;
  readonly #logger: Logger;
  /** The most that the heap and the buffers may take. What remains of the limit is for the allocator's waste. */
  readonly #ceilingBytes: number;
  #collect: Collect | undefined = undefined;
  #mayYoungGrow = true;
  #recheck: NodeJS.Timeout | undefined = undefined;
  #isExhausted = false;
  /** What the last measurement found in the heap, and in the heap and the buffers together. */
  #liveHeapBytes = 0;
  #liveBytes = 0;
  /** When the last full collection was, and the headroom that V8 took then. It reads the flag at no other time. */
  #lastFull = { atMs: performance.now(), headroomBytes: HEADROOM_BYTES_MAX };
  #headroomBytes = HEADROOM_BYTES_MAX;

  constructor(limitBytes: number, budget: Budget, logger: Logger) {
    this.#limitBytes = limitBytes;
    this.#budget = budget;
    this.#logger = logger;
    const neededBytes = IDLE_BYTES + budget.sizeBytes;
    this.#ceilingBytes =
      neededBytes + Math.max(2 * HEADROOM_BYTES_MIN, 0.4 * (limitBytes - NATIVE_BYTES - neededBytes));
    this.#review();
    new PerformanceObserver((list) => {
      if (list.getEntries().some(isFullCollection))
        this.#lastFull = { atMs: performance.now(), headroomBytes: this.#headroomBytes };
      this.#review();
    }).observe({ entryTypes: ["gc"] });
  }

  /** A recovery leaves the journal that it read as garbage, which an idle server would otherwise hold on to. */
  collectAfterRecovery(): void {
    if (getHeapStatistics().external_memory < RECOVERY_GARBAGE_BYTES_MIN) return;
    setTimeout(() => this.#measure(), RECOVERY_COLLECTION_DELAY_MS).unref();
  }

  #review(): void {
    const { used_heap_size: heapBytes, external_memory: bufferBytes, heap_size_limit } = getHeapStatistics();
    this.#sizeOldGeneration(heapBytes);
    if (this.#mayYoungGrow) this.#sizeYoungGeneration();
    const isHeapHigh = heapBytes > Math.max(HEAP_SHARE_MAX * heap_size_limit, 1.1 * this.#liveHeapBytes);
    const isTotalHigh =
      heapBytes + bufferBytes > Math.max(this.#ceilingBytes, this.#liveBytes + HEADROOM_BYTES_MIN);
    if (isTotalHigh || isHeapHigh) this.#measure();
  }

  /**
   * V8 counts buffers towards the next full collection, and sets that limit as a multiple of the heap. A broker has a
   * small heap and a torrent of short-lived buffers, so left alone it makes a dozen full collections a second, which
   * cost a quarter of its throughput. Under a light load, though, a large headroom takes minutes to fill with dead
   * buffers, and the allocator keeps whatever they have once taken, so the process would creep up for an hour.
   */
  #sizeOldGeneration(heapBytes: number): void {
    const bytesPerMs = this.#lastFull.headroomBytes / (performance.now() - this.#lastFull.atMs);
    const pacedBytes = Math.min(HEADROOM_BYTES_MAX, bytesPerMs * FULL_COLLECTION_INTERVAL_MS);
    const wantedBytes = Math.max(pacedBytes, (heapBytes * GROWTH_PERCENT_MIN) / 100);
    const spareBytes = this.#ceilingBytes - IDLE_BYTES - this.#budget.usedBytes;
    this.#headroomBytes = Math.max(HEADROOM_BYTES_MIN, Math.min(wantedBytes, spareBytes / 2));
    setFlagsFromString(`--heap-growing-percent=${Math.ceil((100 * this.#headroomBytes) / heapBytes)}`);
  }

  #sizeYoungGeneration(): void {
    const young = getHeapSpaceStatistics().find(({ space_name }) => space_name === "new_space");
    if (young === undefined || young.space_size < YOUNG_SHARE * this.#limitBytes) return;
    setFlagsFromString("--semi-space-growth-factor=1");
    this.#mayYoungGrow = false;
  }

  /** Collects all garbage. If what is left is still too much, something is not counted, and the budget is told. */
  #measure(): void {
    const beganMs = performance.now();
    this.#collectGarbage();
    // Dead buffers are freed by another thread, which a minor collection waits for.
    this.#collectGarbage({ type: "minor" });
    const { used_heap_size: heapBytes, external_memory: bufferBytes, heap_size_limit } = getHeapStatistics();
    this.#liveHeapBytes = heapBytes;
    this.#liveBytes = heapBytes + bufferBytes;
    this.#setExhausted(
      this.#liveBytes > this.#ceilingBytes - HEADROOM_BYTES_MIN ||
        heapBytes > HEAP_SHARE_MAX * heap_size_limit,
    );
    clearTimeout(this.#recheck);
    if (!this.#isExhausted) return;
    const delayMs = Math.max(RECHECK_MS_MIN, RECHECK_PAUSES * (performance.now() - beganMs));
    this.#recheck = setTimeout(() => this.#measure(), delayMs).unref();
  }

  #setExhausted(isExhausted: boolean): void {
    if (isExhausted === this.#isExhausted) return;
    this.#isExhausted = isExhausted;
    this.#budget.setExhausted(isExhausted);
    if (isExhausted)
      this.#logger.warn("The process is nearly out of memory, and refuses new work until it has more");
    else this.#logger.info("The process has memory again");
  }

  #collectGarbage(...options: Parameters<Collect>): void {
    if (this.#collect === undefined) {
      setFlagsFromString("--expose-gc");
      this.#collect = runInNewContext("gc") as Collect;
    }
    this.#collect(...options);
  }
}
