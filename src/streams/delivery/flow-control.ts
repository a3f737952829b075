const WINDOW_BYTES_INITIAL = 2 * 1024 * 1024;
/** Half of what the official clients buffer for a subscription by default. */
const WINDOW_BYTES_MAX = 32 * 1024 * 1024;

/**
 * Bounds what a push subscriber has been sent and has not worked through. A request goes out among the
 * messages at half the window, and the client answers when it gets to it. Each answer doubles the window.
 */
export class FlowControl {
  readonly #newReplySubject: () => string;
  #windowBytes = WINDOW_BYTES_INITIAL;
  #unconfirmedBytes = 0;
  #request: { readonly reply: string; readonly confirmsBytes: number } | undefined;

  constructor(newReplySubject: () => string) {
    this.#newReplySubject = newReplySubject;
  }

  get stalled(): boolean {
    return this.#unconfirmedBytes > this.#windowBytes;
  }

  /** The reply subject of the request that has not been answered, if there is one. */
  get awaitedReply(): string | undefined {
    return this.#request?.reply;
  }

  onSent(bytes: number): void {
    this.#unconfirmedBytes += bytes;
  }

  onAnswer(subject: string): void {
    if (subject !== this.#request?.reply) return;
    this.#unconfirmedBytes -= this.#request.confirmsBytes;
    this.#windowBytes = Math.min(this.#windowBytes * 2, WINDOW_BYTES_MAX);
    this.#request = undefined;
  }

  /**
   * The reply subject of a request that should be sent now. Ask after every send and every answer, so that a
   * stalled consumer always has a request out.
   */
  dueRequest(isUrgent = false): string | undefined {
    if (this.#request || (!isUrgent && this.#unconfirmedBytes <= this.#windowBytes / 2)) return undefined;
    this.#request = { reply: this.#newReplySubject(), confirmsBytes: this.#unconfirmedBytes };
    return this.#request.reply;
  }
}
