//! Requests in `deploy` and in `wasmfleet test`.

use serde_json::{Value, json};

use super::call;
use crate::authoring::templates::deploy;
use crate::support::kube::*;
use crate::support::project::Project;
use crate::support::stage::{Stage, config_maps_in};
use crate::support::{assert_contains, assert_has, guest};

const URL: &str = "https://service.test/v1/things";

async fn puppet(name: &str, namespace: &str, methods: &[&str]) -> Project {
    let project = Project::named(name).await;
    project.copy(guest("puppet"), "module.wasm");
    let spec = json!({"config": {"namespace": namespace}, "permissions": [config_maps_in(namespace)],
        "http": [{"urls": ["https://service.test/v1/"], "methods": methods}]});
    project.write("module.yaml", MODULE.object(name, json!({"spec": spec})).to_string());
    project
}

#[tokio::test]
async fn deploy_shows_a_new_rule_and_asks() {
    let (project, stage) = (puppet("http-asked", "http-asked", &["GET"]).await, Stage::empty("http-asked", &[]).await);
    assert_contains(deploy(&project, &stage, &[]).await.unwrap_err(), "send GET to https://service.test/v1/");
    deploy(&project, &stage, &["--yes"]).await.unwrap();
    deploy(&project, &stage, &[]).await.unwrap();

    project.edit("module.yaml", r#""GET""#, r#""GET", "DELETE""#);
    assert_contains(deploy(&project, &stage, &[]).await.unwrap_err(), "send GET, DELETE to https://service.test/v1/");
    assert_has(&stage.kube.get(MODULE, stage.name).await, json!({"spec": {"http": [{"methods": ["GET"]}]}}));
    project.edit("module.yaml", r#""DELETE""#, r#""delete""#);
    assert_contains(deploy(&project, &stage, &["--yes"]).await.unwrap_err(), "module.yaml:1: spec.http[0]");
}

fn case(name: &str, steps: Value, mut rest: Value) -> String {
    let data = json!({"script": steps.to_string(), "strict": ""});
    rest["given"] =
        json!([CONFIG_MAP.object("default/key", json!({"metadata": {"labels": {"puppet": ""}}, "data": data}))]);
    rest["name"] = json!(name);
    format!("{rest}\n---\n")
}

#[tokio::test]
async fn a_case_stubs_answers_expects_requests_and_finds_a_post_that_is_repeated() {
    let project = puppet("http-cases", "default", &["PUT", "POST"]).await;
    let stub = |method: &str| json!([{"method": method, "url": URL}]);
    let [put, post] = ["PUT", "POST"].map(|method| json!([call(method, URL.into())]));
    let cases = [
        case("sound", put.clone(), json!({"http": stub("PUT"), "requests": stub("PUT")})),
        case("unanswered", put.clone(), json!({"requests": stub("PUT")})),
        case("unsent", put, json!({"http": stub("PUT"), "requests": stub("POST")})),
        case("repeated", post, json!({"http": stub("POST"), "requests": stub("POST")})),
    ];
    std::fs::create_dir(project.dir.join("cases")).unwrap();
    project.write("cases/all.yaml", cases.concat());
    let report = project.run(&["test"]).await.unwrap_err();
    for part in [
        "1 passed, 3 failed",
        &format!("no stub answers PUT {URL}"),
        "no such request was sent",
        &format!("what POST {URL} makes is left in the service"),
    ] {
        assert_contains(&report, part);
    }

    project.write(
        "cases/all.yaml",
        case("misspelt", json!([]), json!({"requests": [{"method": "DELTE", "url": "*", "times": 0}]})),
    );
    assert_contains(project.run(&["test"]).await.unwrap_err(), "it must be one of GET,");
}
