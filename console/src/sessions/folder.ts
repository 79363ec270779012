import ignore from "ignore";
import { packTar } from "modern-tar";
import { bytes, count } from "../text/format";

/** The archive is made in the browser's memory. */
const maxBytes = 512 << 20;
const maxFiles = 50_000;

export interface Folder {
  /** By their paths inside it. */
  files: Map<string, File>;
  bytes: number;
  /** How many files stay on this machine. */
  leftOut: number;
}

/** Chooses what to send: nothing that a .gitignore names, and not .git, whose config may hold a login. */
export async function readFolder(chosen: File[]): Promise<Folder> {
  const all = new Map(chosen.map((file) => [file.webkitRelativePath.replace(/^[^/]*\//, ""), file]));
  const rules = new Map<string, ignore.Ignore>();
  for (const [path, file] of all) {
    if (file.name === ".gitignore") {
      const parsed = ignore({ ignorecase: false, allowRelativePaths: true }).add(await file.text());
      rules.set(path.slice(0, -file.name.length), parsed);
    }
  }
  const files = new Map([...all].filter(([path]) => !isIgnored(path, rules)));
  const size = [...files.values()].reduce((sum, file) => sum + file.size, 0);
  if (size > maxBytes || files.size > maxFiles) {
    const limit = `${count(maxFiles, "file")} and ${bytes(maxBytes)}`;
    throw new Error(`the console uploads up to ${limit}: use \`glovebox session create --workspace\` for more`);
  }
  return { files, bytes: size, leftOut: all.size - files.size };
}

/** As in git, the nearest rule decides, and nothing comes back from a directory that is ignored. */
function isIgnored(path: string, rules: Map<string, ignore.Ignore>): boolean {
  const directories = [""];
  for (const name of path.split(/(?<=\/)/)) {
    const place = directories[0] + name;
    const verdicts = directories.map((directory) => rules.get(directory)?.test(place.slice(directory.length)));
    if (/^\.git\/?$/.test(name) || verdicts.find((verdict) => verdict?.ignored || verdict?.unignored)?.ignored) {
      return true;
    }
    directories.unshift(place);
  }
  return false;
}

/** A browser tells no file's mode, so those that begin with "#!" become executable. */
export async function pack({ files }: Folder): Promise<Uint8Array> {
  const entries = [];
  for (const [name, file] of files) {
    const mode = (await file.slice(0, 2).text()) === "#!" ? 0o755 : 0o644;
    entries.push({ header: { name, mode, size: file.size, mtime: new Date(file.lastModified) }, body: file });
  }
  return packTar(entries);
}
