import type { JSX } from "preact";
import { useState } from "preact/hooks";
import { call, Failure } from "../api.js";
import { Icon } from "../parts/icon.js";
import type { SignedIn } from "../shapes.js";

export function SignInForm(props: { hasLapsed: boolean; onSignedIn: (who: SignedIn) => void }): JSX.Element {
  const [refusal, setRefusal] = useState(props.hasLapsed ? "Your sign-in has ended." : "");
  const [isBusy, setIsBusy] = useState(false);
  const submit = async (form: HTMLFormElement): Promise<void> => {
    if (isBusy) return;
    setIsBusy(true);
    const answer = await call<SignedIn>("sign-in", {
      method: "POST",
      headers: { "Content-Type": "application/json" },
      body: JSON.stringify(Object.fromEntries(new FormData(form))),
    });
    setIsBusy(false);
    if (answer instanceof Failure) setRefusal(answer.message);
    else props.onSignedIn(answer);
  };
  return (
    <form
      class="card sign-in"
      onSubmit={(event) => {
        event.preventDefault();
        void submit(event.currentTarget);
      }}
    >
      <div>
        <strong>
          <Icon name="lock" />
          Sign in to read messages
        </strong>
        <p>
          Use a NATS login that may read this stream. If the server has no logins, leave both empty.
          {!isSecureContext && " This page is not on HTTPS, so a password crosses the network in the clear."}
        </p>
      </div>
      <label>
        User
        <input name="user" autocomplete="username" autocapitalize="none" />
      </label>
      <label>
        Password or token
        <input name="secret" type="password" autocomplete="current-password" />
      </label>
      <button class="primary" aria-disabled={isBusy}>
        Sign in
      </button>
      {refusal && (
        <p class="refusal" role="alert">
          {refusal}
        </p>
      )}
    </form>
  );
}
