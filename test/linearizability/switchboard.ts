import { once } from "node:events";
import { connect, createServer, type AddressInfo, type Socket } from "node:net";
import { onTestFinished } from "vitest";

const HOST = "127.0.0.1";

interface Wire {
  readonly ends: readonly string[];
  readonly sockets: readonly Socket[];
}

/** Loopback proxies between nodes. A cut wire goes silent, and delivers what it held once it is mended. */
export class Switchboard {
  private readonly wires = new Set<Wire>();
  private isolated: string | undefined;

  /** Gives the port at which `from` reaches `to`. */
  proxy(from: string, to: string, port: number) {
    return listen((near) => {
      const far = connect(port, HOST);
      const wire = { ends: [from, to], sockets: [near, far] };
      this.wires.add(wire);
      for (const [source, sink] of [wire.sockets, [far, near]] as [Socket, Socket][]) {
        source.setNoDelay();
        source.on("data", (bytes) => sink.write(bytes));
        source.on("error", () => {});
        source.on("close", () => {
          sink.destroySoon();
          this.wires.delete(wire);
        });
      }
      this.apply();
    });
  }

  /** Gives a port that hangs up. Nodes advertise it, so that they cannot find a way around the proxies. */
  deadEnd() {
    return listen((socket) => socket.destroy());
  }

  /** Undefined mends every wire. */
  isolate(node: string | undefined) {
    this.isolated = node;
    this.apply();
  }

  private apply() {
    for (const { ends, sockets } of this.wires) {
      const isCut = this.isolated !== undefined && ends.includes(this.isolated);
      for (const socket of sockets) socket[isCut ? "pause" : "resume"]();
    }
  }
}

async function listen(onConnection: (socket: Socket) => void) {
  const server = createServer(onConnection).listen(0, HOST);
  onTestFinished(() => void server.close());
  await once(server, "listening");
  return (server.address() as AddressInfo).port;
}
