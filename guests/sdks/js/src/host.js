// The way to the host. Only the component's entry imports the WIT, so everything else also loads in Node.js.

/** @import * as wit from "./wit.js" */
import { fromHost } from "./errors.js";
import { isError } from "./format.js";

/** The key under which the SDK's objects keep what is no part of the public API. */
export const INNER = Symbol("inner");

/** @type {wit.Imports | undefined} */
let imports;

/** @param {wit.Imports | undefined} host */
export function connect(host) {
  imports = host;
}

export function isConnected() {
  return imports !== undefined;
}

/**
 * @template T
 * @param {(host: wit.Imports) => T} use
 * @returns {T}
 */
export function call(use) {
  if (!imports) {
    throw new Error(
      "the wasmfleet host can only be called during a reconcile or a review, not in a unit test or at the top level of a file",
    );
  }
  try {
    return use(imports);
  } catch (error) {
    throw isError(error) && "payload" in error ? fromHost(/** @type {wit.Error} */ (error.payload)) : error;
  }
}
