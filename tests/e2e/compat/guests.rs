//! Guests that were made for a release's WIT. Those that are too large to keep are built from their golden source.

use std::path::Path;
use std::process::Command;

use serde_json::json;

use super::releases::{entries, repository, text};
use super::storage::sdk_guest;
use super::{recorded_releases, unique};
use crate::support::assert_contains;
use crate::support::kube::{CONFIG_MAP, MODULE};
use crate::support::project::Project;
use crate::support::stage::Stage;

const WORLD: &str = "controller-and-policy";

async fn run_in(project: &Project, program: impl AsRef<Path>, arguments: &[&str]) -> String {
    let mut command = Command::new(program.as_ref());
    command.args(arguments).current_dir(&project.dir);
    Project::finish(command).await.unwrap_or_else(|output| panic!("{arguments:?} failed:\n{output}")).trim().into()
}

/// Returns the components' files. The compilers are those that today's SDKs install.
async fn build(project: &Project, language: &str) -> &'static [&'static str] {
    let sdk = repository().join(format!("guests/sdks/{language}")).display().to_string();
    match language {
        "rust" => return &["controller.wasm", "policy.wasm"],
        "go" => drop(project.succeeds(&["build"]).await),
        "python" => {
            let find = "import sys; sys.path[0] = sys.argv[1]; import build; print(build.install_componentize())";
            let venv = run_in(project, "python3", &["-B", "-c", find, &sdk]).await;
            let (environment, tool) = (format!("VIRTUAL_ENV={venv}"), format!("{venv}/bin/componentize-py"));
            let steps = ["--wit-path=sdk/wit", "--world", WORLD, "componentize", "guest", "--output=module.wasm"];
            run_in(project, "env", &[&[&environment, tool.as_str()], &steps[..]].concat()).await;
        }
        _ => {
            let tools = run_in(project, "node", &[&format!("{sdk}/build.js"), "--tools"]).await;
            let jco = format!("{tools}/node_modules/@bytecodealliance/jco/dist/jco.js");
            let world = ["--wit=sdk/wit", "--world-name", WORLD, "--disable", "http", "fetch-event"];
            run_in(project, "node", &[&[&jco, "componentize", "guest.js", "--out=module.wasm"], &world[..]].concat())
                .await;
        }
    }
    &["module.wasm"]
}

async fn reconciles_and_reviews(language: &str) {
    for release in recorded_releases().await {
        let (project, namespace) = (Project::named(language).await, unique(language, &release));
        project.copy(release.join("guests").join(language), "");
        project.copy(release.join("wit"), "sdk/wit");
        project.write("config.yaml", format!("namespace: {namespace}"));
        let components = build(&project, language).await;

        let Stage { kube, host, .. } = &Stage::empty(namespace.clone().leak(), &[]).await;
        let mut modules = Vec::new();
        for component in components {
            let (name, label) =
                (format!("{namespace}-{}", component.replace(".wasm", "")), format!("test={namespace}"));
            let flags = ["--config", "config.yaml", "--yes", "--timeout=15m", "--kubeconfig", &kube.kubeconfig];
            project.succeeds(&[&["deploy", component, "--name", &name, "--label", &label], &flags[..]].concat()).await;
            modules.push(name);
        }

        let key = format!("{namespace}/asked");
        let asking = |question: &str| json!({"metadata": {"labels": {"ask": ""}}, "data": {"question": question}});
        kube.until_refused(CONFIG_MAP, &key, asking("forbidden"), &format!("{language} says no")).await;
        kube.create(CONFIG_MAP, &key, asking("é 😀?")).await;
        kube.until(CONFIG_MAP, &key, json!({"data": {"answer": format!("{language} heard é 😀?")}})).await;
        host.until_logged(&format!("{language} answered é 😀?")).await;
        for name in modules {
            kube.delete(MODULE, &name).await;
        }
    }
}

#[tokio::test]
async fn a_controller_and_a_policy_that_were_built_in_rust_still_run() {
    reconciles_and_reviews("rust").await;
}

#[tokio::test]
#[ignore = "slow: a full build in Go"]
async fn a_guest_in_go_for_a_released_wit_still_runs() {
    reconciles_and_reviews("go").await;
}

#[tokio::test]
#[ignore = "slow: a full build in Python"]
async fn a_guest_in_python_for_a_released_wit_still_runs() {
    reconciles_and_reviews("python").await;
}

#[tokio::test]
#[ignore = "slow: a full build in JavaScript"]
async fn a_guest_in_javascript_for_a_released_wit_still_runs() {
    reconciles_and_reviews("js").await;
}

/// This one makes every call of the WIT.
#[tokio::test]
async fn a_guest_that_the_sdk_built_still_passes_its_cases() {
    for release in recorded_releases().await {
        let project = Project::named("compat-cases").await;
        project.copy(release.join("sdk/cases"), "cases");
        project.copy(release.join("sdk/module.yaml"), "module.yaml");
        project.write("module.wasm", sdk_guest(&release));
        let cases: String = entries(&release.join("sdk/cases")).iter().map(|file| text(file)).collect();
        let count = cases.lines().filter(|line| line.starts_with("name:")).count();
        assert_contains(project.succeeds(&["test"]).await, &format!("{count} passed, 0 failed"));
    }
}
