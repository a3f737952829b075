import type { JSX } from "preact";
import { useEffect, useMemo, useRef, useState } from "preact/hooks";
import { call, Failure, withParameters } from "../api.js";
import { bytes, count, dateTime } from "../format.js";
import { Awaited, Empty, Name } from "../parts/basics.js";
import { Icon } from "../parts/icon.js";
import { type Payload, readPayload } from "../payload.js";
import { currentRoute } from "../route.js";
import { type MessagePage, type ShownMessage, SIGN_IN_HEADER, type SignedIn } from "../shapes.js";
import { recall, store } from "../stored.js";
import { SignInForm } from "./sign-in.js";

interface StreamName {
  account: string;
  stream: string;
}

interface ReaderProps extends StreamName {
  who: SignedIn;
  onEnd: (hasLapsed: boolean) => void;
}

/** The token is kept for this tab alone. A cookie would also be sent to every other port of the host. */
export function Messages(name: StreamName): JSX.Element {
  const [who, setWho] = useState(() => recall<SignedIn>("sessionStorage", "sign-in"));
  const [hasLapsed, setHasLapsed] = useState(false);
  const section = useRef<HTMLElement>(null);
  // A link that names a subject is to its messages.
  useEffect(() => {
    if (currentRoute().parameters.has("subject")) section.current?.scrollIntoView();
  }, []);
  const become = (next: SignedIn | undefined, lapsed = false): void => {
    store("sessionStorage", "sign-in", next);
    setWho(next);
    setHasLapsed(lapsed);
    // What had the focus is about to go.
    if (!lapsed) section.current?.focus({ preventScroll: true });
  };
  return (
    <section ref={section} tabIndex={-1} aria-label="Messages">
      <h2>Messages</h2>
      {who === undefined ? (
        <SignInForm hasLapsed={hasLapsed} onSignedIn={become} />
      ) : (
        <Reader {...name} who={who} onEnd={(lapsed) => become(undefined, lapsed)} />
      )}
    </section>
  );
}

/** It does not follow the stream, since text that moves cannot be read. */
function Reader({ account, stream, who, onEnd }: ReaderProps): JSX.Element {
  const [wanted, setWanted] = useState({
    subject: currentRoute().parameters.get("subject") ?? "",
    through: "",
  });
  const [page, setPage] = useState<MessagePage | Failure | undefined>(undefined);
  const headers = { [SIGN_IN_HEADER]: who.token };
  useEffect(() => {
    let isWanted = true;
    void call<MessagePage>(withParameters("messages", { account, stream, ...wanted }), { headers }).then(
      (answer) => {
        if (!isWanted) return;
        if (answer instanceof Failure && answer.status === 401) onEnd(true);
        else setPage(answer);
      },
    );
    return () => void (isWanted = false);
  }, [wanted]);
  const signOut = (): void => {
    void call("sign-in", { method: "DELETE", headers });
    onEnd(false);
  };
  const older = page instanceof Failure ? undefined : page?.older;
  return (
    <div class="card listing">
      <form
        class="toolbar"
        onSubmit={(event) => {
          event.preventDefault();
          const given = (name: string): string =>
            (event.currentTarget[name] as HTMLInputElement).value.trim();
          setWanted({ subject: given("subject"), through: given("through") });
        }}
      >
        <input name="subject" aria-label="Subject" placeholder="Any subject" defaultValue={wanted.subject} />
        <input
          name="through"
          aria-label="Back from sequence"
          placeholder="Back from sequence"
          inputMode="numeric"
          pattern="[1-9]\d*"
        />
        <button>Load</button>
        <span class="pager">
          <span>
            Signed in{who.user && " as "}
            <Name text={who.user} />
          </span>
          <button type="button" onClick={signOut}>
            Sign out
          </button>
        </span>
      </form>
      <Page page={page} />
      {page !== undefined && (older !== undefined || wanted.through !== "") && (
        <footer class="pager">
          <button onClick={() => setWanted({ ...wanted, through: "" })}>Newest</button>
          <button
            aria-disabled={older === undefined}
            onClick={() => older && setWanted({ ...wanted, through: String(older) })}
          >
            Older
          </button>
        </footer>
      )}
    </div>
  );
}

function Page({ page }: { page: MessagePage | Failure | undefined }): JSX.Element {
  if (page === undefined) return <Awaited polled={{}} />;
  if (page instanceof Failure)
    return (
      <Empty title={page.status === 403 ? "Not permitted" : "They cannot be shown"}>{page.message}</Empty>
    );
  if (page.messages.length === 0) return <Empty title="No messages">The stream holds none that match.</Empty>;
  return (
    <ol class="messages">
      {page.messages.map((message) => (
        <li key={message.sequence}>
          {"withheld" in message ? (
            <div class="message withheld">
              <Icon name="lock" />
              <span>{count(message.sequence)}</span>
              <span>Withheld: this user is denied its subject.</span>
            </div>
          ) : (
            <Message message={message} />
          )}
        </li>
      ))}
    </ol>
  );
}

function Message({ message }: { message: ShownMessage }): JSX.Element {
  const [isOpen, setIsOpen] = useState(false);
  const { headerBytes, payloadBytes } = message;
  const payload = useMemo(() => readPayload(message.payload, payloadBytes), [message]);
  return (
    <details onToggle={(event) => setIsOpen(event.currentTarget.open)}>
      <summary class="message">
        <Icon name="open" />
        <span>{count(message.sequence)}</span>
        <span class="subject">
          <Name text={message.subject} />
        </span>
        <bdi class="subject preview minor">{payload.preview}</bdi>
        <time class="spare">{dateTime(message.time)}</time>
      </summary>
      {isOpen && (
        <div class="contents">
          {headerBytes > 0 && (
            <Part
              title="Headers"
              payload={readPayload(message.headers, headerBytes)}
              totalBytes={headerBytes}
            />
          )}
          <Part title="Payload" payload={payload} totalBytes={payloadBytes} />
        </div>
      )}
    </details>
  );
}

function Part({
  title,
  payload,
  totalBytes,
}: {
  title: string;
  payload: Payload;
  totalBytes: number;
}): JSX.Element {
  const { shownBytes, isBinary } = payload;
  return (
    <>
      <h3>
        {title}, {shownBytes < totalBytes && `the first ${bytes(shownBytes)} of `}
        {bytes(totalBytes)}
        {isBinary && ", binary"}
      </h3>
      {totalBytes > 0 && <pre class={isBinary ? "dump" : ""}>{payload.whole().replace(/\r\n\r\n$/, "")}</pre>}
    </>
  );
}
