/** @import { ApplyOptions, DeleteOptions, JsonPatchStep, Resource, WriteOptions, Written } from "./types.js" */
/** @import * as wit from "./wit.js" */
import { noOthers } from "./checks.js";
import { fromHost } from "./errors.js";
import { call, INNER } from "./host.js";
import { stringify } from "./json.js";
import { isPartial, parseObject } from "./partial.js";

/**
 * A write that has not been sent. `object` is never set, and only carries the type to the answer.
 * @template {Resource} T
 * @typedef {{[INNER]: wit.Operation, object?: T}} Write
 */

/**
 * Prepares writes for `submit`. Each method is explained at its namesake in `Api`.
 * @template {Resource} T
 */
export class Writes {
  #target;

  /** @param {wit.Target} target */
  constructor(target) {
    this.#target = target;
  }

  /**
   * @param {T} object
   * @param {WriteOptions} [options]
   */
  create(object, options) {
    return this.#about(object, { tag: "create", val: stringify(object) }, options);
  }

  /**
   * @param {T} object
   * @param {WriteOptions} [options]
   */
  replace(object, options) {
    if (isPartial(object)) {
      throw new TypeError("replacing an object that was read with `fields` would erase the others; patch it instead");
    }
    return this.#about(object, { tag: "replace", val: stringify(object) }, options);
  }

  /**
   * @param {T} object
   * @param {Omit<WriteOptions, "subresource">} [options]
   */
  replaceStatus(object, options) {
    return this.replace(object, { ...options, subresource: "status" });
  }

  /**
   * @param {T} object
   * @param {ApplyOptions} [options]
   */
  apply(object, { force = true, ...options } = {}) {
    return this.#about(object, { tag: "apply", val: { object: stringify(object), force } }, options);
  }

  /**
   * @param {string} name
   * @param {object} patch
   * @param {WriteOptions} [options]
   */
  mergePatch(name, patch, options) {
    return this.#write({ name }, { tag: "merge-patch", val: stringify(patch) }, options);
  }

  /**
   * @param {string} name
   * @param {object} patch
   * @param {WriteOptions} [options]
   */
  strategicPatch(name, patch, options) {
    return this.#write({ name }, { tag: "strategic-patch", val: stringify(patch) }, options);
  }

  /**
   * @param {string} name
   * @param {JsonPatchStep[]} patch
   * @param {WriteOptions} [options]
   */
  jsonPatch(name, patch, options) {
    return this.#write({ name }, { tag: "json-patch", val: stringify(patch) }, options);
  }

  /**
   * @param {Resource | string} object
   * @param {DeleteOptions} [options]
   */
  delete(object, { propagation = "background", ifUnchanged = false, ...options } = {}) {
    const { name, namespace, uid, resourceVersion } =
      typeof object === "string" ? { name: object } : (object.metadata ?? {});
    if (ifUnchanged && !resourceVersion) throw new TypeError("`ifUnchanged` needs an object that was read");
    const val = { propagation, uid, resourceVersion: ifUnchanged ? resourceVersion : undefined };
    return this.#write({ name, namespace: namespace || this.#target.namespace }, { tag: "delete", val }, options);
  }

  /**
   * @param {Resource} object
   * @param {wit.Change} change
   * @param {WriteOptions} [options]
   */
  #about({ metadata }, change, options) {
    const namespace = this.#target.namespace || metadata?.namespace || undefined;
    return this.#write({ name: metadata?.name, namespace }, change, options);
  }

  /**
   * @param {{name?: string, namespace?: string}} address
   * @param {wit.Change} change
   * @param {WriteOptions} [options]
   * @returns {Write<T>}
   */
  #write(address, change, { subresource, fieldManager, dryRun, quiet, strict, fields = [], ...rest } = {}) {
    noOthers(rest);
    const asked = Object.entries({ dryRun, quiet: quiet && !dryRun, strict }).filter(([, isAsked]) => isAsked);
    const options = asked.length > 0 ? `{${asked.map(([name]) => `"${name}":true`).join(",")}}` : undefined;
    return { [INNER]: { ...this.#target, ...address, subresource, fieldManager, change, fields, options } };
  }
}

/**
 * Sends writes from `api.prepare` concurrently, and answers in their order. One that fails does not stop the others,
 * and does not throw: look at each answer's `error`.
 * @template {Resource} T
 * @param {Write<T>[]} writes
 * @returns {Written<T>[]}
 */
export function submit(writes) {
  const operations = writes.map((write) => {
    if (!write?.[INNER]) throw new TypeError("submit takes writes from `api.prepare`");
    return write[INNER];
  });
  if (operations.length === 0) return [];
  return call((host) => host.submit(operations)).map((answer, index) => {
    const { change, fields } = operations[index];
    if (answer.tag === "ok") {
      const { object, changed } = answer.val;
      return object === undefined ? { changed } : { object: parseObject(object, fields), changed };
    }
    const error = fromHost(answer.val);
    if (change.tag === "delete" && error.isNotFound) return { changed: false };
    // A write that got no answer may have happened all the same.
    return { error, changed: error.type === "unreachable" };
  });
}
