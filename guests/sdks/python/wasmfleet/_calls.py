"""What calls to the host take and return, as plain data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

from ._values import Kind, Object

Mode: TypeAlias = Literal["tracked", "cached", "live"]
Propagation: TypeAlias = Literal["background", "foreground", "orphan"]


@dataclass(frozen=True)
class SecretKey:
    """One key of a Secret in the host's own cluster."""

    namespace: str
    name: str
    key: str


@dataclass(frozen=True)
class Endpoint:
    url: str
    token: SecretKey
    ca: SecretKey | None
    options: str | None


Address: TypeAlias = str | SecretKey | Endpoint | None
"""How a call names its cluster. None is the host's own."""


@dataclass(frozen=True, kw_only=True)
class ApiResource:
    """How a cluster serves a kind. `preferred` marks the best of its versions."""

    kind: Kind
    plural: str
    namespaced: bool
    preferred: bool
    verbs: Sequence[str]


@dataclass(frozen=True, kw_only=True)
class Discovery:
    """What a cluster serves. The kinds of `failed_groups` are unknown, not absent."""

    resources: Sequence[ApiResource]
    failed_groups: Sequence[str]


@dataclass(frozen=True, kw_only=True)
class Response:
    """Any HTTP answer to a probe."""

    status: int
    body: str


@dataclass(frozen=True)
class Target:
    cluster: Address
    kind: Kind
    namespace: str | None
    field_manager: str | None


@dataclass(frozen=True)
class Body:
    verb: Literal["create", "replace", "apply", "merge", "strategic", "json"]
    text: str
    force: bool = False


@dataclass(frozen=True)
class Deletion:
    propagation: Propagation
    uid: str | None
    resource_version: str | None


@dataclass(frozen=True)
class Operation:
    target: Target
    namespace: str | None
    name: str | None
    change: Body | Deletion
    subresource: str | None
    fields: Sequence[str]
    options: str | None


@dataclass(frozen=True, kw_only=True)
class Written:
    """The object as stored, or `{}` if it is gone. `changed` is false when the host knows that nothing changed."""

    object: Object
    changed: bool


@dataclass(frozen=True)
class Query:
    target: Target
    mode: Mode
    fields: Sequence[str]
    wake_on: Sequence[str] | None
    options: str | None


@dataclass(frozen=True, kw_only=True)
class Attached:
    """A policy at a point. It is not `binding` if it only monitors, or its failures are ignored."""

    module: str
    name: str
    binding: bool


@dataclass(frozen=True)
class HttpRequest:
    method: str
    url: str
    headers: Mapping[str, str]
    body: bytes
    timeout_ms: int | None


HttpAnswer: TypeAlias = tuple[int, Sequence[tuple[str, str]], bytes]
"""The status, the headers and the body."""
