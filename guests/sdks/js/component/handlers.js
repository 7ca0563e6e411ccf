// The WIT's three exports, in terms of a guest's description.

/** @import { Controller, Description } from "../src/types.js" */
/** @import * as wit from "../src/wit.js" */
/** @typedef {(config: unknown) => Description} Guest */
import { milliseconds, noOthers } from "../src/checks.js";
import { Failure } from "../src/errors.js";
import { show } from "../src/format.js";
import { INNER } from "../src/host.js";
import { parse, stringify } from "../src/json.js";

/**
 * Keys that the SDK does not know are passed on, for the host to refuse by name.
 * @param {Guest} guest
 * @param {string} config
 */
export function describe(guest, config) {
  const { controllers = [], policies = [], metrics = [], overview = [], ...rest } = guest(parse(config));
  return stringify({
    ...rest,
    controllers: controllers.map(describeController),
    policies: policies.map(({ name }) => name),
    attachments: policies.flatMap(({ name, review, attachments = [], ...others }) => {
      noOthers(others, "key of a policy");
      if (typeof review !== "function") throw new Failure(`the policy ${name} needs a review function`);
      return attachments.map((attachment) => ({ ...attachment, name }));
    }),
    metrics: metrics.map((metric) => metric[INNER]),
    overview: overview.map((api) => api[INNER].kind),
  });
}

/** @param {Controller} controller */
function describeController({ primary, reconcile, deleted, maxBackoffMs, ...rest }) {
  if (!primary?.[INNER]) throw new Failure(`the controller ${rest.name} needs an Api as its primary`);
  if (typeof reconcile !== "function" || (deleted && typeof deleted !== "function")) {
    throw new Failure(`the controller ${rest.name} needs a function as its reconcile, and as any deleted`);
  }
  const { kind, cluster, namespace } = primary[INNER];
  if (cluster.tag !== "local" && cluster.tag !== "named") {
    throw new Failure(`the primary of ${rest.name} must be on the host's cluster or on a named one`);
  }
  return {
    primary: kind,
    cluster: cluster.tag === "named" ? cluster.val : undefined,
    namespaces: namespace === undefined ? undefined : [namespace],
    maxBackoff: maxBackoffMs === undefined ? undefined : `${milliseconds(maxBackoffMs, "maxBackoffMs")}ms`,
    ...rest,
  };
}

/**
 * @param {Guest} guest
 * @param {wit.ReconcileRequest} call
 * @returns {Promise<wit.Success>}
 */
export async function reconcile(guest, { controller: wanted, namespace, name, object, config, memo: left }) {
  const controller = guest(parse(config)).controllers?.find(({ name }) => name === wanted);
  if (!controller) throw new Failure(`the module has no controller ${wanted}`);
  const request = { namespace, name, memo: left === undefined ? undefined : parse(left) };
  const next = await (object === undefined
    ? controller.deleted?.(request)
    : controller.reconcile(parse(object), request));
  const { againInMs, memo, ...rest } = next ?? {};
  if (typeof (next ?? {}) !== "object" || Object.keys(rest).length > 0) {
    throw new Failure(`${wanted} must return nothing or { againInMs, memo }, not ${outline(next)}`);
  }
  return {
    againInMs: againInMs === undefined ? undefined : BigInt(milliseconds(againInMs, "againInMs")),
    memo: memo === undefined ? undefined : stringify(memo),
  };
}

/**
 * @param {Guest} guest
 * @param {wit.ReviewRequest} request
 * @returns {Promise<wit.Verdict>}
 */
export async function review(guest, { policy: wanted, point, object, context, config }) {
  const policy = guest(parse(config)).policies?.find(({ name }) => name === wanted);
  if (!policy) throw new Failure(`the module has no policy ${wanted}`);
  const verdict = await policy.review(parse(object), { point, context: parse(context) });
  switch (verdict?.type) {
    case "allow":
      return { tag: "allow" };
    case "deny":
      return { tag: "deny", val: show(verdict.reason) };
    case "change":
      return { tag: "change", val: stringify(verdict.object) };
    default:
      throw new Failure(`${wanted} must return allow(), deny() or change(), not ${outline(verdict)}`);
  }
}

/**
 * An object's keys alone, as it may be a Secret.
 * @param {unknown} value
 */
function outline(value) {
  if (value === undefined || value === null) return String(value);
  return typeof value === "object" ? `{ ${Object.keys(value).join(", ")} }` : `a ${typeof value}`;
}
