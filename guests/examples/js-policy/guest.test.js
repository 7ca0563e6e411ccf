import assert from "node:assert/strict";
import { test } from "node:test";
import { allow, deny } from "wasmfleet";

import { evaluate } from "./guest.js";

const deployment = (spec) => ({ spec: { template: { spec } } });

test("an image needs a version, a digest or an exemption", () => {
  for (const image of ["nginx:1.27", "nginx:latest@sha256:abc", "registry:5000/app:2", "sandbox/tool"]) {
    assert.deepEqual(evaluate(deployment({ containers: [{ image }] }), ["sandbox/"]), allow());
  }
  for (const image of ["nginx", "nginx:latest", "registry:5000/app"]) {
    const denial = deny(`${image} needs a version or a digest`);
    assert.deepEqual(evaluate(deployment({ containers: [{ image }] }), ["sandbox/"]), denial);
    assert.deepEqual(evaluate(deployment({ initContainers: [{ image }] }), []), denial);
  }
});
