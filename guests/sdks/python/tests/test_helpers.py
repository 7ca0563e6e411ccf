import unittest
from datetime import UTC, datetime, timedelta

from wasmfleet import Object, conditions, owners
from wasmfleet._values import millis


def at(seconds: int) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


class HelpersTest(unittest.TestCase):
    def test_a_transition_time_moves_only_with_the_status(self) -> None:
        obj: Object = {"metadata": {"generation": 2}, "status": None}
        self.assertTrue(conditions.set(obj, "Ready", False, "A", now=at(1)))
        self.assertFalse(conditions.set(obj, "Ready", False, "B", "why", now=at(2)))
        ready = {"type": "Ready", "status": "False", "reason": "B", "message": "why", "observedGeneration": 2}
        self.assertEqual(obj["status"]["conditions"], [ready | {"lastTransitionTime": "1970-01-01T00:00:01Z"}])
        self.assertIs(conditions.status(obj, "Ready"), False)

        self.assertTrue(conditions.set(obj, "Ready", None, "C", now=at(3)))
        self.assertEqual(obj["status"]["conditions"][0]["lastTransitionTime"], "1970-01-01T00:00:03Z")
        self.assertIsNone(conditions.status(obj, "Ready"))

    def test_a_long_message_is_cut_between_characters(self) -> None:
        obj: Object = {}
        conditions.set(obj, "Ready", True, "A", "€" * 20000)
        self.assertEqual(obj["status"]["conditions"][0]["message"], "€" * (32768 // 3))

    def test_only_a_controlling_owner_is_the_controller(self) -> None:
        owner = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a", "uid": "1"}}
        plain, controlling = owners.reference(owner), owners.controller(owner)
        self.assertIsNone(owners.controller_of({"metadata": {"ownerReferences": [plain]}}))
        self.assertEqual(owners.controller_of({"metadata": {"ownerReferences": [plain, controlling]}}), controlling)

    def test_a_wait_is_rounded_up_and_never_negative(self) -> None:
        self.assertEqual([millis(timedelta(microseconds=n)) for n in (-5000, 1, 2000)], [0, 1, 2])
