import type { Clock, Timer } from "../platform/clock.js";
import type { Link } from "./link.js";

const BEAT_MS = 250;
/** Judged on a beat, so a silent link is suspended up to a beat later than this. */
const SILENCE_MS_MAX = 1100;
/** A beat later than this means that this node was not running, and so was not listening either. */
const LISTENED_MS_MAX = BEAT_MS + 50;

/** Heartbeats and the judgement of silence, for every link on one timer. */
export class Liveness {
  private timer: Timer | undefined = undefined;
  private beatAtMs = 0;

  constructor(
    private readonly clock: Clock,
    private readonly links: ReadonlyMap<string, Link>,
  ) {}

  /** Runs the timer while there are links, and only then. */
  adjust(): void {
    if (this.links.size === 0) {
      this.timer?.cancel();
      this.timer = undefined;
    } else if (this.timer === undefined) {
      this.beatAtMs = this.clock.monotonicMs();
      this.timer = this.clock.after(BEAT_MS, () => this.beat());
    }
  }

  private beat(): void {
    const nowMs = this.clock.monotonicMs();
    const listenedMs = Math.min(nowMs - this.beatAtMs, LISTENED_MS_MAX);
    this.timer = undefined;
    this.adjust();
    for (const link of this.links.values()) {
      link.outbound.beat();
      link.silentMs += Math.min(listenedMs, nowMs - link.heardAtMs);
      // Timers run before input is read, and what would clear the link may be waiting.
      if (link.silentMs >= SILENCE_MS_MAX) this.clock.defer(() => judge(link));
    }
  }
}

function judge(link: Link): void {
  if (link.silentMs >= SILENCE_MS_MAX) link.suspend(`nothing was heard for ${Math.round(link.silentMs)} ms`);
}
