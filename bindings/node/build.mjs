// Builds dist/: the addon with cargo, and the JavaScript with tsc. TOOLCELL_ADDON names a built addon.
import { execFileSync } from "node:child_process";
import { copyFileSync, existsSync, rmSync } from "node:fs";

function build() {
  const command =
    "build --locked --release --message-format=json-render-diagnostics -p toolcell-node";
  const options = { encoding: "utf8", maxBuffer: 1 << 28, stdio: ["ignore", "pipe", "inherit"] };
  const lines = execFileSync("cargo", command.split(" "), options).trim().split("\n");
  const files = lines.flatMap((line) => JSON.parse(line).filenames ?? []);
  return files.find((file) => file.endsWith("libtoolcell_node.so"));
}

if (!existsSync("node_modules")) {
  execFileSync("npm", ["ci", "--ignore-scripts", "--include=dev"], { stdio: ["ignore", 2, 2] });
}
const addon = process.env.TOOLCELL_ADDON ?? build();
rmSync("dist", { recursive: true, force: true });
execFileSync("node_modules/.bin/tsc", { stdio: ["ignore", 2, 2] });
copyFileSync(addon, "dist/toolcell.node");
