"""One whole exchange through wasi:http. The bindings that this needs exist only in a built guest."""

import re

from componentize_py_types import Err, Ok
from wit_world.imports import outgoing_handler, streams
from wit_world.imports import wasi_http_types as wasi

from . import _errors
from ._calls import HttpAnswer, HttpRequest

_WRITE_BYTES = 4096
_READ_BYTES = 64 << 10
_ERRORS: dict[str, type[_errors.HostError]] = {
    "denied": _errors.DeniedError,
    "not-synced": _errors.NotSyncedError,
    "bad-connection": _errors.BadConnectionError,
    "unreachable": _errors.UnreachableError,
    "invalid": _errors.InvalidError,
}
# Nothing is normalised, so that the host judges the URL as the guest wrote it.
_URL = re.compile(r"(https?)://([^/?]*)/?(.*)", re.DOTALL)
_BAD_ADDRESS = "it needs a method and a URL like https://example.com/a%20b"


def send(request: HttpRequest) -> HttpAnswer:
    outgoing = _head(request)
    body = outgoing.body()
    options = wasi.RequestOptions()
    if request.timeout_ms is not None:
        options.set_first_byte_timeout(min(request.timeout_ms * 1_000_000, 2**64 - 1))
    try:
        with outgoing_handler.handle(outgoing, options) as pending:
            _write(body, request.body)
            with pending.subscribe() as ready:
                ready.block()
            taken = pending.get()
    except Err as error:
        raise _failure(error.value) from None
    assert isinstance(taken, Ok), "it is ready, and taken once"
    if isinstance(taken.value, Err):
        raise _failure(taken.value.value)
    with taken.value.value as response:
        with response.headers() as fields:
            headers = [(name, value.decode(errors="replace")) for name, value in fields.entries()]
        return response.status(), headers, _read(response)


def _head(request: HttpRequest) -> wasi.OutgoingRequest:
    fields = wasi.Fields()
    for name, value in request.headers.items():
        if not isinstance(value, str):
            raise TypeError(f"the header {name} must be a string, not a {type(value).__name__}")
        try:
            fields.append(name, value.encode())
        except Err:
            raise _errors.InvalidError(f"the header {name} cannot be set, or has a control character") from None
    url = _URL.fullmatch(request.url)
    if not url or not (request.method + request.url).isascii():
        raise _errors.InvalidError(_BAD_ADDRESS)
    outgoing = wasi.OutgoingRequest(fields)
    try:
        outgoing.set_method(wasi.Method_Other(request.method))
        outgoing.set_scheme(wasi.Scheme_Https() if url[1] == "https" else wasi.Scheme_Http())
        outgoing.set_authority(url[2])
        outgoing.set_path_with_query(f"/{url[3]}")
    except Err:
        raise _errors.InvalidError(_BAD_ADDRESS) from None
    return outgoing


def _write(body: wasi.OutgoingBody, content: bytes) -> None:
    try:
        with body.write() as stream:
            for start in range(0, len(content), _WRITE_BYTES):
                stream.blocking_write_and_flush(content[start : start + _WRITE_BYTES])
    except Err:
        # The host has stopped reading, and its answer says why.
        body.__exit__(None, None, None)
    else:
        wasi.OutgoingBody.finish(body, None)


def _read(response: wasi.IncomingResponse) -> bytes:
    content = bytearray()
    with response.consume() as body, body.stream() as stream:
        try:
            while True:
                content += stream.blocking_read(_READ_BYTES)
        except Err as error:
            if not isinstance(error.value, streams.StreamError_Closed):
                raise _errors.UnreachableError("the answer broke off") from None
    return bytes(content)


def _failure(code: wasi.ErrorCode) -> _errors.HostError:
    if not isinstance(code, wasi.ErrorCode_InternalError) or code.value is None:
        return _errors.InvalidError(f"the request is not valid HTTP: {code}")
    case, _, cause = code.value.partition(": ")
    return _ERRORS.get(case, _errors.HostError)(cause or case)
