// On a virtual machine, waking a thread that has gone to sleep takes longer than handling a message does. A client that
// waits for each answer pays that for every request, and a publisher again for the end of its sync. Staying awake for a
// moment spares both, but only burns a core if clients go at their own pace, and does harm if that core is needed. No
// figure of the system's tells these cases apart, so the poller tries both ways and keeps the one that brings more input.
import { performance } from "node:perf_hooks";

/** Long enough for a sync on a fast disk. Beside a longer wait, waking up costs little. */
const POLL_MS = 0.25;
/** A turn that takes longer has done some work, such as a timer's. */
const EMPTY_TURN_MS_MAX = 0.01;
/** Input is compared over spells of at least this long, and of a multiple of this many reads. */
const SPELL_MS_MIN = 20;
const SPELL_READS = 64;
/** With reads further apart than this, most polls would find nothing. */
const READ_GAP_MS_MAX = 2 * POLL_MS;
/** A smaller gain is not worth a busy core. */
const GAIN_MIN = 1.15;
/** By the score from 0 up or down, the spells until the next trial. */
const SPELLS_BETWEEN_TRIALS = [2, 6, 16, 40];
const SCORE_MAX = SPELLS_BETWEEN_TRIALS.length - 1;

/**
 * Decides whether to poll, from how much input comes with polling and without. Input that merely wavers wins many a
 * trial by chance, so it takes two wins in a row to begin, and a loss counts double.
 */
export class PollingTrials {
  polls = false;
  /** It polls while this is above 0. */
  #score = -1;
  #spellsLeft = 1;
  /** Of the spell before a trial. Undefined outside one. */
  #usualRate: number | undefined = undefined;

  endSpell(reads: number, bytes: number, elapsedMs: number): void {
    const rate = bytes / elapsedMs;
    const usualRate = this.#usualRate;
    if (elapsedMs > reads * READ_GAP_MS_MAX) this.#settle(Math.max(-1, this.#score - 1));
    else if (usualRate !== undefined) {
      const gain = this.polls ? rate / usualRate : usualRate / rate;
      this.#settle(gain >= GAIN_MIN ? Math.max(0, this.#score + 1) : this.#score - 2);
    } else if (--this.#spellsLeft === 0) {
      this.#usualRate = rate;
      this.polls = !this.polls;
    }
  }

  #settle(score: number): void {
    this.#score = Math.max(-SCORE_MAX, Math.min(SCORE_MAX, score));
    this.#spellsLeft = SPELLS_BETWEEN_TRIALS[Math.abs(this.#score)]!;
    this.#usualRate = undefined;
    this.polls = this.#score > 0;
  }
}

/** Keeps the event loop awake for a moment after each event, while that pays. */
class Poller {
  /** It takes over the event loop, so an embedded server leaves it off. */
  isEnabled = false;
  /** The time spent polling in vain, which is idle time although the event loop does not count it so. */
  idleMs = 0;
  readonly #trials = new PollingTrials();
  readonly #spell = { reads: 0, bytes: 0, beganMs: 0 };
  #isPolling = false;
  #hasEvent = false;
  #idleSinceMs = 0;
  #polledAtMs = 0;

  noteRead(bytes: number): void {
    if (!this.isEnabled) return;
    const spell = this.#spell;
    spell.bytes += bytes;
    if (++spell.reads % SPELL_READS === 0) this.#reviewSpell();
    this.noteEvent();
  }

  /** Something has happened that an answer is likely to follow. */
  noteEvent(): void {
    if (!this.#trials.polls) return;
    this.#hasEvent = true;
    if (this.#isPolling) return;
    this.#isPolling = true;
    setImmediate(this.#poll);
  }

  #reviewSpell(): void {
    const spell = this.#spell;
    const nowMs = performance.now();
    if (nowMs - spell.beganMs < SPELL_MS_MIN) return;
    this.#trials.endSpell(spell.reads, spell.bytes, nowMs - spell.beganMs);
    spell.reads = spell.bytes = 0;
    spell.beganMs = nowMs;
  }

  /** While an immediate is pending, Node.js looks for input without sleeping. */
  readonly #poll = (): void => {
    const nowMs = performance.now();
    if (this.#hasEvent) this.#idleSinceMs = nowMs;
    else if (nowMs - this.#polledAtMs < EMPTY_TURN_MS_MAX) this.idleMs += nowMs - this.#polledAtMs;
    this.#hasEvent = false;
    this.#polledAtMs = nowMs;
    this.#isPolling = nowMs - this.#idleSinceMs < POLL_MS;
    if (this.#isPolling) setImmediate(this.#poll);
  };
}

/** A process has one event loop. */
export const poller = new Poller();
