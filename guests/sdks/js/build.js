// Builds the project in the current folder into module.wasm. `wasmfleet build` runs this.
// With --tools it only installs the tools, which all projects share, and prints their folder.

import { spawnSync } from "node:child_process";
import { createHash } from "node:crypto";
import {
  copyFileSync,
  existsSync,
  mkdirSync,
  mkdtempSync,
  readFileSync,
  renameSync,
  rmSync,
  writeFileSync,
} from "node:fs";
import { homedir } from "node:os";
import { dirname, join, resolve } from "node:path";
import process from "node:process";
import { fileURLToPath } from "node:url";

const QUIETLY = ["--no-audit", "--no-fund", "--loglevel", "error"];
const sdk = dirname(fileURLToPath(import.meta.url));

/**
 * @param {string} program
 * @param {string[]} args
 */
function run(program, ...args) {
  const { error, status } = spawnSync(program, args, { stdio: "inherit" });
  if (error) throw new Error(`cannot run ${program}, which comes with Node.js: ${error.message}`);
  if (status !== 0) throw new Error(`${program === "npm" ? "npm" : "this step"} failed`);
}

/** They are installed beside their place and then moved there, so that builds can run at once. */
function installTools() {
  const { WASMFLEET_CACHE, XDG_CACHE_HOME } = process.env;
  const cache = WASMFLEET_CACHE || join(XDG_CACHE_HOME || join(homedir(), ".cache"), "wasmfleet");
  const lock = join(sdk, "tools", "package-lock.json");
  const digest = createHash("sha256").update(readFileSync(lock)).digest("hex");
  const tools = resolve(cache, "tools", `jco-${digest.slice(0, 12)}`);
  if (existsSync(tools)) return tools;
  process.stderr.write(`Installing jco from npm into ${tools}\n`);
  mkdirSync(dirname(tools), { recursive: true });
  const unfinished = mkdtempSync(`${tools}.`);
  try {
    copyFileSync(join(sdk, "tools", "package.json"), join(unfinished, "package.json"));
    copyFileSync(lock, join(unfinished, "package-lock.json"));
    run("npm", "ci", "--prefix", unfinished, "--ignore-scripts", ...QUIETLY);
    renameSync(unfinished, tools);
  } catch (error) {
    rmSync(unfinished, { recursive: true, force: true });
    if (!existsSync(tools)) throw error;
  }
  return tools;
}

/** jco takes one world, so this joins the SDK's two. It returns the folder. */
function writeWorld() {
  const folder = join(".wasmfleet", "wit");
  mkdirSync(join(folder, "deps"), { recursive: true });
  copyFileSync(join(sdk, "wit", "wasmfleet.wit"), join(folder, "deps", "wasmfleet.wit"));
  // For an earlier version of WASI, jco would take an earlier engine.
  const client = readFileSync(join(sdk, "wit", "http", "client.wit"), "utf8").replaceAll("@0.2.0", "@0.2.10");
  writeFileSync(join(folder, "deps", "client.wit"), client);
  const parts = "include wasmfleet:guest/controller-and-policy@0.1.0; include wasmfleet:http/client@0.1.0;";
  writeFileSync(join(folder, "world.wit"), `package wasmfleet:js;\nworld guest { ${parts} }\n`);
  return folder;
}

/** @param {string} tools */
function build(tools) {
  process.stderr.write("Running npm install, which fetches what package.json names, and then jco\n");
  // sdk/ must stay a link, or the bundle would hold two SDKs.
  run("npm", "install", "--install-links=false", ...QUIETLY);
  run(process.execPath, join(sdk, "component", "bundle.js"), tools);
  // The first flag keeps jco's own stack out of an exception at the top level of the guest.
  const jco = ["--stack-trace-limit=0", join(tools, "node_modules/@bytecodealliance/jco/dist/jco.js")];
  const world = ["--wit", writeWorld(), "--disable", "fetch-event"];
  run(process.execPath, ...jco, "componentize", ".wasmfleet/bundle.js", ...world, "--out", ".wasmfleet/module.wasm");
  renameSync(".wasmfleet/module.wasm", "module.wasm");
}

try {
  const [major = 0, minor = 0] = process.versions.node.split(".").map(Number);
  if (!(major > 22 || (major === 22 && minor >= 12) || (major === 20 && minor >= 19))) {
    throw new Error(`Node.js 20.19 or 22.12 or later is needed, and this is ${process.versions.node}`);
  }
  const tools = installTools();
  if (process.argv.includes("--tools")) process.stdout.write(`${tools}\n`);
  else build(tools);
} catch (error) {
  process.stderr.write(`error: ${error instanceof Error ? error.message : error}\n`);
  process.exitCode = 1;
}
