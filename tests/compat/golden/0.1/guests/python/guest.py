"""Answers each ConfigMap's question, and denies the forbidden one. It uses the generated bindings, and no SDK."""

import json

from componentize_py_types import Err
from wit_world import exports
from wit_world.exports import reconciler, reviewer
from wit_world.imports import types, write


class Module(exports.Module):
    def describe(self, config: str) -> str:
        within = {"namespaces": [json.loads(config)["namespace"]]}
        maps = {"apiGroups": [""], "resources": ["configmaps"]}
        primary = {"apiVersion": "v1", "kind": "ConfigMap"}
        match = {**within, "rules": [{**maps, "verbs": ["create"]}]}
        return json.dumps(
            {
                "controllers": [{"name": "answer", "primary": primary, "selector": "ask", **within}],
                "permissions": [{**maps, **within, "verbs": ["list", "patch"]}],
                "policies": ["judge"],
                "attachments": [{"name": "judge", "point": "admission", "timeoutSeconds": 30, "match": match}],
            }
        )


class Reconciler(exports.Reconciler):
    def reconcile(self, request: reconciler.Request) -> reconciler.Success:
        if request.object is not None:
            question = json.loads(request.object)["data"]["question"]
            operation = write.Operation(
                cluster=types.Cluster_Local(),
                kind=types.Kind("v1", "ConfigMap"),
                namespace=request.namespace,
                name=request.name,
                subresource=None,
                field_manager=None,
                change=write.Change_MergePatch(json.dumps({"data": {"answer": f"python heard {question}"}})),
                fields=[],
                options=None,
            )
            if isinstance(answer := write.submit([operation])[0], Err):
                raise Err(reconciler.Failure(str(answer.value), False, None, None))
            print("python answered", question, flush=True)
        return reconciler.Success(None, None, None)


class Reviewer(exports.Reviewer):
    def review(self, request: reviewer.Request) -> reviewer.Verdict:
        if json.loads(request.object).get("data", {}).get("question") == "forbidden":
            return reviewer.Verdict_Deny("python says no")
        return reviewer.Verdict_Allow()
