"""Places where a controller lets policies have a say."""

import json
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

from ._calls import Attached
from ._host import host
from ._values import Json, Object, dump

__all__ = ["Attached", "Point", "attached", "consult"]


@dataclass(frozen=True)
class Point:
    """A point that the module opens, with the JSON Schema of its object.

    `identity` has the JSON pointers, into the object or each of its items, that a change may not alter.
    `match_on` points below /object or /context, to the metadata that attachments are matched against in place of the
    reconciled object's.
    """

    name: str
    schema: Object | bool
    _: KW_ONLY
    context_schema: Object | None = None
    identity: Sequence[str] = ()
    match_on: str | None = None


def attached(point: str) -> list[Attached]:
    """The policies that `consult` would ask in this reconcile, whether they run or not."""
    return host().attached(point)


def consult(point: str, obj: Json, context: Object | None = None) -> Json:
    """What the policies at `point` make of `obj`. After an error, such as `RefusedError`, leave things as they are."""
    return json.loads(host().consult(point, dump(obj), dump(context or {})))
