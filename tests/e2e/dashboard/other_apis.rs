//! Placements of v1alpha1, shared Services and ServiceClusters.

use serde_json::json;

use crate::support::dashboard::Dashboard;
use crate::support::fleet::Fleet;
use crate::support::kube::*;
use crate::support::mesh::Mesh;

#[tokio::test]
async fn a_placement_of_the_older_api_has_a_column_and_a_page_too() {
    let Fleet { hub, b, .. } = Fleet::shared().await;
    hub.namespace("seen-old").await;
    hub.create(CONFIG_MAP, "seen-old/c", json!({"data": {"v": "1"}})).await;
    hub.place_namespace("seen-old", &["a", "b"]).await;
    let mut dashboard = Dashboard::start("v1alpha1", &hub.kubeconfig, &[]).await;
    dashboard.visit("?placement=seen-old&api=v1alpha1").await;
    dashboard.until_cells(&[("a", "available"), ("b", "available")]).await;
    b.until(CONFIG_MAP, "seen-old/c", json!({})).await;
    b.patch(CONFIG_MAP, "seen-old/c", json!({"immutable": true})).await;
    hub.patch(CONFIG_MAP, "seen-old/c", json!({"data": {"v": "2"}})).await;
    dashboard.until_cells(&[("a", "available"), ("b", "failed")]).await;
    dashboard.click("#v1alpha1-seen-old a").await;
    dashboard.until("#on-b", "field is immutable").await;
    dashboard.until("#pick-a", "a is named in clusterNames").await;
    dashboard.finish();
}

#[tokio::test]
async fn a_shared_service_shows_its_providers_consumers_and_endpoints_and_status_lists_a_member_once() {
    let mesh = Mesh::shared("seen-service").await;
    mesh.share_one().await;
    let mut dashboard = Dashboard::start("services", &mesh.hub.kubeconfig, &[]).await;
    dashboard.visit("services").await;
    let card = "[id='service-seen-service/seen-service']";
    dashboard.until(card, "member1 provider available 10.1.0.1").await;
    mesh.put_slice(&mesh.members[0], "s", "10.1.0.2").await;
    dashboard.until(card, "member2 consumer available 10.1.0.2").await;
    dashboard.until(card, "from member1").await;
    dashboard.until("#service-clusters", "fleet-system/member1 ready v1.").await;
    dashboard.photograph("services").await;
    dashboard.finish();

    let status = mesh.hub.wasmfleet(&["status"]).await.unwrap();
    let rows = status.lines().filter(|line| line.split(' ').next().unwrap().ends_with("member1"));
    assert_eq!(rows.count(), 1, "{status}");
}
