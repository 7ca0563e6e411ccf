"""What a module asks for. Only its Module grants anything."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field


@dataclass(frozen=True, kw_only=True)
class Permission:
    """An entry of a Module's `spec.permissions`. A controller needs `list` on its primary kind."""

    api_groups: Sequence[str] = ()
    resources: Sequence[str] = ()
    verbs: Sequence[str] = ()
    namespaces: Sequence[str] = ()
    resource_names: Sequence[str] = ()
    non_resource_urls: Sequence[str] = field(default=(), metadata={"key": "nonResourceURLs"})
    points: Sequence[str] = ()
    cluster: str | None = None
    connection: str | None = None


@dataclass(frozen=True)
class Connection:
    """An entry of `spec.connections`: from these keys of Secrets, to servers such as `https://*.example.com:6443`."""

    name: str
    _: KW_ONLY
    keys: Sequence[str]
    servers: Sequence[str]
    namespaces: Sequence[str] = ()
    secret_names: Sequence[str] = ()
    allow_insecure: bool = False
