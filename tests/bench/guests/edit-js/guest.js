// Adds a replica to a Deployment.

/** @import { Stored } from "wasmfleet" */
import { Api, controller, defineModule } from "wasmfleet";

const deployments = new Api("apps/v1", "Deployment");

export default defineModule({}, () => ({
  controllers: [controller({ name: "edit", primary: deployments, reconcile })],
}));

/** @param {Stored} deployment */
function reconcile(deployment) {
  deployment.spec.replicas += 1;
  deployments.in(deployment.metadata.namespace).replace(deployment);
}
