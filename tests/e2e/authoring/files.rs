//! The files that authors write, and the commands' care for them.

use serde_json::{Value, json};

use crate::support::project::Project;
use crate::support::stage::Stage;
use crate::support::{assert_contains, assert_has, guest, kube::MODULE};

#[tokio::test]
async fn new_overwrites_nothing_and_then_writes_nothing() {
    let project = Project::named("taken").await;
    std::fs::create_dir(&project.dir).unwrap();
    project.write("module.yaml", "mine");
    assert_contains(project.run(&["new", ".", "--lang", "go"]).await.unwrap_err(), "module.yaml exists already");
    assert_eq!((std::fs::read_dir(&project.dir).unwrap().count(), project.read("module.yaml")), (1, "mine".into()));
    std::fs::rename(project.dir.join("module.yaml"), project.dir.join("notes")).unwrap();
    project.succeeds(&["new", ".", "--lang", "go"]).await;
    assert_contains(project.read("module.yaml"), "name: taken");
}

#[tokio::test]
async fn a_missing_toolchain_gives_the_command_that_installs_it() {
    for (language, command) in
        [("rust", "rustup.rs"), ("go", "install go"), ("python", "install python3"), ("js", "install node")]
    {
        let project = Project::new("bare", &["--lang", language]).await;
        let mut build = project.command(&["build"]);
        build.env("PATH", "/nonexistent");
        assert_contains(Project::finish(build).await.unwrap_err(), command);
        if language == "rust" {
            assert_contains(
                project.run(&["build", "--target", "wasm32-wasip2"]).await.unwrap_err(),
                "rustup target add wasm32-wasip2",
            );
        }
    }
}

#[tokio::test]
async fn a_module_file_is_applied_as_it_was_saved_and_takes_back_what_it_no_longer_grants() {
    let (project, stage) = (Project::named("saved").await, Stage::empty("saved", &[]).await);
    project.copy(guest("rust-controller"), "module.wasm");
    let deploy =
        async || project.run(&["deploy", "module.wasm", "--yes", "--kubeconfig", &stage.kube.kubeconfig]).await;
    let text = "\u{feff}---
apiVersion: v1
kind: Namespace
metadata: {name: saved}
---
apiVersion: wasmfleet.dev/v1alpha1
kind: Module
metadata: {name: saved, labels: {test: saved}, annotations: {a: b}}
spec:
  config:
    namespace: &own saved
  recording: {passes: All}
  permissions:
    - &rule {apiGroups: [''], resources: [configmaps], namespaces: [*own], verbs: [get, list, create, update]}
    - {<<: *rule, resources: [secrets]}
";
    project.write("module.yaml", text.replace('\n', "\r\n"));
    assert_contains(deploy().await.unwrap(), "module.yaml:2: this is no Module");
    let rules = json!([{"resources": ["configmaps"]}, {"resources": ["secrets"], "namespaces": ["saved"]}]);
    let expected = json!({"metadata": {"annotations": {"a": "b"}}, "spec": {"permissions": rules, "recording": {"passes": "All"}}});
    assert_has(&stage.kube.get(MODULE, "saved").await, expected);

    project.edit("module.yaml", "    - {<<: *rule, resources: [secrets]}", "  limits: {concurrency: 0}");
    assert_contains(deploy().await.unwrap_err(), "module.yaml:15: spec.limits.concurrency");
    project.edit("module.yaml", "concurrency: 0", "concurrency: 1");
    deploy().await.unwrap();
    assert_has(&stage.kube.get(MODULE, "saved").await["spec"]["permissions"], json!([{"resources": ["configmaps"]}]));

    project.edit("module.yaml", "  limits: {concurrency: 1}", "");
    deploy().await.unwrap();
    let before: Value = stage.kube.get(MODULE, "saved").await["spec"].take();
    assert_eq!(before["limits"], json!({"concurrency": 1}));
    project.edit("module.yaml", "namespace: &own", "namspace: &own");
    assert_contains(deploy().await.unwrap_err(), "module.yaml:11: spec.config.namspace: the module refuses its config");
    assert_eq!(stage.kube.get(MODULE, "saved").await["spec"], before);
}
