// Bundles entry.js with the project in the current folder into .wasmfleet/bundle.js, for `jco componentize`:
// node bundle.js TOOLS, where TOOLS is the folder that jco and Rolldown are installed in.
//
// jco's own bundling keeps no source map, replaces Error and the timers, and edits the WIT to suit imports of `node:*`.

import { existsSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { createRequire, isBuiltin } from "node:module";
import { dirname, join, relative, resolve, sep } from "node:path";
import process from "node:process";
import { fileURLToPath, pathToFileURL } from "node:url";
import { stripVTControlCharacters } from "node:util";

import { decodeLines } from "./lines.js";

const FOLDER = ".wasmfleet";
const BUNDLE = "bundle.js";
const sdk = dirname(dirname(fileURLToPath(import.meta.url)));

try {
  const tools = resolve(process.argv[2], "node_modules");
  const { code, map } = await bundle(tools, mainFile());
  const table = { bundle: BUNDLE, files: map?.sources.map(label), lines: decodeLines(map?.mappings ?? "") };
  // At the end it moves no line, and as a function it is hoisted.
  const ending = `function wasmfleetLineTable() { return JSON.parse(${JSON.stringify(JSON.stringify(table))}); }`;
  mkdirSync(FOLDER, { recursive: true });
  writeFileSync(join(FOLDER, BUNDLE), `${await forEngine(tools, code)}\n${ending}\n`);
} catch (error) {
  print(error instanceof Error ? error.message : String(error));
  process.exitCode = 1;
}

function mainFile() {
  const { main = "index.js" } = JSON.parse(readFileSync("package.json", "utf8").trimStart());
  if (!existsSync(main)) throw new Error(`${main} does not exist. "main" in package.json names the guest's entry.`);
  return resolve(main);
}

/**
 * @param {string} tools
 * @param {string} main
 */
async function bundle(tools, main) {
  /** @type {typeof import("rolldown")} */
  const { rolldown } = await import(pathToFileURL(createRequire(tools).resolve("rolldown")).href);
  /** @type {string[]} */
  const unresolved = [];
  const build = await rolldown({
    input: join(sdk, "component", "entry.js"),
    // The engine has a browser's globals, and none of Node's.
    platform: "browser",
    external: /^(wasmfleet:guest|wasi:http)\//,
    moduleTypes: { ".yaml": "text" },
    plugins: [{ name: "wasmfleet", resolveId: (id) => (id === "wasmfleet:main" ? main : null) }],
    checks: { pluginTimings: false },
    onLog(_level, { code, message, exporter = "", id = "" }) {
      if (code === "UNRESOLVED_IMPORT") {
        const why = isBuiltin(exporter) ? "Node's own modules do not exist in a guest" : "is it in package.json?";
        unresolved.push(`${label(id)}: cannot import "${exporter}": ${why}`);
      } else if (code !== "TOLERATED_TRANSFORM") {
        print(message);
      }
    },
  });
  const { output } = await build.generate({
    format: "esm",
    codeSplitting: false,
    sourcemap: "hidden",
    sourcemapPathTransform: (source, map) => resolve(dirname(map), source),
  });
  await build.close();
  if (unresolved.length > 0) throw new Error(unresolved.join("\n"));
  return output[0];
}

/**
 * The engine has no Unicode tables, so jco spells out each `\p{...}` of a regular expression, on the same line.
 * @param {string} tools
 * @param {string} code
 * @returns {Promise<string>}
 */
async function forEngine(tools, code) {
  const compat = await import(pathToFileURL(join(tools, "@bytecodealliance/jco/dist/engine-compat.js")).href);
  return compat.rewriteUnicodePropertyEscapes(code, BUNDLE) ?? code;
}

/**
 * A file's name in stacks. The SDK's own have none, and are left out.
 * @param {string | null} path
 */
function label(path) {
  if (!path || path.startsWith(sdk + sep) || !existsSync(path)) return "";
  return relative(".", path).replaceAll(sep, "/");
}

/** @param {string} message */
function print(message) {
  console.error(process.stderr.isTTY ? message : stripVTControlCharacters(message));
}
