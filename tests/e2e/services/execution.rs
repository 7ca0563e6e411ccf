//! Works on their way to a member.

use serde_json::json;

use crate::support::kube::*;
use crate::support::mesh::{Mesh, service};
use crate::support::proxy::Fault;
use crate::support::{assert_has, condition};

#[tokio::test]
async fn a_service_or_slice_that_is_edited_or_deleted_on_a_member_is_restored() {
    let mesh = Mesh::shared("drifting").await;
    let member = &mesh.members[1];
    mesh.share_one().await;
    member.until(SERVICE, &mesh.key, json!({})).await;
    member.patch(SERVICE, &mesh.key, json!({"spec": {"ports": [{"port": 1}], "sessionAffinity": "ClientIP"}})).await;
    member.until(SERVICE, &mesh.key, json!({"spec": {"ports": [{"port": 80}], "sessionAffinityConfig": null}})).await;
    member.patch(SLICE, "drifting/member1-s", json!({"endpoints": []})).await;
    mesh.until_slices(member, &["member1-s=10.1.0.1"]).await;
    for (kind, key) in [(SERVICE, mesh.key.as_str()), (SLICE, "drifting/member1-s")] {
        member.delete(kind, key).await;
        member.until(kind, key, json!({})).await;
    }
}

#[tokio::test]
async fn a_foreign_object_fails_alone_and_outlives_the_work() {
    let mesh = Mesh::shared("foreign").await;
    let (hub, member, key) = (&mesh.hub, &mesh.members[2], "karmada-es-member3/foreign");
    member.namespace(mesh.name).await;
    let theirs = member.create(SERVICE, &mesh.key, json!({"spec": {"ports": [{"port": 1}]}})).await;
    let manifests = [
        SERVICE.object(&mesh.key, service()),
        json!({"kind": "Nameless"}),
        CONFIG_MAP.object("foreign/ungranted", json!({})),
        SERVICE.object("foreign/ours", service()),
    ];
    hub.create(KARMADA_WORK, key, work_of(&manifests)).await;
    hub.until_message(
        KARMADA_WORK,
        key,
        "Applied=False/AppliedFailed",
        "1 of 4 manifests are applied: Service foreign/foreign: it exists and is not ours",
    )
    .await;
    hub.until_event("karmada-es-member3", "foreign", "SyncFailed").await;
    hub.delete(KARMADA_WORK, key).await;
    hub.until_gone(KARMADA_WORK, key).await;
    assert!(member.get(SERVICE, "foreign/ours").await.is_null());
    assert_eq!(member.get(SERVICE, &mesh.key).await, theirs);
}

#[tokio::test]
async fn a_work_that_is_suppressed_in_either_way_reaches_no_member() {
    let mesh = Mesh::shared("suppressed").await;
    for name in ["by-label", "by-field"] {
        let (key, mut work) =
            (format!("karmada-es-member3/{name}"), work_of(&[SERVICE.object(&mesh.within(name), service())]));
        match name {
            "by-label" => work["metadata"]["labels"]["propagation.karmada.io/instruction"] = json!("suppressed"),
            _ => work["spec"]["suspendDispatching"] = json!(true),
        }
        if name == "by-field" && !knows_field(&mesh.hub, "suspendDispatching").await {
            continue;
        }
        mesh.hub.create(KARMADA_WORK, &key, work).await;
        let work = mesh.hub.until_condition(KARMADA_WORK, &key, "Dispatching=False/SuspendDispatching").await;
        assert!(
            condition(&work["status"], "Applied").is_null()
                && mesh.members[2].get(NAMESPACE, mesh.name).await.is_null()
        );
    }
    mesh.hub.patch(KARMADA_WORK, "karmada-es-member3/by-label", json!({"metadata": {"labels": null}})).await;
    mesh.members[2].until(SERVICE, "suppressed/by-label", json!({})).await;
}

/// Karmada's older CRD prunes the fields that came later.
async fn knows_field(hub: &Kube, field: &str) -> bool {
    crate::support::has_own_crd(KARMADA_WORK)
        || hub.get(CRD, "works.work.karmada.io").await["spec"].to_string().contains(field)
}

#[tokio::test]
async fn a_work_can_leave_its_objects_behind_with_no_trace_of_itself() {
    let (mesh, key) = (Mesh::shared("preserved").await, "karmada-es-member3/preserved");
    let mut work = work_of(&[SERVICE.object(&mesh.key, service())]);
    work["spec"]["preserveResourcesOnDeletion"] = json!(true);
    mesh.hub.create(KARMADA_WORK, key, work).await;
    let uid = mesh.members[2].uid(SERVICE, &mesh.key).await;
    mesh.hub.delete(KARMADA_WORK, key).await;
    mesh.hub.until_gone(KARMADA_WORK, key).await;
    assert_has(
        &mesh.members[2].get(SERVICE, &mesh.key).await,
        json!({"metadata": {"uid": uid, "labels": null, "annotations": null}}),
    );
}

#[tokio::test]
async fn an_unready_members_work_is_held_until_it_recovers_or_its_cluster_is_deleted() {
    let mesh = Mesh::shared("unready").await;
    let (hub, (member, proxy)) = (&mesh.hub, mesh.add_member().await);
    for name in ["first", "second"] {
        hub.create(
            KARMADA_WORK,
            &format!("karmada-es-unready/{name}"),
            work_of(&[SERVICE.object(&mesh.within(name), service())]),
        )
        .await;
        member.until(SERVICE, &mesh.within(name), json!({})).await;
    }
    let fall_ill = async || {
        let ill = proxy.inject(Fault::Refuse(500), |seen| seen.path == "/readyz");
        hub.until_message(CLUSTER, "unready", "Ready=False/ClusterNotReady", "HTTP 500").await;
        ill
    };
    let ill = fall_ill().await;
    hub.delete(KARMADA_WORK, "karmada-es-unready/first").await;
    hub.create(KARMADA_WORK, "karmada-es-unready/later", work_of(&[])).await;
    hub.until_condition(KARMADA_WORK, "karmada-es-unready/later", "Dispatching=True").await;
    assert_has(
        &hub.get(KARMADA_WORK, "karmada-es-unready/first").await,
        json!({"metadata": {"finalizers": ["karmada.io/execution-controller"]}}),
    );
    drop(ill);
    hub.until_gone(KARMADA_WORK, "karmada-es-unready/first").await;
    assert!(member.get(SERVICE, "unready/first").await.is_null());

    let _ill = fall_ill().await;
    hub.delete(CLUSTER, "unready").await;
    hub.until_gone(CLUSTER, "unready").await;
    assert!(
        hub.get(NAMESPACE, "karmada-es-unready").await.is_null()
            && !member.get(SERVICE, "unready/second").await.is_null()
    );
}

#[tokio::test]
async fn a_work_whose_cluster_has_gone_or_is_an_unready_pull_member_is_released() {
    let Mesh { hub, host: _host, .. } = Mesh::shared("released").await;
    let held = json!({"metadata": {"finalizers": ["karmada.io/execution-controller"]}, "spec": {}});
    hub.namespace("karmada-es-nobody").await;
    hub.create(KARMADA_WORK, "karmada-es-nobody/held", held.clone()).await;
    hub.delete(KARMADA_WORK, "karmada-es-nobody/held").await;
    hub.until_gone(KARMADA_WORK, "karmada-es-nobody/held").await;

    hub.create(CLUSTER, "released", json!({"spec": {"syncMode": "Pull"}})).await;
    hub.until(NAMESPACE, "karmada-es-released", json!({})).await;
    hub.create(KARMADA_WORK, "karmada-es-released/held", held).await;
    hub.delete(CLUSTER, "released").await;
    hub.until_gone(CLUSTER, "released").await;
}
