//! Guests that are written with controller-runtime.

use std::process::Command;

use serde_json::{Value, json};

use super::templates::deploy;
use crate::support::host::wasmfleet;
use crate::support::kube::*;
use crate::support::project::Project;
use crate::support::stage::Stage;
use crate::support::{assert_contains, assert_has, control_plane, items, repository, until};

const WEBSITE: Kind = Kind("web.example.com/v1", "Website", "websites");
const CRD_FILE: &str = "config/crd/bases/web.example.com_websites.yaml";
const RECONCILER: &str = "internal/controller/website_controller.go";
const FLAGS: [&str; 3] = ["--lang", "go", "--controller-runtime"];

#[tokio::test]
async fn new_takes_controller_runtime_only_for_a_go_controller() {
    let project = Project::named("refused").await;
    let dir = project.dir.to_str().unwrap();
    let new = async |flags: &[&str]| wasmfleet(&[&["new", dir, "--controller-runtime"], flags].concat()).await;
    assert_contains(new(&["--lang", "rust"]).await.unwrap_err(), "--controller-runtime needs --lang go");
    assert_contains(new(&["--lang", "go", "--policy"]).await.unwrap_err(), "does not go with --policy");
    assert!(!project.dir.exists());

    new(&["--lang", "go"]).await.unwrap();
    assert_contains(project.read("main.go"), r#""example.com/refused/api/v1""#);
    assert_contains(project.read("sdk/controllerruntime/generate/tool.mod"), "controller-gen");
}

/// Without the controllers, whose changes the two clients would meet at different times. The host has as much memory as
/// the chart gives it.
async fn own_stage(name: &'static str) -> (wasmfleet_local::ControlPlane, Stage) {
    let plane = control_plane(name, 0).await;
    let values = std::fs::read_to_string(repository().join("deploy/chart/values.yaml")).unwrap();
    let values: Value = serde_saphyr::from_str(&values).unwrap();
    let memory = format!("--memory={}", values["resources"]["limits"]["memory"].as_str().unwrap());
    let stage = Stage::on(Kube::of(&plane).await, name, &[&memory]).await;
    (plane, stage)
}

#[tokio::test]
#[ignore = "slow: builds and compiles a Go guest of 50 MB"]
async fn the_controller_runtime_template_goes_from_nothing_to_a_cluster() {
    let project = Project::new("websites", &FLAGS).await;
    let generated = [CRD_FILE, "config/rbac/role.yaml", "api/v1/zz_generated.deepcopy.go"];
    let written = generated.map(|file| project.read(file));
    let report = project.succeeds(&["test"]).await;
    assert_contains(&report, "Running controller-gen");
    assert_contains(&report, " passed, 0 failed");
    assert!(!report.contains("warning"), "{report}");
    assert_eq!(generated.map(|file| project.read(file)), written, "run `go generate` in the template");

    let (_plane, stage) = own_stage("websites").await;
    let asked = deploy(&project, &stage, &[]).await.unwrap_err();
    assert!(!asked.contains("Built"), "{asked}");
    assert_contains(asked, "deployments (apps)");
    deploy(&project, &stage, &["--yes"]).await.unwrap();
    stage.kube.kubectl(&["-n", "websites", "apply", "-f", project.dir.join("config/samples").to_str().unwrap()]).await;
    stage.kube.until(DEPLOYMENT, "websites/shop", json!({"spec": {"replicas": 2}})).await;
    stage.kube.patch_status(DEPLOYMENT, "websites/shop", json!({"replicas": 2, "readyReplicas": 2})).await;
    stage.kube.until_condition(WEBSITE, "websites/shop", "Available=True").await;
}

#[tokio::test]
#[ignore = "slow: builds a Go guest of 50 MB several times"]
async fn a_build_leaves_no_stale_crd_or_permission_after_an_edit_of_a_type_or_a_marker() {
    let project = Project::new("edited", &FLAGS).await;
    project.edit(RECONCILER, "resources=services,", "resources=services;secrets,");
    project.edit("api/v1/website_types.go", "MaxLength=253", "MaxLength=99");
    project.edit("api/v1/groupversion_info.go", "+groupName=web.example.com", "+groupName=sites.example.com");
    project.succeeds(&["build"]).await;
    assert!(!project.dir.join(CRD_FILE).exists());
    let component = std::fs::read(project.dir.join("module.wasm")).unwrap();
    let embedded = String::from_utf8_lossy(&component);
    for part in ["  - secrets\n  - services\n", "maxLength: 99\n", "name: websites.sites.example.com"] {
        assert!(embedded.contains(part), "{part}");
    }
    assert!(!embedded.contains("name: websites.web.example.com"));

    project.edit(RECONCILER, "verbs=create\n", "verb=create\n");
    let refused = project.run(&["build"]).await.unwrap_err();
    assert_contains(&refused, "website_controller.go:");
    assert_contains(&refused, r#"unknown argument "verb""#);

    project.edit(RECONCILER, "+kubebuilder:rbac", "removed");
    project.succeeds(&["build"]).await;
    assert!(!project.read("config/rbac/role.yaml").contains("rules"));
}

/// One guest serves all of these, since the host takes minutes to compile it.
#[tokio::test]
#[ignore = "slow: builds and compiles a Go guest of 50 MB"]
async fn a_reconciler_gets_the_same_answers_as_from_controller_runtime() {
    let project = Project::named("comparison").await;
    project.copy(repository().join("tests/controller-runtime"), "");
    let (_plane, stage) = own_stage("comparison").await;
    deploy(&project, &stage, &["--yes"]).await.unwrap();

    both_clients_answer_alike(&project, &stage).await;
    logs_and_events_reach_the_host(&stage).await;
    a_denial_is_forbidden_and_never_an_absence(&stage).await;
    results_and_errors_decide_what_follows(&stage).await;
    only_what_was_read_or_is_owned_triggers_a_reconcile(&stage).await;
    a_goroutine_that_outlives_its_reconcile_is_named(&stage).await;
}

async fn order(stage: &Stage, name: &str) {
    stage.put(name, json!({"metadata": {"labels": {"do": name}}})).await;
}

fn reconciles(stage: &Stage, name: &str) -> usize {
    stage.host.log().matches(&format!("reconciling {name} with")).count()
}

async fn until_reconciles(stage: &Stage, name: &str, at_least: usize) {
    until(&format!("reconciles of {name}"), async || reconciles(stage, name), |seen| *seen >= at_least).await;
}

/// Returns once a ConfigMap that is made now has been reconciled several times, by a timer of 100 ms.
async fn barrier(stage: &Stage, name: &str) {
    stage.put(name, json!({"metadata": {"labels": {"do": "requeue-after"}}})).await;
    until_reconciles(stage, name, 4).await;
    stage.kube.delete(CONFIG_MAP, &stage.key(name)).await;
    stage.host.until_logged(&format!("gone {name}")).await;
}

async fn both_clients_answer_alike(project: &Project, stage: &Stage) {
    stage.kube.namespace("through-the-host").await;
    stage.kube.namespace("through-the-manager").await;
    stage.put("through-the-host/order", json!({"metadata": {"labels": {"do": "compare"}}})).await;
    let transcript = async || stage.kube.get(CONFIG_MAP, "through-the-host/transcript").await["data"]["text"].take();
    let ours = until("the guest's transcript", transcript, Value::is_string).await;
    let ours = ours.as_str().unwrap();

    let mut native = Command::new("go");
    native.args(["run", "./native", "through-the-manager"]).current_dir(&project.dir);
    native.envs([("GOPROXY", "off"), ("CGO_ENABLED", "0"), ("KUBECONFIG", &stage.kube.kubeconfig)]);
    let real = Project::finish(native).await.unwrap();

    let mut faults = Vec::new();
    for (ours, real) in ours.lines().zip(real.lines()) {
        if ours != real || real.contains("UNEXPECTED") {
            faults.push(format!("ours: {ours}\nreal: {real}"));
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n\n"));
    assert_eq!(ours.lines().count(), real.lines().count());
    assert_contains(ours, "after the dry-run client: ok");
}

async fn logs_and_events_reach_the_host(stage: &Stage) {
    order(stage, "report").await;
    let event = stage.kube.until_event(stage.name, "report", "New").await;
    let subject =
        json!({"apiVersion": "v1", "kind": "ConfigMap", "uid": stage.kube.uid(CONFIG_MAP, &stage.key("report")).await});
    assert_has(
        &event,
        json!({"type": "Warning", "message": "note 1", "involvedObject": subject, "source": {"component": "comparer"}}),
    );
    assert_has(
        &stage.kube.until_event(stage.name, "report", "Old").await,
        json!({"type": "Normal", "message": "100% plain"}),
    );

    let log = stage.host.log();
    for (message, parts) in [
        ("through logr", &["ERROR", "a cause", "colour", "red"][..]),
        ("through the root logger", &["DEBUG"]),
        ("through klog", &["INFO"]),
    ] {
        let line = log.lines().find(|line| line.contains(message)).expect(message);
        for part in parts {
            assert_contains(line, part);
        }
    }
}

async fn a_denial_is_forbidden_and_never_an_absence(stage: &Stage) {
    order(stage, "trespass").await;
    stage.host.until_logged("forbidden true true, denied true").await;
}

async fn results_and_errors_decide_what_follows(stage: &Stage) {
    order(stage, "give-up").await;
    stage.host.until_logged("worth no retry").await;
    for name in ["requeue", "fail"] {
        order(stage, name).await;
        until_reconciles(stage, name, 4).await;
    }
    barrier(stage, "after-the-results").await;
    assert_eq!(reconciles(stage, "give-up"), 1);
    for name in ["give-up", "requeue", "fail"] {
        stage.kube.delete(CONFIG_MAP, &stage.key(name)).await;
    }
}

async fn only_what_was_read_or_is_owned_triggers_a_reconcile(stage: &Stage) {
    order(stage, "read").await;
    until_reconciles(stage, "read", 1).await;
    barrier(stage, "after-the-reads").await;
    // WakeOn leaves out the primary object's data, although the Reconciler gets that object.
    stage.put("read", json!({"data": {"note": "edited"}})).await;
    stage.put("untracked", json!({})).await;
    barrier(stage, "after-the-edits").await;
    assert_eq!(reconciles(stage, "read"), 1);
    stage.put("tracked", json!({})).await;
    stage.host.until_logged(r#"reconciling read with "edited""#).await;

    order(stage, "apply").await;
    let child = stage.key("applied-child");
    let made = stage.kube.until(CONFIG_MAP, &child, json!({"data": {"kept": "yes"}})).await;
    assert_eq!(items(&made["metadata"]["ownerReferences"]).len(), 1);
    stage.kube.patch(CONFIG_MAP, &child, json!({"data": {"kept": "no"}})).await;
    stage.kube.until(CONFIG_MAP, &child, json!({"data": {"kept": "yes"}})).await;
}

async fn a_goroutine_that_outlives_its_reconcile_is_named(stage: &Stage) {
    order(stage, "wait").await;
    until_reconciles(stage, "wait", 3).await;
    assert!(!stage.host.log().contains("outlives"));
    order(stage, "leak").await;
    stage.host.until_logged("a goroutine that main.dispatch started at wasmfleet.dev/comparison/main.go:").await;
}
