"""Build the project in the current folder into module.wasm. `wasmfleet build` runs this.

With `--bindings DIR`, write the WIT's Python bindings there instead, for a type checker.
"""

import argparse
import fcntl
import os
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

VERSION = "0.25.1"
SDK = Path(__file__).resolve().parent
SCRATCH = Path(".wasmfleet", "python")
# No bytecode is cached: it goes by whole seconds, so it could hide an edit.
ENTRY = """\
import sys
sys.dont_write_bytecode = True
from wasmfleet._exports import Module, Reconciler, Reviewer
"""


def pip_install(venv: Path, *arguments: str | Path) -> None:
    quietly = ["--quiet", "--disable-pip-version-check"]
    subprocess.run([venv / "bin" / "python", "-I", "-m", "pip", "install", *quietly, *arguments], check=True)


def install_componentize() -> Path:
    """Returns a venv that all projects share."""
    caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    tools = Path(os.environ.get("WASMFLEET_CACHE") or caches / "wasmfleet").absolute() / "tools"
    venv = tools / f"componentize-py-{VERSION}-{sys.implementation.cache_tag}"
    receipt = venv / ".installed"
    tools.mkdir(parents=True, exist_ok=True)
    with open(f"{venv}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        # The interpreter is a link, which breaks when its Python is uninstalled.
        if not (receipt.exists() and (venv / "bin" / "python").exists()):
            print(f"Installing componentize-py {VERSION} from PyPI into {venv}", file=sys.stderr)
            subprocess.run([sys.executable, "-I", "-m", "venv", "--clear", venv], check=True)
            pip_install(venv, "--only-binary=:all:", f"componentize-py=={VERSION}")
            receipt.touch()
    return venv


def declared_dependencies(pyproject: str) -> list[str]:
    try:
        wanted = tomllib.loads(pyproject).get("project", {}).get("dependencies", [])
    except tomllib.TOMLDecodeError as error:
        sys.exit(f"error: pyproject.toml: {error}")
    if not isinstance(wanted, list) or not all(isinstance(each, str) for each in wanted):
        sys.exit("error: pyproject.toml: project.dependencies must be a list of strings")
    return wanted


def install_dependencies(venv: Path) -> Path:
    wanted = declared_dependencies(Path("pyproject.toml").read_text(encoding="utf-8-sig"))
    packages = SCRATCH / "packages"
    receipt = packages / ".installed"
    if not receipt.exists() or receipt.read_text().splitlines() != wanted:
        shutil.rmtree(packages, ignore_errors=True)
        packages.mkdir(parents=True)
        if wanted:
            print(f"Installing {', '.join(wanted)} into {packages}", file=sys.stderr)
            pip_install(venv, "--no-compile", "--target", packages, "--", *wanted)
        receipt.write_text("\n".join(wanted))
    return packages


def readable(complaint: str) -> str:
    """Keeps the guest's own traceback, with the project's paths, and drops those of the tools around it."""
    complaint = complaint.partition("AssertionError: ")[2] or complaint
    if "Traceback (most recent call last):" in complaint:
        complaint = complaint.rpartition("\nCaused by:")[0] or complaint
    complaint = re.sub(r'  File "(/1/|/3/|/python/importlib/|<frozen importlib).*\n(    .*\n)*', "", complaint)
    for mount, folder in (("/0/", ""), ("/2/", f"{SCRATCH}/packages/")):
        complaint = complaint.replace(f'File "{mount}', f'File "{folder}')
    return complaint.strip()


def write_world(folder: Path) -> None:
    """Joins the SDK's two worlds, since componentize-py crashes when it is given both."""
    (folder / "deps").mkdir()
    for part in ("wasmfleet.wit", "http/client.wit"):
        shutil.copy(SDK / "wit" / part, folder / "deps")
    parts = "include wasmfleet:guest/controller-and-policy@0.1.0; include wasmfleet:http/client@0.1.0;"
    (folder / "world.wit").write_text(f"package wasmfleet:python;\nworld guest {{ {parts} }}\n")


def componentize(venv: Path, *arguments: str | Path) -> None:
    # Without VIRTUAL_ENV, it would let the guest import whatever happens to be installed on this machine.
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    environment |= {"VIRTUAL_ENV": str(venv), "RUST_BACKTRACE": "0", "RUST_LIB_BACKTRACE": "0"}
    with tempfile.TemporaryDirectory() as wit:
        write_world(Path(wit))
        command: list[str | Path] = [venv / "bin" / "componentize-py", "--quiet", "--wit-path", wit, *arguments]
        done = subprocess.run(command, env=environment, stderr=subprocess.PIPE, text=True, errors="replace")
    if done.returncode != 0:
        sys.exit(readable(done.stderr) or f"error: componentize-py ended with status {done.returncode}")


def build() -> None:
    for needed in ("pyproject.toml", "guest.py"):
        if not Path(needed).is_file():
            sys.exit(f"error: there is no {needed} in {Path.cwd()}")
    venv = install_componentize()
    packages = install_dependencies(venv)
    entry = SCRATCH / "entry"
    entry.mkdir(exist_ok=True)
    (entry / "wasmfleet_entry.py").write_text(ENTRY)
    # The guest sees these as /0 to /3.
    paths = [f"--python-path={path}" for path in (".", SDK, packages, entry)]
    componentize(venv, "componentize", *paths, "wasmfleet_entry", "--output", SCRATCH / "module.wasm")
    (SCRATCH / "module.wasm").replace("module.wasm")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bindings", metavar="DIR", type=Path)
    bindings = parser.parse_args().bindings
    try:
        if bindings:
            componentize(install_componentize(), "bindings", bindings)
        else:
            build()
    except subprocess.CalledProcessError as error:
        sys.exit(f"error: {error.cmd[3]} failed; its reason is above")
    except OSError as error:
        sys.exit(f"error: {error}")
