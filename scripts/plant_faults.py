"""Shows that the fault tests can fail: builds a module with each patch in tests/planted, and sees them catch it.

Usage: plant_faults.py PART_OF_A_NAME TEST_COMMAND...
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parent.parent
WORKSPACE = [".cargo", "Cargo.toml", "Cargo.lock", "guests", "host", "tests", "wit"]
TARGET = "wasm32-unknown-unknown"
# Not the short soak's, so that chance has room.
SOAK_FAULTS = "500"


def build(patch: Path, module: str, scratch: Path) -> Path:
    """Builds in a copy, so that the checkout never holds the fault."""
    tree = scratch / "tree"
    shutil.rmtree(tree, ignore_errors=True)
    tree.mkdir(parents=True)
    subprocess.run(["cp", "-a", *WORKSPACE, str(tree)], cwd=REPOSITORY, check=True)
    subprocess.run(["git", "init", "--quiet"], cwd=tree, check=True)
    subprocess.run(["git", "apply", str(patch)], cwd=tree, check=True)
    command = ["cargo", "build", "--quiet", "--locked", "--profile=guest", f"--target={TARGET}", "-p", module]
    subprocess.run([*command, "--target-dir", str(scratch / "target")], cwd=tree, check=True)
    built = scratch / "target" / TARGET / "guest" / f"{module.replace('-', '_')}.wasm"
    return Path(shutil.copy(built, scratch / f"{patch.stem}.wasm"))


def is_caught(patch: Path, test_command: list[str], scratch: Path) -> bool:
    """A patch begins with its module, the test to run, and a pattern for what that test must say."""
    header = dict(re.findall(r"^(Module|Test|Says): (.*)$", patch.read_text(), re.MULTILINE))
    planted = f"{header['Module']}={build(patch, header['Module'], scratch)}"
    environment = os.environ | {"WASMFLEET_PLANTED": planted, "WASMFLEET_SOAK_FAULTS": SOAK_FAULTS}
    log = scratch / f"{patch.stem}.log"
    with log.open("w") as output:
        test = subprocess.run(
            [*test_command, header["Test"]], env=environment, stdout=output, stderr=output, check=False
        )
    said = re.search(f"^.*{header['Says']}.*$", log.read_text(), re.MULTILINE)
    if test.returncode == 0 or said is None:
        print(f"MISSED {patch.stem}: see {log}", flush=True)
        return False
    print(f"caught {patch.stem}: {said.group().strip():.200}", flush=True)
    return True


def main() -> None:
    only, *test_command = sys.argv[1:]
    scratch = Path(os.environ["WASMFLEET_CACHE"]) / "planted"
    patches = sorted(patch for patch in (REPOSITORY / "tests" / "planted").glob("*.patch") if only in patch.stem)
    if not patches:
        sys.exit(f"no patch in tests/planted has {only!r} in its name")
    caught = [is_caught(patch, test_command, scratch) for patch in patches]
    sys.exit(0 if all(caught) else 1)


if __name__ == "__main__":
    main()
