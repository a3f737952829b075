import type { RestoreStep } from "./restoring.js";
import { Refusal } from "../../../support/refusal.js";
import type { Stream } from "../../leader/stream.js";
import { checkConsumerCount, withinLimits } from "../../api/account-limits.js";
import { checkNewConsumer } from "../../api/consumer-admission.js";
import { resolveConsumerConfig } from "../../api/consumer-config.js";
import type { ApiContext } from "../../api/endpoint.js";
import { parseRequest } from "../../api/json.js";
import { consumerConfig } from "../../api/requests.js";
import { type ArchivePart, ArchiveReader } from "./archive-reader.js";
import { ArchiveError, type ArchiveHeader } from "./format.js";

/** Turns an archive into commands of a staged stream. One call at a time; each throws an `ArchiveError` on failure. */
export class Filling {
  readonly #reader = new ArchiveReader();
  /** Until the stream has been told where its messages end. */
  #header: ArchiveHeader | undefined;
  #refusal: Refusal | undefined;

  constructor(
    private readonly context: ApiContext,
    private readonly stream: Stream,
  ) {}

  /** Resolves once there is room for more, which may be before these bytes are stored. */
  async add(bytes: Buffer): Promise<void> {
    const { stream } = this;
    for (const part of this.#reader.push(bytes)) {
      if (part.kind === "header") this.#begin(part.header);
      else if (part.kind === "ids") void this.#send({ kind: "restoreIds", ids: part.ids });
      else if (part.kind === "messages") void this.#send({ kind: "restoreMessages", records: part.records });
      else await this.#addConsumer(part);
    }
    while (stream.congested && !stream.stopped)
      await new Promise<void>((resolve) => stream.whenDrained(resolve));
    this.#check();
  }

  /** Resolves once all of it is stored. */
  async finish(): Promise<void> {
    this.#reader.finish();
    this.#endMessages();
    if (!(await this.stream.save()))
      throw new ArchiveError("the stream lost its leader, or its disk is full");
    this.#check();
  }

  #begin(header: ArchiveHeader): void {
    this.#header = header;
    if (header.lastSequence > 0 && header.firstSequence < (this.stream.config.first_seq ?? 0))
      void this.#send({ kind: "restoreStart" });
  }

  async #addConsumer({ config: json, created, position }: ArchivePart & { kind: "consumer" }): Promise<void> {
    const { context, stream } = this;
    this.#endMessages();
    const requested = parseRequest(consumerConfig, json);
    if (requested instanceof Refusal) throw new ArchiveError(`a consumer: ${requested.description}`);
    const name = requested.name || requested.durable_name;
    const failure = (why: string): ArchiveError =>
      new ArchiveError(`consumer ${JSON.stringify(name)}: ${why}`);
    if (name === "" || stream.consumers.has(name)) throw failure("it needs a name of its own");
    // The stream may be restored with fewer replicas than it had.
    const num_replicas = requested.num_replicas === stream.config.num_replicas ? requested.num_replicas : 0;
    const mode = { pedantic: false, clustered: context.directory.cluster !== undefined };
    const resolved = resolveConsumerConfig({ ...requested, name, num_replicas }, stream.config, mode);
    const config = withinLimits(context, requested.max_ack_pending, resolved);
    if (config instanceof Refusal) throw failure(config.description);
    const refusal = checkConsumerCount(context, stream) ?? checkNewConsumer(stream, config);
    if (refusal !== undefined) throw failure(refusal.description);
    await this.#send({ kind: "restoreConsumer", config, created, position });
  }

  #endMessages(): void {
    if (this.#header === undefined) return;
    const { lastSequence, lastTime, lastId, feeds = [] } = this.#header;
    this.#header = undefined;
    void this.#send({ kind: "restoreEnd", lastSequence, lastTime, lastId, feeds });
  }

  async #send(step: RestoreStep): Promise<void> {
    const refusal = await this.stream.restore(step);
    this.#refusal ??= refusal;
  }

  #check(): void {
    if (this.#refusal !== undefined) throw new ArchiveError(this.#refusal.description);
  }
}
