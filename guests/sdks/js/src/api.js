/** @import { ApplyOptions, DeleteOptions, GetOptions, JsonPatchStep, KubeObject, ListOptions } from "./types.js" */
/** @import { ReadOptions, Resource, Stored, WriteOptions } from "./types.js" */
/** @import { Write } from "./write.js" */
/** @import * as wit from "./wit.js" */
import { noOthers } from "./checks.js";
import { Cluster } from "./cluster.js";
import { HostError } from "./errors.js";
import { call, INNER } from "./host.js";
import { parseObject } from "./partial.js";
import { submit, Writes } from "./write.js";

/**
 * One kind on one cluster, to read and write. Calls are synchronous, and throw a `HostError`. What a reconcile reads
 * enqueues its key when it changes. A write returns the object as it was stored, and later reads see it.
 * @template {Resource} [T=KubeObject]
 */
export class Api {
  /** @type {wit.Target} */
  [INNER];

  /**
   * The kind on the host's own cluster, in all namespaces or in none.
   * @param {string} apiVersion
   * @param {string} kind
   */
  constructor(apiVersion, kind) {
    this[INNER] = { cluster: Cluster.local[INNER], kind: { apiVersion, kind } };
  }

  /**
   * The same kind in this namespace, or in none.
   * @param {string | undefined} namespace
   */
  in(namespace) {
    return this.#with({ namespace: namespace || undefined });
  }

  /**
   * The same kind on another cluster.
   * @param {Cluster} cluster
   */
  on(cluster) {
    if (!(cluster instanceof Cluster)) throw new TypeError('`on` takes a Cluster, such as Cluster.named("hub")');
    return this.#with({ cluster: cluster[INNER] });
  }

  /**
   * One object, if it exists.
   * @param {string} name
   * @param {GetOptions} [options]
   * @returns {Stored<T> | undefined}
   */
  get(name, { subresource, ...options } = {}) {
    const query = this.#query(options, subresource ? { subresource } : undefined);
    const json = call((host) => host.get(query, name));
    return json === undefined ? undefined : parseObject(json, query.fields);
  }

  /**
   * Every matching object, by namespace and name.
   * @param {ListOptions} [options]
   * @returns {Stored<T>[]}
   */
  list(options = {}) {
    if (typeof options !== "object") throw new TypeError('`list` takes options, such as { selector: "app=web" }');
    const { selector = "", fieldSelector, ...rest } = options;
    const query = this.#query(rest, fieldSelector ? { fieldSelector } : undefined);
    return call((host) => host.list(query, selector)).map((json) => parseObject(json, query.fields));
  }

  /**
   * The methods that write, but for a batch: nothing is sent until `submit`.
   * @returns {Writes<T>}
   */
  get prepare() {
    return new Writes(this[INNER]);
  }

  /**
   * Creates the object. One that exists already is a conflict.
   * @param {T} object
   * @param {WriteOptions} [options]
   */
  create(object, options) {
    return send(this.prepare.create(object, options));
  }

  /**
   * Replaces the object, unless it has changed since it was read. One that equals the cached one is not sent.
   * @param {T} object
   * @param {WriteOptions} [options]
   */
  replace(object, options) {
    return send(this.prepare.replace(object, options));
  }

  /**
   * As `replace`, for the status.
   * @param {T} object
   * @param {Omit<WriteOptions, "subresource">} [options]
   */
  replaceStatus(object, options) {
    return send(this.prepare.replaceStatus(object, options));
  }

  /**
   * Server-side apply. It is always sent.
   * @param {T} object
   * @param {ApplyOptions} [options]
   */
  apply(object, options) {
    return send(this.prepare.apply(object, options));
  }

  /**
   * A JSON merge patch. With `metadata.resourceVersion` in it, it fails if the object has changed.
   * @param {string} name
   * @param {object} patch
   * @param {WriteOptions} [options]
   */
  mergePatch(name, patch, options) {
    return send(this.prepare.mergePatch(name, patch, options));
  }

  /**
   * A strategic merge patch, which only built-in kinds take.
   * @param {string} name
   * @param {object} patch
   * @param {WriteOptions} [options]
   */
  strategicPatch(name, patch, options) {
    return send(this.prepare.strategicPatch(name, patch, options));
  }

  /**
   * @param {string} name
   * @param {JsonPatchStep[]} patch
   * @param {WriteOptions} [options]
   */
  jsonPatch(name, patch, options) {
    return send(this.prepare.jsonPatch(name, patch, options));
  }

  /**
   * Deletes the object that was read and never a later one of its name, or else whichever has this name. That it has
   * gone already is no error.
   * @param {Resource | string} object
   * @param {DeleteOptions} [options]
   * @returns {Stored<T> | undefined} The terminating object, if finalizers hold it.
   */
  delete(object, options) {
    return send(this.prepare.delete(object, options));
  }

  /**
   * Adds a finalizer unless the object has it, and updates `object` so that later writes build on this one.
   * @param {Stored<T>} object
   * @param {string} name
   */
  addFinalizer(object, name) {
    const finalizers = object.metadata.finalizers ?? [];
    if (!finalizers.includes(name)) this.#setFinalizers(object, [...finalizers, name]);
  }

  /**
   * Removes a finalizer if the object has it, and updates `object`. That the object has gone is no error.
   * @param {Stored<T>} object
   * @param {string} name
   */
  removeFinalizer(object, name) {
    const finalizers = object.metadata.finalizers ?? [];
    const others = finalizers.filter((finalizer) => finalizer !== name);
    try {
      if (others.length < finalizers.length) this.#setFinalizers(object, others);
    } catch (error) {
      if (!(error instanceof HostError && error.isNotFound)) throw error;
    }
  }

  /**
   * Posts an Event about the object. Post it after the write that it tells of, or a conflict will have it repeated.
   * @param {Resource} object
   * @param {{reason: string, message: string, warning?: boolean}} event
   */
  event(object, { reason, message, warning = false, ...rest }) {
    noOthers(rest);
    const { cluster, kind } = this[INNER];
    const { name, namespace = this[INNER].namespace, uid } = object.metadata ?? {};
    const reference = JSON.stringify({ ...kind, name, namespace, uid });
    call((host) => host.event({ cluster, reference }, warning, reason, message));
  }

  /**
   * The patch carries the resourceVersion, so it can neither lose nor double another controller's finalizer.
   * @param {Stored} object
   * @param {string[]} finalizers
   */
  #setFinalizers({ metadata }, finalizers) {
    if (!metadata.resourceVersion) throw new TypeError("finalizers can only be changed on an object that was read");
    const patch = { metadata: { resourceVersion: metadata.resourceVersion, finalizers } };
    const api = this.in(metadata.namespace ?? this[INNER].namespace);
    const stored = api.mergePatch(metadata.name, patch, { fields: ["/metadata/finalizers"] });
    metadata.finalizers = stored?.metadata.finalizers;
    metadata.resourceVersion = stored?.metadata.resourceVersion ?? metadata.resourceVersion;
  }

  /**
   * @param {ReadOptions} options
   * @param {object | undefined} live
   * @returns {wit.Query}
   */
  #query({ mode = "tracked", fields = [], wakeOn, ...rest }, live) {
    noOthers(rest);
    return { ...this[INNER], mode, fields, wakeOn, options: live && JSON.stringify(live) };
  }

  /** @param {Partial<wit.Target>} changes */
  #with(changes) {
    const { apiVersion, kind } = this[INNER].kind;
    /** @type {Api<T>} */
    const api = new Api(apiVersion, kind);
    api[INNER] = { ...this[INNER], ...changes };
    return api;
  }
}

/**
 * @template {Resource} T
 * @param {Write<T>} write
 */
function send(write) {
  const [{ error, object }] = submit([write]);
  if (error) throw error;
  return /** @type {Stored<T>} */ (object);
}
