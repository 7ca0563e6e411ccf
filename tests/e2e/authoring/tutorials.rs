//! The tutorials' controller for a custom resource, made of the pages' own text.

use crate::support::project::Project;
use crate::support::{assert_contains, repository};

fn blocks(page: &str, heading: &str, fence: &str) -> Vec<String> {
    let text = std::fs::read_to_string(repository().join(format!("docs/tutorials/{page}.md"))).unwrap();
    let below = text.split_once(heading).unwrap().1;
    below.split(&format!("```{fence}\n")).skip(1).map(|rest| rest.split_once("```").unwrap().0.into()).collect()
}

async fn followed(language: &str, source: &str) -> Project {
    let project = Project::new("notices", &["--lang", language]).await;
    std::fs::remove_file(project.dir.join("cases/copying.yaml")).unwrap();
    let files = ["crd.yaml", "module.yaml", "cases/notices.yaml"];
    for (file, text) in files.into_iter().zip(blocks("notices", "# The Notice", "yaml")) {
        project.write(file, text);
    }
    project.write(source, &blocks(language, "## A custom resource", language)[0]);
    let report = project.succeeds(&["test"]).await;
    assert_contains(&report, "2 passed, 0 failed");
    assert!(!report.contains("warning") && !report.contains("not used"), "{report}");
    project
}

#[tokio::test]
#[ignore = "slow: two builds in Go"]
async fn the_go_tutorial_reaches_a_status_and_a_finalizer_whose_place_matters() {
    let project = followed("go", "main.go").await;
    let finalizer = "\tif err := notices.AddFinalizer(notice, finalizer); err != nil {\n\t\treturn next, err\n\t}\n";
    project.edit("main.go", finalizer, "");
    project.edit("main.go", "\tsdk.SetCondition", &format!("{finalizer}\tsdk.SetCondition"));
    assert_contains(project.run(&["test"]).await.unwrap_err(), "default.lunch");
}

#[tokio::test]
#[ignore = "slow: a full build in Rust"]
async fn the_rust_tutorial_reaches_a_status_and_a_finalizer() {
    followed("rust", "src/lib.rs").await;
}

#[tokio::test]
#[ignore = "slow: a full build in Python"]
async fn the_python_tutorial_reaches_a_status_and_a_finalizer() {
    followed("python", "guest.py").await;
}

#[tokio::test]
#[ignore = "slow: a full build in JavaScript"]
async fn the_js_tutorial_reaches_a_status_and_a_finalizer() {
    followed("js", "guest.js").await;
}
