import unittest

from guest import copy, is_ours
from wasmfleet import Object


def source(uid: str) -> Object:
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a", "uid": uid}, "data": {"sky": "blue"}}


class CopyTest(unittest.TestCase):
    def test_a_copy_has_the_data_and_belongs_to_its_source_alone(self) -> None:
        made = copy(source("1"), {"name": "a-copy"})
        self.assertEqual(made["data"], {"sky": "blue"})
        self.assertTrue(is_ours(made, source("1")))
        self.assertFalse(is_ours(made, source("2")))
