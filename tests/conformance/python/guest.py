"""The guest that ../README.md specifies."""

import logging
import random
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

import wasmfleet as wf
from wasmfleet import conditions, finalizers, fleet, http, owners, points

PROBE = wf.Kind("conformance.test/v1", "Probe")
CONFIG_MAP = wf.Kind("v1", "ConfigMap")
FINALIZER = "conformance.test/held"
WORDS = "conformance/words"
SERVICE = "https://service.test/v1/"
CRD = Path(__file__).with_name("crd.yaml").read_text()
REPORTS = wf.Counter("conformance_total", "Passes that reported.", labels=["name"])
STATE = wf.Gauge("conformance_state", "A state.", labels=["state"], one_per_key=True)
CLASSES = {
    wf.DeniedError: "denied",
    wf.UnknownKindError: "unknown-kind",
    wf.ConflictError: "conflict",
    wf.InvalidError: "invalid",
    wf.UnreachableError: "unreachable",
}

log = logging.getLogger(__name__)


@dataclass
class Config:
    greeting: str = "hello"


@wf.export
def module(config: Config) -> wf.Module:
    rule = {"apiGroups": [""], "resources": ["configmaps"], "verbs": ["create", "update"]}
    admission = wf.Attachment(
        "admission", match={"namespaces": ["judged"], "rules": [rule]}, webhook={"mutating": True}
    )
    verbs = ["get", "list", "create", "update", "patch", "delete"]
    return wf.Module(
        controllers=[wf.Controller("probe", PROBE, partial(reconcile, config), finalizers=[FINALIZER])],
        policies=[
            wf.Policy("words", partial(words, config), attachments=[wf.Attachment(WORDS)]),
            wf.Policy("scores", scores, attachments=[wf.Attachment(fleet.SCORES)]),
            wf.Policy("health", health, attachments=[wf.Attachment(fleet.HEALTH)]),
            wf.Policy("gate", gate, attachments=[wf.Attachment(fleet.GATE)]),
            wf.Policy("judge", partial(evaluate, config), attachments=[admission]),
        ],
        permissions=[
            wf.Permission(
                api_groups=["conformance.test"], resources=["probes"], verbs=["get", "list", "update", "patch"]
            ),
            wf.Permission(api_groups=["conformance.test"], resources=["probes/status"], verbs=["update"]),
            wf.Permission(api_groups=[""], resources=["configmaps"], verbs=verbs),
            wf.Permission(api_groups=[""], resources=["events"], verbs=["create"]),
            wf.Permission(non_resource_urls=["/version"], verbs=["get"]),
            wf.Permission(points=[WORDS]),
        ],
        http=[http.Rule(urls=[SERVICE], methods=["GET", "PUT", "DELETE"])],
        crds=[CRD],
        points=[wf.Point(WORDS, {"type": "string"})],
        metrics=[REPORTS, STATE],
    )


def reconcile(config: Config, request: wf.Request) -> wf.Next | None:
    step: Callable[[], wf.Next | None] = getattr(Reconcile(config, request), f"do_{request.object['spec']['do']}")
    return step()


class Reconcile:
    def __init__(self, config: Config, request: wf.Request) -> None:
        self.greeting = config.greeting
        self.request = request
        self.name = request.name
        self.probe = request.object
        self.spec = request.object["spec"]
        self.probes = wf.Api(PROBE, request.namespace)
        self.maps = wf.Api(CONFIG_MAP, request.namespace)

    def set(self, **status: object) -> None:
        self.probes.replace_status(self.probe | {"status": self.probe.get("status", {}) | status})

    def do_children(self) -> None:
        if self.request.terminating:
            if loose := self.maps.get(f"{self.name}-loose"):
                self.maps.delete(loose)
            finalizers.remove(self.probes, self.probe, FINALIZER)
            return
        finalizers.add(self.probes, self.probe, FINALIZER)

        data = self.spec.get("data", {})
        live = self.maps.get(f"{self.name}-child")
        child = live or {"metadata": {"name": f"{self.name}-child"}}
        child["metadata"]["ownerReferences"] = [owners.controller(self.probe)]
        child.pop("data", None)
        if data:
            child["data"] = data
        (self.maps.replace if live else self.maps.create)(child)
        self.maps.apply({"metadata": {"name": f"{self.name}-loose"}, "data": data})

        conditions.set(self.probe, "Ready", True, "Done", self.greeting)
        self.probes.replace_status(self.probe)

    def do_read(self) -> None:
        seen = self.maps.get(self.spec["get"], fields=["/data/a"])
        self.set(
            names=[each["metadata"]["name"] for each in self.maps.list(self.spec.get("selector", ""))],
            seen={"absent": "yes"} if seen is None else seen.get("data", {}),
            live=self.maps.get(self.spec["get"], mode="live") is not None,
        )

    def do_patch(self) -> None:
        target = f"{self.name}-target"
        self.maps.merge_patch(target, {"data": {"merge": "yes"}})
        self.maps.strategic_patch(target, {"data": {"strategic": "yes"}})
        self.maps.json_patch(target, [{"op": "add", "path": "/data/json", "value": "yes"}])
        batch = [self.maps.prepare.merge_patch(name, {"data": {"batch": "yes"}}) for name in (target, "missing")]
        answers = wf.submit(batch)
        self.maps.create({"metadata": {"name": f"{self.name}-dry"}}, dry_run=True)
        self.maps.merge_patch(target, {"datta": {}}, dry_run=True)
        [refusal] = wf.submit([self.maps.prepare.merge_patch(target, {"datta": {}}, dry_run=True, strict=True)])
        is_refused = isinstance(refusal, Exception) and "datta" in str(refusal)
        self.set(batch=[outcome(answer) for answer in answers], strict=is_refused)

    def do_errors(self) -> None:
        namespace = self.request.namespace
        self.set(
            errors=[
                error_of(lambda: wf.Api(wf.Kind("v1", "Secret"), namespace).get("s")),
                error_of(lambda: wf.Api(wf.Kind("nowhere.test/v1", "Nothing"), namespace).get("n")),
                error_of(lambda: self.maps.create({"metadata": {"name": f"{self.name}-target"}})),
            ]
        )

    def do_relabel(self) -> None:
        if again := self.probes.get(self.name):
            again["metadata"].setdefault("labels", {})["seen"] = "yes"
            self.probes.replace(again)

    def do_report(self) -> None:
        log.info("%s from %s", self.greeting, self.name)
        self.probes.event(self.probe, "Probed", self.greeting, warning=True)
        REPORTS.inc(name=self.name)

    def do_later(self) -> wf.Next | None:
        if self.request.memo is None:
            return wf.Next(after=timedelta(minutes=10), memo={"n": 1})
        self.set(memo=self.request.memo)
        return None

    def do_system(self) -> None:
        status = self.probe.get("status", {})
        digits = status.get("random") or f"{random.getrandbits(64):016x}"
        year = status.get("year") or datetime.now(UTC).year
        others = [each for each in self.probes.list() if each["metadata"]["name"] != self.name]
        unique = all(each.get("status", {}).get("random") != digits for each in others)
        self.set(random=digits, year=year, unique=unique, recent=year >= 2025)

    def do_cluster(self) -> None:
        cluster = wf.Cluster()
        self.set(
            plural=cluster.resolve(CONFIG_MAP).plural,
            discovered=any(each.kind == CONFIG_MAP for each in cluster.discover().resources),
            version=cluster.probe("/version").status,
        )

    def do_consult(self) -> None:
        self.set(attached=[each.name for each in points.attached(WORDS)], words=points.consult(WORDS, "well,"))

    def do_call(self) -> None:
        if "code" in self.probe.get("status", {}):
            return
        body = self.spec.get("send", "") * self.spec.get("times", 0)
        try:
            answer = http.request(
                self.spec["method"], self.spec["url"], headers={self.spec["header"]: self.name}, body=body
            )
        except wf.HostError as error:
            self.set(errors=[CLASSES.get(type(error), "other")])
            raise
        self.set(code=answer.status, echo=answer.headers.get("x-echo"), text=answer.text)

    def do_fail(self) -> None:
        raise wf.Error("as asked", terminal=True)

    def do_crash(self) -> None:
        raise RuntimeError("on purpose")


def outcome(answer: wf.Written | wf.HostError) -> str:
    if isinstance(answer, wf.NotFoundError):
        return "not-found"
    if isinstance(answer, wf.HostError):
        raise answer
    return "ok"


def error_of(call: Callable[[], object]) -> str:
    try:
        call()
    except wf.HostError as error:
        return CLASSES.get(type(error), "other")
    return "other"


def words(config: Config, review: wf.Review) -> wf.Verdict:
    return wf.Change(f"{review.object} {config.greeting}")


def evaluate(config: Config, review: wf.Review) -> wf.Verdict:
    match review.object.get("data", {}).get("verdict"):
        case "deny":
            return wf.Deny(f"no {review.context['operation']} for {review.context['userInfo']['username']}")
        case "change":
            review.object["metadata"].setdefault("labels", {})["judged"] = config.greeting
            return wf.Change(review.object)
        case "read":
            reasons = wf.Api(CONFIG_MAP, review.context["namespace"]).get("reasons")
            if reasons is None:
                raise wf.Error("the ConfigMap reasons does not exist")
            return wf.Deny(reasons["data"]["reason"])
        case "call":
            return wf.Deny(http.get(f"{SERVICE}reason").raise_for_status().text)
        case "error":
            raise wf.Error("as asked")
        case "crash":
            raise RuntimeError("on purpose")
        case _:
            return wf.Allow()


def scores(review: wf.Review) -> wf.Verdict:
    candidates: list[fleet.Candidate] = review.object
    for candidate in candidates:
        candidate["score"] += len(candidate["properties"])
    return wf.Change(candidates)


def health(review: wf.Review) -> wf.Verdict:
    obj: fleet.LiveObject = review.object
    context: fleet.Applying = review.context
    return fleet.with_health(obj, "Failed", f"{obj['status']['phase']} on {context['cluster']}")


def gate(review: wf.Review) -> wf.Verdict:
    asked: fleet.Gate = review.object
    context: fleet.Gating = review.context
    if asked["done"]:
        return fleet.fail(asked, f"after {asked['done'][0]['name']}")
    return fleet.hold(asked, datetime.fromisoformat(context["now"]), f"{asked['cluster']['name']} is first")
