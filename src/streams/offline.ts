// Answers for the streams that quarantines have stopped. Every node answers its own clients, so that they learn the
// cause where they would otherwise time out or hear that nobody responds.
import type { Accounts } from "../routing/account.js";
import { errorView, type Refusal } from "../support/refusal.js";
import { listenHere } from "./delivery/context.js";
import { PULL_PREFIX } from "./delivery/pull-request.js";
import { sendStatus } from "./delivery/status.js";
import type { StreamDefinition } from "./definition.js";
import type { Directory } from "./directory.js";

export class OfflineStreams {
  readonly #accounts: Accounts;
  readonly #directory: Directory;
  /** By stream, what ends its subscriptions. */
  readonly #answering = new Map<number, () => void>();
  readonly #undo: (() => void)[];

  constructor(accounts: Accounts, directory: Directory) {
    this.#accounts = accounts;
    this.#directory = directory;
    const { quarantines, rpc } = directory.node;
    const review = (id: number): void => this.review(id);
    this.#undo = [quarantines.watch(review), ...(rpc.leaders ? [rpc.leaders.changed.add(review)] : [])];
    for (const id of quarantines.groups()) review(id);
  }

  /** The stream's definition, or the state of its replicas, may have changed. */
  review(id: number): void {
    this.#answering.get(id)?.();
    this.#answering.delete(id);
    const definition = this.#directory.definitionOf(id);
    const refusal = definition && this.#directory.outageOf(definition);
    if (definition !== undefined && refusal !== undefined && !definition.staged)
      this.#answering.set(id, this.#answerFor(definition, refusal));
  }

  close(): void {
    for (const undo of [...this.#undo, ...this.#answering.values()]) undo();
  }

  #answerFor({ account, config }: StreamDefinition, refusal: Refusal): () => void {
    const { router } = this.#accounts.get(account);
    const ack = JSON.stringify({ error: errorView(refusal), stream: config.name, seq: 0 });
    const status = `${refusal.status} ${refusal.description}`;
    const on = (subject: string, answer: (reply: string) => void): (() => void) =>
      listenHere(router, subject, ({ reply }) => {
        if (reply !== "") answer(reply);
        return true;
      });
    const captured = config.no_ack ? [] : config.subjects;
    const stops = [
      ...captured.map((subject) => on(subject, (reply) => router.reply(reply, ack))),
      on(`${PULL_PREFIX}${config.name}.*`, (reply) => sendStatus(router, reply, status)),
    ];
    return () => stops.forEach((stop) => stop());
  }
}
