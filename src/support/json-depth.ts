const [QUOTE, BACKSLASH] = [0x22, 0x5c];
/** With this bit set, a square bracket is the brace that faces the same way. */
const BRACE_BIT = 0x20;
const [OPEN, CLOSE] = [0x7b, 0x7d];

/** Whether JSON has more than `depthMax` objects and arrays inside one another. It builds nothing. */
export function nestsDeeperThan(json: Buffer, depthMax: number): boolean {
  let depth = 0;
  let inString = false;
  for (let at = 0; at < json.length; at++) {
    const byte = json[at]!;
    if (byte === QUOTE) inString = !inString;
    else if (inString) at += byte === BACKSLASH ? 1 : 0;
    else if ((byte | BRACE_BIT) === CLOSE) depth--;
    else if ((byte | BRACE_BIT) === OPEN && ++depth > depthMax) return true;
  }
  return false;
}
