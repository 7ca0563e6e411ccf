"""Controllers, and their reconciles."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from datetime import timedelta

from ._values import Json, Kind, Object


@dataclass(frozen=True)
class Request:
    """A reconcile for an object that exists, even a terminating one. `memo` is what the key's last success left."""

    object: Object
    _: KW_ONLY
    memo: Json = None

    @property
    def name(self) -> str:
        name: str = self.object["metadata"]["name"]
        return name

    @property
    def namespace(self) -> str | None:
        """None for a cluster-scoped kind."""
        return self.object["metadata"].get("namespace") or None

    @property
    def terminating(self) -> bool:
        """Whether the object has been deleted, and finalizers still hold it."""
        return bool(self.object["metadata"].get("deletionTimestamp"))


@dataclass(frozen=True, kw_only=True)
class Deleted:
    """A reconcile for a deleted object. There is none if it went while no host ran, so clean up with a finalizer."""

    name: str
    namespace: str | None = None
    memo: Json = None


@dataclass(frozen=True, kw_only=True)
class Next:
    """Asks for another reconcile `after` this long, or leaves a `memo` of JSON for it. A restart or swap drops it."""

    after: timedelta | None = None
    memo: Json = None


@dataclass(frozen=True)
class Controller:
    """A primary kind, and the function that reconciles one object of it.

    An exception has the key retried with backoff. A reconcile can be stopped after any call, so each must be safe to
    start over. The keywords are those of `controller` in the WIT's schemas.json.
    """

    name: str
    primary: Kind
    reconcile: Callable[[Request], Next | None] = field(metadata={"key": None})
    _: KW_ONLY
    on_deleted: Callable[[Deleted], Next | None] | None = field(default=None, metadata={"key": None})
    cluster: str | None = None
    namespaces: Sequence[str] = ()
    selector: str = ""
    wake_on: Sequence[str] | None = None
    finalizers: Sequence[str] = ()
    max_backoff: timedelta | None = None
    event_source: str | None = None
    metrics_alias: dict[str, str] | None = None
