// An exception's stack, in terms of the project's files and not of the bundle.

import { isError, show } from "../src/format.js";

/**
 * For each line of the bundle, triples of a column, an index into `files` and the line there. Columns count from 0.
 * @typedef {{bundle: string, files: string[], lines: number[][]}} LineTable
 */

const MAX_FRAMES = 20;
const MAX_CAUSES = 5;

/**
 * The exception with the innermost place in the user's own code, and its stack followed by those of its causes.
 * @param {unknown} error
 * @param {LineTable} table
 */
export function explain(error, table) {
  const places = frames(error, table).map(({ place }) => place);
  const place = places.find((place) => !place.includes("node_modules/")) ?? places[0];
  const stack = [];
  for (let each = error, depth = 0; each !== undefined && depth <= MAX_CAUSES; depth++) {
    if (depth > 0) stack.push(`caused by ${show(each)}`);
    for (const { name, place } of frames(each, table).slice(0, MAX_FRAMES)) {
      stack.push(name ? `at ${name} (${place})` : `at ${place}`);
    }
    each = isError(each) ? each.cause : undefined;
  }
  return { message: place ? `${show(error)} (${place})` : show(error), stack: stack.join("\n") };
}

/**
 * The frames that are not the SDK's or the engine's.
 * @param {unknown} error
 * @param {LineTable} table
 */
function frames(error, { bundle, files, lines }) {
  const stack = isError(error) ? String(error.stack) : "";
  return [...stack.matchAll(/^(?:async\*)?([^@\n]*)@(.*):(\d+):(\d+)$/gm)].flatMap(([, name, file, line, column]) => {
    const spans = (file === bundle && lines[Number(line) - 1]) || [];
    let at = 0;
    while (spans[at + 3] < Number(column)) at += 3;
    const source = files[spans[at + 1]];
    // The engine names an anonymous function after its surroundings, as in `outer/<`.
    return source ? [{ name: /[/<]/.test(name) ? "" : name, place: `${source}:${spans[at + 2]}` }] : [];
  });
}
