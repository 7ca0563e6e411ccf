"""The host's functions, in the SDK's own types. The bindings that this needs exist only in a built guest."""

import json
import logging
from collections.abc import Callable, Sequence
from typing import ParamSpec, TypeVar

from componentize_py_types import Err
from wit_world.imports import points, read, report, write
from wit_world.imports import wasmfleet_guest_types as types

from . import _errors, _wasi_http
from ._calls import (
    Address,
    ApiResource,
    Attached,
    Body,
    Deletion,
    Discovery,
    Endpoint,
    HttpAnswer,
    HttpRequest,
    Operation,
    Query,
    Response,
    SecretKey,
    Written,
)
from ._values import Kind, load_object

P = ParamSpec("P")
T = TypeVar("T")

_ERRORS: dict[type, type[_errors.HostError]] = {
    types.Error_Denied: _errors.DeniedError,
    types.Error_Refused: _errors.RefusedError,
    types.Error_PolicyFailed: _errors.PolicyFailedError,
    types.Error_UnknownKind: _errors.UnknownKindError,
    types.Error_NotSynced: _errors.NotSyncedError,
    types.Error_BadConnection: _errors.BadConnectionError,
    types.Error_Unreachable: _errors.UnreachableError,
    types.Error_Invalid: _errors.InvalidError,
}
_API_ERRORS: dict[int, type[_errors.ApiError]] = {404: _errors.NotFoundError, 409: _errors.ConflictError}
_MODES = {mode.name.lower(): mode for mode in read.Mode}
_PROPAGATIONS = {propagation.name.lower(): propagation for propagation in write.Propagation}
_LEVELS = [(logging.ERROR, report.Level.ERROR), (logging.WARNING, report.Level.WARN), (logging.INFO, report.Level.INFO)]
_CHANGES: dict[str, Callable[[str], write.Change]] = {
    "create": write.Change_Create,
    "replace": write.Change_Replace,
    "merge": write.Change_MergePatch,
    "strategic": write.Change_StrategicPatch,
    "json": write.Change_JsonPatch,
}


def text(value: str) -> str:
    """The bindings trap on anything but valid text, which would lose the place of the mistake."""
    if not isinstance(value, str):
        raise TypeError(f"expected a string, got {value!r:.60}")
    return value if value.isascii() else value.encode(errors="backslashreplace").decode()


def _optional(value: str | None) -> str | None:
    return None if value is None else text(value)


def _pointers(values: Sequence[str]) -> list[str]:
    if isinstance(values, str):
        raise TypeError(f"expected a list of JSON pointers, got {values!r}")
    return [text(value) for value in values]


def _choose(choices: dict[str, T], name: str) -> T:
    if name not in choices:
        raise ValueError(f"expected one of {', '.join(choices)}, got {name!r}")
    return choices[name]


def _error(error: types.Error) -> _errors.HostError:
    if not isinstance(error, types.Error_Api):
        return _ERRORS.get(type(error), _errors.HostError)(error.value)
    status = error.value
    cls = _API_ERRORS.get(status.code, _errors.ApiError)
    return cls(status.message, code=status.code, reason=status.reason, details=json.loads(status.details or "null"))


def _call(function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    try:
        return function(*args, **kwargs)
    except Err as failure:
        raise _error(failure.value) from None


def _kind(kind: Kind) -> types.Kind:
    return types.Kind(text(kind.api_version), text(kind.kind))


def _secret(secret: SecretKey) -> types.SecretKey:
    return types.SecretKey(text(secret.namespace), text(secret.name), text(secret.key))


def _cluster(cluster: Address) -> types.Cluster:
    match cluster:
        case None:
            return types.Cluster_Local()
        case SecretKey() as secret:
            return types.Cluster_Kubeconfig(_secret(secret))
        case Endpoint(url, token, ca, options):
            endpoint = types.Endpoint(text(url), _secret(token), _secret(ca) if ca else None, options)
            return types.Cluster_Endpoint(endpoint)
        case name:
            return types.Cluster_Named(text(name))


def _query(query: Query) -> read.Query:
    return read.Query(
        cluster=_cluster(query.target.cluster),
        kind=_kind(query.target.kind),
        namespace=_optional(query.target.namespace),
        fields=_pointers(query.fields),
        wake_on=None if query.wake_on is None else _pointers(query.wake_on),
        mode=_choose(_MODES, query.mode),
        options=query.options,
    )


def _change(change: Body | Deletion) -> write.Change:
    if isinstance(change, Deletion):
        propagation = _choose(_PROPAGATIONS, change.propagation)
        return write.Change_Delete(
            write.Deletion(propagation, _optional(change.uid), _optional(change.resource_version))
        )
    if change.verb == "apply":
        return write.Change_Apply(write.Apply(change.text, bool(change.force)))
    return _CHANGES[change.verb](change.text)


def _operation(operation: Operation) -> write.Operation:
    return write.Operation(
        cluster=_cluster(operation.target.cluster),
        kind=_kind(operation.target.kind),
        namespace=_optional(operation.namespace),
        name=_optional(operation.name),
        subresource=_optional(operation.subresource),
        field_manager=_optional(operation.target.field_manager),
        change=_change(operation.change),
        fields=_pointers(operation.fields),
        options=operation.options,
    )


def _written(written: write.Written, operation: Operation) -> Written:
    return Written(object=load_object(written.object or "{}", partial=bool(operation.fields)), changed=written.changed)


def _resource(found: read.ApiResource) -> ApiResource:
    kind = Kind(found.kind.api_version, found.kind.kind)
    return ApiResource(
        kind=kind, plural=found.plural, namespaced=found.namespaced, preferred=found.preferred, verbs=found.verbs
    )


class Host:
    def send(self, request: HttpRequest) -> HttpAnswer:
        return _wasi_http.send(request)

    def get(self, query: Query, name: str) -> str | None:
        return _call(read.get, _query(query), text(name))

    def find(self, query: Query, selector: str) -> list[str]:
        return _call(read.list, _query(query), text(selector))

    def discover(self, cluster: Address) -> Discovery:
        found = _call(read.discover, _cluster(cluster))
        return Discovery(resources=[_resource(each) for each in found.resources], failed_groups=found.failed_groups)

    def resolve(self, cluster: Address, kind: Kind) -> ApiResource:
        return _resource(_call(read.resolve, _cluster(cluster), _kind(kind)))

    def probe(self, cluster: Address, path: str, timeout_ms: int) -> Response:
        response = _call(read.probe, _cluster(cluster), text(path), timeout_ms)
        return Response(status=response.status, body=response.body)

    def submit(self, operations: list[Operation]) -> list[Written | _errors.HostError]:
        answers = write.submit([_operation(operation) for operation in operations])
        return [
            _error(answer.value) if isinstance(answer, Err) else _written(answer.value, operation)
            for operation, answer in zip(operations, answers, strict=True)
        ]

    def log(self, level: int, message: str, fields: list[tuple[str, str]]) -> None:
        nearest = next((ours for least, ours in _LEVELS if level >= least), report.Level.DEBUG)
        report.log(nearest, text(message), [(text(name), text(value)) for name, value in fields])

    def event(self, cluster: Address, reference: str, warning: bool, reason: str, message: str) -> None:
        report.event(report.Subject(_cluster(cluster), reference), bool(warning), text(reason), text(message))

    def measure(self, metric: str, labels: list[str], value: float) -> None:
        report.measure(text(metric), [text(label) for label in labels], value)

    def attached(self, point: str) -> list[Attached]:
        policies = _call(points.attached, text(point))
        return [Attached(module=each.module, name=each.name, binding=each.binding) for each in policies]

    def consult(self, point: str, obj: str, context: str) -> str:
        return _call(points.consult, text(point), obj, context)
