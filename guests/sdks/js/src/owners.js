// Owner references, by which the garbage collector removes an object along with its owner.

/** @import { OwnerReference, Resource } from "./types.js" */

/**
 * A plain reference to `owner`.
 * @param {Resource} owner
 * @returns {OwnerReference}
 */
export function reference({ apiVersion, kind, metadata: { name, uid } = {} }) {
  if (!apiVersion || !kind || !name || !uid) throw new TypeError("an owner needs its apiVersion, kind, name and uid");
  return { apiVersion, kind, name, uid };
}

/**
 * A reference that makes `owner` the controller, and that a foreground deletion of it waits for.
 * @param {Resource} owner
 * @returns {OwnerReference}
 */
export function controller(owner) {
  return { ...reference(owner), controller: true, blockOwnerDeletion: true };
}

/**
 * The reference to the object's controller, if it has one.
 * @param {Resource} object
 */
export function controllerOf(object) {
  return object.metadata?.ownerReferences?.find((owner) => owner.controller);
}
