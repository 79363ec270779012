// React keeps markup inert. These do the same for the characters that hide or reorder
// the text around them: each is replaced by a sign that a person can see.

/** Controls and invisible formatting, except for the joiners inside an emoji or a word of another script. */
const hidden = /(?!(?<=\P{ASCII})[\u200c\u200d]\P{ASCII})[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu;

function sign(character: string): string {
  const point = character.codePointAt(0) ?? 0;
  const controlPictures = 0x2400;
  return point < 0x20
    ? String.fromCodePoint(controlPictures + point)
    : `⟨U+${point.toString(16).toUpperCase().padStart(4, "0")}⟩`;
}

/** For a name, which stays on its line. */
export function inertLine(text: string): string {
  return text.replace(hidden, sign);
}

export function inertLines(text: string): string {
  return text.replace(hidden, (character) => (character === "\n" || character === "\t" ? character : sign(character)));
}

// biome-ignore lint/suspicious/noControlCharactersInRegex: it matches a terminal's sequences
const colours = /\u001b\[[\d;:]{0,64}[mK]/g;

/** For what a program wrote to a terminal. Colours go, and text that it wrote over stays, on a line of its own. */
export function inertOutput(text: string): string {
  return inertLines(text.replace(colours, "").replace(/\r\n?/g, "\n"));
}
