//! What a user wrote on the hub arrives, and what the hub made for itself does not.

use serde_json::{Value, json};

use crate::support::application::{claim, stateful_set};
use crate::support::fleet::{Exclusive, Fleet, job};
use crate::support::kube::*;
use crate::support::{assert_has, until};

#[tokio::test]
async fn helms_records_stay_on_the_hub_and_every_change_arrives() {
    let Fleet { hub, a, .. } = Fleet::shared().await;
    hub.create_application("released").await;
    hub.place_namespace("released", &["a"]).await;
    for revision in 1..=3 {
        let record = json!({"type": "helm.sh/release.v1", "stringData": {"release": "x".repeat(570 << 10)}});
        hub.create(SECRET, &format!("released/sh.helm.release.v1.app.v{revision}"), record).await;
        hub.until_followed(&a, "released").await;
    }
    assert_has(&json!(a.list(SECRET, Some("released")).await), json!([{"metadata": {"name": "key"}}]));
    hub.delete(NAMESPACE, "released").await;
}

#[tokio::test]
async fn a_service_with_no_selector_has_the_addresses_that_a_user_wrote() {
    let Fleet { hub, a, .. } = Fleet::shared().await;
    hub.namespace("by-hand").await;
    for name in ["by-hand/old", "by-hand/new"] {
        hub.create(SERVICE, name, crate::support::mesh::service()).await;
    }
    let endpoints = json!({"subsets": [{"addresses": [{"ip": "10.1.0.1"}], "ports": [{"name": "http", "port": 80}]}]});
    hub.create(ENDPOINTS, "by-hand/old", endpoints.clone()).await;
    let mut slice = crate::support::mesh::slice("new", "10.1.0.2");
    slice["metadata"]["labels"]["endpointslice.kubernetes.io/managed-by"] = json!("staff");
    hub.create(SLICE, "by-hand/new", slice.clone()).await;
    until("the hub's mirror", async || hub.list(SLICE, Some("by-hand")).await.len(), |slices| *slices == 2).await;

    hub.place_namespace("by-hand", &["a"]).await;
    let placed = ["Namespace/by-hand", "Service/new", "Service/old", "Endpoints/old", "EndpointSlice/new"];
    hub.until_manifests("a", "by-hand", &placed).await;
    a.until(ENDPOINTS, "by-hand/old", endpoints).await;
    a.until(SLICE, "by-hand/new", slice).await;
}

#[tokio::test]
async fn a_node_port_or_an_address_that_a_user_wrote_arrives_and_one_that_the_hub_picked_does_not() {
    let Fleet { hub, a, .. } = Fleet::shared().await;
    hub.namespace("chosen-ports").await;
    let ports = json!([{"name": "chosen", "port": 80, "nodePort": 30007}, {"name": "picked", "port": 81}]);
    let spec = json!({"type": "LoadBalancer", "externalTrafficPolicy": "Local", "healthCheckNodePort": 30008, "clusterIP": "10.96.0.77", "ports": ports});
    hub.create(SERVICE, "chosen-ports/web", json!({"spec": spec})).await;
    hub.place_namespace("chosen-ports", &["a"]).await;
    let written = json!({"healthCheckNodePort": 30008, "clusterIP": "10.96.0.77", "ports": [{"nodePort": 30007}, {"nodePort": null}]});
    assert_has(
        &hub.get(WORK, "fleet-member-a/chosen-ports").await["spec"]["workload"]["manifests"][1]["spec"],
        written,
    );

    // The address is outside this member's range, so it picks its own.
    let placed = a.get(SERVICE, "chosen-ports/web").await["spec"].take();
    assert_has(&placed, json!({"healthCheckNodePort": 30008, "ports": [{"nodePort": 30007}, {}]}));
    hub.patch(SERVICE, "chosen-ports/web", json!({"spec": {"selector": {"a": "b"}}})).await;
    let kept = json!({"selector": {"a": "b"}, "clusterIP": placed["clusterIP"], "ports": placed["ports"]});
    a.until(SERVICE, "chosen-ports/web", json!({"spec": kept})).await;
}

#[tokio::test]
async fn a_default_class_is_each_clusters_own_and_one_that_a_user_named_arrives() {
    const CLASS: Kind = Kind("storage.k8s.io/v1", "StorageClass", "storageclasses");
    let mut fleet = Exclusive::new("classes").await;
    // The hub's default class would apply to other tests' claims.
    fleet.rebuild_hub().await;
    let Exclusive { hub, member, .. } = &fleet;
    let default = json!({"metadata": {"annotations": {"storageclass.kubernetes.io/is-default-class": "true"}}, "provisioner": "disks.test"});
    hub.create(CLASS, "the-hubs", default).await;
    hub.namespace("classes").await;
    let defaulted = json!({"spec": {"storageClassName": "the-hubs"}});
    hub.until_admitted(CLAIM, "classes/open", claim(), defaulted.clone()).await;
    let mut named = claim();
    named["spec"]["storageClassName"] = json!("the-hubs");
    hub.create(CLAIM, "classes/named", named).await;
    hub.create(CLAIM, "classes/open", claim()).await;

    hub.place_namespace("classes", &["solo"]).await;
    assert_has(&member.get(CLAIM, "classes/named").await, defaulted);
    assert_has(&member.get(CLAIM, "classes/open").await, json!({"spec": {"storageClassName": null}}));
}

#[tokio::test]
async fn what_a_user_adds_to_the_default_account_comes_and_goes_and_the_account_stays() {
    let Fleet { hub, a, .. } = Fleet::shared().await;
    let key = "pulling/default";
    hub.namespace("pulling").await;
    hub.place_namespace("pulling", &["a"]).await;
    let (uid, _) = tokio::join!(a.uid(SERVICE_ACCOUNT, key), hub.uid(SERVICE_ACCOUNT, key));
    for secrets in [json!([{"name": "registry"}]), Value::Null] {
        hub.patch(SERVICE_ACCOUNT, key, json!({"imagePullSecrets": secrets})).await;
        a.until(SERVICE_ACCOUNT, key, json!({"metadata": {"uid": uid}, "imagePullSecrets": secrets})).await;
    }
    assert_has(&a.get(SERVICE_ACCOUNT, key).await["metadata"], json!({"ownerReferences": null, "annotations": null}));
}

#[tokio::test]
async fn the_child_of_a_placed_owner_stays_behind_whatever_the_controller_manager_is_called() {
    const WIDGET: Kind = Kind("parents.test/v1", "Widget", "widgets");
    let Fleet { hub, a, .. } = Fleet::shared().await;
    for cluster in [&hub, &a] {
        cluster.create_crd(&widget_crd("parents.test", &[])).await;
    }
    hub.namespace("parents").await;
    let uid = hub.create(WIDGET, "parents/db", json!({})).await["metadata"]["uid"].take();
    let owned = |controller: bool| {
        let owner =
            json!({"apiVersion": WIDGET.0, "kind": "Widget", "name": "db", "uid": uid, "controller": controller});
        json!({"metadata": {"ownerReferences": [owner]}, "stringData": {"password": "the hub's"}})
    };
    hub.create(SECRET, "parents/generated", owned(true)).await;
    hub.create(SECRET, "parents/attached", owned(false)).await;
    hub.create_as("k3s", CLAIM, "parents/data-db-0", claim()).await;
    hub.create_as("helm", CLAIM, "parents/archive-2026", claim()).await;
    hub.create(STATEFUL_SET, "parents/db", stateful_set("parents/db")).await;

    hub.place_namespace("parents", &["a"]).await;
    let placed =
        ["Namespace/parents", "Secret/attached", "PersistentVolumeClaim/archive-2026", "StatefulSet/db", "Widget/db"];
    hub.until_manifests("a", "parents", &placed).await;
}

async fn finish(cluster: &Kube, key: &str) {
    // With no kubelet, it is the Pod's status that has to be played.
    let namespace = key.split_once('/').unwrap().0;
    let pods = until("the Job's Pod", async || cluster.list(POD, Some(namespace)).await, |pods| !pods.is_empty()).await;
    cluster.patch_status(POD, &key_of(&pods[0]), json!({"phase": "Succeeded"})).await;
    cluster.until_gone(JOB, key).await;
}

#[tokio::test]
async fn a_job_that_expires_on_the_hub_runs_to_its_end_on_each_member_even_one_that_was_away() {
    let fleet = Fleet::shared().await;
    let (Fleet { hub, a, b, .. }, (late, _proxy)) = (&fleet, fleet.add_member("tardy").await);
    hub.namespace("fleeting").await;
    hub.place_namespace("fleeting", &["a", "tardy"]).await;
    late.signal("STOP");
    let mut expiring = job("fleeting/once", "job:1");
    expiring["spec"]["ttlSecondsAfterFinished"] = json!(0);
    hub.create(JOB, "fleeting/once", expiring).await;
    let uid = a.uid(JOB, "fleeting/once").await;

    finish(hub, "fleeting/once").await;
    hub.until_manifests("a", "fleeting", &["Namespace/fleeting"]).await;
    hub.until_condition(WORK, "fleet-member-a/fleeting", "Applied=True").await;
    let is_decided = async || {
        let work = hub.get(WORK, "fleet-member-a/fleeting").await;
        work["status"].to_string().contains("left to finish") || a.get(JOB, "fleeting/once").await.is_null()
    };
    until("the member to keep or delete the Job", is_decided, |is_decided| *is_decided).await;
    assert_has(&a.get(JOB, "fleeting/once").await, json!({"metadata": {"uid": uid}}));
    finish(a, "fleeting/once").await;
    a.until(APPLIED_WORK, "fleeting", json!({"status": {"appliedResources": [{"kind": "Namespace"}]}})).await;

    late.signal("CONT");
    hub.until_manifests("tardy", "fleeting", &["Namespace/fleeting"]).await;
    hub.until_condition(WORK, "fleet-member-tardy/fleeting", "Applied=True").await;
    assert!(!b.get(JOB, "fleeting/once").await.is_null());
}
