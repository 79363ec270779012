import { useSearchParams } from "wouter";

/** A path under a session's page. */
export function sessionPath(id: string, tab = "", query: Record<string, string> = {}): string {
  return withQuery(`/sessions/${encodeURIComponent(id)}${tab && `/${tab}`}`, query);
}

export function withQuery(path: string, query: Record<string, string>): string {
  const text = new URLSearchParams(query).toString();
  return text ? `${path}?${text}` : path;
}

/** A view's setting, which is kept in its URL. Setting it adds nothing to the history. */
export function useParameter(name: string): [string, (value: string) => void] {
  const [parameters, setParameters] = useSearchParams();
  const set = (value: string) =>
    setParameters(
      (next) => {
        value ? next.set(name, value) : next.delete(name);
        return next;
      },
      { replace: true },
    );
  return [parameters.get(name) ?? "", set];
}
