// Objects that were read with `fields` are marked, since replacing one would erase all that it lacks.

import { parse } from "./json.js";

// A symbol follows the object through a spread, and stays out of its JSON.
const PARTIAL = Symbol("partial");

/**
 * @param {string} json
 * @param {string[]} fields
 */
export function parseObject(json, fields) {
  const object = parse(json);
  if (fields.length > 0) object[PARTIAL] = true;
  return object;
}

/** @param {object} object */
export function isPartial(object) {
  return PARTIAL in object;
}
