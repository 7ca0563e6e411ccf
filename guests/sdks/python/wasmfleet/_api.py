"""One kind on one cluster."""

from collections.abc import Sequence

from ._calls import Mode, Query, Target, Written
from ._cluster import LOCAL, Cluster
from ._errors import HostError
from ._host import host
from ._values import Kind, Object, dump, dump_options, load_object
from ._write import Preparer, Write, Writer, submit


class Api(Writer[Written]):
    """Reads and writes one kind. With no namespace, it is cluster-scoped or spans all of them.

    A read's `mode` is `tracked` (from the cache, and the key runs again when the answer would change), `cached` (with
    untracked) or `live` (from the API server, to confirm the cause of a deletion). `fields` are the JSON pointers to
    return, in which `*` stands for every item. `wake_on` are those whose change enqueues the key, if not `fields`.
    """

    def __init__(
        self, kind: Kind, namespace: str | None = None, *, cluster: Cluster = LOCAL, field_manager: str | None = None
    ) -> None:
        super().__init__(Target(cluster._address, kind, namespace or None, field_manager))

    def get(
        self,
        name: str,
        *,
        mode: Mode = "tracked",
        fields: Sequence[str] = (),
        wake_on: Sequence[str] | None = None,
        subresource: str | None = None,
    ) -> Object | None:
        """One object, if it exists. A `subresource` needs a live read."""
        found = host().get(Query(self._target, mode, fields, wake_on, dump_options(subresource=subresource)), name)
        return None if found is None else load_object(found, partial=bool(fields))

    def list(
        self,
        selector: str = "",
        *,
        mode: Mode = "tracked",
        fields: Sequence[str] = (),
        wake_on: Sequence[str] | None = None,
        field_selector: str | None = None,
    ) -> list[Object]:
        """The objects that match, as in `kubectl -l`, by namespace and name. A `field_selector` needs a live read."""
        query = Query(self._target, mode, fields, wake_on, dump_options(fieldSelector=field_selector))
        return [load_object(found, partial=bool(fields)) for found in host().find(query, selector)]

    @property
    def prepare(self) -> Writer[Write]:
        """The same writes, left unsent for `submit`."""
        return Preparer(self._target)

    def event(self, obj: Object, reason: str, message: str, *, warning: bool = False) -> None:
        """Posts an Event about `obj`. Do so after the write that it tells of, or a conflict will have it repeated."""
        kind, metadata = self._target.kind, obj["metadata"]
        reference = {
            "apiVersion": kind.api_version,
            "kind": kind.kind,
            "name": metadata["name"],
            "namespace": metadata.get("namespace") or self._target.namespace,
            "uid": metadata.get("uid"),
        }
        host().event(self._target.cluster, dump(reference), warning, reason, message)

    def _at(self, obj: Object) -> "Api":
        target = self._target
        namespace = obj["metadata"].get("namespace") or target.namespace
        return Api(target.kind, namespace, cluster=Cluster(target.cluster), field_manager=target.field_manager)

    def _finish(self, write: Write) -> Written:
        [answer] = submit([write])
        if isinstance(answer, HostError):
            raise answer
        return answer
