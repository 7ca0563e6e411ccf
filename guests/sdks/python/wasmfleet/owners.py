"""Owner references, by which the garbage collector removes an object along with its owner."""

from ._values import Object

__all__ = ["controller", "controller_of", "reference"]


def reference(owner: Object) -> Object:
    """A plain reference to `owner`."""
    metadata = owner["metadata"]
    return {"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": metadata["name"], "uid": metadata["uid"]}


def controller(owner: Object) -> Object:
    """A reference that makes `owner` the controller, and that a foreground deletion of it waits for."""
    return reference(owner) | {"controller": True, "blockOwnerDeletion": True}


def controller_of(obj: Object) -> Object | None:
    """The reference to the object's controller, if it has one."""
    return next((owner for owner in obj["metadata"].get("ownerReferences") or [] if owner.get("controller")), None)
