import { bytes } from "../text/format";
import { inertLine } from "../text/inert";

/** A download is gathered in the browser first, and a guest can send without end. */
const maxDownload = 1 << 30;

/** Saves a guest's bytes. They are never opened as a page, which would have the console's origin. */
export async function download<Reply>(
  name: string,
  replies: AsyncIterable<Reply>,
  data: (reply: Reply) => Uint8Array,
): Promise<void> {
  const parts: Blob[] = [];
  let size = 0;
  for await (const reply of replies) {
    const part = new Blob([data(reply) as Uint8Array<ArrayBuffer>]);
    parts.push(part);
    size += part.size;
    if (size > maxDownload) {
      throw new Error(
        `the console downloads up to ${bytes(maxDownload)}: use \`glovebox session cp\` or \`session diff\``,
      );
    }
  }
  const link = document.createElement("a");
  link.download = inertLine(name);
  link.href = URL.createObjectURL(new Blob(parts, { type: "application/octet-stream" }));
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}
