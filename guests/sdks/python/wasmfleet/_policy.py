"""Policies, and their verdicts."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Literal, TypeAlias

from ._values import Json, Object


@dataclass(frozen=True)
class Review:
    """What a policy is asked. The point says what `object` and `context` are: see the WIT's schemas.json."""

    object: Json
    _: KW_ONLY
    context: Json = field(default_factory=dict)
    point: str = "admission"


@dataclass(frozen=True)
class Allow:
    """The object goes on unchanged."""


@dataclass(frozen=True)
class Deny:
    """The object goes no further, and the user is shown this reason."""

    reason: str


@dataclass(frozen=True)
class Change:
    """This goes on in the object's place. Edit the review's own object, so that nothing is lost."""

    object: Json


Verdict: TypeAlias = Allow | Deny | Change


@dataclass(frozen=True)
class Attachment:
    """Where a policy wants to be asked. The keywords are those of an entry in a Module's `spec.policies`."""

    point: str
    _: KW_ONLY
    order: int | None = None
    failure_policy: Literal["Fail", "Ignore"] | None = None
    monitor: bool = False
    timeout_seconds: int | None = None
    match: Object | None = None
    webhook: Object | None = None


@dataclass(frozen=True)
class Policy:
    """A named function that reviews objects. It can read within its Module's grant, and can never write.

    An exception is no verdict, which stops the object unless the Module ignores failures.
    """

    name: str
    review: Callable[[Review], Verdict]
    _: KW_ONLY
    attachments: Sequence[Attachment] = ()
