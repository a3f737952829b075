// `holdfast why STREAM [CONSUMER]`
import type { NatsConnection } from "@nats-io/transport-node";
import { Command } from "commander";
import { z } from "zod";
import { isValidName } from "../../streams/api/config.js";
import { OFFLINE } from "../../streams/machine/refusals.js";
import { UNAVAILABLE } from "../../support/refusal.js";
import { describeError } from "../../support/errors.js";
import { UsageError } from "../arguments/flags.js";
import { escapeControls } from "../output/log.js";
import {
  ApiError,
  connectionCommand,
  type ConnectionFlags,
  CONSUMER_NOT_FOUND_CODE,
  REQUEST_TIMEOUT_MS,
  unless,
  withConnection,
} from "./connection.js";

const EXIT_HELD_UP = 3;
const MOVING = ["flowing", "caught_up"];
const LEADERLESS = ["no_quorum", "quarantined"];
/** Stands for all of a stream's consumers, whose names only its leader knows. */
const EVERY_CONSUMER = "*";
const REQUESTS_AT_ONCE = 64;

const failure = z.object({ error: z.object({ err_code: z.number(), description: z.string() }) });
const explanation = z.object({ status: z.string(), detail: z.string() });
const namesPage = z.object({ total: z.number(), consumers: z.array(z.string()) });

type Finding = z.infer<typeof explanation> & { readonly stream: string; readonly consumer: string };

/** Gives the exit code. */
export async function why(args: readonly string[]): Promise<number> {
  const command = connectionCommand(new Command("holdfast why"))
    .description("Says why a consumer, or each consumer of a stream, is not moving.")
    .argument("<stream>")
    .argument("[consumer]")
    .option("--json", "print a JSON array")
    .addHelpText(
      "after",
      `\nExits with 0 if each is flowing or caught up, and with ${EXIT_HELD_UP} if any is held up.`,
    )
    .exitOverride()
    .parse(args, { from: "user" });
  const { json, ...flags } = command.opts<ConnectionFlags & { json?: true }>();
  const [stream = "", consumer] = command.args;
  const invalid = command.args.find((name) => name === "" || !isValidName(name));
  if (invalid !== undefined)
    throw new UsageError(`${JSON.stringify(invalid)} cannot name a stream or a consumer`);

  const findings = await withConnection(flags, async (connection) =>
    consumer === undefined ? askAll(connection, stream) : [await ask(connection, stream, consumer)],
  );
  process.stdout.write(`${json ? JSON.stringify(findings) : render(stream, findings)}\n`);
  return findings.every(({ status }) => MOVING.includes(status)) ? 0 : EXIT_HELD_UP;
}

function render(stream: string, findings: readonly Finding[]): string {
  if (findings.length === 0) return escapeControls(`${stream} has no consumers.`);
  return findings
    .map(({ consumer, status, detail }) => escapeControls(`${stream} > ${consumer}: ${status}. ${detail}`))
    .join("\n");
}

async function ask(connection: NatsConnection, stream: string, consumer: string): Promise<Finding> {
  return {
    stream,
    consumer,
    ...explanation.parse(await request(connection, `CONSUMER.WHY.${stream}.${consumer}`)),
  };
}

async function askAll(connection: NatsConnection, stream: string): Promise<Finding[]> {
  const names = await consumerNames(connection, stream).catch(unless(UNAVAILABLE.code, OFFLINE.code));
  if (names === undefined) {
    // A stream without a leader is explained whichever consumer is named.
    const finding = await ask(connection, stream, "any").catch(unless(CONSUMER_NOT_FOUND_CODE));
    if (!finding || !LEADERLESS.includes(finding.status))
      throw new Error(`${UNAVAILABLE.description}; try again`);
    return [{ ...finding, consumer: EVERY_CONSUMER }];
  }
  const findings: Finding[] = [];
  for (let at = 0; at < names.length; at += REQUESTS_AT_ONCE) {
    const asked = names
      .slice(at, at + REQUESTS_AT_ONCE)
      // An ephemeral consumer may go between the two requests.
      .map((name) => ask(connection, stream, name).catch(unless(CONSUMER_NOT_FOUND_CODE)));
    findings.push(...(await Promise.all(asked)).filter((finding) => finding !== undefined));
  }
  return findings;
}

async function consumerNames(connection: NatsConnection, stream: string): Promise<string[]> {
  const names: string[] = [];
  for (;;) {
    const body = JSON.stringify({ offset: names.length });
    const { total, consumers } = namesPage.parse(await request(connection, `CONSUMER.NAMES.${stream}`, body));
    names.push(...consumers);
    if (consumers.length === 0 || names.length >= total) return names;
  }
}

async function request(connection: NatsConnection, subject: string, body = ""): Promise<unknown> {
  const reply = await connection
    .request(`$JS.API.${subject}`, body, { timeout: REQUEST_TIMEOUT_MS })
    .catch((cause: unknown) => {
      throw new Error(`no answer (${describeError(cause)}); is this Holdfast, with JetStream on?`, { cause });
    });
  const answer = reply.json<unknown>();
  const error = failure.safeParse(answer).data?.error;
  if (error !== undefined) throw new ApiError(error.err_code, error.description);
  return answer;
}
