//! The same cases, through each SDK.

use serde_json::{Value, json};

use crate::support::project::Project;
use crate::support::{assert_contains, assert_has, guest, repository};

async fn conforms(language: &str) {
    let (project, suite) = (Project::named(language).await, repository().join("tests/conformance"));
    if language == "rust" {
        project.copy(guest("conformance"), "module.wasm");
        ["module.yaml", "cases"].iter().for_each(|name| project.copy(suite.join(name), name));
    } else {
        project.copy(suite.join(language), "");
    }
    let report = project.succeeds(&["test"]).await;
    let cases =
        ["controller", "fleet", "http", "policies"].map(|name| project.read(&format!("cases/{name}.yaml"))).concat();
    assert_contains(
        &report,
        &format!("{} passed, 0 failed", cases.lines().filter(|line| line.starts_with("name:")).count()),
    );
    assert!(!report.contains("not used") && !report.contains("asks for more"), "{report}");

    for (config, place) in
        [("greeting: hi\ngreting: hi", "config.yaml:2: greting"), ("\ngreeting: [hi]", "config.yaml:2: greeting")]
    {
        project.write("config.yaml", config);
        assert_contains(project.run(&["inspect", ".", "--config", "config.yaml"]).await.unwrap_err(), place);
    }
    assert_contains(project.succeeds(&["inspect", "."]).await, "conformance_total");
    let described: Value = serde_json::from_str(&project.succeeds(&["inspect", ".", "-o", "json"]).await).unwrap();
    let state = json!({"name": "conformance_state", "type": "gauge", "labels": ["state"], "onePerKey": true});
    assert_has(&described["description"]["metrics"], json!([{"type": "counter", "onePerKey": null}, state]));
}

#[tokio::test]
async fn the_rust_sdk_conforms() {
    conforms("rust").await;
}

#[tokio::test]
#[ignore = "slow: a full build in Go"]
async fn the_go_sdk_conforms() {
    conforms("go").await;
}

#[tokio::test]
#[ignore = "slow: a full build in Python"]
async fn the_python_sdk_conforms() {
    conforms("python").await;
}

#[tokio::test]
#[ignore = "slow: a full build in JavaScript"]
async fn the_js_sdk_conforms() {
    conforms("js").await;
}
