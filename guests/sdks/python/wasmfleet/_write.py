"""Changing objects, one at a time or in batches."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Generic, TypedDict, TypeVar, Unpack

from ._calls import Body, Deletion, Operation, Propagation, Target, Written
from ._errors import HostError, NotFoundError
from ._host import host
from ._values import Object, Partial, dump, dump_options

R = TypeVar("R")


class Options(TypedDict, total=False):
    subresource: str
    dry_run: bool
    quiet: bool
    strict: bool
    fields: Sequence[str]


@dataclass(frozen=True)
class Write:
    """A write from `Api.prepare`, for `submit`."""

    _operation: Operation


def submit(writes: Iterable[Write]) -> list[Written | HostError]:
    """Sends writes concurrently, and answers in their order. An error is returned, and does not stop the others."""
    operations = [write._operation for write in writes]
    answers = host().submit(operations) if operations else []
    return [
        Written(object={}, changed=False)
        if isinstance(operation.change, Deletion) and isinstance(answer, NotFoundError)
        else answer
        for operation, answer in zip(operations, answers, strict=True)
    ]


class Writer(ABC, Generic[R]):
    """Every write also takes `subresource`, `dry_run`, and the `fields` of the stored object to return.

    A create or a replace with `quiet` does not enqueue the key. Any later change of the object still does.
    A dry run triggers no reconcile, so `quiet` is ignored there.
    With `strict`, a field that the kind does not have fails the write. Otherwise the server drops it.
    """

    def __init__(self, target: Target) -> None:
        self._target = target

    @abstractmethod
    def _finish(self, write: Write) -> R: ...

    def create(self, obj: Object, **options: Unpack[Options]) -> R:
        """Creates the object. One that exists already is a conflict."""
        return self._write(obj.get("metadata") or {}, Body("create", dump(obj)), **options)

    def replace(self, obj: Object, **options: Unpack[Options]) -> R:
        """Replaces the object, unless it has changed since it was read. One that equals the cached one is not sent."""
        if isinstance(obj, Partial):
            raise ValueError("this object was read with `fields`, so a replace would erase the others: patch it")
        return self._write(obj["metadata"], Body("replace", dump(obj)), **options)

    def replace_status(
        self,
        obj: Object,
        *,
        dry_run: bool = False,
        quiet: bool = False,
        strict: bool = False,
        fields: Sequence[str] = (),
    ) -> R:
        """As `replace`, for the status."""
        return self.replace(obj, subresource="status", dry_run=dry_run, quiet=quiet, strict=strict, fields=fields)

    def apply(self, obj: Object, *, force: bool = True, **options: Unpack[Options]) -> R:
        """Server-side apply, which with `force` takes over the fields that others manage. It is always sent."""
        return self._write(obj["metadata"], Body("apply", dump(obj), force), **options)

    def merge_patch(self, name: str, patch: Object, **options: Unpack[Options]) -> R:
        """A JSON merge patch. With `metadata.resourceVersion` in it, it fails if the object has changed."""
        return self._write({"name": name}, Body("merge", dump(patch)), **options)

    def strategic_patch(self, name: str, patch: Object, **options: Unpack[Options]) -> R:
        """A strategic merge patch, which only built-in kinds take."""
        return self._write({"name": name}, Body("strategic", dump(patch)), **options)

    def json_patch(self, name: str, patch: Sequence[Object], **options: Unpack[Options]) -> R:
        """A JSON patch."""
        return self._write({"name": name}, Body("json", dump(patch)), **options)

    def delete(
        self,
        obj: Object,
        *,
        if_unchanged: bool = False,
        propagation: Propagation = "background",
        **options: Unpack[Options],
    ) -> R:
        """Deletes the object that was read, and never a later one of its name. That it has gone already is no error."""
        metadata = obj["metadata"]
        version = metadata["resourceVersion"] if if_unchanged else None
        return self._write(metadata, Deletion(propagation, metadata.get("uid"), version), **options)

    def _write(
        self,
        metadata: Object,
        change: Body | Deletion,
        *,
        subresource: str | None = None,
        dry_run: bool = False,
        quiet: bool = False,
        strict: bool = False,
        fields: Sequence[str] = (),
    ) -> R:
        # A deletion follows its object. For the others, the host refuses one that names another namespace than ours.
        ours, its = self._target.namespace, metadata.get("namespace")
        namespace = (its or ours if isinstance(change, Deletion) else ours or its) or None
        name = metadata.get("name") or None
        options = dump_options(dryRun=dry_run, quiet=quiet and not dry_run, strict=strict)
        return self._finish(Write(Operation(self._target, namespace, name, change, subresource, fields, options)))


class Preparer(Writer[Write]):
    def _finish(self, write: Write) -> Write:
        return write
