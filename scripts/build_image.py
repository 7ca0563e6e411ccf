"""Build the container image with no engine and no base image: build_image.py WASMFLEET FOLDER

It writes into FOLDER:
  image/          an OCI layout, to push
  image.tar       the same image as an archive, for an engine to load
  image-root/     its files, which deploy/Containerfile copies
  image.cdx.json  its SBOM

`make image` runs it, with the toolchain on the PATH and WASMFLEET_BUILTINS and WASMFLEET_CA_ROOTS set.
"""

from __future__ import annotations

import gzip
import io
import json
import os
import platform
import shutil
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path, PurePosixPath
from typing import Any

from image_contents import REPOSITORY, Unbuildable, ca_roots, crates, libraries, notices, output, sbom, sha256

BINARY = "/usr/local/bin/wasmfleet"
PRECOMPILED = "/usr/local/lib/wasmfleet"
ROOTS = "/etc/ssl/certs/ca-certificates.crt"
DOCS = "/usr/share/doc/wasmfleet"
USER = 65532
ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
OCI = "application/vnd.oci.image"
SYSTEM_FILES = {
    "/etc/passwd": f"root:x:0:0::/:/sbin/nologin\nnonroot:x:{USER}:{USER}::/tmp:/sbin/nologin\n",
    "/etc/group": f"root:x:0:\nnonroot:x:{USER}:\n",
    # Left to itself, an older glibc asks DNS first and then ignores a Pod's hostAliases.
    "/etc/nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\n",
}

# A mode and the contents, which a folder lacks, by absolute path.
Tree = dict[str, tuple[int, "bytes | None"]]


def setting(name: str) -> str:
    if not os.environ.get(name):
        raise Unbuildable(f"{name} is not set: use `make image`, or run this inside `make shell`")
    return os.environ[name]


def with_folders(tree: Tree) -> Tree:
    """Sorted, so that a folder comes before what it holds."""
    folders: Tree = {str(folder): (0o755, None) for path in tree for folder in PurePosixPath(path).parents}
    return {path: entry for path, entry in sorted({**folders, **tree}.items()) if path != "/"}


def tar(tree: Tree, mtime: int) -> bytes:
    """Root owns everything, and nothing depends on who builds it or when."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=tarfile.PAX_FORMAT) as archive:
        for path, (mode, data) in with_folders(tree).items():
            entry = tarfile.TarInfo(path.lstrip("/"))
            entry.type = tarfile.DIRTYPE if data is None else tarfile.REGTYPE
            entry.mode, entry.mtime, entry.size = mode, mtime, len(data or b"")
            archive.addfile(entry, io.BytesIO(data or b""))
    return buffer.getvalue()


def compress(data: bytes) -> bytes:
    buffer = io.BytesIO()
    with gzip.GzipFile(fileobj=buffer, mode="wb", compresslevel=6, mtime=0) as file:
        file.write(data)
    return buffer.getvalue()


def write(tree: Tree, folder: Path) -> None:
    if folder.exists():
        shutil.rmtree(folder)
    folder.mkdir(parents=True)
    for path, (mode, data) in with_folders(tree).items():
        target = folder / path.lstrip("/")
        if data is None:
            target.mkdir()
        else:
            target.write_bytes(data)
        target.chmod(mode)


def precompiled(binary: Path) -> Tree:
    with tempfile.TemporaryDirectory() as folder:
        output(binary, "precompile", folder)
        return {f"{PRECOMPILED}/{file.name}": (0o644, file.read_bytes()) for file in Path(folder).iterdir()}


def encode(document: object) -> bytes:
    return json.dumps(document, sort_keys=True, separators=(",", ":")).encode()


def write_image(layers: list[Tree], version: str, folder: Path) -> str:
    """Returns a line about it."""
    blobs: Tree = {}

    def blob(kind: str, data: bytes) -> dict[str, Any]:
        digest = sha256(data)
        blobs[f"/blobs/sha256/{digest}"] = (0o644, data)
        return {"mediaType": f"{OCI}.{kind}", "digest": f"sha256:{digest}", "size": len(data)}

    def path(descriptor: dict[str, Any]) -> str:
        return f"blobs/{descriptor['digest'].replace(':', '/')}"

    mtime = int(os.environ.get("SOURCE_DATE_EPOCH") or 0)
    created = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(mtime))
    system = {"os": "linux", "architecture": ARCHITECTURES[platform.machine()]}
    labels = {"title": "wasmfleet", "version": version, "licenses": "Apache-2.0"}
    archives = [tar(layer, mtime) for layer in layers]
    config = {
        **system,
        "created": created,
        # deploy/Containerfile repeats these, and a test compares them.
        "config": {
            "Entrypoint": [BINARY],
            "User": f"{USER}:{USER}",
            "Env": ["PATH=/usr/local/bin", f"SSL_CERT_FILE={ROOTS}", f"WASMFLEET_PRECOMPILED={PRECOMPILED}"],
            "Labels": {f"org.opencontainers.image.{key}": value for key, value in labels.items()},
        },
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{sha256(archive)}" for archive in archives]},
        "history": [{"created": created, "created_by": "make image"} for _ in archives],
    }
    stored_config = blob("config.v1+json", encode(config))
    stored_layers = [blob("layer.v1.tar+gzip", compress(archive)) for archive in archives]

    # Every engine loads Docker's format under the same name, which is not so for an archive of the layout.
    loadable = {"Config": path(stored_config), "Layers": list(map(path, stored_layers))}
    contents = encode([{**loadable, "RepoTags": [f"wasmfleet:{version}"]}])
    (folder / "image.tar").write_bytes(tar({**blobs, "/manifest.json": (0o644, contents)}, mtime))

    head = {"schemaVersion": 2, "mediaType": f"{OCI}.manifest.v1+json"}
    manifest = blob("manifest.v1+json", encode({**head, "config": stored_config, "layers": stored_layers}))
    tagged = {**manifest, "platform": system, "annotations": {"org.opencontainers.image.ref.name": version}}
    index = encode({"schemaVersion": 2, "mediaType": f"{OCI}.index.v1+json", "manifests": [tagged]})
    marker = encode({"imageLayoutVersion": "1.0.0"})
    write({**blobs, "/index.json": (0o644, index), "/oci-layout": (0o644, marker)}, folder / "image")

    packed, unpacked = sum(layer["size"] for layer in stored_layers) / 1e6, sum(map(len, archives)) / 1e6
    return f"wasmfleet:{version}@{manifest['digest']} ({packed:.0f} MB, {unpacked:.0f} MB unpacked)"


def build(binary: Path, folder: Path) -> str:
    if not binary.is_file():
        raise Unbuildable(f"there is no {binary}")
    if platform.machine() not in ARCHITECTURES:
        raise Unbuildable(f"images are built on {' or '.join(ARCHITECTURES)}, and this is {platform.machine()}")
    shared, roots = libraries(binary), ca_roots(Path(setting("WASMFLEET_CA_ROOTS")), ROOTS)
    parts = [*crates(setting("WASMFLEET_BUILTINS").split()), *shared, roots]
    host = parts[0]
    host.files[BINARY] = binary
    host.needs.update(part.purl for part in (*shared, roots))
    bill = sbom(parts).encode()

    # A layer of its own, which nodes keep from one release to the next.
    base: Tree = {
        "/tmp": (0o1777, None),
        **{path: (0o644, text.encode()) for path, text in SYSTEM_FILES.items()},
        **{path: (0o755, file.read_bytes()) for part in shared for path, file in part.files.items()},
        ROOTS: (0o644, roots.files[ROOTS].read_bytes()),
    }
    release: Tree = {
        BINARY: (0o755, binary.read_bytes()),
        **precompiled(binary),
        **{f"{DOCS}/{name}": (0o644, (REPOSITORY / name).read_bytes()) for name in ("LICENSE", "NOTICE")},
        f"{DOCS}/THIRD-PARTY": (0o644, notices(parts).encode()),
        f"{DOCS}/sbom.cdx.json": (0o644, bill),
    }
    write({**base, **release}, folder / "image-root")
    (folder / "image.cdx.json").write_bytes(bill)
    return write_image([base, release], host.version, folder)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    try:
        print(build(Path(sys.argv[1]).absolute(), Path(sys.argv[2])))
    except (Unbuildable, subprocess.CalledProcessError, OSError) as error:
        sys.exit(f"error: {error}")
