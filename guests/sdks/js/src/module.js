// What a guest is made of.

/** @import { Admission, Config, Controller, Description, KubeObject, Policy } from "./types.js" */
/** @import { Resource, Setting, Verdict } from "./types.js" */
import { object } from "./setting.js";

/**
 * Makes a guest, to be the default export of the project's `main` file.
 * @template {Record<string, Setting<unknown>>} S
 * @param {S} settings The keys of the Module's `spec.config`. Any other is refused.
 * @param {(config: Config<S>) => Description} describe Runs before every call, and must depend on `config` alone. It
 *   refuses a config by throwing a `Failure`.
 * @returns {(config?: unknown) => Description} Checks a config and describes the module, also in a unit test.
 */
export function defineModule(settings, describe) {
  if (typeof describe !== "function") throw new TypeError("defineModule takes the settings, or {}, and a function");
  const check = object(settings);
  return (config) => describe(check(config, ""));
}

/**
 * Gives `reconcile` the type of the primary's objects.
 * @template {Resource} T
 * @param {Controller<T>} controller
 */
export function controller(controller) {
  return controller;
}

/**
 * Gives `review` its types, which are those of the point `admission` unless it declares others.
 * @template [T=KubeObject]
 * @template [C=Admission]
 * @param {Policy<T, C>} policy
 */
export function policy(policy) {
  return policy;
}

/**
 * The object goes on unchanged.
 * @returns {Verdict<never>}
 */
export function allow() {
  return { type: "allow" };
}

/**
 * The object goes no further, and the user is shown the reason.
 * @param {string} reason
 * @returns {Verdict<never>}
 */
export function deny(reason) {
  if (typeof reason !== "string") throw new TypeError("deny needs a reason");
  return { type: "deny", reason };
}

/**
 * This object goes on in its place. Edit the one that was given, and all else in it is kept.
 * @template T
 * @param {T} object
 * @returns {Verdict<T>}
 */
export function change(object) {
  return { type: "change", object };
}
