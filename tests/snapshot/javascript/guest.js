// Leaves, as its memo, a value from each of JavaScript's usual generators.

import { Api, controller, defineModule } from "wasmfleet";

const { random } = Math;

export default defineModule({}, () => ({
  controllers: [controller({ name: "draw", primary: new Api("v1", "ConfigMap"), reconcile })],
}));

function reconcile() {
  const drawn = {
    "Math.random": String(Math.random()),
    "kept from Math": String(random()),
    getRandomValues: String(crypto.getRandomValues(new Uint32Array(4))),
    randomUUID: crypto.randomUUID(),
  };
  return { memo: { random: drawn } };
}
