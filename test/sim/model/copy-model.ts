// What a mirror and a stream with sources must hold, given what their origins acknowledged.
import { demand } from "../violation.js";

export interface Held {
  readonly sequence: number;
  readonly time: string;
  readonly subject: string;
  readonly body: string;
}

export class CopyModel {
  /** By origin, in the order of their acknowledgements. Each body is used once. */
  private readonly published = new Map<string, Omit<Held, "time">[]>();

  record(origin: string, message: Omit<Held, "time">): void {
    this.published.set(origin, [...this.publishedTo(origin), message]);
  }

  publishedTo(origin: string): Omit<Held, "time">[] {
    return this.published.get(origin) ?? [];
  }

  /** It has just the origin's messages that `wants`, under their sequences. */
  checkMirror(name: string, held: readonly Held[], origin: string, wants = (_subject: string) => true): void {
    const expected = this.publishedTo(origin).filter(({ subject }) => wants(subject));
    const describe = ({ sequence, subject, body }: Omit<Held, "time">): string =>
      `${sequence}:${subject}:${body}`;
    compare(name, held.map(describe), expected.map(describe));
  }

  /** It has each origin's messages once and in order, however they are interleaved. */
  checkSourced(name: string, held: readonly Held[], origins: readonly string[]): void {
    for (const origin of origins) {
      const copies = held.filter(({ subject }) => subject.startsWith(`${origin}.`));
      compare(`${name} from ${origin}`, copies.map(bodyOf), this.publishedTo(origin).map(bodyOf));
    }
  }
}

const bodyOf = ({ body }: { readonly body: string }): string => body;

export function compare(name: string, found: readonly string[], expected: readonly string[]): void {
  demand(found.join() === expected.join(), `${name} holds ${found.join(" ")}, and not ${expected.join(" ")}`);
}
