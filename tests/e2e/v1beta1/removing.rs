//! Objects that leave a Work, and Works that are deleted.

use super::prelude::*;
use crate::support::admission::rule;
use crate::support::proxy::Fault;

#[tokio::test]
async fn dropped_objects_go_whether_applied_or_drifted_and_the_others_are_not_written() {
    let fleet = Fleet::shared().await;
    let (a, work) = (&fleet.a, fleet.work("dropped").await);
    let [stays, applied, drifted] =
        ["stays", "applied", "drifted"].map(|name| work.config_map(name, json!({"v": "hub"})));
    work.write(&[applied, drifted, stays.clone()], json!({"whenToApply": "IfNotDrifted"})).await;
    work.until("Applied=True").await;
    a.patch(CONFIG_MAP, "dropped/drifted", json!({"data": {"v": "member"}})).await;
    work.until_reasons("Applied", &["Applied", "FoundDrifts", "Applied"]).await;
    let listed = json!([{"name": "applied"}, {"name": "stays"}, {"name": "drifted"}]);
    assert_has(&a.get(APPLIED_WORK, "dropped").await["status"]["appliedResources"], listed);
    let before = a.get(CONFIG_MAP, "dropped/stays").await;

    // Nothing goes while it only compares, and nothing is forgotten.
    work.write(&[stays], json!({"type": "ReportDiff"})).await;
    work.until("DiffReported=True").await;
    assert!(!a.get(CONFIG_MAP, "dropped/applied").await.is_null());
    work.set_strategy(json!({"type": "ClientSideApply"})).await;
    work.until("Applied=True").await;
    for name in ["dropped/applied", "dropped/drifted"] {
        assert!(a.get(CONFIG_MAP, name).await.is_null());
    }
    assert_eq!(a.get(CONFIG_MAP, "dropped/stays").await, before);
}

#[tokio::test]
async fn an_object_keeps_its_uid_through_a_new_version_a_mistyped_kind_and_a_move_to_a_sibling() {
    const FIRST_VERSION: Kind = Kind("autoscaling/v1", "HorizontalPodAutoscaler", "horizontalpodautoscalers");
    let fleet = Fleet::shared().await;
    let (a, giver, receiver) = (&fleet.a, fleet.work("giver").await, fleet.work("receiver").await);
    let spec = json!({"spec": {"scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "none"}, "maxReplicas": 2}});
    let manifest = |kind: Kind| vec![kind.object("giver/h", spec.clone())];
    let write = async |work: &Work, index: &str, manifests: Vec<Value>| {
        let labels = json!({key("parent-CRP"): "siblings", key("parent-resource-snapshot-index"): index});
        let spec = json!({"workload": {"manifests": manifests}, "applyStrategy": {"whenToTakeOver": "Never"}});
        fleet.hub.put(WORK, &work.key, json!({"metadata": {"labels": labels}, "spec": spec})).await;
    };
    write(&receiver, "0", vec![]).await;
    write(&giver, "0", manifest(FIRST_VERSION)).await;
    let uid = a.uid(AUTOSCALER, "giver/h").await;
    giver.apply(&manifest(AUTOSCALER)).await;
    giver.write(&manifest(Kind(AUTOSCALER.0, "HorizontalPodAutoscalr", "")), json!({})).await;
    giver.until_reasons("Applied", &["DecodingErred"]).await;

    // The giver is written first, as KubeFleet's hub may do it.
    write(&giver, "1", vec![]).await;
    giver.until("Applied=True").await;
    write(&receiver, "1", manifest(AUTOSCALER)).await;
    a.until(AUTOSCALER, "giver/h", json!({"metadata": {"uid": uid, "ownerReferences": [{"name": "receiver"}]}})).await;
    until(
        "the giver to forget it",
        async || a.get(APPLIED_WORK, "giver").await,
        |record| items(&record["status"]["appliedResources"]).is_empty(),
    )
    .await;

    write(&giver, "2", manifest(AUTOSCALER)).await;
    receiver.delete().await;
    a.until(AUTOSCALER, "giver/h", json!({"metadata": {"uid": uid, "ownerReferences": [{"name": "giver"}]}})).await;
}

#[tokio::test]
async fn a_finalizer_on_an_object_holds_its_work() {
    let fleet = Fleet::shared().await;
    let (a, work) = (&fleet.a, fleet.work("finalized").await);
    work.apply(&[work.config_map("c", json!({}))]).await;
    a.patch(CONFIG_MAP, "finalized/c", json!({"metadata": {"finalizers": ["tests/hold"]}})).await;
    fleet.hub.delete(WORK, &work.key).await;
    let all = [(a, APPLIED_WORK, "finalized"), (a, CONFIG_MAP, "finalized/c"), (&fleet.hub, WORK, &work.key)];
    for (cluster, kind, key) in all {
        until(
            kind.1,
            async || cluster.get(kind, key).await,
            |object| object["metadata"]["deletionTimestamp"].is_string(),
        )
        .await;
    }
    a.patch(CONFIG_MAP, "finalized/c", json!({"metadata": {"finalizers": null}})).await;
    for (cluster, kind, key) in all {
        cluster.until_gone(kind, key).await;
    }
}

#[tokio::test]
async fn a_refused_removal_is_reported_and_retried_while_the_rest_is_applied() {
    let fleet = Fleet::shared().await;
    let (a, work) = (&fleet.a, fleet.work("refused").await);
    work.apply(&[work.config_map("stuck", json!({}))]).await;
    a.refuse("refused", rule(CONFIG_MAP, &["DELETE"]), "oldObject.metadata.namespace != 'refused'").await;
    a.until_undeletable(CONFIG_MAP, "refused/stuck").await;
    work.write(&[work.config_map("new", json!({}))], json!({})).await;
    fleet.hub.until_message(WORK, &work.key, "Applied=False", "cannot remove ConfigMap refused/stuck").await;
    assert!(!a.get(CONFIG_MAP, "refused/new").await.is_null());
    fleet.hub.delete(WORK, &work.key).await;
    fleet.hub.until_message(WORK, &work.key, "Applied=False/DeletionRefused", "cannot remove").await;
    a.stop_refusing("refused").await;
    fleet.hub.until_gone(WORK, &work.key).await;
    assert!(a.get(CONFIG_MAP, "refused/stuck").await.is_null());
}

#[tokio::test]
async fn an_object_whose_host_was_killed_just_after_making_it_is_removed() {
    let mut fleet = Solo::new("killed").await;
    let (member, work) = (
        &fleet.member.clone(),
        Work { hub: fleet.hub.clone(), key: in_member_namespace("solo", "killed"), name: "killed" },
    );
    member.namespace("killed").await;
    let lag = fleet
        .member_proxy
        .inject(Fault::Lag(std::time::Duration::from_secs(600)), |seen| seen.writes("/killed/configmaps"));
    work.write(&[work.config_map("c", json!({}))], json!({})).await;
    member.until(CONFIG_MAP, "killed/c", json!({})).await;
    fleet.member_host.kill();
    drop(lag);
    assert!(fleet.hub.get(WORK, &work.key).await["status"].is_null());
    work.write(&[], json!({})).await;
    fleet.start_member().await;
    member.until_gone(CONFIG_MAP, "killed/c").await;
}

#[tokio::test]
async fn a_work_is_not_available_while_its_record_is_being_deleted() {
    let fleet = Fleet::shared().await;
    let (a, work) = (&fleet.a, fleet.work("unrecorded").await);
    work.apply(&[work.config_map("c", json!({}))]).await;
    a.patch(APPLIED_WORK, "unrecorded", json!({"metadata": {"finalizers": ["tests/hold"]}})).await;
    a.delete(APPLIED_WORK, "unrecorded").await;
    let blocked =
        fleet.hub.until_message(WORK, &work.key, "Applied=False", "the AppliedWork is still being deleted").await;
    assert_eq!(condition(&blocked["status"], "Available"), &Value::Null);
    a.patch(APPLIED_WORK, "unrecorded", json!({"metadata": {"finalizers": null}})).await;
    work.until("Available=True").await;
}
