//! A member keeps its data until a user releases it.

use serde_json::{Value, json};

use crate::support::application::{claim, stateful_set};
use crate::support::fleet::{Exclusive, Fleet, by_name};
use crate::support::kube::*;
use crate::support::{assert_contains, assert_has};

const RELEASE: &str = "wasmfleet.dev/delete-data";

fn kept_for(work: &str) -> Value {
    json!({"metadata": {"ownerReferences": null, "deletionTimestamp": null, "annotations": {"wasmfleet.dev/kept-for": work}}})
}

#[tokio::test]
async fn deleting_a_placement_keeps_claims_and_their_namespace_until_they_are_placed_again_and_released() {
    let Fleet { hub, a, .. } = Fleet::shared().await;
    hub.create_application("stored").await;
    hub.create(STATEFUL_SET, "stored/db", stateful_set("stored/db")).await;
    hub.place_namespace("stored", &["a"]).await;
    let data = [(NAMESPACE, "stored"), (CLAIM, "stored/data"), (CLAIM, "stored/data-db-0")];
    let uids = async || futures::future::join_all(data.map(|(kind, key)| a.uid(kind, key))).await;
    let before = uids().await;

    hub.delete(PLACEMENT, "stored").await;
    hub.until_gone(WORK, "fleet-member-a/stored").await;
    for (kind, name) in
        [(DEPLOYMENT, "web"), (SERVICE, "web"), (CONFIG_MAP, "settings"), (SECRET, "key"), (STATEFUL_SET, "db")]
    {
        a.until_gone(kind, &format!("stored/{name}")).await;
    }
    for (kind, key) in &data[..2] {
        assert_has(&a.get(*kind, key).await, kept_for("stored"));
    }
    let report = "kept as data: PersistentVolumeClaim stored/data, Namespace stored. To delete that, run on the member: \
                  kubectl annotate appliedwork stored wasmfleet.dev/delete-data=true";
    hub.until_event_saying("fleet-member-a", "stored", "Kept", report).await;
    a.until(APPLIED_WORK, "stored", json!({"metadata": {"annotations": {"wasmfleet.dev/warning": report}}})).await;
    assert_contains(a.wasmfleet(&["status"]).await.unwrap(), report);

    hub.place_namespace("stored", &["a"]).await;
    assert_eq!(uids().await, before);
    let taken_up = json!({"ownerReferences": [{"name": "stored"}], "annotations": {"wasmfleet.dev/kept-for": null}});
    assert_has(&a.get(CLAIM, "stored/data").await["metadata"], taken_up);

    hub.annotate(PLACEMENT, "stored", RELEASE, "true").await;
    hub.until(WORK, "fleet-member-a/stored", json!({"metadata": {"annotations": {RELEASE: "true"}}})).await;
    hub.delete(PLACEMENT, "stored").await;
    a.until_gone(NAMESPACE, "stored").await;
    a.until_gone(APPLIED_WORK, "stored").await;
}

#[tokio::test]
async fn deleting_the_hubs_namespace_keeps_the_data_until_the_command_in_the_report_is_run() {
    let Fleet { hub, a, .. } = Fleet::shared().await;
    hub.create_application("vacated").await;
    hub.place_namespace("vacated", &["a"]).await;
    hub.delete(NAMESPACE, "vacated").await;
    hub.until_gone(WORK, "fleet-member-a/vacated").await;
    a.until_gone(DEPLOYMENT, "vacated/web").await;
    assert_has(&a.get(CLAIM, "vacated/data").await, kept_for("vacated"));

    let event = hub.until_event("fleet-member-a", "vacated", "Kept").await;
    let (_, command) = event["message"].as_str().unwrap().split_once("kubectl ").unwrap();
    a.kubectl(&command.split(' ').collect::<Vec<_>>()).await;
    a.until_gone(NAMESPACE, "vacated").await;
    a.until_gone(APPLIED_WORK, "vacated").await;
}

#[tokio::test]
async fn a_dropped_claim_is_reported_on_the_placement_and_can_be_released_on_either_side() {
    let Fleet { hub, a, .. } = Fleet::shared().await;
    hub.create_application("shed").await;
    hub.create(CLAIM, "shed/scratch", claim()).await;
    hub.annotate(CLAIM, "shed/scratch", RELEASE, "true").await;
    hub.place_namespace("shed", &["a"]).await;
    for key in ["shed/data", "shed/scratch"] {
        hub.delete(CLAIM, key).await;
    }
    a.until_gone(CLAIM, "shed/scratch").await;
    hub.until_message(PLACEMENT, "shed", "Applied=True", "on a, kept as data: PersistentVolumeClaim shed/data.").await;
    assert_has(&a.get(CLAIM, "shed/data").await, kept_for("shed"));

    a.annotate(CLAIM, "shed/data", RELEASE, "true").await;
    a.until_gone(CLAIM, "shed/data").await;
    a.until(APPLIED_WORK, "shed", json!({"metadata": {"annotations": {"wasmfleet.dev/warning": null}}})).await;
}

#[tokio::test]
async fn whatever_would_take_the_members_data_along_is_kept_too() {
    const WIDGET: Kind = Kind("hoarded.test/v1", "Widget", "widgets");
    let Fleet { hub, a, .. } = Fleet::shared().await;
    let mut set = stateful_set("default/hoarding");
    set["spec"]["persistentVolumeClaimRetentionPolicy"] = json!({"whenDeleted": "Delete"});
    let (unused, placed) = (widget_crd("unhoarded.test", &[]), Kind("unhoarded.test/v1", "Widget", "widgets"));
    hub.apply("hoarded", json!([widget_crd("hoarded.test", &[]), unused, placed.object("default/w", json!({})), set]))
        .await;
    crate::support::until("the kind", async || a.try_create(WIDGET, "default/theirs", json!({})).await, Result::is_ok)
        .await
        .unwrap();
    a.until(CLAIM, "default/data-hoarding-0", json!({"metadata": {"ownerReferences": [{"name": "hoarding"}]}})).await;

    hub.apply("hoarded", json!([])).await;
    a.until_gone(CRD, "widgets.unhoarded.test").await;
    assert_has(&a.get(CRD, "widgets.hoarded.test").await, kept_for("hoarded"));
    assert_has(&a.get(STATEFUL_SET, "default/hoarding").await, kept_for("hoarded"));
}

#[tokio::test]
async fn a_namespace_stays_while_another_work_has_objects_in_it() {
    let Fleet { hub, a, .. } = Fleet::shared().await;
    hub.apply("landlord", json!([NAMESPACE.object("let", json!({}))])).await;
    hub.apply("tenant", json!([CONFIG_MAP.object("let/tenant", json!({}))])).await;
    hub.apply("landlord", json!([])).await;
    a.until(NAMESPACE, "let", kept_for("landlord")).await;
}

#[tokio::test]
async fn the_appliers_config_releases_all_data() {
    let fleet = Exclusive::new("unsentimental").await;
    let Exclusive { hub, member, .. } = &fleet;
    let spec = json!({"config": {"deleteData": true}, "probation": {"maxDeletions": 50}});
    member.patch(MODULE, "work-applier", json!({"spec": spec})).await;
    member.until_condition(MODULE, "work-applier", "Ready=True").await;
    hub.create_application("unsentimental").await;
    hub.place_namespace("unsentimental", &["solo"]).await;
    hub.delete(PLACEMENT, "unsentimental").await;
    member.until_gone(NAMESPACE, "unsentimental").await;
}

#[tokio::test]
async fn a_volume_that_the_hub_provisioned_binds_only_to_its_own_claim_and_is_never_the_members_to_delete() {
    let Fleet { hub, a, .. } = Fleet::shared().await;
    let mut wanting = claim();
    wanting["spec"]["storageClassName"] = json!("provisioned");
    for (cluster, namespace) in [(&hub, "provisioned"), (&a, "bystander")] {
        cluster.namespace(namespace).await;
        cluster.create(CLAIM, &format!("{namespace}/data"), wanting.clone()).await;
    }
    let volume = json!({
        "metadata": {"annotations": {"pv.kubernetes.io/provisioned-by": "disks.test"}},
        "spec": {
            "storageClassName": "provisioned", "capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"],
            "persistentVolumeReclaimPolicy": "Delete", "csi": {"driver": "disks.test", "volumeHandle": "disk-1"},
        },
    });
    hub.create(VOLUME, "provisioned", volume).await;
    hub.until(CLAIM, "provisioned/data", json!({"status": {"phase": "Bound"}})).await;

    hub.place("provisioned", &["a"], json!([by_name(VOLUME, "provisioned")])).await;
    let placed = a.until(VOLUME, "provisioned", json!({})).await;
    let reserved =
        json!({"claimRef": {"namespace": "provisioned", "name": "data"}, "persistentVolumeReclaimPolicy": "Retain"});
    assert_has(&placed["spec"], reserved);
    hub.place("provisioned-claim", &["a"], json!([by_name(NAMESPACE, "provisioned")])).await;
    a.until(CLAIM, "provisioned/data", json!({"spec": {"volumeName": "provisioned"}, "status": {"phase": "Bound"}}))
        .await;

    hub.delete(PLACEMENT, "provisioned").await;
    a.until(VOLUME, "provisioned", kept_for("provisioned")).await;
}

#[tokio::test]
async fn a_crd_stays_while_its_objects_are_placed_and_a_cluster_wide_owner_of_claims_is_kept() {
    const TENANT: Kind = Kind("tenants.test/v1", "Widget", "widgets");
    let Fleet { hub, a, .. } = Fleet::shared().await;
    let mut crd = widget_crd("tenants.test", &[]);
    crd["spec"]["scope"] = json!("Cluster");
    let tenant = TENANT.object("tenant", json!({}));
    hub.apply("tenants", json!([crd, tenant])).await;
    let owner =
        json!({"apiVersion": TENANT.0, "kind": TENANT.1, "name": "tenant", "uid": a.uid(TENANT, "tenant").await});
    a.create(NAMESPACE, "tenants", json!({"metadata": {"ownerReferences": [owner]}})).await;
    a.create(CLAIM, "tenants/data", claim()).await;

    let work = hub.apply("tenants", json!([tenant])).await;
    assert_contains(&work["status"]["conditions"], "kept for objects that are still placed: CustomResourceDefinition");
    hub.apply("tenants", json!([])).await;
    assert_has(&a.get(TENANT, "tenant").await, kept_for("tenants"));
    assert_has(&a.get(CRD, "widgets.tenants.test").await, kept_for("tenants"));
}

#[tokio::test]
async fn a_release_that_is_taken_back_reaches_the_works_even_while_the_placement_fails() {
    let Fleet { hub, .. } = Fleet::shared().await;
    let work = "fleet-member-a/revoked";
    hub.namespace("revoked").await;
    hub.place_namespace("revoked", &["a"]).await;
    hub.annotate(PLACEMENT, "revoked", RELEASE, "true").await;
    hub.until(WORK, work, json!({"metadata": {"annotations": {RELEASE: "true"}}})).await;
    let broken = json!({"resourceSelectors": [by_name(NAMESPACE, "default")]});
    hub.patch(PLACEMENT, "revoked", json!({"metadata": {"annotations": null}, "spec": broken})).await;
    hub.until(WORK, work, json!({"metadata": {"annotations": {RELEASE: null}}})).await;
}
