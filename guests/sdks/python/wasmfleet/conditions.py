"""Standard conditions in `status.conditions`, whose `lastTransitionTime` moves only with their status."""

from datetime import UTC, datetime

from ._values import Object

__all__ = ["find", "set", "status"]

# The most bytes that the API server takes.
_MAX_MESSAGE_BYTES = 32768
_WORDS = {True: "True", False: "False", None: "Unknown"}


def find(obj: Object, name: str) -> Object | None:
    """The condition of that type."""
    return next((each for each in (obj.get("status") or {}).get("conditions") or [] if each.get("type") == name), None)


def status(obj: Object, name: str) -> bool | None:
    """Whether the condition holds. None if it is unknown or absent."""
    return {"True": True, "False": False}.get((find(obj, name) or {}).get("status", ""))


def set(
    obj: Object, name: str, holds: bool | None, reason: str, message: str = "", *, now: datetime | None = None
) -> bool:
    """Adds or updates a condition in `obj`, and returns whether it is new or its status changed. None is `Unknown`."""
    if holds not in _WORDS:
        raise TypeError(f"a condition is True, False or None, not {holds!r}")
    condition = find(obj, name)
    if condition is None:
        condition = {}
        obj["status"] = obj.get("status") or {}
        obj["status"]["conditions"] = [*(obj["status"].get("conditions") or []), condition]

    moved = condition.get("status") != _WORDS[holds]
    if moved or not condition.get("lastTransitionTime"):
        condition["lastTransitionTime"] = f"{(now or datetime.now(UTC)).astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"
    message = message.encode(errors="replace")[:_MAX_MESSAGE_BYTES].decode(errors="ignore")
    condition.update(type=name, status=_WORDS[holds], reason=reason, message=message)
    condition.pop("observedGeneration", None)
    if generation := obj.get("metadata", {}).get("generation"):
        condition["observedGeneration"] = generation
    return moved
