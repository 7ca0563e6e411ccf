import unittest
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, Literal

from wasmfleet import Error
from wasmfleet._config import reader


class Colour(Enum):
    RED = "red"


@dataclass
class Rule:
    name: str
    others: list["Rule"] = field(default_factory=list)

    def __post_init__(self) -> None:
        if not self.name:
            raise ValueError("a rule needs a name")


@dataclass
class Config:
    max_count: int = 1
    ratio: float = 0.5
    url: str | None = field(default=None, metadata={"key": "baseURL"})
    rules: list[Rule] = field(default_factory=list)
    limits: dict[str, int] = field(default_factory=dict)
    mode: Literal["a", 1] = "a"
    colour: Colour = Colour.RED
    extra: Any = None


class ConfigTest(unittest.TestCase):
    def test_what_is_absent_has_its_default(self) -> None:
        self.assertEqual(reader(Config)({}, ""), Config())

    def test_values_are_read_by_their_types(self) -> None:
        given = {
            "maxCount": 2**60 + 1,
            "ratio": 2,
            "baseURL": None,
            "rules": [{"name": "a", "others": [{"name": "b"}]}],
            "limits": {"pods": 3},
            "mode": 1,
            "colour": "red",
            "extra": [None],
        }
        expected = Config(2**60 + 1, 2.0, None, [Rule("a", [Rule("b")])], {"pods": 3}, 1, Colour.RED, [None])
        self.assertEqual(reader(Config)(given, ""), expected)

    def test_a_refusal_names_the_key(self) -> None:
        cases: list[tuple[object, str]] = [
            ({"rules": [{"name": "a", "nmae": 1}]}, "rules[0].nmae: unknown key; expected name, others"),
            ({"rules": [{}]}, "rules[0].name: is required"),
            ({"rules": [{"name": ""}]}, "rules[0]: a rule needs a name"),
            ({"rules": "a"}, 'rules: expected a list, got "a"'),
            ({"maxCount": True}, "maxCount: expected an integer, got true"),
            ({"maxCount": None}, "maxCount: expected an integer, got null"),
            ({"baseURL": 1}, "baseURL: expected a string, got 1"),
            ({"limits": {"pods": 1.5}}, "limits.pods: expected an integer, got 1.5"),
            ({"mode": True}, 'mode: expected one of "a", 1, got true'),
            ([], "expected an object, got []"),
        ]
        for given, message in cases:
            with self.subTest(message):
                with self.assertRaises(Error) as caught:
                    reader(Config)(given, "")
                self.assertEqual(str(caught.exception), message)

    def test_a_type_that_json_lacks_fails_before_any_config_is_read(self) -> None:
        with self.assertRaisesRegex(TypeError, "cannot hold"):
            reader(list[bytes])
