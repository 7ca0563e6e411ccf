"""The points that the fleet's modules open. Annotate a review's object and context with these types."""

from datetime import UTC, datetime
from typing import Literal, NotRequired, TypeAlias, TypedDict

from ._policy import Change
from ._values import Json, Object

CLUSTERS = "fleet/clusters"
"""A placement's members: a list of `Member`, which can only be narrowed. The context is a `Placing`."""
MANIFESTS = "fleet/manifests"
"""What a placement sends to one member: a list of manifests, to edit or leave out. The context is a `Placing`."""
SCORES = "fleet/scores"
"""The members that PickN chooses among: a list of `Candidate`, whose scores can change. The context is a `Placing`."""
HEALTH = "fleet/health"
"""On a member, each applied object but Secrets: a `LiveObject`. The context is an `Applying`."""
GATE = "fleet/gate"
"""Before a rollout changes a member. The object is a `Gate`, and the context a `Gating`."""

HealthState: TypeAlias = Literal["Available", "NotYet", "Failed", "Unknown"]
"""A rollout goes on, waits or fails. With no rule for the kind, it waits for `unavailablePeriodSeconds`."""


class Member(TypedDict):
    """A MemberCluster's name and labels."""

    name: str
    labels: dict[str, str]


class Placing(TypedDict):
    """The placement that is being delivered. At `MANIFESTS`, `cluster` is the member that they are for."""

    placement: Object
    currentTargets: list[str]
    cluster: NotRequired[Member]


class Candidate(Member):
    """A member that could be picked. A higher score is better."""

    properties: dict[str, str]
    score: int


class Health(TypedDict):
    """How an object is doing."""

    state: HealthState
    reason: str


class LiveObject(TypedDict):
    """An object as the member has it, with what the built-in rules and the earlier policies make of it."""

    apiVersion: str
    kind: str
    metadata: Object
    spec: NotRequired[Json]
    status: NotRequired[Json]
    health: Health


class Applying(TypedDict):
    """Where an object is applied."""

    cluster: str


class Done(TypedDict):
    """A member that has the change, and since when that is available there. Times are in RFC 3339."""

    name: str
    since: str


class Hold(TypedDict):
    """Why a member waits, and when to ask again."""

    until: str
    reason: str


class Gate(TypedDict):
    """A member that is about to change. It does, unless there are holds or failures."""

    cluster: Member
    oldSnapshot: str | None
    newSnapshot: str
    done: list[Done]
    holds: list[Hold]
    failures: list[str]


class Gating(TypedDict):
    """The rollout that asks. `run` is None for a rolling update, and `now` is the hub's time."""

    placement: Object
    run: str | None
    now: str


def with_health(obj: LiveObject, state: HealthState, reason: str) -> Change:
    """The verdict that gives the object this state."""
    return Change({**obj, "health": {"state": state, "reason": reason}})


def hold(gate: Gate, until: datetime, reason: str) -> Change:
    """The verdict that keeps the member waiting. The policies are asked again at that time, if not before."""
    if until.tzinfo is None:
        raise ValueError("until needs a time zone")
    time = until.astimezone(UTC).isoformat().replace("+00:00", "Z")
    return Change({**gate, "holds": [*gate.get("holds", []), {"until": time, "reason": reason}]})


def fail(gate: Gate, reason: str) -> Change:
    """The verdict that fails the whole rollout."""
    return Change({**gate, "failures": [*gate.get("failures", []), reason]})
