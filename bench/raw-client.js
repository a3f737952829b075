import { once } from "node:events";
import { connect } from "node:net";

const [LF, SPACE, ZERO, H, M] = Buffer.from("\n 0HM");
const READ_BYTES = 1024 * 1024;

/**
 * The least client that can load a server. On a small machine a client library would take most of the
 * processor and hide the difference between servers, so this one reads into one buffer and decodes nothing.
 */
export class RawClient {
  /** Gets the buffer and the bounds of a message's line and body. They hold only until it returns. */
  onMessage = () => {};
  /** Called after each read, when one write can answer all that it brought. */
  onRead = () => {};
  /** Rejects when the server reports an error or hangs up. */
  failed;
  #fail;
  #socket;
  #input = Buffer.allocUnsafe(READ_BYTES);
  #filled = 0;
  #awaitingPong = [];

  static async connect(port) {
    const client = new RawClient(port);
    await once(client.#socket, "connect");
    client.write(`CONNECT ${JSON.stringify({ verbose: false, pedantic: false, headers: true })}\r\n`);
    await client.roundTrip();
    return client;
  }

  constructor(port) {
    this.failed = new Promise((_, reject) => (this.#fail = reject));
    this.failed.catch(() => {});
    const onread = {
      buffer: () => this.#input.subarray(this.#filled),
      callback: (length) => this.#read(length),
    };
    this.#socket = connect({ host: "127.0.0.1", port, noDelay: true, onread });
    this.#socket.on("error", this.#fail).on("close", () => this.#fail(new Error("The server hung up")));
  }

  write(data) {
    this.#socket.write(data, "latin1");
  }

  roundTrip() {
    this.write("PING\r\n");
    return Promise.race([new Promise((resolve) => this.#awaitingPong.push(resolve)), this.failed]);
  }

  subscribe(subject) {
    this.write(`SUB ${subject} 1\r\n`);
    return this.roundTrip();
  }

  close() {
    this.#socket.destroy();
  }

  #read(length) {
    const end = this.#filled + length;
    let start = 0;
    for (let next = this.#frame(start, end); next > start; next = this.#frame(start, end)) start = next;
    this.#filled = this.#input.copy(this.#input, 0, start, end);
    this.onRead();
  }

  /** Handles the frame at `start` and gives its end, or gives `start` if it has not all come. */
  #frame(start, end) {
    const input = this.#input;
    let lineFeed = start;
    let number = 0;
    let previous = 0;
    for (; lineFeed < end && input[lineFeed] !== LF; lineFeed++) {
      previous = number;
      number = input[lineFeed] === SPACE ? 0 : (number * 10 + input[lineFeed] - ZERO) | 0;
    }
    if (lineFeed === end) return start;
    if (input[start] !== M && input[start] !== H) {
      this.#control(input.toString("latin1", start, lineFeed - 1));
      return lineFeed + 1;
    }
    // The size is the last field: the number as it stood before the carriage return was mixed in.
    const bodyEnd = lineFeed + 1 + previous;
    if (bodyEnd + 2 > end) return start;
    this.onMessage(input, start, lineFeed - 1, lineFeed + 1, bodyEnd);
    return bodyEnd + 2;
  }

  #control(line) {
    if (line === "PING") this.write("PONG\r\n");
    else if (line === "PONG") this.#awaitingPong.shift()?.();
    else if (line.startsWith("-ERR")) this.#fail(new Error(`The server said ${line}`));
  }
}
