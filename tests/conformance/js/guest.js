// The guest that ../README.md specifies.

/** @import { Applying, Candidate, Gate, Gating, LiveObject } from "wasmfleet" */
/** @import { KubeObject, Next, Pass, Review, Stored } from "wasmfleet" */
import { allow, Api, change, Cluster, conditions, controller, defineModule, deny, Failure, HostError } from "wasmfleet";
import { fleet, Metric, owners, points, policy, setting, submit } from "wasmfleet";

import crd from "./crd.yaml";

const FINALIZER = "conformance.test/held";
const WORDS = "conformance/words";
const SERVICE = "https://service.test/v1/";

const probes = new Api("conformance.test/v1", "Probe");
const configMaps = new Api("v1", "ConfigMap");
const total = new Metric({ name: "conformance_total", type: "counter", help: "Reports made.", labels: ["name"] });
const state = new Metric({
  name: "conformance_state",
  type: "gauge",
  help: "A state.",
  labels: ["state"],
  onePerKey: true,
});

export default defineModule({ greeting: setting.string({ default: "hello" }) }, ({ greeting }) => ({
  controllers: [
    controller({
      name: "probe",
      primary: probes,
      finalizers: [FINALIZER],
      async reconcile(probe, request) {
        // So that every case also shows that a handler may wait.
        await null;
        return actions[probe.spec.do](probe, greeting, request);
      },
    }),
  ],
  policies: [
    policy({
      name: "words",
      attachments: [{ point: WORDS }],
      review: (/** @type {string} */ words) => change(`${words} ${greeting}`),
    }),
    policy({
      name: "scores",
      attachments: [{ point: fleet.SCORES }],
      review: (/** @type {Candidate[]} */ candidates) =>
        change(candidates.map((it) => ({ ...it, score: it.score + Object.keys(it.properties).length }))),
    }),
    policy({
      name: "health",
      attachments: [{ point: fleet.HEALTH }],
      review: (/** @type {LiveObject} */ object, /** @type {Review<Applying>} */ { context }) =>
        fleet.withHealth(object, "Failed", `${object.status?.phase} on ${context.cluster}`),
    }),
    policy({
      name: "gate",
      attachments: [{ point: fleet.GATE }],
      review: (/** @type {Gate} */ gate, /** @type {Review<Gating>} */ { context }) =>
        gate.done[0]
          ? fleet.fail(gate, `after ${gate.done[0].name}`)
          : fleet.hold(gate, new Date(context.now), `${gate.cluster.name} is first`),
    }),
    policy({
      name: "judge",
      attachments: [
        {
          point: "admission",
          match: {
            namespaces: ["judged"],
            rules: [{ apiGroups: [""], resources: ["configmaps"], verbs: ["create", "update"] }],
          },
          webhook: { mutating: true },
        },
      ],
      review: (object, review) => evaluate(object, review, greeting),
    }),
  ],
  permissions: [
    { apiGroups: ["conformance.test"], resources: ["probes"], verbs: ["get", "list", "update", "patch"] },
    { apiGroups: ["conformance.test"], resources: ["probes/status"], verbs: ["update"] },
    { apiGroups: [""], resources: ["configmaps"], verbs: ["get", "list", "create", "update", "patch", "delete"] },
    { apiGroups: [""], resources: ["events"], verbs: ["create"] },
    { nonResourceURLs: ["/version"], verbs: ["get"] },
    { points: [WORDS] },
  ],
  http: [{ urls: [SERVICE], methods: ["GET", "PUT", "DELETE"] }],
  points: [{ name: WORDS, schema: { type: "string" } }],
  crds: [crd],
  metrics: [total, state],
}));

/** @type {Record<string, (probe: Stored, greeting: string, request: Pass) => Next | void | Promise<void>>} */
const actions = {
  children(probe, greeting) {
    const { name, namespace, deletionTimestamp } = probe.metadata;
    const api = configMaps.in(namespace);
    if (deletionTimestamp) {
      const loose = api.get(`${name}-loose`, { mode: "live" });
      if (loose) api.delete(loose);
      return probes.removeFinalizer(probe, FINALIZER);
    }
    probes.addFinalizer(probe, FINALIZER);
    const { data } = probe.spec;
    const live = api.get(`${name}-child`);
    const metadata = { ...live?.metadata, name: `${name}-child`, ownerReferences: [owners.controller(probe)] };
    if (live) api.replace({ ...live, metadata, data });
    else api.create({ metadata, data });
    api.apply({ metadata: { name: `${name}-loose` }, data });
    conditions.set(probe, { type: "Ready", status: true, reason: "Done", message: greeting });
    probes.replaceStatus(probe);
  },

  read(probe) {
    const api = configMaps.in(probe.metadata.namespace);
    const seen = api.get(probe.spec.get, { fields: ["/data/a"] });
    set(probe, {
      names: api.list({ selector: probe.spec.selector }).map(({ metadata }) => metadata.name),
      seen: seen ? (seen.data ?? {}) : { absent: "yes" },
      live: api.get(probe.spec.get, { mode: "live" }) !== undefined,
    });
  },

  patch(probe) {
    const api = configMaps.in(probe.metadata.namespace);
    const target = `${probe.metadata.name}-target`;
    api.mergePatch(target, { data: { merge: "yes" } });
    api.strategicPatch(target, { data: { strategic: "yes" } });
    api.jsonPatch(target, [{ op: "add", path: "/data/json", value: "yes" }]);
    const answers = submit([target, "missing"].map((name) => api.prepare.mergePatch(name, { data: { batch: "yes" } })));
    api.create({ metadata: { name: `${probe.metadata.name}-dry` } }, { dryRun: true });
    const batch = answers.map(({ error }) => {
      if (error && !error.isNotFound) throw error;
      return error ? "not-found" : "ok";
    });
    api.mergePatch(target, { datta: {} }, { dryRun: true });
    const [refusal] = submit([api.prepare.mergePatch(target, { datta: {} }, { dryRun: true, strict: true })]);
    set(probe, { batch, strict: refusal?.error?.message.includes("datta") });
  },

  errors(probe) {
    const { name, namespace } = probe.metadata;
    const attempts = [
      () => new Api("v1", "Secret").in(namespace).get("s"),
      () => new Api("nowhere.test/v1", "Nothing").in(namespace).get("n"),
      () => configMaps.in(namespace).create({ metadata: { name: `${name}-target` } }),
    ];
    set(probe, { errors: attempts.map(errorOf) });
  },

  relabel({ metadata }) {
    const again = probes.in(metadata.namespace).get(metadata.name);
    if (!again) return;
    again.metadata.labels = { ...again.metadata.labels, seen: "yes" };
    probes.replace(again);
  },

  report(probe, greeting) {
    console.log("%s from %s", greeting, probe.metadata.name);
    probes.event(probe, { warning: true, reason: "Probed", message: greeting });
    total.measure(1, { name: probe.metadata.name });
  },

  later(probe, _greeting, { memo }) {
    return memo === undefined ? { memo: { n: 1 }, againInMs: 10 * 60_000 } : set(probe, { memo });
  },

  system(probe) {
    const digit = () => Math.floor(Math.random() * 16).toString(16);
    const { random = Array.from({ length: 16 }, digit).join(""), year = new Date().getFullYear() } = probe.status ?? {};
    const all = probes.in(probe.metadata.namespace).list();
    const unique = all.every((other) => other.metadata.uid === probe.metadata.uid || other.status?.random !== random);
    set(probe, { random, year, unique, recent: year >= 2025 });
  },

  cluster(probe) {
    const { resources } = Cluster.local.discover();
    set(probe, {
      plural: Cluster.local.resolve("v1", "ConfigMap").plural,
      discovered: resources.some(({ apiVersion, kind }) => apiVersion === "v1" && kind === "ConfigMap"),
      version: Cluster.local.probe("/version").status,
    });
  },

  consult(probe) {
    set(probe, { attached: points.attached(WORDS).map(({ name }) => name), words: points.consult(WORDS, "well,") });
  },

  async call(probe) {
    if (probe.status?.code) return;
    const { method, url, header, send, times } = probe.spec;
    const init = { method, headers: { [header]: probe.metadata.name }, body: send?.repeat(times) };
    const answer = await fetch(url, init).catch((error) => {
      set(probe, { errors: [error.type] });
      throw error;
    });
    set(probe, { code: answer.status, echo: answer.headers.get("X-Echo"), text: await answer.text() });
  },

  fail() {
    throw new Failure("as asked", { terminal: true });
  },

  crash() {
    throw new Error("on purpose");
  },
};

/**
 * @param {Stored} probe
 * @param {object} fields
 */
function set(probe, fields) {
  probes.replaceStatus({ ...probe, status: { ...probe.status, ...fields } });
}

/** @param {() => unknown} attempt */
function errorOf(attempt) {
  try {
    attempt();
  } catch (error) {
    if (!(error instanceof HostError)) throw error;
    if (error.isConflict) return "conflict";
    if (error.type === "denied" || error.type === "unknown-kind") return error.type;
  }
  return "other";
}

/**
 * @param {KubeObject} object
 * @param {Review} review
 * @param {string} greeting
 */
async function evaluate(object, { context }, greeting) {
  const metadata = (object.metadata ??= {});
  switch (object.data?.verdict) {
    case "deny":
      return deny(`no ${context.operation} for ${context.userInfo.username}`);
    case "change":
      metadata.labels = { ...metadata.labels, judged: greeting };
      return change(object);
    case "read":
      return deny(configMaps.in(metadata.namespace).get("reasons")?.data.reason);
    case "call":
      return deny(await (await fetch(`${SERVICE}reason`)).text());
    case "error":
      throw new Failure("as asked");
    case "crash":
      throw new Error("on purpose");
    default:
      return allow();
  }
}
