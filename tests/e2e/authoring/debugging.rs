//! `explain`, recordings and `replay`.

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use super::templates::{deploy, source};
use crate::support::host::{file, wasmfleet};
use crate::support::kube::*;
use crate::support::project::Project;
use crate::support::proxy::Fault;
use crate::support::stage::Stage;
use crate::support::{assert_contains, control_plane, items, scratch, until};

pub async fn until_explained(stage: &Stage, key: &str, part: &str) -> String {
    let explain = async || stage.kube.wasmfleet(&["explain", stage.name, key]).await.unwrap_or_else(|error| error);
    until(part, explain, |text| text.contains(part)).await.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// The path of the latest.
pub async fn saved_recording(stage: &Stage, key: &str) -> String {
    let dir = scratch(&format!("recordings-{}", stage.name));
    let save = async || {
        stage
            .kube
            .wasmfleet(&["recordings", stage.name, "--key", key, "--last", "1", "--save", dir.to_str().unwrap()])
            .await
    };
    until("a recording", save, Result::is_ok).await.unwrap().trim().into()
}

#[tokio::test]
async fn explain_shows_what_triggered_a_key_what_it_did_and_what_it_waits_for() {
    let stage = Stage::new("explained").await;
    stage.put("input", json!({"data": {"colour": "red", "other": "1"}})).await;
    stage.put("output", json!({})).await;
    let steps = json!([
        {"get": {"name": "input", "wakeOn": ["/data/colour"]}},
        {"list": {"selector": "set=x"}},
        {"patch": {"name": "output", "body": {"data": {"done": "yes"}}}},
        {"delete": {"kind": "Secret", "name": "s"}},
        {"log": ["\u{1b}[31mhello\nresult succeeded", 1]},
    ]);
    stage.script_with("key", steps, json!({"again": "1h"})).await;
    until_explained(&stage, "key", "now waits for\n  its timer").await;
    stage.put("input", json!({"data": {"colour": "green", "other": "2"}})).await;
    until_explained(&stage, "explained/key", "green").await;
    let text = until_explained(&stage, "explained/key", "now waits for\n  its timer").await;
    for part in [
        "trigger ConfigMap explained/key was created",
        r#"trigger ConfigMap explained/input changed /data/colour: "red" → "green" logged"#,
        "read get ConfigMap explained/input: found read list ConfigMap in explained with set=x: 0 found",
        r#"wrote patch ConfigMap explained/output /data/done: none → "yes""#,
        "wrote patch ConfigMap explained/output: no change",
        "wrote delete Secret explained/s failed: the Module's permissions do not allow",
        "logged info: \\u{1b}[31mhello | result succeeded",
        "result succeeded, and asks to run again in 1h",
        "a change of ConfigMap explained/input, at /data/colour a change of any ConfigMap with set=x in explained",
    ] {
        assert_contains(&text, part);
    }
    assert_contains(
        stage.kube.wasmfleet(&["explain", "explained", "nothing"]).await.unwrap_err(),
        "has no key nothing",
    );
    assert_contains(
        stage.kube.wasmfleet(&["explain", "nobody", "key"]).await.unwrap_err(),
        "there is no Module nobody",
    );
}

#[tokio::test]
async fn a_write_is_not_credited_with_what_another_has_changed_since_the_cache_last_heard() {
    let stage = Stage::new("credited").await;
    stage.put("output", json!({})).await;
    let patch = stage.proxy.inject(Fault::Hold, |seen| seen.writes("/configmaps/output"));
    stage.script("key", json!([{"patch": {"name": "output", "body": {"data": {"ours": "yes"}}}}])).await;
    until("the write to be sent", async || patch.has_struck(), |has_struck| *has_struck).await;
    stage.put("output", json!({"data": {"theirs": "too"}})).await;
    drop(patch);
    let text = until_explained(&stage, "key", "/data/ours").await;
    assert!(!text.contains("theirs"), "{text}");
}

#[tokio::test]
async fn rbac_decides_who_may_ask() {
    let stage = Stage::new("askers").await;
    stage.barrier().await;
    let mut kubeconfig: Value = serde_json::from_slice(&std::fs::read(&stage.kube.kubeconfig).unwrap()).unwrap();
    kubeconfig["users"][0]["user"]["as"] = json!("asker");
    let kubeconfig = file("asker.kubeconfig", kubeconfig.to_string());
    let explain = async || wasmfleet(&["explain", "askers", "barrier", "--kubeconfig", &kubeconfig]).await;
    assert_contains(explain().await.unwrap_err(), "needs the verbs create, get and delete on inquiries");

    let rule =
        json!({"apiGroups": ["wasmfleet.dev"], "resources": ["inquiries"], "verbs": ["create", "get", "delete"]});
    stage.kube.create(CLUSTER_ROLE, "asker", json!({"rules": [rule]})).await;
    let role = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "asker"});
    stage
        .kube
        .create(
            CLUSTER_ROLE_BINDING,
            "asker",
            json!({"roleRef": role, "subjects": [{"kind": "User", "name": "asker"}]}),
        )
        .await;
    assert_contains(until("an answer", explain, Result::is_ok).await.unwrap(), "puppet askers/barrier");
    let left = stage.kube.list(Kind("wasmfleet.dev/v1alpha1", "Inquiry", "inquiries"), None).await;
    assert!(left.iter().all(|inquiry| inquiry["spec"]["module"] != "askers"), "{left:?}");
}

#[tokio::test]
async fn secrets_are_masked_wherever_they_sit_until_both_the_module_and_the_user_ask() {
    let stage = Stage::empty("discreet", &[]).await;
    let all =
        json!({"apiGroups": [""], "resources": ["configmaps", "secrets"], "namespaces": ["discreet"], "verbs": ["*"]});
    stage.add_puppet("discreet", json!({"permissions": [all], "recording": {"passes": "All"}})).await;
    let set_password = async |password: &str| {
        stage.kube.put(SECRET, "discreet/s", json!({"stringData": {"password": password}})).await
    };
    set_password("first-hunter2").await;
    stage.put("holder", json!({})).await;
    let embedded = json!({"kind": "Secret", "stringData": {"a": "embedded-value"}}).to_string();
    let steps = json!([
        {"get": {"kind": "Secret", "name": "s"}},
        {"patch": {"name": "holder", "body": {"data": {"url": "db://me:first-hunter2@host", "manifest": embedded}}}},
        {"patch": {"kind": "Secret", "name": "missing", "body": {"stringData": {"a": "patched-value"}}}},
    ]);
    stage.script("key", steps).await;
    until_explained(&stage, "key", "db://me:masked-").await;
    set_password("second-hunter2").await;
    let explained = until_explained(&stage, "key", "/data/password: \"masked-").await;
    let path = saved_recording(&stage, "key").await;
    let recorded = std::fs::read_to_string(&path).unwrap();
    for value in ["first-hunter2", "second-hunter2", "embedded-value", "patched-value"] {
        for (text, form) in
            [&explained, &recorded].into_iter().flat_map(|text| [(text, value.into()), (text, STANDARD.encode(value))])
        {
            assert!(!text.contains(&form), "{form} in {text}");
        }
    }
    assert_contains(&recorded, "\"seed\": null");
    let project = Project::named("discreet").await;
    project.copy(&path, "recording.json");
    let replayed = project.run(&["replay", &path]).await;
    assert_contains(replayed.unwrap_or_else(|text| text), "the replay may not be exact");

    let shown = async || stage.kube.wasmfleet(&["explain", "discreet", "key", "--show-secrets"]).await;
    assert_contains(shown().await.unwrap_err(), "set spec.recording.showSecrets");
    stage.edit(json!({"recording": {"showSecrets": true}})).await;
    assert_contains(until("the values", shown, Result::is_ok).await.unwrap(), &STANDARD.encode("second-hunter2"));
    assert!(!until_explained(&stage, "key", "masked").await.contains("hunter2"));
    set_password("third-hunter2").await;
    let unmasked = async || std::fs::read_to_string(saved_recording(&stage, "key").await).unwrap();
    until("an unmasked recording", unmasked, |text| text.contains(&STANDARD.encode("third-hunter2"))).await;
    let exact = project.succeeds(&["replay", &saved_recording(&stage, "key").await]).await;
    assert!(exact.contains("The same calls, and the same result.") && !exact.contains("may not be exact"), "{exact}");
}

#[tokio::test]
async fn a_replay_has_the_same_time_and_randomness_and_a_large_recording_arrives_whole() {
    let stage = Stage::with_spec("taped", json!({"recording": {"passes": "Failed"}})).await;
    let mut noise = vec![0; 600_000];
    for name in ["a", "b"] {
        std::io::Read::read_exact(&mut std::fs::File::open("/dev/urandom").unwrap(), &mut noise).unwrap();
        stage
            .put(name, json!({"metadata": {"labels": {"large": ""}}, "data": {"noise": STANDARD.encode(&noise)}}))
            .await;
    }
    stage.barrier().await;
    stage.script("key", json!([{"list": {"selector": "large"}}, "stamp", {"panic": "after the stamp"}])).await;
    until_explained(&stage, "key", "recording").await;
    stage.edit(json!({"suspend": true})).await;
    stage.until_module("Ready=False/Suspended", "").await;
    let listed: Value =
        serde_json::from_str(&stage.kube.wasmfleet(&["recordings", "taped", "-o", "json"]).await.unwrap()).unwrap();
    assert!(items(&listed).iter().all(|entry| entry["key"] == "taped/key"), "{listed}");

    let path = saved_recording(&stage, "key").await;
    assert_contains(wasmfleet(&["replay", &path]).await.unwrap(), "The same calls, and the same result.");
    let later =
        std::fs::read_to_string(&path).unwrap().replace("\"wasmfleetRecording\": 1", "\"wasmfleetRecording\": 2");
    assert_contains(wasmfleet(&["replay", &file("later.json", later)]).await.unwrap_err(), "it has the format 2");
}

#[tokio::test]
async fn a_recorded_failure_replays_the_same_passes_once_fixed_and_becomes_a_case() {
    const FAULT: &str = "\tif source.Data[\"sky\"] == \"green\" {\n\t\tpanic(\"no such sky\")\n\t}\n\tswitch {\n";
    let (project, stage) = (Project::new("repaired", &["--lang", "go"]).await, Stage::empty("repaired", &[]).await);
    project.edit("module.yaml", "default", "repaired");
    project.edit("module.yaml", "spec:\n", "spec:\n  recording: {}\n");
    project.edit("main.go", "\tswitch {\n", FAULT);
    deploy(&project, &stage, &["--yes"]).await.unwrap();
    stage.put("colours", source(json!({"sky": "blue"}))).await;
    stage.kube.until(CONFIG_MAP, "repaired/colours-copy", json!({})).await;
    stage.put("colours", source(json!({"sky": "green"}))).await;
    let path = saved_recording(&stage, "colours").await;
    drop(stage);

    let same = wasmfleet(&["replay", &path]).await.unwrap();
    ["Replayed: was stopped", "main.go:", "no such sky", "The same calls, and the same result."]
        .iter()
        .for_each(|part| assert_contains(&same, part));
    let unfixed = project.run(&["replay", &path, "--against", "."]).await.unwrap_err();
    assert_contains(unfixed, "the reconcile fails with");
    assert_contains(project.succeeds(&["replay", &path, "--as-case"]).await, "the case fails until");
    project.copy(project.dir.join("module.wasm"), "faulty.wasm");
    project.edit("main.go", FAULT, "\tswitch {\n");
    let fixed = project.succeeds(&["replay", &path, "--against", "."]).await;
    [
        "Here the two diverge.",
        "recorded: it ends",
        "replayed: replace ConfigMap repaired/colours-copy",
        "Replayed: succeeded",
    ]
    .iter()
    .for_each(|part| assert_contains(&fixed, part));

    project.write("cases/copying.yaml", project.succeeds(&["replay", &path, "--against", ".", "--as-case"]).await);
    assert_contains(project.succeeds(&["test"]).await, "1 passed");
    let failure = project.run(&["test", "faulty.wasm"]).await.unwrap_err();
    ["no such sky", "-  sky: green"].iter().for_each(|part| assert_contains(&failure, part));
}

#[tokio::test]
async fn a_case_from_a_recording_expects_nothing_that_was_luck() {
    // It watches every namespace, so it cannot share a plane.
    let (project, plane) = (super::checks::faulty("has-luck").await, control_plane("lucky", 0).await);
    project.edit("module.json", r#""spec":{"#, r#""spec":{"recording":{"passes":"All"},"#);
    let stage = Stage::on(Kube::of(&plane).await, "faulty", &[]).await;
    deploy(&project, &stage, &["--yes"]).await.unwrap();
    stage.put("colours", source(json!({"sky": "blue"}))).await;
    until_explained(&stage, "colours", "/metadata/annotations/secret").await;
    let saved = stage.kube.wasmfleet(&["recordings", "faulty", "--save", project.dir.to_str().unwrap()]).await.unwrap();
    let case = project.succeeds(&["replay", saved.lines().next().unwrap(), "--as-case"]).await;
    assert_contains(&case, "kind: Secret");
    project.write("cases/copying.yaml", case.split("note: ").next().unwrap());
    assert_contains(
        project.succeeds(&["test"]).await.split_whitespace().collect::<Vec<_>>().join(" "),
        "create: secrets (core) used",
    );
}
