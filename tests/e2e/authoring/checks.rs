//! What `wasmfleet test` finds, and how it says so.

use serde_json::json;

use crate::support::project::Project;
use crate::support::{assert_contains, guest, repository};

/// With the template's own cases, which know nothing of any fault.
pub async fn faulty(fault: &str) -> Project {
    let project = Project::named(fault).await;
    project.copy(guest("faulty"), "module.wasm");
    project.copy(repository().join("guests/examples/rust-controller/cases"), "cases");
    let module = json!({"apiVersion": "wasmfleet.dev/v1alpha1", "kind": "Module", "metadata": {"name": "faulty"}, "spec": {"config": {"fault": fault}}});
    project.write("module.json", module.to_string());
    project
}

async fn is_caught(project: Project, words: &[&str]) {
    let report = project.run(&["test"]).await.unwrap_err();
    words.iter().for_each(|part| assert_contains(&report, part));
    assert_contains(report, "1 passed, 1 failed");
}

#[tokio::test]
async fn a_status_that_never_settles_is_caught_even_if_it_counts_in_seconds() {
    is_caught(faulty("status-never-settles").await, &["[second-pass]", "/metadata/annotations/checked"]).await;
    is_caught(faulty("wakes-itself").await, &["never goes quiet", "/metadata/annotations/checked"]).await;
}

#[tokio::test]
async fn a_child_made_twice_after_an_interruption_is_caught() {
    is_caught(faulty("child-made-twice").await, &["[interruption]", "after write 2", "colours-(generated), number 2"])
        .await;
}

#[tokio::test]
async fn a_finalizer_added_too_late_is_caught() {
    is_caught(faulty("late-finalizer").await, &["[deletion]", "+  name: colours-archive"]).await;
}

#[tokio::test]
async fn a_clean_up_that_fails_names_the_check_that_deleted_the_object() {
    is_caught(
        faulty("cannot-clean-up").await,
        &["[deletion] when the ConfigMap default/colours is deleted", "is locked"],
    )
    .await;
}

#[tokio::test]
async fn a_controller_that_fails_on_every_reconcile_but_its_first_is_caught() {
    let project = faulty("creates-blindly").await;
    let source = "{apiVersion: v1, kind: ConfigMap, metadata: {name: a, labels: {example.wasmfleet.dev/copy: ''}}}";
    let given = format!("given: [{source}]");
    project.write("cases/copying.yaml", format!("{given}\n---\nskip: [second-pass]\n{given}"));
    let report = project.run(&["test"]).await.unwrap_err();
    ["[second-pass] with nothing changed", "[interruption]", "already exists", "0 passed"]
        .iter()
        .for_each(|part| assert_contains(&report, part));
}

#[tokio::test]
async fn giving_up_at_a_conflict_is_caught() {
    is_caught(faulty("yields-on-conflict").await, &["[conflict]", "-  sky: grey", "+  sky: blue"]).await;
}

#[tokio::test]
async fn trusting_a_cache_that_lags_is_caught_unless_the_case_skips_that() {
    let project = faulty("trusts-the-cache").await;
    let given = "given:\n- {apiVersion: v1, kind: Secret, metadata: {name: a}}\n- {apiVersion: v1, kind: ConfigMap, metadata: {name: a, labels: {example.wasmfleet.dev/copy: ''}}}";
    project.write("cases/copying.yaml", format!("{given}\n---\nskip: [lag]\n{given}"));
    is_caught(project, &["[lag] when its cache of Secret (v1) lags", "+    unsigned:"]).await;
}

#[tokio::test]
async fn each_unmet_expectation_is_shown_with_its_place_and_the_permissions_are_summed_up() {
    let project = faulty("none").await;
    project.edit("module.json", r#""spec":{"#, r#""spec":{"permissions":[{"apiGroups":[""],"resources":["configmaps"],"verbs":["get","list","create","delete"]}],"#);
    project.write(
        "cases/copying.yaml",
        "name: a <wrong> one
given:
  - &source {apiVersion: v1, kind: ConfigMap, metadata: {name: a, namespace: new, labels: {example.wasmfleet.dev/copy: ''}}, data: {sky: blue}}
expect:
  - {apiVersion: v1, kind: ConfigMap, metadata: {name: a-copy, namespace: new}, data: {sky: green}}
  - {apiVersion: v1, kind: ConfigMap, metadata: {name: b}}
absent: [*source]
logs: [never said]
---
name: not granted
given:
  - {apiVersion: v1, kind: ConfigMap, metadata: {name: a, labels: {example.wasmfleet.dev/copy: ''}}}
changes:
  - apply: {apiVersion: v1, kind: ConfigMap, metadata: {name: a}, data: {sky: grey}}
---
name: misspelt
given:
  - apiVersion: v1
    kind: ConfigMap
    metadata: {name: a}
    dta: {}
---
name: each run starts clean, with foreign kinds, statuses and owners
given:
  - apiVersion: apiextensions.k8s.io/v1
    kind: CustomResourceDefinition
    metadata: {name: things.some.test}
    spec:
      {group: some.test, scope: Cluster, names: {kind: Thing, plural: things}, versions: [{name: v1, served: true, storage: true,
       subresources: {status: {}}, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}
  - &thing {apiVersion: some.test/v1, kind: Thing, metadata: {name: t}, status: {ready: true}}
  - {apiVersion: v1, kind: Namespace, metadata: {name: default, labels: {edited: ''}}}
  - &pod
    apiVersion: v1
    kind: Pod
    metadata: {name: p, ownerReferences: [{apiVersion: some.test/v1, kind: Thing, name: t}]}
    spec: {nodeName: none, containers: [{name: c, image: i}]}
expect: [*thing, *pod]
absent: [{apiVersion: v1, kind: Namespace, metadata: {name: new}}, {apiVersion: v1, kind: ConfigMap}]
",
    );
    let report = project.run(&["test", "--junit", "reports/junit.xml"]).await.unwrap_err();
    let squeezed = report.split_whitespace().collect::<Vec<_>>().join(" ");
    for part in [
        "cases/copying.yaml:5: expect[0]: the object differs",
        "- sky: green + sky: blue",
        "cases/copying.yaml:6: expect[1]: there is no such object",
        "cases/copying.yaml:7: absent[0]: it is there",
        "cases/copying.yaml:8: logs: nothing that was logged",
        "the last reconcile of copier default/a failed: the Module's permissions do not allow it to update",
        "cases/copying.yaml:21: given[0].dta: unknown field",
        "ok each run starts clean",
        "create: configmaps (core) used delete: configmaps (core) not used update: configmaps (core) in namespace default tried, and not granted",
    ] {
        assert_contains(&squeezed, part);
    }
    let read = "import xml.etree.ElementTree as x; print([(c.get('name'), len(c)) for c in x.parse('reports/junit.xml').iter('testcase')][::3])";
    let mut python = std::process::Command::new("python3");
    python.args(["-c", read]).current_dir(&project.dir);
    assert_contains(
        Project::finish(python).await.unwrap(),
        "[('a <wrong> one', 1), ('each run starts clean, with foreign kinds, statuses and owners', 0)]",
    );
}

#[tokio::test]
async fn a_policy_is_held_to_its_match_and_to_the_rules_of_its_point() {
    let project = Project::named("points").await;
    project.copy(guest("puppet"), "module.wasm");
    let rules = json!({"rules": [{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["delete"]}]});
    let policies = json!([{"name": "puppet", "point": "fleet/clusters"}, {"name": "puppet", "point": "admission", "match": rules}]);
    let spec = json!({"config": {"namespace": "none", "policy": {"deny": "never"}}, "policies": policies});
    project.write(
        "module.json",
        json!({"apiVersion": "wasmfleet.dev/v1alpha1", "kind": "Module", "metadata": {"name": "p"}, "spec": spec})
            .to_string(),
    );
    let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}});
    let cases = json!([
        {"name": "deleting", "given": [map], "review": {"point": "admission", "object": map, "delete": true}, "verdict": {"deny": "never"}},
        {"name": "creating", "review": {"point": "admission", "object": map}, "verdict": "deny"},
        {
            "name": "renaming a member",
            "config": {"namespace": "none", "policy": {"set": ["/0/name", "other"]}},
            "review": {"point": "fleet/clusters", "object": [{"name": "a", "labels": {}}]},
            "verdict": "error",
        },
    ]);
    project.write("all.json", cases.to_string());
    let report = project.run(&["test", "--cases", "all.json"]).await.unwrap_err();
    ["ok    deleting", "FAIL  creating", "fits no attachment's match", "ok    renaming"]
        .iter()
        .for_each(|part| assert_contains(&report, part));
}
