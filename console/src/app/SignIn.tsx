import { useMutation } from "@tanstack/react-query";
import { type ReactNode, useEffect, useState } from "react";
import { useLocationProperty } from "wouter/use-browser-location";
import { Field, Form } from "../ui/Form";
import { Failure, Loading } from "../ui/states";
import { signIn, signInState } from "./api";
import { Brand } from "./Shell";
import { useStore } from "./store";

export function SignIn(): ReactNode {
  const state = useStore(signInState);
  const fragment = useLocationProperty(() => (location.pathname === "/sign-in" ? location.hash.slice(1) : ""));
  const [code, setCode] = useState("");
  const link = useMutation({ mutationFn: (code: string) => signIn(code, "/") });
  const { mutate: follow } = link;
  useEffect(() => {
    if (!fragment) {
      return;
    }
    history.replaceState(null, "", "/sign-in");
    // A stranger's link must not replace a sign-in unnoticed.
    signInState.get() === "valid" ? setCode(fragment) : follow(fragment);
  }, [fragment, follow]);
  const next = location.pathname === "/sign-in" ? "/" : location.href;

  return (
    <main className="sign-in">
      <title>Sign in · Glovebox</title>
      <Brand />
      <h1>Sign in</h1>
      {state === "ended" && <p className="banner">Your sign-in has ended: its key has expired or was revoked.</p>}
      {link.error && <Failure error={link.error} />}
      {link.isPending || link.isSuccess ? (
        <Loading />
      ) : code && link.isIdle ? (
        <>
          <p>This browser has signed in before. The link replaces that sign-in, so use it only if you asked for it.</p>
          <div className="buttons">
            <button type="button" className="primary" onClick={() => follow(code)}>
              Use the link
            </button>
            <a href="/">Keep my sign-in</a>
          </div>
        </>
      ) : (
        <>
          <p>On the daemon's host, this prints a link that signs you in:</p>
          <pre className="block">sudo glovebox console</pre>
          <Form verb="Sign in" run={(values) => signIn(values.text("key"), next)}>
            <Field label="Or paste an API key">
              <input name="key" type="password" required autoComplete="off" />
            </Field>
          </Form>
        </>
      )}
    </main>
  );
}
