import { Code, ConnectError, Glovebox } from "glovebox-client";
import { Store } from "./store";

/** The page's half of its sign-in, which serves as its key. The other half is a cookie that no script can read. */
const storedHalf = "glovebox.signIn";
const half = localStorage.getItem(storedHalf);

export const glovebox = new Glovebox({ url: location.origin, apiKey: half ?? "none", reconnectMs: Infinity });
export const rpc = glovebox.rpc;

export const signInState = new Store<"none" | "valid" | "ended">(half ? "valid" : "none");

// Another tab has signed in or out, which changed the cookie for this one too.
addEventListener("storage", ({ key, newValue }) => {
  if (key === storedHalf && newValue !== half) {
    location.reload();
  }
});

async function callSignIn(request: RequestInit): Promise<string> {
  const reply = await fetch("/console/sign-in", request).catch((error) => {
    throw ConnectError.from(error, Code.Unavailable);
  });
  const text = await reply.text();
  if (!reply.ok) {
    throw new Error(text);
  }
  return text;
}

/** Takes a key, or the code of a link. Loading the page again leaves nothing of an earlier sign-in in memory. */
export async function signIn(secret: string, next: string): Promise<void> {
  localStorage.setItem(storedHalf, await callSignIn({ method: "POST", body: secret }));
  history.replaceState(null, "", next);
  location.reload();
}

export async function signOut(): Promise<void> {
  await callSignIn({ method: "DELETE", headers: { Authorization: `Bearer ${half}` } });
  localStorage.removeItem(storedHalf);
  sessionStorage.clear();
  location.assign("/");
}

export function hasCode(error: unknown, code: Code): boolean {
  return error instanceof ConnectError && error.code === code;
}

/** Every failed call comes here, since any may be the first to learn that the key is gone. */
export function noticeFailure(error: unknown): void {
  if (hasCode(error, Code.Unauthenticated)) {
    signInState.set("ended");
  }
}

/** Reads a list to its end. */
export async function allPages<Page extends { nextPageToken: string }>(
  read: (pageToken: string) => Promise<Page>,
): Promise<Page[]> {
  const pages = [await read("")];
  for (let next = pages[0]?.nextPageToken; next; next = pages.at(-1)?.nextPageToken) {
    pages.push(await read(next));
  }
  return pages;
}

export function sleep(ms: number): Promise<void> {
  return new Promise((resolve) => setTimeout(resolve, ms));
}
