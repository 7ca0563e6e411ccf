// Copies every ConfigMap labelled `example.wasmfleet.dev/copy` to one named `NAME-copy`, and keeps it in sync.

/** @import { ObjectMeta, Stored } from "wasmfleet" */
import { Api, controller, defineModule, Failure, owners, setting } from "wasmfleet";

const configMaps = new Api("v1", "ConfigMap");

export default defineModule({ namespace: setting.string({ default: "default" }) }, ({ namespace }) => ({
  controllers: [
    controller({
      name: "copier",
      primary: configMaps,
      namespaces: [namespace],
      selector: "example.wasmfleet.dev/copy",
      reconcile,
    }),
  ],
  permissions: [
    { apiGroups: [""], resources: ["configmaps"], namespaces: [namespace], verbs: ["get", "list", "create", "update"] },
  ],
}));

/** @param {Stored} source */
function reconcile(source) {
  const api = configMaps.in(source.metadata.namespace);
  const name = `${source.metadata.name}-copy`;
  // The host tracks this read, so editing or deleting the copy triggers another reconcile.
  const live = api.get(name);
  if (!live) {
    api.create(copy(source, { name }));
  } else if (owners.controllerOf(live)?.uid === source.metadata.uid) {
    api.replace(copy(source, live.metadata));
  } else {
    throw new Failure(`${name} exists, and is not a copy`, { terminal: true });
  }
}

/**
 * @param {Stored} source
 * @param {ObjectMeta} metadata
 */
export function copy(source, metadata) {
  return { ...source, metadata: { ...metadata, ownerReferences: [owners.controller(source)] }, immutable: undefined };
}
