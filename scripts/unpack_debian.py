"""Unpack Debian packages, and the dependencies that the machine lacks: unpack_debian.py PREFIX PACKAGE...

It needs no root and installs nothing. PREFIX/bin gets a script for each program, which finds the unpacked libraries.
"""

from __future__ import annotations

import shlex
import subprocess
import sys
import tempfile
from pathlib import Path


def unpack(root: Path, packages: list[str]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        for part in ("lists/partial", "archives/partial"):
            Path(folder, part).mkdir(parents=True)
        settings = (f"Dir::State::Lists={folder}/lists", f"Dir::Cache={folder}", "Debug::NoLocking=1")
        apt = ["apt-get", "-qq", *(f"-o{setting}" for setting in settings)]
        subprocess.run([*apt, "update"], check=True)
        subprocess.run([*apt, "install", "--download-only", "--no-install-recommends", *packages], check=True)
        for archive in Path(folder, "archives").glob("*.deb"):
            subprocess.run(["dpkg-deb", "--extract", archive, root], check=True)


def main(prefix: Path, packages: list[str]) -> None:
    root = prefix / "root"
    root.mkdir(parents=True, exist_ok=True)
    (prefix / "bin").mkdir(exist_ok=True)
    unpack(root, packages)
    folders = sorted({library.parent for library in root.glob("**/lib/*-linux-gnu/**/lib*.so*")})
    libraries = shlex.quote(":".join(map(str, folders)))
    for launcher in root.glob("**/*bin/*"):
        script = prefix / "bin" / launcher.name
        # Some packages have only a shell script in bin, which looks for the real program at its installed path.
        real = root / "usr" / "lib" / launcher.name / launcher.name
        program = real if real.is_file() else launcher
        script.write_text(f'#!/bin/sh\nLD_LIBRARY_PATH={libraries} exec {shlex.quote(str(program))} "$@"\n')
        script.chmod(0o755)


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    main(Path(sys.argv[1]).absolute(), sys.argv[2:])
