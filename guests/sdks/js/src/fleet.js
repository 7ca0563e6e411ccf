// The points that the fleet's modules open, and the verdicts that are particular to them.

/** @import { Gate, HealthState, LiveObject } from "./types.js" */
import { change } from "./module.js";

/** The object is a `Member[]`, which can only be narrowed, and the context a `Placing`. */
export const CLUSTERS = "fleet/clusters";
/** The object is one member's manifests, which can be edited or left out, and the context a `Placing`. */
export const MANIFESTS = "fleet/manifests";
/** The object is a `Candidate[]`, whose scores can be changed, and the context a `Placing`. */
export const SCORES = "fleet/scores";
/** On a member, for each applied object but Secrets. The object is a `LiveObject`, and the context an `Applying`. */
export const HEALTH = "fleet/health";
/** Before a rollout changes a member. The object is a `Gate`, and the context a `Gating`. */
export const GATE = "fleet/gate";

/**
 * The verdict that gives the object this state.
 * @param {LiveObject} object
 * @param {HealthState} state
 * @param {string} reason
 */
export function withHealth(object, state, reason) {
  return change({ ...object, health: { state, reason } });
}

/**
 * The verdict that keeps the member waiting. The policies are asked again at that time, if not before.
 * @param {Gate} gate
 * @param {Date} until
 * @param {string} reason
 */
export function hold(gate, until, reason) {
  const time = until.toISOString().replace(".000Z", "Z");
  return change({ ...gate, holds: [...(gate.holds ?? []), { until: time, reason }] });
}

/**
 * The verdict that fails the whole rollout.
 * @param {Gate} gate
 * @param {string} reason
 */
export function fail(gate, reason) {
  return change({ ...gate, failures: [...(gate.failures ?? []), reason] });
}
