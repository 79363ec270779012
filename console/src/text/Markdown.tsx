import type { Nodes } from "hast";
import { memo, type ReactNode } from "react";
import ReactMarkdown, { type Components } from "react-markdown";
import remarkGfm from "remark-gfm";
import { Boundary } from "../ui/states";
import { inertLine, inertLines } from "./inert";

/** The parser is quadratic on some input, so a longer text is shown as it is. */
const maxParsed = 16_000;

/** This runs after parsing, since an entity can spell any character. */
function makeInert(node: Nodes): void {
  if ("value" in node) {
    node.value = inertLines(node.value);
  } else if ("children" in node) {
    node.children.forEach(makeInert);
  }
}

const heading = ({ children }: { children?: ReactNode }) => <p className="heading">{children}</p>;

const components: Components = {
  // Loading a picture would send the model's URL, and whatever it holds, past the session's policy.
  img: ({ alt, src }) => <span className="muted">[picture not loaded: {inertLine(`${alt} ${src ?? ""}`.trim())}]</span>,
  // A click does the same, so the whole address is in sight.
  a: ({ href = "", children }) => (
    <>
      {children !== href && <>{children} </>}
      {/^https?:\/\//i.test(href) && (
        <a href={href} target="_blank" rel="noopener noreferrer nofollow">
          {inertLine(href)}
        </a>
      )}
    </>
  ),
  input: ({ checked }) => (checked ? "☑" : "☐"),
  h1: heading,
  h2: heading,
  h3: heading,
  h4: heading,
  h5: heading,
  h6: heading,
};

export function Plain({ children }: { children: string }): ReactNode {
  return <p className="plain">{inertLines(children.replaceAll("\r\n", "\n"))}</p>;
}

/** A model's text. HTML in it is shown as text, and it loads nothing. */
export const Markdown = memo(function Markdown({ children }: { children: string }): ReactNode {
  const plain = <Plain>{children}</Plain>;
  return children.length > maxParsed ? (
    plain
  ) : (
    <Boundary fallback={plain}>
      <div className="markdown">
        <ReactMarkdown remarkPlugins={[remarkGfm]} rehypePlugins={[() => makeInert]} components={components}>
          {children}
        </ReactMarkdown>
      </div>
    </Boundary>
  );
});
