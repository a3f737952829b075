/** An error as Node.js reports one from the operating system. */
export function systemError(code: string, detail: string): Error {
  return Object.assign(new Error(`${code}: ${detail}`), { code });
}
