import { FitAddon } from "@xterm/addon-fit";
import { Terminal } from "@xterm/xterm";
import "@xterm/xterm/css/xterm.css";
import { styleValue } from "../app/theme";

export interface Screen {
  terminal: Terminal;
  /** How much of its process's output it has shown. */
  offset: bigint;
  speak: (on: boolean) => void;
  close: () => void;
}

/**
 * Makes elements as xterm.js needs them under our content security policy: its style sheets get the page's
 * nonce, and its style attributes go through the CSS object model. Its own documentOverride misses some of both.
 */
function createElement(tag: string, options?: ElementCreationOptions): HTMLElement {
  const element = Document.prototype.createElement.call(document, tag, options);
  if (tag === "style") {
    element.nonce = document.querySelector<HTMLElement>("link[nonce]")?.nonce ?? "";
  } else if (tag === "span") {
    element.setAttribute = setAttribute;
  }
  return element;
}

function setAttribute(this: HTMLElement, name: string, value: string): void {
  if (name === "style") {
    this.style.cssText = value;
  } else {
    HTMLElement.prototype.setAttribute.call(this, name, value);
  }
}

/** A guest's escape sequences act inside this screen and nowhere else: not on the clipboard, the title or a link. */
export function openScreen(parent: HTMLElement, leave: () => void): Screen {
  document.createElement = createElement;
  const terminal = new Terminal({
    fontFamily: styleValue("mono"),
    fontSize: 13,
    scrollback: 5000,
    minimumContrastRatio: 4.5,
    theme: { background: styleValue("terminal") },
  });
  const hyperlink = 8;
  terminal.parser.registerOscHandler(hyperlink, () => true);
  terminal.attachCustomKeyEventHandler((event) => {
    const leaves = event.ctrlKey && event.key === "]";
    if (leaves) {
      leave();
    }
    return !leaves;
  });
  const fit = new FitAddon();
  terminal.loadAddon(fit);
  terminal.open(parent);
  terminal.focus();
  const resizes = new ResizeObserver(() => fit.fit());
  resizes.observe(parent);
  return {
    terminal,
    offset: 0n,
    speak: (on) => {
      terminal.options.screenReaderMode = on;
    },
    close: () => {
      resizes.disconnect();
      terminal.dispose();
    },
  };
}
