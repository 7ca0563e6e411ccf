import assert from "node:assert/strict";
import { afterEach, test } from "node:test";
import { runInNewContext } from "node:vm";

import { connect } from "../src/host.js";
import { Api, Cluster, Metric, submit } from "../src/index.js";

const api = new Api("v1", "ConfigMap");
const stored = (metadata) => ({ metadata: { name: "a", namespace: "n", uid: "1", resourceVersion: "5", ...metadata } });
const ok = (object) => ({ tag: "ok", val: { object: object && JSON.stringify(object), changed: true } });
const refusal = (code) => ({ tag: "err", val: { tag: "api", val: { code, reason: "Why", message: "no" } } });

/** Gives these answers to writes, and returns the list of those that were sent. */
function answerWrites(...answers) {
  const sent = [];
  connect({ submit: (operations) => operations.map((operation) => answers[sent.push(operation) - 1]) });
  return sent;
}

afterEach(() => connect(undefined));

test("with no host, a call says so", () => {
  assert.throws(() => api.get("a"), /only be called during a reconcile or a review/);
});

test("a read carries its options, and leaves the Api as it was", () => {
  const queries = [];
  connect({ list: (query, selector) => (queries.push({ ...query, selector }), []) });
  const secret = { namespace: "s", name: "t", key: "k" };
  const remote = api.on(Cluster.endpoint({ url: "https://example.test", token: secret, proxyURL: "http://p" })).in("n");
  remote.list({ selector: "a=b", fieldSelector: "c=d", mode: "live", wakeOn: [] });
  api.list();
  assert.deepEqual(queries[0], {
    cluster: {
      tag: "endpoint",
      val: { url: "https://example.test", token: secret, ca: undefined, options: '{"proxyURL":"http://p"}' },
    },
    kind: { apiVersion: "v1", kind: "ConfigMap" },
    namespace: "n",
    fields: [],
    wakeOn: [],
    mode: "live",
    options: '{"fieldSelector":"c=d"}',
    selector: "a=b",
  });
  assert.deepEqual([queries[1].cluster.tag, queries[1].namespace, queries[1].mode], ["local", undefined, "tracked"]);
});

test("the host's error is thrown as a HostError", () => {
  connect({
    get() {
      throw Object.assign(runInNewContext("new Error()"), { payload: { tag: "not-synced", val: "wait" } });
    },
  });
  assert.throws(() => api.get("a"), { name: "HostError", type: "not-synced", message: "wait", isConflict: false });
  answerWrites(refusal(409));
  assert.throws(() => api.create(stored()), { type: "api", reason: "Why", isConflict: true });
});

test("a deletion is of the object that was read, which may have gone", () => {
  const sent = answerWrites(refusal(404), ok());
  assert.equal(api.delete(stored()), undefined);
  api.delete(stored(), { ifUnchanged: true, propagation: "orphan" });
  assert.equal(sent[0].namespace, "n");
  assert.deepEqual(sent[0].change.val, { propagation: "background", uid: "1", resourceVersion: undefined });
  assert.deepEqual(sent[1].change.val, { propagation: "orphan", uid: "1", resourceVersion: "5" });
});

test("a batch answers each write, failed or not", () => {
  answerWrites(refusal(404), ok(stored()));
  const [missing, made] = submit([api.prepare.mergePatch("b", {}), api.prepare.create(stored())]);
  assert.equal(missing.error.isNotFound, true);
  assert.deepEqual(made, { object: stored(), changed: true });
});

test("finalizers are patched under the resourceVersion, and only when they change", () => {
  const sent = answerWrites(ok(stored({ resourceVersion: "6", finalizers: ["other", "ours"] })), refusal(404));
  const object = stored({ finalizers: ["other"] });
  api.removeFinalizer(object, "ours");
  api.addFinalizer(object, "ours");
  api.addFinalizer(object, "ours");
  api.removeFinalizer(object, "ours");
  assert.deepEqual(
    sent.map(({ namespace, change }) => [namespace, JSON.parse(change.val).metadata]),
    [
      ["n", { resourceVersion: "5", finalizers: ["other", "ours"] }],
      ["n", { resourceVersion: "6", finalizers: ["other"] }],
    ],
  );
});

test("a dry run ignores quiet", () => {
  const sent = answerWrites(ok(stored()));
  api.mergePatch("a", {}, { dryRun: true, quiet: true });
  assert.equal(sent[0].options, '{"dryRun":true}');
});

test("a write is quiet only when asked", () => {
  const sent = answerWrites(ok(stored()), ok(stored()));
  api.create(stored(), { quiet: true });
  api.create(stored());
  assert.deepEqual(
    sent.map(({ options }) => options),
    ['{"quiet":true}', undefined],
  );
});

test("mistakes that would lose data are refused before anything is sent", () => {
  connect({ get: () => JSON.stringify(stored()) });
  const partial = api.get("a", { fields: ["/data/a"] });
  assert.throws(() => api.replace({ ...partial, data: {} }), /would erase/);
  assert.throws(() => api.create(stored(), { dryrun: true }), /unknown option "dryrun"/);
  assert.throws(() => api.list("app=web"), /takes options/);
  assert.throws(() => api.delete("a", { ifUnchanged: true }), /needs an object that was read/);
});

test("a metric's labels go in their declared order", () => {
  const measured = [];
  connect({ measure: (...values) => measured.push(values) });
  const metric = new Metric({ name: "m", type: "gauge", help: "M.", labels: ["a", "b"] });
  metric.measure(2, { b: "y", a: "x" });
  assert.deepEqual(measured, [["m", ["x", "y"], 2]]);
  assert.throws(() => metric.measure(2, { a: "x" }), /needs the label "b"/);
});
