"""Denies a Deployment with an image that has no version or digest."""

from dataclasses import dataclass, field
from functools import partial

from wasmfleet import Allow, Attachment, Deny, Module, Policy, Review, Verdict, export


@dataclass
class Config:
    exempt: list[str] = field(default_factory=list)


@export
def module(config: Config) -> Module:
    rule = {"apiGroups": ["apps"], "resources": ["deployments"], "verbs": ["create", "update"]}
    admission = Attachment("admission", match={"namespaces": ["default"], "rules": [rule]})
    return Module(policies=[Policy("pinned-images", partial(pinned_images, config), attachments=[admission])])


def pinned_images(config: Config, review: Review) -> Verdict:
    pod = review.object["spec"]["template"]["spec"]
    for container in (pod.get("containers") or []) + (pod.get("initContainers") or []):
        image = container.get("image", "")
        if not is_pinned(image) and not image.startswith(tuple(config.exempt)):
            return Deny(f"{image} needs a version or a digest")
    return Allow()


def is_pinned(image: str) -> bool:
    # A colon before the last slash is a registry's port.
    tag = image.rpartition("/")[2].partition(":")[2]
    return "@" in image or tag not in ("", "latest")
