"""Install pinned conda-forge packages into a folder: install_tools.py PREFIX PACKAGE=VERSION...

It does nothing when the folder already holds them. The `wasmfleet` binary embeds this file, so it uses
the standard library alone.
"""

from __future__ import annotations

import fcntl
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

RATTLER = "py-rattler==0.30.0"
INSTALL_WITH_RATTLER = """
import asyncio, os, sys
from rattler import VirtualPackage, install, solve

async def main():
    records = await solve(["conda-forge"], sys.argv[2:], virtual_packages=VirtualPackage.detect())
    await install(records, sys.argv[1], show_progress=sys.stderr.isatty())

asyncio.run(main())
os._exit(0)  # Its worker threads may otherwise call into an interpreter that is shutting down.
"""


def run(*command: str | Path) -> None:
    subprocess.run(command, check=True, stdout=sys.stderr)


def install_with_rattler(prefix: Path, packages: list[str]) -> None:
    with tempfile.TemporaryDirectory() as venv:
        python = Path(venv, "bin", "python")
        run(sys.executable, "-m", "venv", venv)
        run(python, "-m", "pip", "install", "--quiet", RATTLER)
        run(python, "-c", INSTALL_WITH_RATTLER, prefix, *packages)


def install(prefix: Path, packages: list[str]) -> None:
    conda = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
    if conda:
        run(conda, "create", "--yes", "--quiet", "-p", prefix, "--override-channels", "-c", "conda-forge", *packages)
    else:
        install_with_rattler(prefix, packages)


def ensure(prefix: Path, packages: list[str]) -> None:
    wanted = "\n".join(packages)
    receipt = prefix / ".installed"
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with open(f"{prefix}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if receipt.exists() and receipt.read_text() == wanted:
            return
        print(f"Installing {', '.join(packages)} into {prefix}", file=sys.stderr, flush=True)
        # The receipt is written last, so whatever is here is outdated or half installed.
        shutil.rmtree(prefix, ignore_errors=True)
        install(prefix, packages)
        receipt.write_text(wanted)


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    try:
        ensure(Path(sys.argv[1]).absolute(), sys.argv[2:])
    except (subprocess.CalledProcessError, OSError) as error:
        sys.exit(f"error: could not install {', '.join(sys.argv[2:])}: {error}")
