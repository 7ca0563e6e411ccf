import unittest

from guest import Config, pinned_images
from wasmfleet import Allow, Deny, Review, Verdict


def verdict(image: str) -> Verdict:
    pod = {"containers": [{"image": "web:1"}], "initContainers": [{"image": image}]}
    return pinned_images(Config(exempt=["sandbox/"]), Review({"spec": {"template": {"spec": pod}}}))


class PinnedImagesTest(unittest.TestCase):
    def test_an_image_needs_a_version_a_digest_or_an_exemption(self) -> None:
        for image in ["nginx:1.27", "nginx:latest@sha256:0a", "registry:5000/app:2", "sandbox/tool"]:
            self.assertEqual(verdict(image), Allow())
        for image in ["nginx", "nginx:latest", "registry:5000/app"]:
            self.assertEqual(verdict(image), Deny(f"{image} needs a version or a digest"))
