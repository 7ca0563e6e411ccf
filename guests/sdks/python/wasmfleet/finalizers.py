"""Finalizers, which hold an object back until a controller has cleaned up.

Each write carries the `resourceVersion`, so it can neither lose nor double another controller's finalizer. Let a
conflict fail the reconcile: the next one starts from the new state.
"""

from contextlib import suppress

from ._api import Api
from ._errors import NotFoundError
from ._values import Object

__all__ = ["add", "has", "remove"]


def has(obj: Object, name: str) -> bool:
    """Whether the object holds this finalizer."""
    return name in _of(obj)


def add(api: Api, obj: Object, name: str) -> None:
    """Adds a finalizer unless the object has it, and updates `obj` so that later writes build on this one."""
    if not has(obj, name):
        _store(api, obj, [*_of(obj), name])


def remove(api: Api, obj: Object, name: str) -> None:
    """Removes a finalizer if the object has it, and updates `obj`. That the object has gone is no error."""
    if has(obj, name):
        with suppress(NotFoundError):
            _store(api, obj, [other for other in _of(obj) if other != name])


def _of(obj: Object) -> list[str]:
    return obj["metadata"].get("finalizers") or []


def _store(api: Api, obj: Object, names: list[str]) -> None:
    metadata = obj["metadata"]
    patch = {"metadata": {"resourceVersion": metadata["resourceVersion"], "finalizers": names}}
    written = api._at(obj).merge_patch(metadata["name"], patch, fields=["/metadata/finalizers"])
    stored = written.object.get("metadata", {})
    metadata.pop("finalizers", None)
    metadata.update({key: stored[key] for key in ("finalizers", "resourceVersion") if key in stored})
