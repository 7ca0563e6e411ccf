//! Candidates, and what `diff` shows of them.

use serde_json::{Value, json};

use crate::support::fleet::{Exclusive, by_name};
use crate::support::host::file;
use crate::support::kube::*;
use crate::support::stage::Stage;
use crate::support::{assert_contains, assert_has, guest, items};

const STORAGE_CLASS: Kind = Kind("storage.k8s.io/v1", "StorageClass", "storageclasses");

async fn diff(kube: &Kube, name: &str) -> Value {
    serde_json::from_str(&kube.wasmfleet(&["diff", name, "-o=json"]).await.unwrap()).unwrap()
}

#[tokio::test]
async fn a_planted_fault_that_would_shrink_a_work_is_shown_and_writes_nothing_and_identical_code_shows_no_difference() {
    let fleet = Exclusive::new("previewed").await;
    let hub = &fleet.hub;
    fleet.place_application("previewed").await;
    hub.create(STORAGE_CLASS, "previewed", json!({"provisioner": "tests/none"})).await;
    hub.place("storage", &["solo"], json!([by_name(STORAGE_CLASS, "previewed"), by_name(NAMESPACE, "previewed")]))
        .await;
    hub.until_event("default", "storage", "ResourceApplied").await;
    hub.until_event("default", "previewed", "ResourceApplied").await;
    let start = hub.audit().len();
    let shadow = async |arguments: &[&str]| {
        hub.wasmfleet(&[&["deploy", "--name=work-propagation", "--shadow"], arguments].concat()).await.unwrap()
    };

    // It now takes the storage group for one that is never placed.
    let mut faulty = std::fs::read(guest("work-propagation")).unwrap();
    let at = faulty.windows(14).position(|bytes| bytes == b"metrics.k8s.io").unwrap();
    faulty[at..at + 7].copy_from_slice(b"storage");
    assert_contains(shadow(&[&file("faulty.wasm", faulty)]).await, "would create 0, change 2 and delete 0");
    let shown = hub.wasmfleet(&["diff", "work-propagation"]).await.unwrap();
    assert_contains(&shown, "fleet-member-solo/storage");
    assert!(shown.lines().any(|line| line.starts_with('-') && line.contains("provisioner: tests/none")), "{shown}");
    assert_contains(hub.wasmfleet(&["diff", "work-propagation", "--color=always"]).await.unwrap(), "\x1b[31m-");
    hub.wasmfleet(&["diff", "work-propagation", "--exit-code"]).await.unwrap_err();
    hub.until(
        MODULE,
        "work-propagation",
        json!({"status": {"candidate": {"keys": 4, "covered": 4, "changes": 2, "failures": 0}}}),
    )
    .await;

    shadow(&["work-propagation", "--config", &file("no-secrets.yaml", "skippedPropagatingAPIs: v1/Secret")]).await;
    let preview = hub.get(PREVIEW, "work-propagation").await.to_string();
    assert_contains(&preview, "kind: Secret");
    assert!(!preview.contains("the-secret-value") && !preview.contains("dGhlLXNlY3JldC12YWx1ZQ"), "{preview}");

    assert_contains(
        shadow(&[&guest("work-propagation")]).await,
        "shows no difference; it was previewed on 4 of 4 keys",
    );
    hub.wasmfleet(&["diff", "work-propagation", "--exit-code"]).await.unwrap();
    let mut writes = hub.audit().split_off(start);
    writes.retain(|request| {
        is_write(request)
            && !["memberclusters/status", " modules/status", " previews", "accessreviews"]
                .iter()
                .any(|own| request.contains(own))
    });
    assert_eq!(writes, [""; 0]);

    let candidate = hub.get(MODULE, "work-propagation").await["status"]["candidate"]["id"].take();
    hub.wasmfleet(&["promote", "work-propagation"]).await.unwrap();
    hub.until(
        MODULE,
        "work-propagation",
        json!({"spec": {"candidate": null}, "status": {"candidate": null, "active": {"id": candidate}}}),
    )
    .await;
    hub.until_gone(PREVIEW, "work-propagation").await;
    assert_contains(hub.wasmfleet(&["diff", "work-propagation"]).await.unwrap_err(), "has no candidate");
}

#[tokio::test]
async fn a_dry_run_shares_its_clock_and_randomness_sees_its_own_writes_and_keeps_to_its_grant() {
    let stage = Stage::new("rehearsed").await;
    stage.put("doomed", json!({})).await;
    stage.edit(json!({"suspend": true})).await;
    stage.until_module("Ready=False/Suspended", "").await;
    stage.script("key", json!(["stamp", {"event": "Rehearsed"}])).await;
    let candidate = async |steps: Value| {
        let mut events = stage.own_config_maps();
        (events["resources"], events["verbs"]) = (json!(["events"]), json!(["create"]));
        let spec = stage.puppet_spec(json!({"config": {"namespace": "rehearsed", "onPass": steps}, "permissions": [stage.own_config_maps(), events]}));
        stage.edit(json!({"candidate": spec})).await;
        diff(&stage.kube, "rehearsed").await
    };
    assert_has(&candidate(json!([])).await, json!({"differences": [], "counts": {"keys": 1, "covered": 1}}));

    let made = json!({"create": {"body": {"metadata": {"name": "made"}, "data": {"a": "1"}}}});
    let report = candidate(
        json!([made, {"patch": {"name": "made", "body": {"data": {"b": "2"}}}}, {"delete": {"name": "doomed"}}]),
    )
    .await;
    assert_has(
        &report,
        json!({"counts": {"creates": 1, "changes": 0, "deletes": 1, "failures": 0}, "differences": [{"action": "delete"}, {"action": "create"}]}),
    );
    assert_eq!(
        items(&report["differences"])[1]["diff"]
            .as_str()
            .unwrap()
            .lines()
            .filter(|line| line.starts_with("+  a:") || line.starts_with("+  b:"))
            .count(),
        2,
        "{report}"
    );

    for (step, cause) in
        [(json!({"get": {"kind": "Secret", "name": "any"}}), "secrets"), (json!({"panic": "planted"}), "planted")]
    {
        assert_contains(&candidate(json!([step])).await["failures"][0]["message"], cause);
    }
    assert_eq!(stage.proxy.count(|seen| seen.method != "GET" && seen.path.contains("/namespaces/rehearsed/")), 0);

    stage.edit(json!({"candidate": {"config": {"colour": "red"}}})).await;
    assert_contains(stage.kube.wasmfleet(&["diff", "rehearsed"]).await.unwrap_err(), "unknown field `colour`");
    assert_contains(stage.kube.wasmfleet(&["promote", "rehearsed"]).await.unwrap_err(), "does not load");
    stage.edit(json!({"candidate": null})).await;
    candidate(json!([])).await;
    assert_contains(stage.kube.wasmfleet(&["promote", "rehearsed"]).await.unwrap_err(), "events");
    stage.kube.wasmfleet(&["promote", "rehearsed", "--yes"]).await.unwrap();
}

#[tokio::test]
async fn a_probe_that_only_the_candidate_makes_is_listed() {
    let stage = Stage::empty("probing", &[]).await;
    let permissions = json!([stage.own_config_maps(), {"nonResourceURLs": ["/*"], "verbs": ["get"]}]);
    let probing = |paths: &[&str]| {
        let steps: Value = paths.iter().map(|path| json!({"probe": path})).collect();
        json!({"permissions": permissions, "config": {"namespace": "probing", "onPass": steps}})
    };
    stage.add_puppet("probing", probing(&["/livez"])).await;
    stage.script("key", json!([])).await;
    stage.until_answers("key", json!([])).await;
    stage.edit(json!({"candidate": stage.puppet_spec(probing(&["/livez", "/healthz"]))})).await;
    stage.until_module("Previewed=True", "").await;
    let listed = json!([{"key": "puppet probing/key", "object": "the probe of /healthz on the local cluster"}]);
    assert_has(&diff(&stage.kube, "probing").await["differences"], listed);
    stage.kube.wasmfleet(&["diff", "probing", "--exit-code"]).await.unwrap_err();
}
