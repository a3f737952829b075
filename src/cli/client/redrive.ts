// `holdfast redrive DEAD_STREAM`
import {
  jetstream,
  JetStreamApiError,
  jetstreamManager,
  PersistMode,
  StorageType,
  type StreamConfig,
} from "@nats-io/jetstream";
import { MsgHdrsImpl, type NatsConnection } from "@nats-io/transport-node";
import { Command } from "commander";
import { z } from "zod";
import { isValidName } from "../../streams/api/config.js";
import {
  type Death,
  type LetterContent,
  unwrapDeadLetter,
} from "../../streams/features/dead-letters/envelope.js";
import { isServerSubject } from "../../streams/machine/config.js";
import { isLiteralSubject, isValidSubject, subjectMatches } from "../../subject/syntax.js";
import { describeError } from "../../support/errors.js";
import { UsageError } from "../arguments/flags.js";
import { escapeControls } from "../output/log.js";
import { connectionCommand, type ConnectionFlags, REQUEST_TIMEOUT_MS, withConnection } from "./connection.js";

const EXIT_SOME_LEFT = 3;

interface Options extends Selection, ConnectionFlags {
  readonly dryRun?: true;
  readonly json?: true;
}

/** Gives the exit code. */
export async function redrive(args: readonly string[]): Promise<number> {
  const { name, options } = parse(args);
  const dryRun = options.dryRun === true;
  const counts = { redriven: 0, left: 0 };
  await withConnection(options, async (connection) => {
    try {
      for await (const handled of redriveLetters(connection, name, options, dryRun)) {
        counts[handled.problem === undefined ? "redriven" : "left"]++;
        if (options.json) print(JSON.stringify(viewOf(handled, dryRun)));
        else if (dryRun || handled.problem !== undefined) print(escapeControls(describe(handled)));
      }
    } catch (cause) {
      const done =
        counts.redriven === 0 || dryRun ? "" : `; ${counts.redriven} went back, and it is safe to run again`;
      throw new Error(`cannot redrive ${name}: ${describeError(cause)}${done}`, { cause });
    }
  });
  if (!options.json)
    print(`${counts.redriven} ${dryRun ? "would go" : "went"} back, ${counts.left} could not.`);
  return counts.left === 0 ? 0 : EXIT_SOME_LEFT;
}

function parse(args: readonly string[]): { name: string; options: Options } {
  const command = connectionCommand(new Command("holdfast redrive"))
    .description(
      "Puts a stream's dead letters back on their subjects, and deletes each once it is stored there.",
    )
    .argument("<dead_stream>")
    .option("--stream <name>", "only those that died in this stream")
    .option("--consumer <name>", "only those that died in this consumer")
    .option("--subject <filter>", "only those whose own subject matches")
    .option("--allow-volatile", "also those whose stream could lose them in a restart")
    .option("--dry-run", "list them, and change nothing")
    .option("--json", "print a line of JSON for each")
    .addHelpText("after", `\nExits with ${EXIT_SOME_LEFT} if any could not go back.`)
    .exitOverride()
    .parse(args, { from: "user" });
  const options = command.opts<Options>();
  const [name = ""] = command.args;
  for (const each of [name, options.stream, options.consumer]) {
    if (each !== undefined && (each === "" || !isValidName(each)))
      throw new UsageError(`${JSON.stringify(each)} cannot name a stream or a consumer`);
  }
  if (options.subject !== undefined && !isValidSubject(options.subject))
    throw new UsageError(`${JSON.stringify(options.subject)} is not a valid subject`);
  return { name, options };
}

function viewOf({ sequence, death, problem }: Handled, dryRun: boolean): object {
  const success = dryRun ? "would_redrive" : "redriven";
  return {
    sequence,
    stream: death.Stream,
    consumer: death.Consumer,
    subject: death.Subject,
    reason: death.Reason,
    outcome: problem === undefined ? success : "left",
    problem,
  };
}

function describe({ sequence, death, problem }: Handled): string {
  const letter = `${sequence}: ${death.Subject}, from ${death.Stream} > ${death.Consumer} (${death.Reason})`;
  return problem === undefined ? letter : `${letter}, is left: ${problem}`;
}

function print(line: string): void {
  process.stdout.write(`${line}\n`);
}

// Puts dead letters back on their subjects. A letter is deleted only after its message is acknowledged, and the
// message's id is made from the letter, so a run that is interrupted between the two repeats nothing when run again.

const NO_MESSAGE = 10037;
const ALREADY_DELETED = 10043;
const ID = "Nats-Msg-Id";
const ORIGINAL_ID = "Holdfast-Original-Msg-Id";

const base64 = z
  .string()
  .default("")
  .transform((text) => Buffer.from(text, "base64"));
const storedSchema = z.object({ seq: z.number(), time: z.string(), hdrs: base64, data: base64 });
const getReplySchema = z.union([
  z.object({ error: z.object({ err_code: z.number(), description: z.string() }) }),
  z.object({ message: storedSchema }),
]);
type Stored = z.infer<typeof storedSchema>;

/** Of where a letter died. What is absent matches any. */
export interface Selection {
  readonly stream?: string | undefined;
  readonly consumer?: string | undefined;
  /** May have wildcards. */
  readonly subject?: string | undefined;
  /** Also those whose stream could lose them. */
  readonly allowVolatile?: true | undefined;
}

export interface Handled {
  /** In the dead-letter stream. */
  readonly sequence: number;
  readonly death: Death;
  /** Why the letter stays where it is; undefined if it went back, or in a dry run would. */
  readonly problem: string | undefined;
}

/** Goes through the letters that the stream has now, oldest first, so one that dies again is not met twice. */
export async function* redriveLetters(
  connection: NatsConnection,
  name: string,
  selection: Selection,
  dryRun: boolean,
): AsyncGenerator<Handled> {
  const manager = await jetstreamManager(connection, { checkAPI: false, timeout: REQUEST_TIMEOUT_MS });
  const { config, state } = await manager.streams.info(name);
  if (config.deny_delete || config.sealed)
    throw new Error(`stream ${name} does not allow deletes, so its letters would go back at every run`);
  const targets: StreamConfig[] = [];
  for await (const info of manager.streams.list()) if (!info.config.no_ack) targets.push(info.config);
  const mayLose = selection.allowVolatile === true || isVolatile(config);
  const isClustered = connection.info?.cluster !== undefined;

  for await (const stored of messagesOf(connection, name, state.last_seq)) {
    const letter = unwrapDeadLetter({ headers: stored.hdrs, payload: stored.data });
    if (letter === undefined || !isSelected(letter.death, selection)) continue;
    const { death, original } = letter;
    const target = targetOf(death.Subject, targets);
    let problem = typeof target === "string" ? target : mayLose ? undefined : riskOf(target, isClustered);
    if (problem === undefined && !dryRun) {
      problem = await putBack(connection, death.Subject, original, `${name}.${stored.seq}.${stored.time}`);
      if (problem === undefined)
        await manager.streams.deleteMessage(name, stored.seq, false).catch(tolerateGone);
    }
    yield { sequence: stored.seq, death, problem };
  }
}

async function* messagesOf(connection: NatsConnection, name: string, last: number): AsyncGenerator<Stored> {
  for (let seq = 1; seq <= last;) {
    const request = JSON.stringify({ seq, next_by_subj: ">" });
    const answer = await connection.request(`$JS.API.STREAM.MSG.GET.${name}`, request, {
      timeout: REQUEST_TIMEOUT_MS,
    });
    const reply = getReplySchema.parse(answer.json());
    if ("error" in reply) {
      if (reply.error.err_code === NO_MESSAGE) return;
      throw new Error(reply.error.description);
    }
    if (reply.message.seq <= last) yield reply.message;
    seq = reply.message.seq + 1;
  }
}

function isSelected(death: Death, { stream, consumer, subject }: Selection): boolean {
  return (
    (stream ?? death.Stream) === death.Stream &&
    (consumer ?? death.Consumer) === death.Consumer &&
    (subject === undefined || subjectMatches(subject, death.Subject))
  );
}

/** Gives the stream that captures the subject, or why there is none. */
function targetOf(subject: string, targets: readonly StreamConfig[]): StreamConfig | string {
  // Anyone who may publish to the dead-letter stream can write its headers, and must not gain the operator's reach.
  if (!isLiteralSubject(subject) || isServerSubject(subject)) return "that is not a subject to publish to";
  const target = targets.find(({ subjects }) =>
    (subjects ?? []).some((filter) => subjectMatches(filter, subject)),
  );
  return target ?? "no stream captures and acknowledges that subject";
}

function isVolatile({ storage, num_replicas }: StreamConfig): boolean {
  return storage === StorageType.Memory && num_replicas === 1;
}

/** Says so if the stream's ack does not show that the message will outlast the letter. */
function riskOf(target: StreamConfig, isClustered: boolean): string | undefined {
  const advice = "and could lose it; --allow-volatile sends it all the same";
  if (isVolatile(target)) return `stream ${target.name} is in one server's memory ${advice}`;
  // On one server the delete follows the publish in the journal, so no crash can keep it and lose the publish.
  const isEarly = target.persist_mode === PersistMode.Async && isClustered;
  return isEarly ? `stream ${target.name} acknowledges before its sync ${advice}` : undefined;
}

/** Gives the reason if the message is refused, and throws if the server does not answer. */
async function putBack(
  connection: NatsConnection,
  subject: string,
  original: LetterContent,
  id: string,
): Promise<string | undefined> {
  let fresh: MsgHdrsImpl;
  try {
    fresh = freshHeaders(original.headers, id);
  } catch (error) {
    return `its headers cannot be sent: ${describeError(error)}`;
  }
  const bytes = fresh.encode().length + original.payload.length;
  if (bytes > (connection.info?.max_payload ?? Infinity))
    return "with a message id it is larger than max_payload";
  try {
    const ack = await jetstream(connection).publish(subject, original.payload, {
      headers: fresh,
      timeout: REQUEST_TIMEOUT_MS,
    });
    // A plain subscriber to the subject may have answered first.
    return ack.seq > 0 ? undefined : "the answer was not a stream's acknowledgement";
  } catch (error) {
    if (error instanceof JetStreamApiError) return error.message;
    throw error;
  }
}

/** The original's id and expectations would have it dropped, and its rollup would remove newer messages. */
function freshHeaders(block: Buffer, id: string): MsgHdrsImpl {
  const fresh = block.length === 0 ? new MsgHdrsImpl() : MsgHdrsImpl.decode(block);
  if (fresh.has(ID) && !fresh.has(ORIGINAL_ID)) fresh.set(ORIGINAL_ID, fresh.get(ID));
  for (const name of fresh.keys())
    if (name.startsWith("Nats-Expected-") || name === "Nats-Rollup") fresh.delete(name);
  fresh.set(ID, `redrive.${id}`);
  return fresh;
}

function tolerateGone(error: unknown): void {
  if (!(error instanceof JetStreamApiError && error.code === ALREADY_DELETED)) throw error;
}
