"""Adds a replica to a Deployment."""

from dataclasses import dataclass

from wasmfleet import Api, Controller, Kind, Module, Request, export

DEPLOYMENT = Kind("apps/v1", "Deployment")


@dataclass
class Config:
    pass


@export
def module(_: Config) -> Module:
    return Module(controllers=[Controller("edit", DEPLOYMENT, reconcile)])


def reconcile(request: Request) -> None:
    request.object["spec"]["replicas"] += 1
    Api(DEPLOYMENT, request.namespace).replace(request.object)
