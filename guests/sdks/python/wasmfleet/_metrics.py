"""Prometheus metrics, served under exactly their names. List each in `Module.metrics`."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import ClassVar

from ._host import host


@dataclass(frozen=True)
class Metric:
    _type: ClassVar[str]
    name: str
    help: str
    _: KW_ONLY
    labels: Sequence[str] = ()

    def _measure(self, value: float, labels: dict[str, str]) -> None:
        if set(labels) != set(self.labels):
            raise TypeError(f"{self.name} has the labels {list(self.labels)}, not {list(labels)}")
        host().measure(self.name, [str(labels[name]) for name in self.labels], float(value))


class Counter(Metric):
    """A total that only grows."""

    _type = "counter"

    def inc(self, amount: float = 1, /, **labels: str) -> None:
        self._measure(amount, labels)


@dataclass(frozen=True, kw_only=True)
class Gauge(Metric):
    """A current value. A series goes when the key that set it does.

    Set `one_per_key` if the labels carry a state. A key's new series then replaces the one that it set before.
    """

    _type = "gauge"
    one_per_key: bool = False

    def set(self, value: float, /, **labels: str) -> None:
        self._measure(value, labels)


@dataclass(frozen=True, kw_only=True)
class Histogram(Metric):
    """Samples, counted in `buckets` with these upper bounds."""

    _type = "histogram"
    buckets: Sequence[float]

    def observe(self, value: float, /, **labels: str) -> None:
        self._measure(value, labels)
