/** @import { ApiResource, Discovery, Endpoint, SecretKey } from "./types.js" */
/** @import * as wit from "./wit.js" */
import { milliseconds, noOthers } from "./checks.js";
import { call, INNER } from "./host.js";

const MAX_TIMEOUT_MS = 2 ** 32 - 1;

/** An API server. The host holds its credentials, and the guest never sees them. */
export class Cluster {
  /** @type {wit.Cluster} */
  [INNER];

  /** The cluster that the host runs against. */
  static local = new Cluster({ tag: "local" });

  /**
   * @private
   * @param {wit.Cluster} cluster
   */
  constructor(cluster) {
    this[INNER] = cluster;
  }

  /**
   * A cluster named by the host's `--cluster` flag.
   * @param {string} name
   */
  static named(name) {
    return new Cluster({ tag: "named", val: name });
  }

  /**
   * The current context of a kubeconfig in a Secret. It needs an entry in `connections`.
   * @param {SecretKey} secret
   */
  static kubeconfig(secret) {
    return new Cluster({ tag: "kubeconfig", val: secret });
  }

  /**
   * An API server with a token and a CA from Secrets. It needs an entry in `connections`.
   * @param {Endpoint} endpoint
   */
  static endpoint({ url, token, ca, ...options }) {
    return new Cluster({ tag: "endpoint", val: { url, token, ca, options: JSON.stringify(options) } });
  }

  /**
   * The kinds that it serves. The key is enqueued when they change.
   * @returns {Discovery}
   */
  discover() {
    const { resources, failedGroups } = call((host) => host.discover(this[INNER]));
    return { resources: resources.map(flatten), failedGroups };
  }

  /**
   * How it serves one kind.
   * @param {string} apiVersion
   * @param {string} kind
   */
  resolve(apiVersion, kind) {
    return flatten(call((host) => host.resolve(this[INNER], { apiVersion, kind })));
  }

  /**
   * The answer to a GET of a path such as `/version`, whatever its status.
   * @param {string} path
   * @param {{timeoutMs?: number}} [options]
   */
  probe(path, { timeoutMs = 5000, ...rest } = {}) {
    noOthers(rest);
    const timeout = Math.min(milliseconds(timeoutMs, "timeoutMs"), MAX_TIMEOUT_MS);
    return call((host) => host.probe(this[INNER], path, timeout));
  }
}

/**
 * @param {wit.ApiResource} resource
 * @returns {ApiResource}
 */
function flatten({ kind, plural, namespaced, preferred, verbs }) {
  return { ...kind, plural, namespaced, preferred, verbs };
}
