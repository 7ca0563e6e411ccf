import assert from "node:assert/strict";
import { test } from "node:test";

import { describe, reconcile, review } from "../component/handlers.js";
import { allow, Api, change, Cluster, defineModule } from "../src/index.js";

const pods = new Api("v1", "Pod");
const withController = (fields) =>
  defineModule({}, () => ({ controllers: [{ name: "c", primary: pods, reconcile() {}, ...fields }] }));
const withPolicy = (fields) => defineModule({}, () => ({ policies: [{ name: "p", review: allow, ...fields }] }));
const key = { controller: "c", name: "a", config: "{}" };
const question = { policy: "p", point: "x/y", object: "1", context: "2", config: "{}" };

test("a controller watches where its primary is", () => {
  const guest = withController({ primary: pods.on(Cluster.named("hub")).in("n"), maxBackoffMs: 1500 });
  assert.deepEqual(JSON.parse(describe(guest, "{}")).controllers, [
    { name: "c", primary: { apiVersion: "v1", kind: "Pod" }, cluster: "hub", namespaces: ["n"], maxBackoff: "1500ms" },
  ]);
});

test("an attachment is named after its policy", () => {
  const { policies, attachments } = JSON.parse(describe(withPolicy({ attachments: [{ point: "write" }] }), "{}"));
  assert.deepEqual([policies, attachments], [["p"], [{ name: "p", point: "write" }]]);
  assert.throws(() => describe(withPolicy({ attachment: [] }), "{}"), /unknown key of a policy "attachment"/);
});

test("a reconcile gets its memo, and may ask to run again", async () => {
  const guest = withController({ reconcile: async (object, { memo }) => ({ againInMs: -1, memo: object.n + memo }) });
  assert.deepEqual(await reconcile(guest, { ...key, object: '{"n":1}', memo: "2" }), { againInMs: 0n, memo: "3" });
});

test("a deletion goes to `deleted` alone", async () => {
  const guest = (deleted) => withController({ reconcile: assert.fail, deleted });
  assert.deepEqual(await reconcile(guest(), key), { againInMs: undefined, memo: undefined });
  const naming = guest(({ name }) => ({ memo: name }));
  assert.equal((await reconcile(naming, key)).memo, '"a"');
});

test("a misspelt result fails the reconcile", async () => {
  const guest = withController({ reconcile: () => ({ againInMS: 5 }) });
  await assert.rejects(reconcile(guest, { ...key, object: "{}" }), /not \{ againInMS \}/);
});

test("a policy that returns no verdict allows nothing", async () => {
  const adding = withPolicy({ review: async (object, { context }) => change(object + context) });
  assert.deepEqual(await review(adding, question), { tag: "change", val: "3" });
  await assert.rejects(review(withPolicy({ review() {} }), question), /must return allow\(\)/);
});
