export interface Reply {
  readonly status: number;
  /** An object is sent as JSON. */
  readonly body: object | string;
  readonly contentType?: string;
  readonly headers?: Readonly<Record<string, string>>;
}

export function failure(code: number, status: string, error: string): Reply {
  return { status: code, body: { status, status_code: code, error } };
}
