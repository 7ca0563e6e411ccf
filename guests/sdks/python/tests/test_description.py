import unittest
from dataclasses import dataclass
from datetime import timedelta

import wasmfleet as wf
from wasmfleet import _module


@dataclass
class Config:
    name: str


class DescriptionTest(unittest.TestCase):
    def test_it_has_the_schemas_keys_and_no_defaults(self) -> None:
        kind = wf.Kind("v1", "Pod")
        module = wf.Module(
            controllers=[wf.Controller("c", kind, lambda _: None, wake_on=[], max_backoff=timedelta(seconds=2))],
            policies=[wf.Policy("p", lambda _: wf.Allow(), attachments=[wf.Attachment("write", order=0)])],
            permissions=[wf.Permission(non_resource_urls=["/version"], verbs=["get"])],
            connections=[wf.Connection("far", keys=["k"], servers=["*"], allow_insecure=True)],
            crds=["kind: CustomResourceDefinition"],
            points=[wf.Point("a/b", {}, context_schema={"type": "object"})],
            metrics=[wf.Histogram("h", "Help.", buckets=[1])],
            overview=[kind],
        )
        pod = {"apiVersion": "v1", "kind": "Pod"}
        expected = {
            "controllers": [{"name": "c", "primary": pod, "wakeOn": [], "maxBackoff": "2000ms"}],
            "policies": ["p"],
            "attachments": [{"name": "p", "point": "write", "order": 0}],
            "permissions": [{"nonResourceURLs": ["/version"], "verbs": ["get"]}],
            "connections": [{"name": "far", "keys": ["k"], "servers": ["*"], "allowInsecure": True}],
            "crds": ["kind: CustomResourceDefinition"],
            "points": [{"name": "a/b", "schema": {}, "contextSchema": {"type": "object"}}],
            "metrics": [{"type": "histogram", "name": "h", "help": "Help.", "buckets": [1]}],
            "overview": [pod],
        }
        self.assertEqual(_module.describe(module), expected)

    def test_the_exported_function_gets_its_config(self) -> None:
        @wf.export
        def module(config: Config) -> wf.Module:
            return wf.Module(crds=[config.name])

        assert _module.exported
        self.assertEqual(_module.exported('{"name": "a"}'), module(Config("a")))

    def test_one_with_no_parameter_refuses_any_setting(self) -> None:
        wf.export(lambda: wf.Module())
        assert _module.exported
        self.assertEqual(_module.exported("{}"), wf.Module())
        with self.assertRaisesRegex(wf.Error, "a: unknown key"):
            _module.exported('{"a": 1}')

    def test_a_config_needs_an_annotation(self) -> None:
        with self.assertRaisesRegex(TypeError, "annotated"):
            wf.export(lambda config: wf.Module())
