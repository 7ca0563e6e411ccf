"""Print each language's figures for docs/guides/writing-a-guest.md: measure_languages.py WASMFLEET

It takes the controller template through `new`, `build` and `deploy` on a local cluster.
"""

from __future__ import annotations

import json
import os
import re
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

LANGUAGES = {"rust": "Rust", "go": "Go", "python": "Python", "js": "JavaScript"}
SOURCES = {"rust": "src/lib.rs", "go": "main.go", "python": "guest.py", "js": "guest.js"}
KEYS = 200


def timed(*command: str | Path, cwd: Path, env: dict[str, str] | None = None) -> float:
    began = time.monotonic()
    subprocess.run(command, cwd=cwd, env=env, check=True, stdout=sys.stderr)
    return time.monotonic() - began


def settled_totals(metrics: str, module: str, at_least: float) -> tuple[float, float]:
    """The seconds and the number of the module's reconciles, once there are enough and no more come."""
    before = (-1.0, -1.0)
    while True:
        with urllib.request.urlopen(metrics) as response:
            text = response.read().decode()
        series = r'controller_runtime_reconcile_time_seconds_{}{{[^}}]*module="{}"[^}}]*}} (\S+)'
        seconds, count = (sum(map(float, re.findall(series.format(part, module), text))) for part in ("sum", "count"))
        if (seconds, count) == before and count >= at_least:
            return before
        before = (seconds, count)
        time.sleep(1)


def cost_of_a_reconcile(project: Path, metrics: str) -> float:
    """A swap gives each key one reconcile, which reads its copy and finds nothing to write."""
    name, labels = project.name, {"example.wasmfleet.dev/copy": ""}
    sources = [
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": f"c{key}", "labels": labels}, "data": {"a": "b"}}
        for key in range(KEYS)
    ]
    objects = json.dumps({"apiVersion": "v1", "kind": "List", "items": sources})
    subprocess.run(["kubectl", "apply", "-f", "-"], input=objects.encode(), check=True, stdout=subprocess.DEVNULL)
    before = settled_totals(metrics, name, KEYS)
    one_at_a_time = json.dumps({"spec": {"limits": {"concurrency": 1}}})
    timed("kubectl", "patch", "module", name, "--type=merge", "-p", one_at_a_time, cwd=project)
    after = settled_totals(metrics, name, before[1] + KEYS)
    timed("kubectl", "delete", "module", name, cwd=project)
    return (after[0] - before[0]) / (after[1] - before[1])


def row(wasmfleet: Path, language: str, folder: Path, metrics: str) -> str:
    project = folder / f"in-{language}"
    timed(wasmfleet, "new", project, "--lang", language, cwd=folder)
    fresh = {**os.environ, "GOCACHE": str(folder / "go"), "CARGO_TARGET_DIR": str(folder / "cargo")}
    first = timed(wasmfleet, "build", cwd=project, env=fresh)
    source = project / SOURCES[language]
    source.write_text(source.read_text().replace("is not a copy", f"is not a copy of {folder.name}"))
    later = timed(wasmfleet, "build", cwd=project, env=fresh)
    compiling = timed(wasmfleet, "inspect", ".", cwd=project)
    timed(wasmfleet, "deploy", "--yes", cwd=project)
    size, cost = (project / "module.wasm").stat().st_size / 1e6, cost_of_a_reconcile(project, metrics) * 1000
    times = f"{first:.0f} s | {later:.1f} s | {compiling:.1f} s | {cost:.2f} ms"
    return f"| {LANGUAGES[language]} | {size:.1f} MB | {times} |"


def main(wasmfleet: Path) -> None:
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen([wasmfleet, "up", "--members", "0"], stdout=subprocess.PIPE, text=True) as fleet,
    ):
        try:
            _, kubeconfig, metrics = next(line for line in fleet.stdout or [] if line.startswith("hub ")).split()
            os.environ["KUBECONFIG"] = kubeconfig
            rows = [row(wasmfleet, language, Path(folder), metrics) for language in LANGUAGES]
        finally:
            fleet.terminate()
    print("| Language | `module.wasm` | First build | After an edit | Compiling in the host | A reconcile |")
    print("|---|---|---|---|---|---|", *rows, sep="\n")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]).absolute())
