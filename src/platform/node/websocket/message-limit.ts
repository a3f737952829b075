import type { WebSocket } from "ws";
import { assert } from "../../../support/assert.js";

interface Limited {
  _maxPayload?: number;
}

/** `ws` takes the limit only when a socket is made, and then reads it from these for each frame. */
interface Internals {
  readonly _receiver?: Limited;
  readonly _extensions?: Readonly<Record<string, Limited>>;
}

/** Changes how large a message may be, on the wire and once inflated. */
export function limitMessages(socket: WebSocket, bytesMax: number): void {
  const { _receiver: receiver, _extensions: extensions = {} } = socket as WebSocket & Internals;
  for (const part of [receiver, ...Object.values(extensions)]) {
    assert(part?._maxPayload !== undefined, "ws keeps its limit where it did");
    part._maxPayload = bytesMax;
  }
}
