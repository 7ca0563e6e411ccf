// The component's entry. Its top level runs once, in the build, and every call starts from a snapshot of the result.

/// <reference path="./imports.d.ts" />
/* global wasmfleetLineTable */
/** @import * as wit from "../src/wit.js" */
import { attached, consult } from "wasmfleet:guest/points@0.1.0";
import { discover, get, list, probe, resolve } from "wasmfleet:guest/read@0.1.0";
import { event, log, measure } from "wasmfleet:guest/report@0.1.0";
import { random } from "wasmfleet:guest/system@0.1.0";
import { submit } from "wasmfleet:guest/write@0.1.0";

import { Failure } from "../src/errors.js";
import { connect } from "../src/host.js";
import { routeFetch } from "./fetch.js";
import { guardCallbacks, routeConsole, routeRandom } from "./globals.js";
import * as handlers from "./handlers.js";
import { explain } from "./trace.js";
import { exchange } from "./wasi-http.js";

const table = wasmfleetLineTable();
/** @type {(error: unknown) => void} */
let abort = console.error;

routeConsole((error) => explain(error, table).stack);
routeRandom();
routeFetch(exchange);
guardCallbacks((error) => abort(error));

const guest = await load();

async function load() {
  try {
    const main = await import("wasmfleet:main");
    if (typeof main.default === "function") return main.default;
    throw new TypeError("the project's main file needs `export default defineModule(...)`");
  } catch (error) {
    const { message, stack } = explain(error, table);
    // A string, for the engine would print an Error with its place in the bundle.
    throw `${message}\n${stack}`;
  }
}

/**
 * @template T, E
 * @param {() => T | Promise<T>} handle
 * @param {(failure: Failure) => E} fail
 * @returns {Promise<wit.Result<T, E>>}
 */
async function answer(handle, fail) {
  connect({ attached, consult, discover, get, list, probe, resolve, event, log, measure, random, submit });
  try {
    const aborted = new Promise((_, reject) => (abort = reject));
    return { tag: "ok", val: await Promise.race([aborted, handle()]) };
  } catch (error) {
    const { message, stack } = explain(error, table);
    const isMeant = error instanceof Failure;
    log(isMeant ? "debug" : "error", message, stack ? [["stack", stack]] : []);
    return { tag: "err", val: fail(isMeant ? error : new Failure(message)) };
  }
}

/** @param {Failure} failure */
function messageOf({ message }) {
  return message;
}

/**
 * @param {Failure} failure
 * @returns {wit.Failure}
 */
function retry({ message, terminal, withinMs }) {
  return { message, terminal, withinMs: withinMs === undefined ? undefined : BigInt(Math.ceil(withinMs)) };
}

export const module = {
  describe: (/** @type {string} */ config) => answer(() => handlers.describe(guest, config), messageOf),
};

export const reconciler = {
  reconcile: (/** @type {wit.ReconcileRequest} */ request) => answer(() => handlers.reconcile(guest, request), retry),
};

export const reviewer = {
  review: (/** @type {wit.ReviewRequest} */ request) => answer(() => handlers.review(guest, request), messageOf),
};
