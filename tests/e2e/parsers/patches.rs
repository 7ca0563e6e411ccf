use fastrand::Rng;
use http::Method;
use parsers::inputs::map;
use parsers::patches::{operations, simulated};
use parsers::three_way::{self, assert_merged, outline, pod_template, pruned, strategic};
use serde_json::{Value, json};
use wasmfleet_clusters::Mutation;

use super::{Answer, JSON, WIDGET, compare, key, patched, send, server};
use crate::support::kube::{Kind, Kube};

const POD_TEMPLATE: Kind = Kind("v1", "PodTemplate", "podtemplates");

/// Inputs are `[spec, patch]`.
async fn compare_simulation(patch_type: &str, mutation: fn(String) -> Mutation, patch: fn(&mut Rng, &Value) -> Value) {
    let kube = server().await;
    let generate = |rng: &mut Rng| {
        let spec = map(rng, 3);
        json!([spec, patch(rng, &spec)]).to_string()
    };
    let ask = async |seed, text: &str| {
        let ([spec, patch], name) = (serde_json::from_str::<[Value; 2]>(text).unwrap(), format!("{patch_type}-{seed}"));
        let before = kube.create(WIDGET, &key(&name), json!({"spec": spec})).await;
        (simulated(&before, mutation(patch.to_string())), patched(&kube, WIDGET, &name, patch_type, &patch).await)
    };
    let check = |_: &str, (ours, theirs): (wasmfleet_clusters::Result<Value>, Answer)| {
        let summary = |object: &Value| json!([object["spec"], object["metadata"]["generation"]]).to_string();
        let (ours, theirs) = (ours.as_ref().map(summary), theirs.as_ref().map(summary));
        assert_eq!(ours.as_ref().ok(), theirs.as_ref().ok(), "ours: {ours:?}, the server's: {theirs:?}");
        theirs.is_ok()
    };
    compare(300, generate, ask, check).await;
}

#[tokio::test]
async fn a_simulated_merge_patch_leaves_what_the_server_does() {
    compare_simulation("merge", Mutation::MergePatch, |rng, _| json!({"spec": map(rng, 3)})).await;
}

#[tokio::test]
async fn a_simulated_json_patch_leaves_what_the_server_does() {
    compare_simulation("json", Mutation::JsonPatch, operations).await;
}

fn versions(text: &str) -> [Value; 3] {
    serde_json::from_str(text).unwrap()
}

fn template(object: &Value) -> Value {
    pruned(&json!({"template": object["template"]}))
}

async fn create_template(kube: &Kube, name: &str, template: &Value) -> Value {
    let body = POD_TEMPLATE.object(&key(name), template.clone()).to_string();
    let created = send(
        kube,
        Method::POST,
        POD_TEMPLATE,
        &format!("?fieldManager={}", fleet_api::V1ALPHA1.field_manager),
        JSON,
        body,
    )
    .await;
    serde_json::from_str(&created.unwrap()).unwrap()
}

#[tokio::test]
async fn the_appliers_patch_merges_correctly_on_the_server_and_is_simulated_alike() {
    let kube = server().await;
    let ask = async |seed, text: &str| {
        let ([original, desired, current], name) = (versions(text), format!("three-way-{seed}"));
        let live = create_template(&kube, &name, &current).await;
        let patch = strategic(&original, &desired, &live);
        (patched(&kube, POD_TEMPLATE, &name, "strategic-merge", &patch).await, live, patch)
    };
    let check = |text: &str, (theirs, live, patch): (Answer, Value, Value)| {
        let ([original, desired, current], after) = (versions(text), template(&theirs.unwrap()));
        assert_merged([&original, &desired, &current, &after], pod_template());
        let ours = simulated(&live, Mutation::StrategicPatch(patch.to_string())).unwrap();
        let differences = wasmfleet_engine::yaml_diff(&after, &template(&ours));
        assert!(differences.is_empty(), "the simulation of {patch} differs:\n{differences}");
        true
    };
    compare(200, three_way::typed_case, ask, check).await;
}

#[tokio::test]
async fn the_servers_managed_fields_stand_in_for_the_record_of_what_was_applied() {
    let kube = server().await;
    let ask = async |seed, text: &str| {
        let ([original, desired, _], name) = (versions(text), format!("managed-{seed}"));
        let live = create_template(&kube, &name, &original).await;
        let patch = strategic(&outline(&live["metadata"]["managedFields"]), &desired, &live);
        patched(&kube, POD_TEMPLATE, &name, "strategic-merge", &patch).await
    };
    let check = |text: &str, theirs: Answer| {
        let [original, desired, _] = versions(text);
        assert_merged([&original, &desired, &original, &template(&theirs.unwrap())], pod_template());
        true
    };
    compare(100, three_way::typed_case, ask, check).await;
}
