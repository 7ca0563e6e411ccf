"""Seeds again, in each call, the generators that got a seed from the system while the snapshot was made."""

import random
import weakref

_unseeded: "weakref.WeakSet[random.Random]" = weakref.WeakSet()
_plain_seed = random.Random.seed


def record() -> None:
    """From here on, it is noted which generators are given no seed of their own."""

    def seed(self: random.Random, a: int | float | str | bytes | bytearray | None = None, version: int = 2) -> None:
        (_unseeded.add if a is None else _unseeded.discard)(self)
        _plain_seed(self, a, version)

    random.Random.seed = seed  # type: ignore[method-assign]


def renew() -> None:
    for generator in _unseeded:
        _plain_seed(generator)
