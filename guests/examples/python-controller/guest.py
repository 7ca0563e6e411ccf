"""Copies every ConfigMap labelled `example.wasmfleet.dev/copy` to one named `NAME-copy`, and keeps it in sync."""

from dataclasses import dataclass

from wasmfleet import Api, Controller, Error, Kind, Module, Object, Permission, Request, export, owners

CONFIG_MAP = Kind("v1", "ConfigMap")


@dataclass
class Config:
    namespace: str = "default"


@export
def module(config: Config) -> Module:
    here = [config.namespace]
    copier = Controller("copier", CONFIG_MAP, reconcile, namespaces=here, selector="example.wasmfleet.dev/copy")
    verbs = ["get", "list", "create", "update"]
    permission = Permission(api_groups=[""], resources=["configmaps"], namespaces=here, verbs=verbs)
    return Module(controllers=[copier], permissions=[permission])


def reconcile(request: Request) -> None:
    api = Api(CONFIG_MAP, request.namespace)
    name = f"{request.name}-copy"
    # The host tracks this read, so editing or deleting the copy triggers another reconcile.
    live = api.get(name)
    if live is None:
        api.create(copy(request.object, {"name": name}))
    elif is_ours(live, request.object):
        api.replace(copy(request.object, live["metadata"]))
    else:
        raise Error(f"{name} exists, and is not a copy", terminal=True)


def is_ours(live: Object, source: Object) -> bool:
    owner = owners.controller_of(live)
    return owner is not None and owner["uid"] == source["metadata"]["uid"]


def copy(source: Object, metadata: Object) -> Object:
    content = {key: value for key, value in source.items() if key != "immutable"}
    return content | {"metadata": metadata | {"ownerReferences": [owners.controller(source)]}}
