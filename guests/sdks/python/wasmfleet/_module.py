"""All that a guest is, and how it is handed to the host."""

import inspect
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar, get_type_hints

from ._config import reader
from ._controller import Controller
from ._grants import Connection, Permission
from ._metrics import Counter, Gauge, Histogram
from ._policy import Policy
from ._values import Kind, Object, declared
from .http import Rule
from .points import Point


@dataclass(frozen=True, kw_only=True)
class Module:
    """A guest's controllers and policies, and what they need.

    `crds` are objects or YAML text. `wasmfleet status` shows the objects of the kinds in `overview`.
    """

    controllers: Sequence[Controller] = ()
    policies: Sequence[Policy] = ()
    permissions: Sequence[Permission] = ()
    connections: Sequence[Connection] = ()
    http: Sequence[Rule] = ()
    crds: Sequence[Object | str] = ()
    points: Sequence[Point] = ()
    metrics: Sequence[Counter | Gauge | Histogram] = ()
    overview: Sequence[Kind] = ()


def describe(module: Module) -> Object:
    lists: tuple[str, ...] = ("controllers", "permissions", "connections", "crds", "points", "overview")
    # A host of release 0.1 refuses the key.
    lists += ("http",) if module.http else ()
    return {name: [declared(each) for each in getattr(module, name)] for name in lists} | {
        "policies": [policy.name for policy in module.policies],
        "attachments": [{"name": each.name} | declared(at) for each in module.policies for at in each.attachments],
        "metrics": [{"type": metric._type} | declared(metric) for metric in module.metrics],
    }


@dataclass
class NoConfig:
    pass


F = TypeVar("F", bound=Callable[..., Module])

exported: Callable[[str], Module] | None = None


def export(function: F) -> F:
    """Marks the function that makes the guest's `Module`, which runs before every reconcile and review.

    Its one parameter, if it has one, is annotated with the dataclass that the Module's `spec.config` is read into. The
    field `max_age` has the key `maxAge`, or the `key` in its metadata. Raise `Error` to refuse a config.
    """
    global exported
    parameters, hints = list(inspect.signature(function).parameters), get_type_hints(function)
    if len(parameters) > 1 or (parameters and parameters[0] not in hints):
        raise TypeError(f"{function.__name__} must take nothing, or one parameter annotated with its config's type")
    read = reader(hints[parameters[0]] if parameters else NoConfig)

    def build(text: str) -> Module:
        config = read(json.loads(text), "")
        module = function(config) if parameters else function()
        if not isinstance(module, Module):
            raise TypeError(f"{function.__name__} returned {module!r:.60}, not a Module")
        return module

    exported = build
    return function
