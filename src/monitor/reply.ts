export interface Reply {
  readonly status: number;
  readonly body: object;
}

export function failure(code: number, status: string, error: string): Reply {
  return { status: code, body: { status, status_code: code, error } };
}
