"""The way to the host, which is open only during a call from it."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._imports import Host

current: "Host | None" = None


def host() -> "Host":
    if current is None:
        raise RuntimeError(
            "there is no wasmfleet host to call: it is there during a reconcile or a review, not in a unit test or "
            "while guest.py is imported. Test the decision as a pure function, and the rest with `wasmfleet test`"
        )
    return current
