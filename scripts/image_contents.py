"""What goes into the image, where it comes from, and the SBOM and licence notices that say so."""

from __future__ import annotations

import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import uuid
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote

REPOSITORY = Path(__file__).resolve().parent.parent
GUEST_TARGET = "wasm32-unknown-unknown"
# Before 2.34, glibc loads these when it first resolves a name, so the binary does not list them.
RESOLVERS = ("libnss_files.so.2", "libnss_dns.so.2")
LICENCE_FILE = re.compile(r"(licen[cs]e|copying|copyright|notice|unlicense)(?!.*\.rs$)", re.IGNORECASE)


class Unbuildable(Exception):
    pass


@dataclass
class Part:
    """One component of the SBOM."""

    kind: str
    name: str
    version: str
    purl: str
    licence: str = ""
    licence_files: list[Path] = field(default_factory=list)
    sha256: str = ""
    needs: set[str] = field(default_factory=set)
    # By their paths in the image.
    files: dict[str, Path] = field(default_factory=dict)


def output(*command: str | Path, env: dict[str, str] | None = None) -> str:
    return subprocess.run(command, cwd=REPOSITORY, env=env, check=True, stdout=subprocess.PIPE, text=True).stdout


def answer(*command: str | Path) -> str:
    """Empty if the program is missing or fails."""
    if not shutil.which(command[0]):
        return ""
    done = subprocess.run(command, capture_output=True, text=True)
    return done.stdout if done.returncode == 0 else ""


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def crate_graph(roots: list[str], target: str) -> dict[tuple[str, str], set[tuple[str, str]]]:
    """Unlike the lock file, it leaves out macros, build scripts, tests, other platforms and unused features."""
    flags = ["--locked", "--edges=normal,no-proc-macro", "--prefix=depth", "--color=never", f"--target={target}"]
    tree = output("cargo", "tree", *flags, *(f"--package={root}" for root in roots))
    graph: dict[tuple[str, str], set[tuple[str, str]]] = {}
    path: list[tuple[str, str]] = []
    for depth, name, version in re.findall(r"^(\d+)(\S+) v(\S+)", tree, re.MULTILINE):
        path[int(depth) :] = [(name, version)]
        graph.setdefault(path[-1], set())
        if len(path) > 1:
            graph[path[-2]].add(path[-1])
    return graph


def crates(modules: list[str]) -> list[Part]:
    """The host comes first."""
    rustc = dict(re.findall(r"^(\w+): (.*)", output("rustc", "-vV"), re.MULTILINE))
    platforms = [f"--filter-platform={target}" for target in (rustc["host"], GUEST_TARGET)]
    packages = json.loads(output("cargo", "metadata", "--locked", "--format-version=1", *platforms))["packages"]
    by_key = {(package["name"], package["version"]): package for package in packages}
    locked = r'name = "(.*)"\nversion = "(.*)"\nsource = .*\nchecksum = "(.*)"'
    checksums = {(n, v): checksum for n, v, checksum in re.findall(locked, (REPOSITORY / "Cargo.lock").read_text())}

    def purl(key: tuple[str, str]) -> str:
        # Ours are not published, and a scanner must not take them for crates of the same name.
        return f"pkg:{'cargo' if by_key[key]['source'] else 'generic'}/{key[0]}@{quote(key[1])}"

    notices = Path(output("rustc", "--print=sysroot").strip(), "share/doc/rust/COPYRIGHT-library.html")
    release = rustc["release"]
    std = Part("library", "rust-std", release, f"pkg:generic/rust-std@{release}", "MIT OR Apache-2.0", [notices])
    parts: dict[tuple[str, str], Part] = {}
    for graph in (crate_graph(["wasmfleet"], rustc["host"]), crate_graph(modules, GUEST_TARGET)):
        for key, needs in graph.items():
            package = by_key[key]
            folder = Path(package["manifest_path"]).parent
            found = folder.rglob("*") if package["source"] else ()
            texts = sorted(file for file in found if LICENCE_FILE.match(file.name) and file.is_file())
            # A slash is cargo's old spelling of OR.
            licence = re.sub(r" */ *", " OR ", package["license"] or "")
            part = Part("library", *key, purl(key), licence, texts, checksums.get(key, ""))
            parts.setdefault(key, part).needs.update(map(purl, needs))
    programs = [part for part in parts.values() if part.name in ("wasmfleet", *modules)]
    for program in programs:
        program.kind = "application"
        program.needs.add(std.purl)
    programs[0].needs.update(module.purl for module in programs[1:])
    return [*parts.values(), std]


def loaded_by(file: Path) -> list[Path]:
    # With no LD_LIBRARY_PATH or LD_PRELOAD, and in English.
    listing = output("ldd", file, env={"PATH": os.environ["PATH"]})
    if "not found" in listing:
        raise Unbuildable(f"{file} needs a library that this machine lacks:\n{listing}")
    return [Path(path) for path in re.findall(r"^\s*(?:[^/\s]+ => )?(/\S+)", listing, re.MULTILINE)]


def distribution() -> tuple[str, str]:
    release = dict(re.findall(r'^(\w+)="?([^"\n]*)', Path("/etc/os-release").read_text(), re.MULTILINE))
    return release["ID"], "-".join(release[key] for key in ("ID", "VERSION_ID") if key in release)


def debian_package(library: Path) -> Part | None:
    # dpkg knows a file by one of its two paths, with or without /usr.
    real = str(library.resolve())
    owner = answer("dpkg-query", "--search", real) or answer("dpkg-query", "--search", re.sub("^/usr", "", real))
    owners = re.findall(r"^(\S+): /", owner, re.MULTILINE)
    if not owners:
        return None
    fields = "--showformat=${Package} ${Version} ${Architecture} ${source:Package}"
    name, version, architecture, source = output("dpkg-query", "--show", fields, owners[0]).split()
    vendor, distro = distribution()
    purl = f"pkg:deb/{vendor}/{name}@{quote(version)}?arch={architecture}&distro={distro}&upstream={source}"
    notice = Path("/usr/share/doc", name, "copyright")
    cited = re.findall(r"/usr/share/common-licenses/[\w.-]*\w", notice.read_text()) if notice.exists() else []
    texts = [file for file in (notice, *map(Path, sorted(set(cited)))) if file.exists()]
    return Part("library", name, version, purl, licence_files=texts)


def rpm_package(library: Path) -> Part | None:
    owner = answer("rpm", "--query", "--queryformat=%{NAME} %{EVR} %{ARCH}\n", "--file", library.resolve())
    if not owner:
        return None
    (name, version, architecture), (vendor, distro) = owner.split()[:3], distribution()
    purl = f"pkg:rpm/{vendor}/{name}@{quote(version)}?arch={architecture}&distro={distro}"
    texts = [file for file in map(Path, answer("rpm", "--query", "--licensefiles", name).split("\n")) if file.is_file()]
    return Part("library", name, version, purl, licence_files=texts)


def libraries(binary: Path) -> list[Part]:
    """This machine's, since the binary was linked against them and its distribution patches them."""
    needed = loaded_by(binary)
    folder = next((library.parent for library in needed if library.name == "libc.so.6"), None)
    if not folder:
        raise Unbuildable(f"{binary} is not linked against glibc")
    for resolver in filter(Path.exists, (folder / name for name in RESOLVERS)):
        needed += [resolver, *loaded_by(resolver)]
    parts: dict[str, Part] = {}
    for library in dict.fromkeys(needed):
        unpackaged = Part("library", library.name, "", f"pkg:generic/{quote(library.name)}")
        part = debian_package(library) or rpm_package(library) or unpackaged
        part = parts.setdefault(part.purl, part)
        if not part.licence_files:
            print(f"warning: found no licence for {library}; add it before you publish the image", file=sys.stderr)
        # The loader stays where the binary names it. With no ld.so.cache, it finds the others only beside libc.
        part.files[str(library if library.name.startswith("ld") else folder / library.name)] = library
    return list(parts.values())


def ca_roots(prefix: Path, path_in_image: str) -> Part:
    record = json.loads(next((prefix / "conda-meta").glob("ca-certificates-*.json")).read_text())
    name, version = record["name"], record["version"]
    purl = f"pkg:conda/{name}@{version}?build={record['build']}&channel=conda-forge"
    # The package's record gives its recipe's licence. The roots are Mozilla's, under this one.
    part = Part("data", name, version, purl, "MPL-2.0", sha256=record["sha256"])
    part.files[path_in_image] = prefix / "ssl/cacert.pem"
    return part


def sbom(parts: list[Part]) -> str:
    """CycloneDX, about the first part."""

    def hashes(digest: str) -> list[dict[str, str]]:
        return [{"alg": "SHA-256", "content": digest}] if digest else []

    def component(part: Part) -> dict[str, Any]:
        files = sorted(part.files.items())
        fields = {
            "type": part.kind,
            "bom-ref": part.purl,
            "name": part.name,
            "version": part.version,
            "purl": part.purl,
            "licenses": [{"expression": part.licence}] if part.licence else [],
            "hashes": hashes(part.sha256),
            "components": [
                {"type": "file", "name": path, "hashes": hashes(sha256(source.read_bytes()))} for path, source in files
            ],
        }
        return {key: value for key, value in fields.items() if value}

    others = sorted(parts[1:], key=lambda part: part.purl)
    body = {
        "metadata": {"component": component(parts[0])},
        "components": [component(part) for part in others],
        "dependencies": [{"ref": part.purl, "dependsOn": sorted(part.needs)} for part in (parts[0], *others)],
    }
    serial = uuid.uuid5(uuid.NAMESPACE_OID, json.dumps(body)).urn
    head = {"bomFormat": "CycloneDX", "specVersion": "1.5", "serialNumber": serial, "version": 1}
    return json.dumps({**head, **body}, indent=2) + "\n"


def notices(parts: Iterable[Part]) -> str:
    """A list of the parts, and then each distinct licence text once, under the parts that carry it."""
    lines = []
    carriers: dict[str, list[str]] = defaultdict(list)
    for part in sorted(parts, key=lambda part: part.purl):
        title = f"{part.name} {part.version}".strip()
        lines.append(f"{title}: {part.licence or ('see below' if part.licence_files else 'unknown')}")
        for text in dict.fromkeys(file.read_text("utf-8", "replace").strip() for file in part.licence_files):
            carriers[text].append(title)
    lines.append("\nThe CA roots are Mozilla's. Their licence is at https://mozilla.org/MPL/2.0/.")
    rule = "=" * 80
    texts = [f"\n{rule}\n{', '.join(titles)}\n{rule}\n\n{text}" for text, titles in carriers.items()]
    return "\n".join([*lines, *texts, ""])
