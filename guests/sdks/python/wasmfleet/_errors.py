"""Why a call or a reconcile failed."""

from datetime import timedelta

from ._values import Json


class Error(Exception):
    """Fails a reconcile or a review with this message. Any other exception does too, and is also logged as a crash.

    The key is retried with backoff: within `retry_within` if that is given, and with `terminal` only when something
    that the reconcile read changes. Both can be set on an error that is raised again.
    """

    def __init__(self, message: str, *, terminal: bool = False, retry_within: timedelta | None = None) -> None:
        if not isinstance(retry_within, timedelta | None):
            raise TypeError(f"retry_within must be a timedelta, not {retry_within!r}")
        super().__init__(message)
        self.terminal = terminal
        self.retry_within = retry_within


class HostError(Error):
    """A call to the host failed. That never means "there are no objects", so never delete anything because of one."""


class ApiError(HostError):
    """The API server refused, with this `Status`."""

    def __init__(self, message: str, *, code: int, reason: str = "", details: Json = None) -> None:
        super().__init__(message)
        self.code = code
        self.reason = reason
        self.details = details


class NotFoundError(ApiError):
    """A write was aimed at an object that does not exist."""


class ConflictError(ApiError):
    """The object changed since it was read, or exists already. The next reconcile will see that."""


class DeniedError(HostError):
    """The call is not wholly inside the Module's grant."""


class RefusedError(HostError):
    """A policy said no."""


class PolicyFailedError(HostError):
    """An attached policy is not running, or gave no verdict."""


class UnknownKindError(HostError):
    """The cluster does not serve the kind. The key is enqueued when it does."""


class NotSyncedError(HostError):
    """The cache for the kind is not filled. The key is enqueued when it is."""


class BadConnectionError(HostError):
    """The cluster's kubeconfig, Secret or endpoint does not describe a usable connection."""


class UnreachableError(HostError):
    """There was no answer. A write may have happened all the same."""


class InvalidError(HostError):
    """An argument is malformed or past a limit. The same call will fail again."""
