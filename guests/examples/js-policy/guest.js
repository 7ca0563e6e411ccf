// Denies a Deployment with an image that names no version: one with no digest, and no tag or the tag `latest`.

/** @import { KubeObject } from "wasmfleet" */
import { allow, defineModule, deny, policy, setting } from "wasmfleet";

const rules = [{ apiGroups: ["apps"], resources: ["deployments"], verbs: ["create", "update"] }];

export default defineModule({ exempt: setting.list(setting.string(), { default: [] }) }, ({ exempt }) => ({
  policies: [
    policy({
      name: "pinned-images",
      attachments: [{ point: "admission", match: { namespaces: ["default"], rules } }],
      review: (deployment) => evaluate(deployment, exempt),
    }),
  ],
}));

/**
 * @param {KubeObject} deployment
 * @param {string[]} exempt Image prefixes.
 */
export function evaluate(deployment, exempt) {
  const pod = deployment.spec?.template?.spec;
  for (const { image = "" } of [...(pod?.containers ?? []), ...(pod?.initContainers ?? [])]) {
    if (!isPinned(image) && !exempt.some((prefix) => image.startsWith(prefix))) {
      return deny(`${image} needs a version or a digest`);
    }
  }
  return allow();
}

/** @param {string} image */
function isPinned(image) {
  // A colon before the last slash belongs to the registry's port.
  const [, tag] = image.slice(image.lastIndexOf("/") + 1).split(":");
  return image.includes("@") || (Boolean(tag) && tag !== "latest");
}
