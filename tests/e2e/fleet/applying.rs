//! Hand-written Works, on a real member.

use serde_json::{Value, json};

use crate::support::fleet::{Fleet, config_map};
use crate::support::kube::*;
use crate::support::{assert_contains, assert_has, condition, until};

const HASH: &str = "fleet.azure.com/spec-hash";
const LAST_APPLIED: &str = "fleet.azure.com/last-applied-configuration";

fn listing(names: &[&str]) -> Value {
    json!({"status": {"appliedResources": names.iter().map(|name| json!({"name": name})).collect::<Value>()}})
}

#[tokio::test]
async fn an_applied_object_has_its_owner_and_annotations_and_is_on_record() {
    let Fleet { hub, a, .. } = Fleet::shared().await;
    let work = hub.apply("plain", json!([config_map("plain", json!({"a": "x<y"}))])).await;
    let id = json!({"ordinal": 0, "version": "v1", "kind": "ConfigMap", "resource": "configmaps", "namespace": "default", "name": "plain"});
    assert_eq!(work["status"]["manifestConditions"][0]["identifier"], id);
    assert_has(
        condition(&work["status"]["manifestConditions"][0], "Applied"),
        json!({"status": "True", "reason": "ManifestCreated"}),
    );
    assert_eq!(work["metadata"]["finalizers"], json!(["fleet.azure.com/work-cleanup"]));

    let object = a.get(CONFIG_MAP, "default/plain").await;
    let mut entry = id;
    entry["uid"] = object["metadata"]["uid"].clone();
    let spec = json!({"workName": "plain", "workNamespace": "fleet-member-a"});
    let uid = &a.until(APPLIED_WORK, "plain", json!({"spec": spec, "status": {"appliedResources": [entry]}})).await["metadata"]
        ["uid"];
    let owners = format!(
        r#"[{{"apiVersion":"multicluster.x-k8s.io/v1alpha1","blockOwnerDeletion":false,"kind":"AppliedWork","name":"plain","uid":{uid}}}]"#
    );
    assert_eq!(object["metadata"]["ownerReferences"].to_string(), owners);
    assert_eq!(object["metadata"]["managedFields"][0]["manager"], "work-api-agent");

    let encoded = |annotations: &str| {
        format!(
            r#"{{"apiVersion":"v1","data":{{"a":"x\u003cy"}},"kind":"ConfigMap","metadata":{{{annotations}"name":"plain","namespace":"default","ownerReferences":{owners}}}}}"#
        )
    };
    let hash = crate::support::stage::digest(encoded("").as_bytes()).replace("sha256:", "");
    let last_applied = encoded(&format!(r#""annotations":{{"{HASH}":"{hash}"}},"#));
    assert_eq!(object["metadata"]["annotations"], json!({HASH: hash, LAST_APPLIED: last_applied}));
    hub.until_event("fleet-member-a", "plain", "ApplyWorkSucceed").await;
}

#[tokio::test]
async fn two_works_share_one_object_until_the_last_lets_go() {
    let Fleet { hub, a, .. } = Fleet::shared().await;
    let manifests = json!([config_map("shared", json!({"a": "1"}))]);
    futures::future::join_all(["share-1", "share-2"].map(|name| hub.apply(name, manifests.clone()))).await;
    let shared = a.get(CONFIG_MAP, "default/shared").await;
    assert_has(&shared["metadata"]["ownerReferences"], json!([{"kind": "AppliedWork"}, {"kind": "AppliedWork"}]));
    for name in ["share-1", "share-2"] {
        a.until(APPLIED_WORK, name, listing(&["shared"])).await;
    }

    hub.apply("share-1", json!([])).await;
    a.until(
        CONFIG_MAP,
        "default/shared",
        json!({"metadata": {"uid": shared["metadata"]["uid"], "ownerReferences": [{"name": "share-2"}]}}),
    )
    .await;
    hub.apply("share-2", json!([])).await;
    a.until_gone(CONFIG_MAP, "default/shared").await;
}

#[tokio::test]
async fn an_instance_that_is_listed_ahead_of_its_crd_and_its_namespace_arrives() {
    let Fleet { hub, a, .. } = Fleet::shared().await;
    let widget = Kind("together.test/v1", "Widget", "widgets");
    hub.apply(
        "together",
        json!([
            widget.object("together/w", json!({"spec": {"size": "s"}})),
            widget_crd("together.test", &["size"]),
            NAMESPACE.object("together", json!({}))
        ]),
    )
    .await;
    assert_has(&a.get(widget, "together/w").await, json!({"spec": {"size": "s"}}));
}

#[tokio::test]
async fn an_object_is_applied_once_another_work_brings_its_namespace() {
    let Fleet { hub, a, .. } = Fleet::shared().await;
    hub.write_work("inside", json!([CONFIG_MAP.object("around/inside", json!({}))])).await;
    let failed = hub.until_condition(WORK, "fleet-member-a/inside", "Applied=False/appliedWorkFailed").await;
    assert_has(
        &failed["status"]["manifestConditions"],
        json!([{"identifier": {"resource": "configmaps", "namespace": "around"}}]),
    );
    hub.apply("around", json!([NAMESPACE.object("around", json!({}))])).await;
    hub.until_condition(WORK, "fleet-member-a/inside", "Applied=True").await;
    assert!(!a.get(CONFIG_MAP, "around/inside").await.is_null());
}

#[tokio::test]
async fn data_labels_and_annotations_follow_the_manifest_and_foreign_ones_stay() {
    let Fleet { hub, a, .. } = Fleet::shared().await;
    let everywhere = |map: Value| json!({"data": map, "metadata": {"labels": map, "annotations": map}});
    let change = async |body: Value| hub.apply("changing", json!([CONFIG_MAP.object("default/changing", body)])).await;
    change(everywhere(json!({"changed": "1", "dropped": "1"}))).await;
    let uid =
        a.patch(CONFIG_MAP, "default/changing", everywhere(json!({"theirs": "1"}))).await["metadata"]["uid"].clone();

    let work = change(everywhere(json!({"changed": "2", "added": "1"}))).await;
    assert_eq!(
        condition(&work["status"]["manifestConditions"][0], "Applied")["reason"],
        "ManifestThreeWayMergePatched"
    );
    assert_has(
        &a.get(CONFIG_MAP, "default/changing").await,
        everywhere(json!({"changed": "2", "added": "1", "dropped": null, "theirs": "1"})),
    );

    change(json!({"data": {"changed": "3"}})).await;
    let object = a.get(CONFIG_MAP, "default/changing").await;
    assert_has(
        &object,
        json!({"metadata": {"uid": uid, "annotations": {"changed": null, "added": null, "theirs": "1"}}}),
    );
    assert_eq!(object["metadata"]["labels"], json!({"theirs": "1"}));
}

#[tokio::test]
async fn a_manifest_that_leaves_the_work_is_pruned_and_the_rest_stays() {
    let Fleet { hub, a, .. } = Fleet::shared().await;
    let [kept, pruned] = ["kept", "pruned"].map(|name| config_map(name, json!({})));
    hub.apply("pruning", json!([pruned, kept])).await;
    let before = a.get(CONFIG_MAP, "default/kept").await;
    hub.apply("pruning", json!([kept])).await;
    a.until(APPLIED_WORK, "pruning", listing(&["kept"])).await;
    assert!(a.get(CONFIG_MAP, "default/pruned").await.is_null());
    assert_eq!(a.get(CONFIG_MAP, "default/kept").await, before);
}

#[tokio::test]
async fn an_object_is_on_record_before_it_is_made() {
    let Fleet { hub, a, .. } = Fleet::shared().await;
    a.namespace("recorded").await;
    hub.apply("recorded", json!([CONFIG_MAP.object("recorded/first", json!({}))])).await;
    let requests = a.audit();
    let first = |request: &str| requests.iter().position(|seen| seen == request).unwrap();
    assert!(first("update appliedworks/status recorded") < first("create configmaps recorded"));
}

#[tokio::test]
async fn deleting_a_work_removes_its_objects_its_record_and_itself() {
    let Fleet { hub, a, .. } = Fleet::shared().await;
    hub.apply("doomed", json!([config_map("doomed", json!({}))])).await;
    until(
        "the record",
        async || a.get(APPLIED_WORK, "doomed").await,
        |record| record["status"]["appliedResources"][0]["uid"].is_string(),
    )
    .await;
    hub.delete(WORK, "fleet-member-a/doomed").await;
    hub.until_gone(WORK, "fleet-member-a/doomed").await;
    a.until_gone(APPLIED_WORK, "doomed").await;
    a.until_gone(CONFIG_MAP, "default/doomed").await;
}

#[tokio::test]
async fn a_manifest_with_the_wrong_scope_fails_and_prunes_nothing() {
    let Fleet { hub, a, .. } = Fleet::shared().await;
    let objects =
        |role, config_map| json!([CLUSTER_ROLE.object(role, json!({})), CONFIG_MAP.object(config_map, json!({}))]);
    hub.apply("scoped", objects("scoped", "default/scoped")).await;
    let uids = async || [a.uid(CLUSTER_ROLE, "scoped").await, a.uid(CONFIG_MAP, "default/scoped").await];
    let before = uids().await;

    hub.write_work("scoped", objects("default/scoped", "scoped")).await;
    let failed = hub.until_message(WORK, "fleet-member-a/scoped", "Applied=False", "2 of 2").await;
    assert_contains(&failed["status"], "takes no namespace");
    assert_contains(&failed["status"], "needs a namespace");
    hub.apply("scoped", objects("scoped", "default/scoped")).await;
    assert_eq!(uids().await, before);
}

#[tokio::test]
async fn a_finalizer_that_someone_removes_is_put_back() {
    let Fleet { hub, .. } = Fleet::shared().await;
    let finalizers = hub.apply("guarded", json!([])).await["metadata"]["finalizers"].clone();
    hub.patch(WORK, "fleet-member-a/guarded", json!({"metadata": {"finalizers": []}})).await;
    hub.until(WORK, "fleet-member-a/guarded", json!({"metadata": {"finalizers": finalizers}})).await;
}

#[tokio::test]
async fn conditions_that_someone_else_writes_on_a_work_are_corrected() {
    let Fleet { hub, .. } = Fleet::shared().await;
    hub.apply("overwritten", json!([config_map("overwritten", json!({}))])).await;
    // The first round may be owed to a reconcile that was due anyway.
    for _ in 0..3 {
        hub.patch_status(WORK, "fleet-member-a/overwritten", json!({"conditions": []})).await;
        hub.until_condition(WORK, "fleet-member-a/overwritten", "Applied=True").await;
    }
}
