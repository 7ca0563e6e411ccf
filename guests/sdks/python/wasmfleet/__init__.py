"""Write wasmfleet guests in Python.

A guest is a `guest.py` with a function from its config to a `Module`, marked with `@export`. Each `Controller` names a
primary kind and nothing else: whatever a reconcile reads through an `Api` triggers another when it changes. A `Policy`
answers `Allow`, `Deny` or `Change`. Objects are plain dicts.

Calls to the host only work inside it. Keep each decision in a pure function, and test that natively.
"""

from . import conditions, finalizers, http, owners, points
from ._api import Api
from ._calls import ApiResource, Discovery, Response, SecretKey, Written
from ._cluster import Cluster
from ._controller import Controller, Deleted, Next, Request
from ._errors import (
    ApiError,
    BadConnectionError,
    ConflictError,
    DeniedError,
    Error,
    HostError,
    InvalidError,
    NotFoundError,
    NotSyncedError,
    PolicyFailedError,
    RefusedError,
    UnknownKindError,
    UnreachableError,
)
from ._grants import Connection, Permission
from ._metrics import Counter, Gauge, Histogram
from ._module import Module, export
from ._policy import Allow, Attachment, Change, Deny, Policy, Review, Verdict
from ._values import Kind, Object
from ._write import Write, submit
from .points import Point

__all__ = [
    "Allow",
    "Api",
    "ApiError",
    "ApiResource",
    "Attachment",
    "BadConnectionError",
    "Change",
    "Cluster",
    "ConflictError",
    "Connection",
    "Controller",
    "Counter",
    "Deleted",
    "DeniedError",
    "Deny",
    "Discovery",
    "Error",
    "Gauge",
    "Histogram",
    "HostError",
    "InvalidError",
    "Kind",
    "Module",
    "Next",
    "NotFoundError",
    "NotSyncedError",
    "Object",
    "Permission",
    "Point",
    "Policy",
    "PolicyFailedError",
    "RefusedError",
    "Request",
    "Response",
    "Review",
    "SecretKey",
    "UnknownKindError",
    "UnreachableError",
    "Verdict",
    "Write",
    "Written",
    "conditions",
    "export",
    "finalizers",
    "http",
    "owners",
    "points",
    "submit",
]
