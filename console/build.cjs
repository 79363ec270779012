// Usage: node build.cjs DIRECTORY
// Writes index.html and its assets, with the licences of the packages that are in them.
const fs = require("fs");
const path = require("path");
const esbuild = require("esbuild");

const out = process.argv[2];
const assets = path.join(out, "assets");
const client = "../integrations/typescript/src";
const shared = ["@bufbuild/protobuf", "@connectrpc/connect", "@connectrpc/connect-web"];

fs.mkdirSync(assets, { recursive: true });
for (const old of fs.readdirSync(assets)) {
  fs.unlinkSync(path.join(assets, old));
}

const { metafile } = esbuild.buildSync({
  entryPoints: { main: "src/main.tsx", icon: "src/icon.svg" },
  entryNames: "[name]-[hash]",
  outdir: assets,
  loader: { ".svg": "copy" },
  bundle: true,
  minify: true,
  format: "esm",
  metafile: true,
  legalComments: "none",
  // The Markdown parser's build for browsers writes innerHTML, which the content security policy forbids.
  conditions: ["worker"],
  // The client is bundled from its source, against this directory's packages.
  alias: {
    "glovebox-client": `${client}/index.ts`,
    "glovebox-client/v1": `${client}/v1.ts`,
    "#transport": `${client}/transport-web.ts`,
    ...Object.fromEntries(shared.map((name) => [name, name])),
  },
});

const packages = new Set(
  Object.keys(metafile.inputs).flatMap((file) => file.match(/^.*node_modules\/(?:@[^/]+\/)?[^/]+/) || []),
);
const licences = [...packages].sort().map((directory) => {
  const { name, version, license } = require(path.resolve(directory, "package.json"));
  const files = fs.readdirSync(directory).filter((file) => /^licen[cs]e/i.test(file));
  return [
    `${name} ${version} (${license})\n`,
    ...files.map((file) => fs.readFileSync(path.join(directory, file))),
  ].join("\n");
});
const text = licences.join("\n\n");
const digest = require("crypto").createHash("sha256").update(text).digest("hex").slice(0, 8);
fs.writeFileSync(path.join(assets, `licences-${digest}.txt`), text);

const built = fs.readdirSync(assets);
const page = fs.readFileSync("index.html", "utf8").replace(/\/assets\/(\w+)(\.\w+)/g, (_, name, extension) => {
  return `/assets/${built.find((file) => file.startsWith(`${name}-`) && file.endsWith(extension))}`;
});
fs.writeFileSync(path.join(out, "index.html"), page);
