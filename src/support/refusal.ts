/** Why a request or a publish was not carried out, as the JetStream API reports it. */
export class Refusal {
  // Not an Error: publishes are refused by the thousand, and a stack trace would say nothing.
  constructor(
    /** HTTP-like: the API's `code`. */
    readonly status: number,
    /** The API's `err_code`. */
    readonly code: number,
    readonly description: string,
  ) {}
}

/** As the `error` of a response. */
export function errorView({ status, code, description }: Refusal): object {
  return { code: status, err_code: code, description };
}

/** Whatever could answer has no leader, or has lost it. A change may still have taken effect. */
export const UNAVAILABLE = new Refusal(503, 10008, "JetStream system temporarily unavailable");
