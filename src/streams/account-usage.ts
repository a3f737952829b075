// An account's limits on bytes. Each node counts the streams that it leads and tells the others its totals, so a
// cluster may pass a limit by what its other nodes store in `REPORT_MS`. Nothing is counted without a limit.
import { z } from "zod";
import type { Mesh } from "../mesh/mesh.js";
import type { Clock, Timer } from "../platform/clock.js";
import type { Account, Accounts } from "../routing/account.js";
import type { Quota } from "./leader/admission.js";
import { Refusal } from "../support/refusal.js";
import type { Stream } from "./leader/stream.js";
import { NOT_ENABLED_FOR_ACCOUNT } from "./api/errors.js";

const REPORT_MS = 50;

const OVER_ACCOUNT_LIMIT = new Refusal(400, 10002, "resource limits exceeded for account");
const CLOSED: Quota = { refuse: () => NOT_ENABLED_FOR_ACCOUNT, onApplied: () => {} };

const report = z.object({ account: z.string(), file: z.number().min(0), memory: z.number().min(0) });

type Bytes = Record<"file" | "memory", number>;

class Ledger {
  readonly here: Bytes = { file: 0, memory: 0 };
  readonly elsewhere: Bytes = { file: 0, memory: 0 };
  /** What each stream that is led here adds to `here`. */
  readonly streams = new Map<Stream, { bytes: number; unlimit?: (() => void) | undefined }>();
  readonly #byPeer = new Map<string, Bytes>();

  constructor(readonly account: Account) {}

  notePeer(name: string, bytes: Bytes | undefined): void {
    const before = this.#byPeer.get(name);
    if (bytes) this.#byPeer.set(name, bytes);
    else this.#byPeer.delete(name);
    this.elsewhere.file += (bytes?.file ?? 0) - (before?.file ?? 0);
    this.elsewhere.memory += (bytes?.memory ?? 0) - (before?.memory ?? 0);
  }
}

export class AccountUsage {
  readonly #clock: Clock;
  readonly #mesh: Mesh | undefined;
  readonly #ledgers = new Map<Account, Ledger>();
  readonly #unreported = new Set<Ledger>();
  readonly #undo: (() => void)[] = [];
  #timer: Timer | undefined = undefined;

  constructor(clock: Clock, accounts: Accounts, mesh: Mesh | undefined) {
    this.#clock = clock;
    this.#mesh = mesh;
    if (!mesh) return;
    mesh.receive("usage", (from, frame) => {
      const { account, ...bytes } = report.parse(JSON.parse(frame.toString()));
      this.#ledger(accounts.get(account)).notePeer(from.name, bytes);
    });
    const stop = mesh.watch({
      onPeerUp: () => {
        for (const ledger of this.#ledgers.values()) {
          if (ledger.here.file + ledger.here.memory > 0) this.#changed(ledger);
        }
      },
      onPeerDown: ({ name }) => this.#ledgers.forEach((ledger) => ledger.notePeer(name, undefined)),
    });
    this.#undo.push(stop);
  }

  add(account: Account, stream: Stream): void {
    const ledger = this.#ledger(account);
    // One that has just been restored is counted already.
    if (!ledger.streams.has(stream)) ledger.streams.set(stream, { bytes: 0 });
    this.#review(ledger, stream);
  }

  remove(account: Account, stream: Stream): void {
    const ledger = this.#ledger(account);
    this.#count(ledger, stream, 0);
    ledger.streams.get(stream)?.unlimit?.();
    ledger.streams.delete(stream);
  }

  close(): void {
    this.#timer?.cancel();
    for (const undo of this.#undo.splice(0)) undo();
    this.#ledgers.clear();
  }

  #ledger(account: Account): Ledger {
    const known = this.#ledgers.get(account);
    if (known) return known;
    const ledger = new Ledger(account);
    this.#ledgers.set(account, ledger);
    this.#undo.push(
      account.watchSettings(() =>
        ledger.streams.forEach((_, each) => each.log.group.guard(() => this.#review(ledger, each))),
      ),
    );
    return ledger;
  }

  #review(ledger: Ledger, stream: Stream): void {
    const { storage } = stream.config;
    const counted = ledger.streams.get(stream)!;
    counted.unlimit?.();
    const bytesMax = ledger.account.settings.jetstream?.bytesMax[storage];
    if (bytesMax === undefined || bytesMax === Infinity) {
      counted.unlimit = bytesMax === undefined ? stream.log.limitBy(CLOSED) : undefined;
      return this.#count(ledger, stream, 0);
    }
    const onApplied = (bytes: number): void => this.#count(ledger, stream, weigh(stream, bytes));
    const refuse = (bytes: number): Refusal | undefined => {
      const growth = weigh(stream, bytes) - counted.bytes;
      const total = ledger.here[storage] + ledger.elsewhere[storage] + growth;
      // A stream that is at its own limit makes room for what it takes.
      const isTurningOver = growth <= 0 && stream.config.max_bytes > 0 && bytes > stream.config.max_bytes;
      if (total > bytesMax && !isTurningOver) return OVER_ACCOUNT_LIMIT;
      onApplied(bytes);
      return undefined;
    };
    counted.unlimit = stream.log.limitBy({ refuse, onApplied });
    onApplied(stream.state().bytes);
  }

  #count(ledger: Ledger, stream: Stream, bytes: number): void {
    const counted = ledger.streams.get(stream);
    if (!counted || counted.bytes === bytes) return;
    ledger.here[stream.config.storage] += bytes - counted.bytes;
    counted.bytes = bytes;
    this.#changed(ledger);
  }

  #changed(ledger: Ledger): void {
    const mesh = this.#mesh;
    if (!mesh) return;
    this.#unreported.add(ledger);
    this.#timer ??= this.#clock.after(REPORT_MS, () => {
      this.#timer = undefined;
      for (const { account, here } of this.#unreported) {
        const frame = Buffer.from(JSON.stringify({ account: account.name, ...here }));
        for (const peer of mesh.peers.values())
          if (peer.profile.jetstream) mesh.send(peer.name, "usage", [frame]);
      }
      this.#unreported.clear();
    });
  }
}

function weigh({ config }: Stream, bytes: number): number {
  return (config.max_bytes > 0 ? Math.min(bytes, config.max_bytes) : bytes) * config.num_replicas;
}
