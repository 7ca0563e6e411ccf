//! From nothing to a guest that runs in a cluster.

use serde_json::{Value, json};

use crate::support::host::file;
use crate::support::kube::*;
use crate::support::project::Project;
use crate::support::proxy::Proxy;
use crate::support::stage::Stage;
use crate::support::{assert_contains, assert_has, assert_holds_no_local_path, repository, until};

/// A project of the stage's name, built and tested as it was written, and then moved to the stage's namespace.
async fn tested(name: &'static str, flags: &[&str]) -> (Project, Stage) {
    let project = Project::new(name, flags).await;
    assert_contains(project.succeeds(&["build"]).await, "Built module.wasm");
    let mut folders = vec![project.dir.as_path()];
    // Only a Rust build reads cargo's folder. Python's prebuilt runtime names that of its own makers.
    if project.dir.join("Cargo.toml").exists() {
        folders.push(".cargo/".as_ref());
    }
    assert_holds_no_local_path(&project.dir.join("module.wasm"), &folders);
    let report = project.succeeds(&["test"]).await;
    assert_contains(&report, "2 passed, 0 failed");
    assert!(!report.contains("not used") && !report.contains("Built") && !report.contains("warning"), "{report}");
    project.edit("module.yaml", "default", name);
    (project, Stage::empty(name, &[]).await)
}

pub async fn deploy(project: &Project, stage: &Stage, flags: &[&str]) -> Result<String, String> {
    project
        .run(
            &[&["deploy", "--kubeconfig", &stage.kube.kubeconfig, "--label", &format!("test={}", stage.name)], flags]
                .concat(),
        )
        .await
}

pub fn source(data: Value) -> Value {
    json!({"metadata": {"labels": {"example.wasmfleet.dev/copy": "true"}}, "data": data})
}

async fn copies(stage: &Stage) {
    stage.put("colours", source(json!({"sky": "blue"}))).await;
    stage.kube.until(CONFIG_MAP, &stage.key("colours-copy"), json!({"data": {"sky": "blue"}})).await;
}

async fn controller(name: &'static str, language: &str) {
    let (project, stage) = tested(name, &["--lang", language]).await;
    assert_contains(deploy(&project, &stage, &["--yes"]).await.unwrap(), "is serving");
    copies(&stage).await;
}

async fn policy(name: &'static str, language: &str) {
    let (project, stage) = tested(name, &["--lang", language, "--policy"]).await;
    assert_contains(deploy(&project, &stage, &[]).await.unwrap_err(), "attach the policy pinned-images to admission");
    deploy(&project, &stage, &["--yes"]).await.unwrap();
    let running = |image: &str| {
        let template =
            json!({"metadata": {"labels": {"a": "b"}}, "spec": {"containers": [{"name": "c", "image": image}]}});
        json!({"spec": {"selector": {"matchLabels": {"a": "b"}}, "template": template}})
    };
    stage
        .kube
        .until_refused(DEPLOYMENT, &stage.key("web"), running("r:5000/app"), "r:5000/app needs a version or a digest")
        .await;
    stage.kube.until_admitted(DEPLOYMENT, &stage.key("web"), running("app:2"), json!({})).await;
    let explained = stage.kube.wasmfleet(&["explain", name, &stage.key("web")]).await.unwrap();
    ["pinned-images at admission", "denied: r:5000/app needs", "allowed"]
        .iter()
        .for_each(|part| assert_contains(&explained, part));
    stage.kube.delete(MODULE, name).await;
    stage.kube.until_admitted(DEPLOYMENT, &stage.key("web"), running("app"), json!({})).await;
}

#[tokio::test]
async fn a_rust_controller_goes_from_nothing_to_a_cluster() {
    controller("rust-controller", "rust").await;
}

#[tokio::test]
async fn a_rust_policy_goes_from_nothing_to_a_cluster() {
    policy("rust-policy", "rust").await;
}

#[tokio::test]
async fn a_go_controller_goes_from_nothing_to_a_cluster() {
    controller("go-controller", "go").await;
}

#[tokio::test]
#[ignore = "slow: a full build in Go"]
async fn a_go_policy_goes_from_nothing_to_a_cluster() {
    policy("go-policy", "go").await;
}

#[tokio::test]
#[ignore = "slow: a full build in Python"]
async fn a_python_controller_goes_from_nothing_to_a_cluster() {
    controller("python-controller", "python").await;
}

#[tokio::test]
#[ignore = "slow: a full build in Python"]
async fn a_python_policy_goes_from_nothing_to_a_cluster() {
    policy("python-policy", "python").await;
}

#[tokio::test]
#[ignore = "slow: a full build in JavaScript"]
async fn a_js_controller_goes_from_nothing_to_a_cluster() {
    controller("js-controller", "js").await;
}

#[tokio::test]
#[ignore = "slow: a full build in JavaScript"]
async fn a_js_policy_goes_from_nothing_to_a_cluster() {
    policy("js-policy", "js").await;
}

#[tokio::test]
async fn deploy_offers_the_rbac_that_a_narrow_host_lacks_and_no_more() {
    let (project, mut stage) = tested("frugal", &["--lang", "go"]).await;
    let (kube, account) =
        (stage.kube.clone(), json!({"kind": "ServiceAccount", "namespace": "frugal", "name": "host"}));
    kube.create(SERVICE_ACCOUNT, "frugal/host", json!({})).await;
    kube.create(
        CLUSTER_ROLE,
        "frugal",
        json!({"rules": [{"apiGroups": ["wasmfleet.dev"], "resources": ["*"], "verbs": ["*"]}]}),
    )
    .await;
    let role = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "frugal"});
    kube.create(CLUSTER_ROLE_BINDING, "frugal", json!({"roleRef": role, "subjects": [account]})).await;
    let mut kubeconfig: Value = serde_json::from_slice(&std::fs::read(&kube.host_kubeconfig).unwrap()).unwrap();
    kubeconfig["users"][0]["user"]["token"] =
        json!(kube.kubectl(&["-n", "frugal", "create", "token", "host"]).await.trim());
    stage.proxy = Proxy::to(&file("frugal.kubeconfig", kubeconfig.to_string())).await;
    stage.restart(&[]).await;

    let granted = deploy(&project, &stage, &["--yes"]).await.unwrap();
    assert_contains(&granted, "The host, system:serviceaccount:frugal:host, lacks");
    copies(&stage).await;
    let rule =
        json!({"apiGroups": [""], "resources": ["configmaps"], "verbs": ["get", "list", "watch", "create", "update"]});
    assert_eq!(kube.get(ROLE, "frugal/wasmfleet:module:frugal").await["rules"], json!([rule]));
    assert_has(&kube.get(ROLE_BINDING, "frugal/wasmfleet:module:frugal").await, json!({"subjects": [account]}));
    assert_eq!(kube.get(CLUSTER_ROLE, "wasmfleet:module:frugal").await, Value::Null);

    kube.delete(ROLE_BINDING, "frugal/wasmfleet:module:frugal").await;
    let unasked = async || deploy(&project, &stage, &[]).await.unwrap();
    until("a word about the RBAC", unasked, |said| said.contains("--yes creates the RBAC")).await;
    assert_eq!(kube.get(ROLE_BINDING, "frugal/wasmfleet:module:frugal").await, Value::Null);
}

#[tokio::test]
async fn deploy_watch_swaps_on_each_save_and_outlasts_a_mistake() {
    let (project, stage) = (Project::new("watched", &["--lang", "go"]).await, Stage::empty("watched", &[]).await);
    project.edit("module.yaml", "default", "watched");
    let watch = project.spawn(
        "watcher",
        &["deploy", "--watch", "--yes", "--label=test=watched", "--kubeconfig", &stage.kube.kubeconfig],
    );
    copies(&stage).await;
    project.edit("main.go", "Data: source.Data,", "Data: misspelt,");
    until(
        "the compiler's complaint",
        async || watch.log(),
        |log| log.contains("undefined: misspelt") && log.contains("the build failed"),
    )
    .await;
    project.edit("main.go", "misspelt", r#"map[string]string{"edited": "yes"}"#);
    stage.kube.until(CONFIG_MAP, "watched/colours-copy", json!({"data": {"edited": "yes"}})).await;
}

#[tokio::test]
#[ignore = "slow: a full build in JavaScript"]
async fn typescript_builds_and_an_exception_names_its_own_line() {
    let project = Project::new("typed", &["--lang", "js", "--policy"]).await;
    let typed = "export function evaluate(deployment: { spec?: any }, exempt: string[]) {\n  if (deployment.spec) throw new Error(\"typed\");";
    project
        .write("guest.ts", project.read("guest.js").replace("export function evaluate(deployment, exempt) {", typed));
    project.edit("package.json", "guest.js", "guest.ts");
    let line = 1 + project.read("guest.ts").lines().position(|line| line.contains("throw")).unwrap();
    assert_contains(project.run(&["test"]).await.unwrap_err(), &format!("guest.ts:{line}"));
}

#[test]
fn the_code_in_the_tutorials_is_the_templates() {
    for (language, fence, extension) in
        [("rust", "rust", "rs"), ("go", "go", "go"), ("python", "python", "py"), ("js", "js", "js")]
    {
        let folders = ["controller", "controller/src", "policy", "policy/src"]
            .map(|part| repository().join(format!("guests/examples/{language}-{part}")));
        let files = folders
            .iter()
            .filter_map(|folder| std::fs::read_dir(folder).ok())
            .flatten()
            .map(|entry| entry.unwrap().path());
        let code: String = files
            .filter(|file| file.extension().is_some_and(|own| own == extension))
            .map(|file| std::fs::read_to_string(file).unwrap())
            .collect();
        let tutorial = std::fs::read_to_string(repository().join(format!("docs/tutorials/{language}.md"))).unwrap();
        // The tutorials' own tests run this section.
        let (before, rest) = tutorial.split_once("## A custom resource").unwrap();
        let tutorial = format!("{before}{}", rest.split_once("\n## ").unwrap().1);
        let blocks: Vec<_> =
            tutorial.split(&format!("```{fence}\n")).skip(1).map(|rest| rest.split_once("```").unwrap().0).collect();
        assert!(blocks.len() >= 2, "{language}");
        blocks.iter().for_each(|block| assert!(code.contains(block), "not in a template:\n{block}"));
    }
}
