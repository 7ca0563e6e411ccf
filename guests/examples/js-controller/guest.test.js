import assert from "node:assert/strict";
import { test } from "node:test";
import { owners } from "wasmfleet";

import { copy } from "./guest.js";

test("a copy has the data and belongs to its source", () => {
  const metadata = { name: "colours", uid: "1", labels: { "example.wasmfleet.dev/copy": "true" } };
  const made = copy({ apiVersion: "v1", kind: "ConfigMap", metadata, data: { sky: "blue" } }, { name: "colours-copy" });
  assert.deepEqual(made.data, { sky: "blue" });
  assert.equal(owners.controllerOf(made).uid, "1");
  assert.equal(made.metadata.labels, undefined, "or the copy would be copied in turn");
});
