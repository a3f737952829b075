// The JSON schemas and the table of errors that the NATS project publishes in jsm.go.
import { execFileSync } from "node:child_process";
import { readdirSync, readFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { Ajv, type ValidateFunction } from "ajv";
import { ERRATA, type Schema } from "./errata.js";
import type { Answer } from "./steps.js";

const MODULE = "github.com/nats-io/jsm.go@v0.5.0";
const PREFIX = "io.nats.jetstream.";
const FOLDER = process.env.NATS_SCHEMAS || downloadedSchemas();

/** Such as `api.v1.stream_info_response`. */
export const SCHEMAS = ["api", "advisory", "metric"].flatMap((kind) =>
  readdirSync(join(FOLDER, "jetstream", kind, "v1"))
    .map((file) => `${kind}.v1.${file.replace(".json", "")}`)
    .filter((name) => kind !== "api" || name.endsWith("_response")),
);

export const STATUS_BY_CODE = new Map(
  read<{ code: number; error_code: number }[]>("server/errors.json").map((each) => [
    each.error_code,
    each.code,
  ]),
);

const validators = new Map<string, ValidateFunction>();

/** Checks each JSON message that it is shown against the schema that the message names. */
export class Inspector {
  readonly faults = new Set<string>();
  /** The schemas that have been tried on a message without an error, and those tried on one with. */
  readonly succeeded = new Set<string>();
  readonly failed = new Set<string>();

  readonly inspect = (message: Answer): void => {
    const { type = `${PREFIX}api.v1.pub_ack_response`, error } = message;
    const name = String(type).replace(PREFIX, "");
    (error ? this.failed : this.succeeded).add(name);
    if (error && STATUS_BY_CODE.get(error.err_code) !== error.code)
      this.faults.add(`not in errors.json: ${JSON.stringify(error)}`);
    if (!SCHEMAS.includes(name)) return void this.faults.add(`no schema for ${name}`);
    const validate = validatorOf(name);
    if (validate(message)) return;
    const problems = validate.errors!.map(({ instancePath, message }) => `${instancePath} ${message}`);
    this.faults.add(`${name}${error ? " with an error" : ""}: ${[...new Set(problems)].join("; ")}`);
  };
}

function validatorOf(name: string): ValidateFunction {
  if (!validators.has(name)) {
    const ajv = new Ajv({ strict: false, allErrors: true, logger: false });
    ajv.addFormat("date-time", /^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)$/);
    const schema = read<Schema>(`jetstream/${name.replaceAll(".", "/")}.json`);
    ERRATA[name]?.(schema);
    validators.set(name, ajv.compile(schema));
  }
  return validators.get(name)!;
}

function read<Shape>(path: string): Shape {
  return JSON.parse(readFileSync(join(FOLDER, path), "utf8"));
}

function downloadedSchemas(): string {
  try {
    const found = execFileSync("go", ["mod", "download", "-json", MODULE], {
      cwd: tmpdir(),
      encoding: "utf8",
    });
    return join(JSON.parse(found).Dir, "schemas");
  } catch (cause) {
    throw new Error(`cannot get ${MODULE}: put Go on PATH, or name its schemas folder in NATS_SCHEMAS`, {
      cause,
    });
  }
}
