import json
import unittest
from unittest.mock import Mock, patch

import wasmfleet as wf
from wasmfleet import finalizers
from wasmfleet._calls import Body, Deletion, Operation

PODS = wf.Api(wf.Kind("v1", "Pod"))
GONE = wf.NotFoundError("gone", code=404)


def pod(*held: str) -> wf.Object:
    return {"metadata": {"name": "a", "namespace": "n", "uid": "u", "resourceVersion": "1", "finalizers": list(held)}}


class NoHostTest(unittest.TestCase):
    def test_a_call_says_that_there_is_none(self) -> None:
        with self.assertRaisesRegex(RuntimeError, "no wasmfleet host"):
            PODS.get("a")


class CallsTest(unittest.TestCase):
    def setUp(self) -> None:
        self.host = self.enterContext(patch("wasmfleet._host.current", Mock()))
        self.host.submit.return_value = [wf.Written(object={}, changed=True)]

    def sent(self) -> Operation:
        operation: Operation = self.host.submit.call_args.args[0][0]
        return operation

    def test_a_replace_sends_all_that_was_read(self) -> None:
        text = '{"metadata":{"name":"a"},"new":[9007199254740993,1.0,null]}'
        self.host.get.return_value = text
        PODS.replace(PODS.get("a") or {})
        self.assertEqual(self.sent().change, Body("replace", text))

    def test_a_write_is_quiet_only_when_asked(self) -> None:
        PODS.replace_status(pod(), quiet=True)
        self.assertEqual(self.sent().options, '{"quiet":true}')
        PODS.create(pod())
        self.assertIsNone(self.sent().options)

    def test_a_dry_run_ignores_quiet(self) -> None:
        PODS.merge_patch("a", {}, dry_run=True, quiet=True)
        self.assertEqual(self.sent().options, '{"dryRun":true}')

    def test_some_fields_cannot_replace_the_whole(self) -> None:
        self.host.find.return_value = [json.dumps(pod())]
        with self.assertRaisesRegex(ValueError, "would erase"):
            PODS.replace_status(PODS.list(fields=["/status/phase"])[0])
        self.host.submit.assert_not_called()

    def test_a_deletion_is_of_the_object_that_was_read(self) -> None:
        PODS.delete(pod())
        self.assertEqual((self.sent().namespace, self.sent().change), ("n", Deletion("background", "u", None)))
        PODS.delete(pod(), if_unchanged=True, propagation="orphan")
        self.assertEqual(self.sent().change, Deletion("orphan", "u", "1"))

    def test_not_found_is_an_error_except_for_a_deletion(self) -> None:
        self.host.submit.return_value = [GONE, GONE]
        answers = wf.submit([PODS.prepare.delete(pod()), PODS.prepare.merge_patch("a", {})])
        self.assertEqual(answers, [wf.Written(object={}, changed=False), GONE])

    def test_a_finalizer_is_added_once_on_the_version_that_was_read(self) -> None:
        stored = {"resourceVersion": "2", "finalizers": ["theirs", "ours"]}
        self.host.submit.return_value = [wf.Written(object={"metadata": stored}, changed=True)]
        obj = pod("theirs")
        finalizers.add(PODS, obj, "ours")
        finalizers.add(PODS, obj, "ours")
        self.host.submit.assert_called_once()
        expected = Body("merge", '{"metadata":{"resourceVersion":"1","finalizers":["theirs","ours"]}}')
        self.assertEqual((self.sent().namespace, self.sent().change), ("n", expected))
        self.assertEqual(obj["metadata"], pod()["metadata"] | stored)

    def test_removing_a_finalizer_ignores_not_found_but_not_a_conflict(self) -> None:
        self.host.submit.side_effect = [[GONE], [wf.ConflictError("changed", code=409)]]
        finalizers.remove(PODS, pod("ours"), "ours")
        with self.assertRaises(wf.ConflictError):
            finalizers.remove(PODS, pod("ours"), "ours")

    def test_labels_are_sent_in_their_declared_order(self) -> None:
        gauge = wf.Gauge("g", "Help.", labels=["a", "value"])
        gauge.set(3, value="2", a="1")
        self.host.measure.assert_called_once_with("g", ["1", "2"], 3.0)
        with self.assertRaisesRegex(TypeError, "has the labels"):
            gauge.set(3, a="1")
