"""Requests to HTTP services. The host sends those that the Module's `spec.http` allows, and adds their credentials.

A request waits for the whole answer. Any status is an answer, and no redirect is followed.
"""

import json as _json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from urllib.parse import urlencode

from ._calls import HttpRequest
from ._errors import Error, HostError
from ._host import host
from ._values import Json, dump, millis

_QUOTED_BYTES = 200


@dataclass(frozen=True, kw_only=True)
class Rule:
    """An entry of `spec.http`: these methods, to URLs that begin with one such as `https://dns.example.com/v1/`."""

    urls: Sequence[str]
    methods: Sequence[str]


class StatusError(Error):
    """A service answered with a status that is no success."""

    def __init__(self, message: str, *, status: int) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True)
class Response:
    """A service's answer. The names of its headers are in lower case, and a repeated one has its values joined."""

    status: int
    headers: Mapping[str, str] = field(default_factory=dict)
    body: bytes = b""
    _request: str = field(default="", repr=False, compare=False)

    @property
    def text(self) -> str:
        """The body, in which bytes that are no UTF-8 are replaced."""
        return self.body.decode(errors="replace")

    def json(self) -> Json:
        try:
            return _json.loads(self.body)
        except ValueError as error:
            raise Error(f"the answer to {self._request} is no JSON: {error}") from None

    def raise_for_status(self) -> "Response":
        """Raises `StatusError` unless the status is from 200 to 299."""
        if 200 <= self.status < 300:
            return self
        start = self.body[:_QUOTED_BYTES].decode(errors="replace")
        raise StatusError(f"{self._request}: HTTP {self.status} {start}".rstrip(), status=self.status)


def request(
    method: str,
    url: str,
    *,
    params: Mapping[str, str] | None = None,
    headers: Mapping[str, str] | None = None,
    body: bytes | str | None = None,
    json: Json = None,
    timeout: timedelta | None = None,
) -> Response:
    """Sends a request. `params` are added to the query, and `json` is a body that also sets `Content-Type`."""
    named = {name.lower(): value for name, value in (headers or {}).items()}
    if json is not None:
        if body is not None:
            raise TypeError("a request has either a body or json")
        body = dump(json)
        named.setdefault("content-type", "application/json")
    if not isinstance(body, bytes | str | None):
        raise TypeError(f"body must be bytes or a string, not a {type(body).__name__}; json takes other values")
    url = url.partition("#")[0]
    if params:
        url += ("&" if "?" in url else "?") + urlencode(params)
    content = body.encode() if isinstance(body, str) else body or b""
    # A query may hold a credential.
    shown = f"{method} {url.partition('?')[0]}"
    try:
        status, entries, answer = host().send(
            HttpRequest(method, url, named, content, None if timeout is None else millis(timeout))
        )
    except HostError as error:
        raise type(error)(f"{shown}: {error}") from None
    joined: dict[str, str] = {}
    for name, value in entries:
        joined[name] = f"{joined[name]}, {value}" if name in joined else value
    return Response(status, joined, answer, shown)


def get(
    url: str,
    *,
    params: Mapping[str, str] | None = None,
    headers: Mapping[str, str] | None = None,
    timeout: timedelta | None = None,
) -> Response:
    return request("GET", url, params=params, headers=headers, timeout=timeout)
