"""Leaves, as its memo, a value from each of Python's usual generators."""

import os
import random
import secrets
import uuid
from dataclasses import dataclass
from random import getrandbits

from wasmfleet import Controller, Kind, Module, Next, Request, export

OWN = random.Random()
FIXED = random.Random(42)


@dataclass
class Config:
    pass


@export
def module(_: Config) -> Module:
    return Module(controllers=[Controller("draw", Kind("v1", "ConfigMap"), reconcile)])


def reconcile(_: Request) -> Next:
    drawn = {
        "random": random.random(),
        "imported from random": getrandbits(64),
        "Random made at start": OWN.random(),
        "Random made now": random.Random().random(),
        "SystemRandom": random.SystemRandom().random(),
        "secrets": secrets.token_hex(),
        "uuid4": uuid.uuid4(),
        "uuid1": uuid.uuid1(),
        "urandom": os.urandom(16),
    }
    return Next(memo={"random": {name: str(value) for name, value in drawn.items()}, "fixed": FIXED.random()})
