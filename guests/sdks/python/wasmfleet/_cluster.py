"""Clusters, and what they serve."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta

from ._calls import Address, ApiResource, Discovery, Endpoint, Response, SecretKey
from ._host import host
from ._values import Kind, dump_options, millis


@dataclass(frozen=True)
class Cluster:
    """`Cluster()` is the one that the host runs against."""

    _address: Address = None

    @classmethod
    def named(cls, name: str) -> "Cluster":
        """A cluster named by the host's `--cluster` flag."""
        return cls(name)

    @classmethod
    def kubeconfig(cls, secret: SecretKey) -> "Cluster":
        """The current context of a kubeconfig in a Secret. It needs a `Connection`."""
        return cls(secret)

    @classmethod
    def endpoint(
        cls,
        url: str,
        *,
        token: SecretKey,
        ca: SecretKey | None = None,
        proxy_url: str | None = None,
        proxy_headers: Mapping[str, str] | None = None,
        insecure_skip_tls_verify: bool = False,
    ) -> "Cluster":
        """An API server with a token and a CA from Secrets. It needs a `Connection`."""
        options = dump_options(
            proxyURL=proxy_url, proxyHeaders=dict(proxy_headers or {}), insecureSkipTLSVerify=insecure_skip_tls_verify
        )
        return cls(Endpoint(url, token, ca, options))

    def discover(self) -> Discovery:
        """The kinds that it serves. The key is enqueued when they change."""
        return host().discover(self._address)

    def resolve(self, kind: Kind) -> ApiResource:
        """How it serves one kind, or else `UnknownKindError`."""
        return host().resolve(self._address, kind)

    def probe(self, path: str, *, timeout: timedelta = timedelta(seconds=10)) -> Response:
        """GETs a path that `non_resource_urls` grants, such as `/version`."""
        return host().probe(self._address, path, min(millis(timeout), 2**32 - 1))


LOCAL = Cluster()
