import type { UseQueryResult } from "@tanstack/react-query";
import { ConnectError } from "glovebox-client";
import { CircleAlert, LoaderCircle } from "lucide-react";
import { Component, type ReactNode } from "react";
import { isAway } from "../app/queries";
import { inertLines } from "../text/inert";

export function Spinner(): ReactNode {
  return <LoaderCircle className="spin" />;
}

export function Loading({ children = "Loading…" }: { children?: ReactNode }): ReactNode {
  return (
    <p className="loading" role="status">
      <Spinner /> {children}
    </p>
  );
}

export function Empty({ title, children }: { title: string; children?: ReactNode }): ReactNode {
  return (
    <div className="empty">
      <strong>{title}</strong>
      <div>{children}</div>
    </div>
  );
}

/** The daemon's messages put commands between backticks, and may quote a guest. */
export function Sentence({ children }: { children: string }): ReactNode {
  const text = inertLines(children.charAt(0).toUpperCase() + children.slice(1));
  // biome-ignore lint/suspicious/noArrayIndexKey: the parts have no other identity
  return text.split("`").map((part, i) => (i % 2 ? <code key={i}>{part}</code> : part));
}

/** Unlike a daemon's own word that a guest is unavailable, a broken connection has a cause. */
const isUnanswered = (error: unknown) => isAway(error) && (error as Error).cause !== undefined;

export function Failure({ error, children }: { error: unknown; children?: ReactNode }): ReactNode {
  const { rawMessage } = ConnectError.from(error);
  return (
    <div className="failure" role="alert">
      <CircleAlert />
      <p>
        <Sentence>
          {isUnanswered(error) ? "The daemon did not answer. Try again once it is back." : rawMessage}
        </Sentence>
      </p>
      {children}
    </div>
  );
}

/** Shows a query's data, or why there is none. */
export function Loaded<T>(props: {
  query: Pick<UseQueryResult<T>, "data" | "error"> & { refetch: () => unknown };
  children: (data: NonNullable<T>) => ReactNode;
}): ReactNode {
  const { data, error, refetch } = props.query;
  // The shell says that the daemon is away, and the query goes on trying.
  const failed = error && !isUnanswered(error);
  return (
    <>
      {failed && (
        <Failure error={error}>
          <button type="button" onClick={() => refetch()}>
            Try again
          </button>
        </Failure>
      )}
      {data !== undefined && data !== null
        ? props.children(data)
        : !failed && <Loading>{error ? "Waiting for the daemon…" : undefined}</Loading>}
    </>
  );
}

interface BoundaryProps {
  children: ReactNode;
  fallback?: ReactNode;
  /** A new value tries the children again. */
  resetKey?: string;
}

/** Keeps a fault in drawing one part from blanking the page. */
export class Boundary extends Component<BoundaryProps, { error?: unknown }> {
  override state: { error?: unknown } = {};

  static getDerivedStateFromError(error: unknown): { error: unknown } {
    return { error };
  }

  override componentDidUpdate(before: BoundaryProps): void {
    if (this.state.error && before.resetKey !== this.props.resetKey) {
      this.setState({ error: undefined });
    }
  }

  override render(): ReactNode {
    return this.state.error ? (this.props.fallback ?? <Failure error={this.state.error} />) : this.props.children;
  }
}
