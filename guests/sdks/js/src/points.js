// How a controller lets policies have a say at a point that its module opens.

import { call } from "./host.js";
import { parse, stringify } from "./json.js";

/**
 * The policies that `consult` would ask in this reconcile. One is not `binding` if an object can get past it.
 * @param {string} point
 */
export function attached(point) {
  return call((host) => host.attached(point)).map(({ module, name, binding }) => ({ module, name, binding }));
}

/**
 * What the policies at `point` make of `object`. If it throws, leave things as they are.
 * @template T
 * @param {string} point
 * @param {T} object
 * @param {object} [context]
 * @returns {T}
 */
export function consult(point, object, context = {}) {
  return parse(call((host) => host.consult(point, stringify(object), stringify(context))));
}
