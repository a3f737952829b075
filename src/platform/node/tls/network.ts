import type { Server, Socket } from "node:net";
import type { Address, Connection, Listener } from "../../network.js";
import { dial, listenForSockets, NodeConnection, NodeNetwork } from "../network.js";
import type { AdmissionRules, Gate } from "./gate.js";
import { GreetedConnection } from "./greeted-connection.js";
import type { Terminator } from "./terminator.js";

type OnConnection = (connection: Connection) => void;

/** A network whose connections begin with a TLS handshake, for as long as its gate has certificates. */
export class TlsNetwork extends NodeNetwork {
  constructor(
    protected readonly gate: Gate,
    private readonly guard: (server: Server) => void,
  ) {
    super();
  }

  override async listen(address: Address, onConnection: OnConnection): Promise<Listener> {
    const onSocket = (socket: Socket): void => {
      const { terminator } = this.gate;
      if (terminator === undefined) onConnection(new NodeConnection(socket));
      else void this.accept(socket, terminator, onConnection);
    };
    const listener = await listenForSockets(address, onSocket, this.guard);
    return {
      address: listener.address,
      close: () => {
        listener.close();
        this.gate.abandonHandshakes();
      },
    };
  }

  override async connect(address: Address, signal?: AbortSignal): Promise<Connection> {
    const raw = await dial(address, signal);
    const { terminator } = this.gate;
    if (terminator === undefined) return new NodeConnection(raw);
    const { socket, session } = await this.gate.dial(raw, terminator, address.host);
    return new NodeConnection(socket.pause(), session);
  }

  protected async accept(raw: Socket, terminator: Terminator, onConnection: OnConnection): Promise<void> {
    const admitted = await this.gate.admit(raw, terminator);
    if (admitted) onConnection(new NodeConnection(admitted.socket, admitted.session));
  }
}

/** For NATS clients, which expect to be greeted before the handshake unless they are told otherwise. */
export class GreetingTlsNetwork extends TlsNetwork {
  allowsPlain = false;

  protected override async accept(
    raw: Socket,
    terminator: Terminator,
    onConnection: OnConnection,
  ): Promise<void> {
    const { handshakeFirstMs, verifiesClients } = terminator.settings;
    const offer = { required: !this.allowsPlain, verifiesClients };
    const negotiate = async (rules: AdmissionRules): Promise<Connection | undefined> => {
      const admitted = await this.gate.admit(raw, terminator, rules);
      return admitted && new NodeConnection(admitted.socket, admitted.session, offer);
    };
    const plainRefusal = "-ERR 'Secure Connection - TLS Required'\r\n";
    const beginsUnasked =
      handshakeFirstMs === Infinity ||
      (handshakeFirstMs > 0 && (await this.gate.peek(raw, handshakeFirstMs)) === "tls");
    if (beginsUnasked) {
      const connection = await negotiate({ plainRefusal });
      if (connection) onConnection(connection);
    } else if (raw.readable) {
      const negotiated = negotiate({ allowsPlain: this.allowsPlain, plainRefusal });
      onConnection(new GreetedConnection(raw, offer, negotiated));
    } else raw.destroy();
  }
}
