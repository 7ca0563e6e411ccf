// Answers each ConfigMap's question, and denies the forbidden one. It uses the generated bindings, and no SDK.

import { submit } from "wasmfleet:guest/write@0.1.0";

const kind = { apiVersion: "v1", kind: "ConfigMap" };
const maps = { apiGroups: [""], resources: ["configmaps"] };

export const module = {
  /** @param {string} config */
  describe(config) {
    const namespaces = [JSON.parse(config).namespace];
    const match = { namespaces, rules: [{ ...maps, verbs: ["create"] }] };
    return JSON.stringify({
      controllers: [{ name: "answer", primary: kind, namespaces, selector: "ask" }],
      permissions: [{ ...maps, namespaces, verbs: ["list", "patch"] }],
      policies: ["judge"],
      attachments: [{ name: "judge", point: "admission", timeoutSeconds: 30, match }],
    });
  },
};

export const reconciler = {
  /** @param {{namespace?: string, name: string, object?: string}} request */
  reconcile({ namespace, name, object }) {
    if (object === undefined) return {};
    const { question } = JSON.parse(object).data;
    const change = { tag: "merge-patch", val: JSON.stringify({ data: { answer: `js heard ${question}` } }) };
    const [answer] = submit([{ cluster: { tag: "local" }, kind, namespace, name, change, fields: [] }]);
    if (answer.tag === "err") throw { message: JSON.stringify(answer.val), terminal: false };
    console.log(`js answered ${question}`);
    return {};
  },
};

export const reviewer = {
  /** @param {{object: string}} request */
  review({ object }) {
    return JSON.parse(object).data?.question === "forbidden" ? { tag: "deny", val: "js says no" } : { tag: "allow" };
  },
};
