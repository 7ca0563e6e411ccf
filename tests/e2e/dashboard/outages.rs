//! What the pages say when there is nothing to show, or not everything.

use fleet_v1beta1::crds;
use serde_json::{Value, json};

use super::{install_crds, member_spec};
use crate::support::dashboard::Dashboard;
use crate::support::fleet::by_name;
use crate::support::host::{file, wasmfleet};
use crate::support::kube::{CONFIG_MAP, Kube};
use crate::support::v1beta1::{MEMBER, NAMESPACED_PLACEMENT};
use crate::support::{assert_contains, control_plane, tools};

#[tokio::test]
async fn an_empty_cluster_a_lost_connection_and_rbac_are_each_named() {
    let mut plane = control_plane("dashboard", 0).await;
    let kube = Kube::of(&plane).await;
    let mut dashboard = Dashboard::start("outages", &kube.kubeconfig, &[]).await;
    for (page, advice) in
        [("modules", "wasmfleet deploy"), ("services", "No Service is shared"), ("", "wasmfleet join")]
    {
        dashboard.visit(page).await;
        dashboard.until("main", advice).await;
    }
    dashboard.photograph("empty").await;
    let meanwhile = async |_: &_| {
        dashboard.until("#gaps", "The connection to the cluster is lost").await;
        assert_eq!(dashboard.text("#no-members").await, None);
    };
    plane.restart_with(&tools().await, meanwhile).await.unwrap();
    install_crds(&kube, &[crds::MEMBER_CLUSTER, crds::PLACEMENTS[1]]).await;
    kube.create(MEMBER, "first", json!({"spec": member_spec("first")})).await;
    dashboard.until("#member-first", "first joining no heartbeat").await;
    dashboard.until("#no-placements", "Nothing is placed yet").await;

    let meanwhile = async |_: &_| {
        dashboard.until("#gaps", "The connection to the cluster is lost").await;
        dashboard.until(".stale #member-first", "first").await;
        assert_eq!(dashboard.text("#no-placements").await, None);
        dashboard.photograph("lost").await;
    };
    plane.restart_with(&tools().await, meanwhile).await.unwrap();
    kube.create(MEMBER, "second", json!({"spec": member_spec("second")})).await;
    dashboard.until("main:not(.stale) #member-second", "second").await;
    dashboard.until_without("#gaps", "lost").await;

    dashboard.process.kill();
    dashboard.until("#offline", "The connection to the dashboard is lost").await;
    dashboard.photograph("offline").await;
    dashboard.finish();

    kube.namespace("team").await;
    kube.create(NAMESPACED_PLACEMENT, "team/web", json!({"spec": {"resourceSelectors": [by_name(CONFIG_MAP, "c")]}}))
        .await;
    kube.kubectl(&["-n", "team", "create", "role", "reader", "--verb=list,watch", "--resource=resourceplacements"])
        .await;
    let mut kubeconfig: Value = serde_json::from_slice(&std::fs::read(&kube.kubeconfig).unwrap()).unwrap();
    kubeconfig["users"][0]["user"]["as"] = json!("tenant");
    let kubeconfig = file("tenant.kubeconfig", kubeconfig.to_string());
    let mut tenant = Dashboard::start("tenant", &kubeconfig, &["-n", "team"]).await;
    tenant.visit("").await;
    tenant
        .until("#gaps", "you may not list and watch MemberCluster.cluster.kubernetes-fleet.io, ResourcePlacement.")
        .await;
    assert_eq!(tenant.text("#no-members").await, None);
    kube.kubectl(&["-n", "team", "create", "rolebinding", "reader", "--role=reader", "--user=tenant"]).await;
    tenant.until("#grid", "team/web waiting").await;
    assert!(!tenant.until("#gaps", "MemberCluster").await.contains("ResourcePlacement"));
    tenant.photograph("rbac").await;
    tenant.finish();
    let status = ["status", "placement/team/web", "--exit-code", "--kubeconfig", &kubeconfig];
    assert_contains(wasmfleet(&status).await.unwrap_err(), "placement team/web (waiting)");
}
