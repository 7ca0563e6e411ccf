import assert from "node:assert/strict";
import { test } from "node:test";

import { conditions } from "../src/index.js";

const at = (seconds) => ({ now: new Date(seconds * 1000 + 123) });

test("the transition time moves only with the status", () => {
  const object = { metadata: { generation: 1 } };
  assert.equal(conditions.set(object, { type: "Ready", status: true, reason: "A" }, at(1)), true);
  object.metadata.generation = 2;
  assert.equal(conditions.set(object, { type: "Ready", status: "True", reason: "B", message: "b" }, at(2)), false);
  const expected = { type: "Ready", status: "True", reason: "B", message: "b", observedGeneration: 2 };
  assert.deepEqual(object.status.conditions, [{ ...expected, lastTransitionTime: "1970-01-01T00:00:01Z" }]);

  assert.equal(conditions.set(object, { type: "Ready", status: false, reason: "C" }, at(3)), true);
  assert.equal(conditions.find(object, "Ready").lastTransitionTime, "1970-01-01T00:00:03Z");
});

test("a long message is cut between characters", () => {
  const object = {};
  conditions.set(object, { type: "Ready", status: false, reason: "Long", message: `a${"😀".repeat(9000)}` });
  assert.equal(conditions.find(object, "Ready").message, `a${"😀".repeat(8191)}`);
});

test("a status that the server would refuse is refused", () => {
  assert.throws(() => conditions.set({}, { type: "Ready", status: "true", reason: "A" }), TypeError);
});
