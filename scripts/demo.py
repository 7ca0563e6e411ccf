"""Show a local fleet at work, with the commands that a user would type: demo.py WASMFLEET GUESTS_FOLDER"""

from __future__ import annotations

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

SAMPLES = Path(__file__).resolve().parent.parent / "deploy" / "samples"
MEMBERS = ("member-1", "member-2")
PLACER = "fleet-placement"
# A config is replaced whole, so every revision of the placer repeats this.
NO_BATCHING = {"resourceSnapshotCreationMinimumInterval": "0s", "resourceChangesCollectionDuration": "0s"}
WEB = ("-n", "guestbook", "deploy/web")
SETTINGS = ("-n", "guestbook", "configmap", "settings")
IMAGE = ".spec.template.spec.containers[0].image"
TIMEOUT_SECONDS = 120
TIMEOUT = f"--timeout={TIMEOUT_SECONDS}s"


class DemoError(Exception):
    pass


class Fleet:
    def __init__(self, wasmfleet: str, folder: Path) -> None:
        self.wasmfleet = wasmfleet
        self.kubeconfig = os.pathsep.join(str(folder / name / "admin.kubeconfig") for name in ("hub", *MEMBERS))
        self.environment = {**os.environ, "KUBECONFIG": self.kubeconfig, "KUBECACHEDIR": str(folder / "kubectl")}

    def start(self, *command: str) -> subprocess.Popen[bytes]:
        print("$", shlex.join([Path(command[0]).name, *command[1:]]), flush=True)
        return subprocess.Popen(command, env=self.environment)

    def show(self, *command: str) -> None:
        if self.start(*command).wait() != 0:
            raise DemoError(f"{shlex.join(command)} failed")

    def show_failing(self, *command: str) -> None:
        if self.start(*command).wait() == 0:
            raise DemoError(f"{shlex.join(command)} should have failed")

    def show_matching(self, pattern: str, *command: str) -> None:
        print("$", shlex.join([Path(command[0]).name, *command[1:]]), "| grep -E", shlex.quote(pattern))
        output = subprocess.run(command, env=self.environment, check=True, stdout=subprocess.PIPE, text=True).stdout
        print("\n".join(line for line in output.splitlines() if re.search(pattern, line)), flush=True)

    def field(self, cluster: str, path: str, *what: str) -> str:
        """Empty if the object is not there."""
        command = ["kubectl", "--context", cluster, "get", *what, "--ignore-not-found", "-o", f"jsonpath={{{path}}}"]
        return subprocess.run(command, env=self.environment, check=True, stdout=subprocess.PIPE, text=True).stdout

    def on_members(self, path: str, *what: str) -> list[str]:
        return [self.field(member, path, *what) for member in MEMBERS]

    def show_on_members(self, *arguments: str) -> None:
        for member in MEMBERS:
            self.show("kubectl", "--context", member, *arguments)


def step(title: str) -> None:
    print(f"\n== {title}", flush=True)


def wait_until(what: str, holds: Callable[[], bool]) -> None:
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not holds():
        if time.monotonic() > deadline:
            raise DemoError(f"after {TIMEOUT_SECONDS} s, still waiting for {what}")
        time.sleep(0.2)


def place(fleet: Fleet) -> None:
    step("The hub collects changes for up to 30 s before it rolls them out. Turn that off for the demo")
    patch = {"spec": {"config": NO_BATCHING, "probation": {"period": "2s"}}}
    fleet.show("kubectl", "patch", "module", PLACER, "--type=merge", "-p", json.dumps(patch))
    fleet.show("kubectl", "wait", "module", PLACER, "--for=condition=Proven", TIMEOUT)

    step("Place an application from the hub")
    fleet.show("kubectl", "get", "memberclusters")
    for sample in ("guestbook.yaml", "v1beta1/rolling-update.yaml"):
        fleet.show("kubectl", "apply", "-f", os.path.relpath(SAMPLES / sample))
    fleet.show("kubectl", "wait", "crp/guestbook", "--for=condition=ClusterResourcePlacementAvailable", TIMEOUT)
    step("It is available on both members (their node is simulated: it runs nothing, and marks Pods ready)")
    fleet.show_on_members("-n", "guestbook", "get", "deploy/web", "svc/web", "cm/settings")


def stages(fleet: Fleet) -> list[str]:
    """Each member's last condition, which is as far as it has got, as TYPE=STATUS and sorted."""
    entries = json.loads(fleet.field("hub", ".status.placementStatuses", "crp", "guestbook") or "[]")
    return sorted("{type}={status}".format(**entry["conditions"][-1]) for entry in entries)


def kill_hubs_host(up: int) -> None:
    lists = Path(f"/proc/{up}/task").glob("*/children")
    commands = {pid: Path(f"/proc/{pid}/cmdline").read_text() for it in lists for pid in it.read_text().split()}
    (host,) = (pid for pid, command in commands.items() if "--preset\0hub\0" in command)
    print("$ kill -KILL", host, flush=True)
    os.kill(int(host), signal.SIGKILL)


def roll_out(fleet: Fleet, up: int) -> None:
    good, bad, repaired = fleet.field("hub", IMAGE, *WEB), "nginx:fail", "nginx:1.28"
    columns = f"custom-columns=IMAGE:{IMAGE},UP-TO-DATE:.status.updatedReplicas,NOT-READY:.status.unavailableReplicas"
    annotate = ("kubectl", "annotate", "--overwrite", "crp", "guestbook")

    step("Ask for automatic rollbacks, and send an image whose Pods never get ready. It stops at one member")
    fleet.show(*annotate, "wasmfleet.dev/on-failure=Rollback", "wasmfleet.dev/progress-deadline=15s")
    fleet.show("kubectl", "set", "image", *WEB, f"web={bad}")
    wait_until("a Pod to fail", lambda: any(fleet.on_members(".status.unavailableReplicas", *WEB)))
    fleet.show_on_members("get", *WEB, "-o", columns)

    step("Kill the hub's host. It starts again, and takes that member back once the deadline has passed")
    kill_hubs_host(up)
    fleet.show_failing(fleet.wasmfleet, "rollout", "status", "guestbook", TIMEOUT)
    fleet.show_on_members("get", *WEB, "-o", columns)
    if set(fleet.on_members(IMAGE, *WEB)) != {good} or fleet.on_members(".metadata.generation", *WEB) != ["3", "1"]:
        raise DemoError("the bad image was not rolled back after one member")
    fleet.show(fleet.wasmfleet, "rollout", "history", "guestbook")

    step("Send a sound image. It reaches one member after the other")
    fleet.show(*annotate, "wasmfleet.dev/progress-deadline=10m")
    fleet.show("kubectl", "set", "image", *WEB, f"web={repaired}")
    wait_until("the repair", lambda: set(fleet.on_members(IMAGE, *WEB)) == {repaired})
    wait_until("both members to be available", lambda: stages(fleet) == ["Available=True"] * len(MEMBERS))
    fleet.show_on_members("get", *WEB, "-o", columns)


def revert(fleet: Fleet) -> None:
    step("Edit a member by hand. The edit is reverted")
    greeting = fleet.field("hub", ".data.greeting", *SETTINGS)
    fleet.show("kubectl", "--context", "member-1", "patch", *SETTINGS, "-p", '{"data":{"greeting":"Edited by hand"}}')
    wait_until("the edit to be reverted", lambda: fleet.field("member-1", ".data.greeting", *SETTINGS) == greeting)
    fleet.show("kubectl", "--context", "member-1", "get", *SETTINGS, "-o", "custom-columns=GREETING:.data.greeting")


def share(fleet: Fleet) -> None:
    step("Share a Service from member-1 with member-2")
    fleet.show("kubectl", "wait", "clusters.cluster.karmada.io", "--all", "--for=condition=Ready", TIMEOUT)
    fleet.show("kubectl", "apply", "-f", os.path.relpath(SAMPLES / "multi-cluster-service.yaml"))
    wait_until("the Service", lambda: all(fleet.on_members(".metadata.uid", "-n", "shop", "service", "orders")))
    print("The Service has no Pods, so member-1 gets its endpoints from a file.")
    fleet.show("kubectl", "--context", "member-1", "apply", "-f", os.path.relpath(SAMPLES / "provider-endpoints.yaml"))
    imported = ("-n", "shop", "endpointslice", "member-1-orders-pods")
    wait_until("the endpoints", lambda: fleet.field("member-2", ".endpoints[0].addresses[0]", *imported) == "10.1.0.11")
    fleet.show("kubectl", "--context", "member-2", "get", *imported)

    step("The hub probes each member as a ServiceCluster")
    fleet.show("kubectl", "-n", "fleet-system", "wait", "serviceclusters", "--all", "--for=condition=Ready", TIMEOUT)
    fleet.show("kubectl", "-n", "fleet-system", "get", "serviceclusters")


def preview(fleet: Fleet, guests: Path, folder: Path) -> None:
    shadow = (fleet.wasmfleet, "deploy", str(guests / "fleet_placement.wasm"), "--name", PLACER, "--shadow")
    step("Preview a revision of the placement controller whose config would drop Services")
    config = folder / "no-services.json"
    config.write_text(json.dumps({**NO_BATCHING, "skippedPropagatingAPIs": ["v1/Service"]}))
    fleet.show(*shadow, "--config", str(config))
    fleet.show_matching("^(change|create) |kind: Service", fleet.wasmfleet, "diff", PLACER)
    if fleet.field("hub", ".status.candidate.changes", "module", PLACER) in ("", "0"):
        raise DemoError("the preview shows no difference")

    step("Preview one that is sound")
    fleet.show(*shadow)
    fleet.show(fleet.wasmfleet, "diff", PLACER, "--exit-code")


def promote(fleet: Fleet) -> None:
    step("Promote it while the application changes")
    uids = fleet.on_members(".metadata.uid", *SETTINGS)
    revision = fleet.field("hub", ".status.active.id", "module", PLACER)

    deploy = fleet.start(fleet.wasmfleet, "promote", PLACER)
    changes = 0
    while changes == 0 or deploy.poll() is None:
        changes += 1
        patch = f'{{"data":{{"greeting":"Change {changes}"}}}}'
        subprocess.run(
            ["kubectl", "patch", *SETTINGS, "-p", patch], env=fleet.environment, check=True, stdout=subprocess.DEVNULL
        )
    if deploy.returncode != 0 or revision == fleet.field("hub", ".status.active.id", "module", PLACER):
        raise DemoError("the swap did not happen")

    wait_until("the last change", lambda: set(fleet.on_members(".data.greeting", *SETTINGS)) == {f"Change {changes}"})
    if fleet.on_members(".metadata.uid", *SETTINGS) != uids:
        raise DemoError("the swap recreated an object on a member")
    print(f"The ConfigMap changed {changes} times during the swap. Both members have the last, in the same object.")
    fleet.show("kubectl", "wait", "module", PLACER, "--for=condition=Proven", TIMEOUT)


def roll_back(fleet: Fleet, guests: Path, folder: Path) -> None:
    step("Swap in a revision that panics")
    good = fleet.field("hub", ".status.active.id", "module", PLACER)
    config = folder / "panics.yaml"
    config.write_text("{namespace: none, asFleetPlacement: true, onPass: [{panic: a bug in the new revision}]}\n")
    deploy = (fleet.wasmfleet, "deploy", str(guests / "puppet.wasm"), "--name", PLACER, "--config", str(config))
    # It fails or not, by whether the rollback is quicker than its own look at the status.
    fleet.start(*deploy).wait()
    wait_until("the rollback", lambda: fleet.field("hub", ".status.rejected.id", "module", PLACER) != "")
    if fleet.field("hub", ".status.active.id", "module", PLACER) != good:
        raise DemoError("the last good revision is not back")
    fleet.show(fleet.wasmfleet, "status", PLACER)
    step("The host has gone back by itself. Set the spec back too")
    fleet.show(fleet.wasmfleet, "rollback", PLACER)


def spread_module(fleet: Fleet, guests: Path, folder: Path) -> None:
    step("Roll a module of your own out to the members. It reconciles a ConfigMap on each")
    project = folder / "bot"
    project.mkdir()
    shutil.copy(guests / "puppet.wasm", project / "module.wasm")
    for member in MEMBERS:
        kubectl = ("kubectl", "--context", member)
        fleet.show(*kubectl, "create", "configmap", "odd", "--from-literal=panicsIn=v2")
        fleet.show(*kubectl, "label", "configmap", "odd", "puppet=")

    def deploy(version: str) -> tuple[str, ...]:
        spec = {"config": {"namespace": "default", "tag": version}, "probation": {"period": "2s", "steps": ["25%"]}}
        module = {"apiVersion": "wasmfleet.dev/v1alpha1", "kind": "Module", "metadata": {"name": "bot"}, "spec": spec}
        (project / "module.yaml").write_text(json.dumps(module))
        return (fleet.wasmfleet, "deploy", str(project / "module.wasm"), "--fleet", "--yes")

    fleet.show(*deploy("v1"))
    step("Its next revision panics on that object. The first member rolls it back, and the other never gets it")
    fleet.show_failing(*deploy("v2"))
    if fleet.on_members(".metadata.generation", "module", "bot") != ["3", "1"]:
        raise DemoError("the bad revision was not rolled back after one member")
    fleet.show_on_members("get", "module", "bot", "-o", "custom-columns=TAG:.status.active.revision.config.tag")


def override(fleet: Fleet) -> None:
    step("Attach a policy that gives edge members their own registry and one replica")
    fleet.show("kubectl", "apply", "-f", os.path.relpath(SAMPLES / "policies" / "overrides.yaml"))
    fleet.show("kubectl", "label", "membercluster", "member-2", "tier=edge")
    wait_until("the override", lambda: ["mirror" in name for name in fleet.on_members(IMAGE, *WEB)] == [False, True])
    fleet.show("kubectl", "--context", "member-2", "rollout", "status", *WEB, TIMEOUT)
    wait_until("both members to be available", lambda: stages(fleet) == ["Available=True"] * len(MEMBERS))
    fleet.show_on_members("get", *WEB, "-o", f"custom-columns=REPLICAS:.spec.replicas,IMAGE:{IMAGE}")
    fleet.show(fleet.wasmfleet, "status")


def stage(fleet: Fleet) -> None:
    step("Release in stages: member-1 first, and member-2 only after an approval")
    external = {"spec": {"strategy": {"type": "External", "rollingUpdate": None}}}
    fleet.show("kubectl", "patch", "crp", "guestbook", "--type=merge", "-p", json.dumps(external))
    fleet.show("kubectl", "patch", *SETTINGS, "-p", '{"data":{"greeting":"Release 1"}}')
    fleet.show("kubectl", "apply", "-f", os.path.relpath(SAMPLES / "v1beta1" / "staged-run.yaml"))
    request = "release-1-after-canary"
    wait_until("the request", lambda: fleet.field("hub", ".metadata.uid", "clusterapprovalrequest", request) != "")
    greetings = ("get", *SETTINGS, "-o", "custom-columns=GREETING:.data.greeting")
    fleet.show_on_members(*greetings)
    if [text == "Release 1" for text in fleet.on_members(".data.greeting", *SETTINGS)] != [True, False]:
        raise DemoError("the run did not stop after its first stage")
    fleet.show_matching("release-1", fleet.wasmfleet, "status")
    fleet.show(fleet.wasmfleet, "approve", request)
    fleet.show("kubectl", "wait", "clusterstagedupdaterun/release-1", "--for=condition=Succeeded", TIMEOUT)
    fleet.show_on_members(*greetings)


@contextmanager
def dashboard(fleet: Fleet) -> Iterator[str]:
    """Gives its address."""
    step("Start the dashboard, to follow the demo in a browser")
    print("$ wasmfleet dashboard --no-open", flush=True)
    command = [fleet.wasmfleet, "dashboard", "--no-open"]
    with subprocess.Popen(command, env=fleet.environment, stdout=subprocess.PIPE, text=True) as process:
        try:
            address = next(iter(process.stdout or ()), "").strip()
            if not address:
                raise DemoError("the dashboard did not start")
            print(address, flush=True)
            yield address
        finally:
            process.terminate()


def suggest(fleet: Fleet, address: str) -> None:
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(address) as page:
        if b"guestbook" not in page.read():
            raise DemoError("the dashboard does not show the application")
    step("Things to try, in another terminal")
    folders = (Path(fleet.wasmfleet).parent, Path(shutil.which("kubectl") or "kubectl").parent)
    print(f"""\
export PATH={os.pathsep.join(map(str, folders))}:$PATH
export KUBECONFIG={fleet.kubeconfig}
kubectl get memberclusters,crp,clusters,modules
kubectl --context member-1 -n guestbook get deploy/web
wasmfleet status placement/guestbook
wasmfleet drain member-1
kubectl delete membercluster member-2
kubectl delete crp guestbook
wasmfleet inspect {PLACER}

The dashboard is at {address}""")


def demonstrate(wasmfleet: str, guests: Path, folder: Path) -> None:
    step("Start a hub and two members")
    print("$ wasmfleet up --fleet-api v1beta1", flush=True)
    # In a session of its own, so that Ctrl-C reaches it once, from here.
    command = [wasmfleet, "up", "--fleet-api", "v1beta1", "--dir", str(folder)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, start_new_session=True) as up:
        try:
            if not any("The fleet is up" in line for line in up.stdout or ()):
                raise DemoError("the fleet did not start")
            fleet = Fleet(wasmfleet, folder)
            with dashboard(fleet) as address:
                place(fleet)
                roll_out(fleet, up.pid)
                revert(fleet)
                share(fleet)
                preview(fleet, guests, folder)
                promote(fleet)
                roll_back(fleet, guests, folder)
                spread_module(fleet, guests, folder)
                override(fleet)
                stage(fleet)
                suggest(fleet, address)
                if sys.stdin.isatty() and sys.stdout.isatty():
                    print("\nThe fleet is up. Ctrl-C stops it.", flush=True)
                    up.wait()
                    raise DemoError("the fleet has stopped")
            print("\nThe demo passed. With no terminal to stay up for, it ends here.", flush=True)
        finally:
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            up.terminate()


def main() -> None:
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    for stop in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, signal.default_int_handler)
    try:
        with tempfile.TemporaryDirectory(prefix="wasmfleet-demo-") as folder:
            demonstrate(sys.argv[1], Path(sys.argv[2]), Path(folder))
    except KeyboardInterrupt:
        sys.exit(0 if sys.stdin.isatty() else "error: the demo was interrupted")
    except (DemoError, subprocess.CalledProcessError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
