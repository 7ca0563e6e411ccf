"""Values that cross the boundary, and their JSON."""

import json
from dataclasses import dataclass, fields, is_dataclass
from datetime import timedelta
from typing import Any, TypeAlias

Json: TypeAlias = Any
"""Whatever `json` loads and dumps."""

Object: TypeAlias = dict[str, Any]
"""A Kubernetes object, as its JSON."""


@dataclass(frozen=True)
class Kind:
    """A Kubernetes type, such as `Kind("apps/v1", "Deployment")`."""

    api_version: str
    kind: str


class Partial(dict[str, Any]):
    """Some fields of an object. It has a type of its own so that it cannot replace the whole."""


def load_object(text: str, *, partial: bool) -> Object:
    loaded: Object = json.loads(text)
    return Partial(loaded) if partial else loaded


def dump(value: object) -> str:
    return json.dumps(value, separators=(",", ":"), allow_nan=False)


def dump_options(**options: object) -> str | None:
    given = {name: value for name, value in options.items() if value}
    return dump(given) if given else None


def millis(duration: timedelta) -> int:
    """Rounds up, so that a timer never fires before the time that it waits for."""
    if not isinstance(duration, timedelta):
        raise TypeError(f"expected a timedelta, got {duration!r}")
    return max(0, -(-duration // timedelta(milliseconds=1)))


def camel_case(name: str) -> str:
    first, *others = name.split("_")
    return first + "".join(word.capitalize() for word in others)


def declared(value: object) -> Json:
    """A declaration as schemas.json has it. A field with its default, or with no key, is left to the host."""
    if isinstance(value, timedelta):
        return f"{millis(value)}ms"
    if not is_dataclass(value):
        return value
    return {
        key: declared(getattr(value, field.name))
        for field in fields(value)
        if (key := field.metadata.get("key", camel_case(field.name))) and getattr(value, field.name) != field.default
    }
