//! A fleet of 1,000 members and 100 placements, whose statuses the test writes.

use std::time::{Duration, Instant};

use fleet_v1beta1::crds;
use futures::StreamExt;
use serde_json::{Value, json};

use super::{install_crds, member_spec};
use crate::support::control_plane_with;
use crate::support::dashboard::Dashboard;
use crate::support::fleet::{by_name, reported};
use crate::support::kube::{Kube, NAMESPACE};
use crate::support::v1beta1::{MEMBER, PLACEMENT};

const MEMBERS: usize = 1000;
const PLACEMENTS: usize = 100;
const STAGES: [&str; 6] = ["Scheduled", "RolloutStarted", "Overridden", "WorkSynchronized", "Applied", "Available"];

fn member(index: usize) -> String {
    format!("member-{index:04}")
}

/// It is on every member.
fn status(failing: Option<usize>) -> Value {
    let entry = |index| {
        let mut conditions = Vec::from(STAGES.map(|stage| reported(stage, "True", 1)));
        if failing == Some(index) {
            conditions.splice(4.., [reported("Applied", "False", 1)]);
        }
        json!({"clusterName": member(index), "conditions": conditions})
    };
    json!({
        "conditions": [reported("ClusterResourcePlacementScheduled", "True", 1)],
        "selectedResources": [{"version": "v1", "kind": "Namespace", "name": "app"}],
        "placementStatuses": (0..MEMBERS).map(entry).collect::<Value>(),
    })
}

#[tokio::test]
#[ignore = "slow"]
async fn a_large_fleet_has_small_pages_that_show_a_change_within_two_seconds() {
    let plane = control_plane_with("dashboard-scale", Default::default()).await;
    let kube = Kube::of(&plane).await;
    install_crds(&kube, &[crds::MEMBER_CLUSTER, crds::PLACEMENTS[0]]).await;
    let add_member = async |index| {
        let (name, labels) = (member(index), json!({"region": format!("r{}", index % 10)}));
        kube.create(MEMBER, &name, json!({"metadata": {"labels": labels}, "spec": member_spec(&name)})).await;
        kube.patch_status(MEMBER, &name, json!({"conditions": [reported("Joined", "True", 1)]})).await;
    };
    futures::stream::iter(0..MEMBERS).for_each_concurrent(8, add_member).await;
    let well = status(None);
    for name in (0..PLACEMENTS).map(|index| format!("app-{index:02}")) {
        kube.create(PLACEMENT, &name, json!({"spec": {"resourceSelectors": [by_name(NAMESPACE, "app")]}})).await;
        kube.patch_status(PLACEMENT, &name, well.clone()).await;
    }

    let mut dashboard = Dashboard::start("scale", &kube.kubeconfig, &[]).await;
    let began = Instant::now();
    dashboard.visit("").await;
    dashboard.until("#verdict", "100 of 100 placements available everywhere · 1000 of 1000 members ready").await;
    println!("the first page took {:?}", began.elapsed());
    let mut delays = Vec::new();
    for failing in [999, 998, 997, 996, 995] {
        kube.patch_status(PLACEMENT, "app-99", status(Some(failing))).await;
        let began = Instant::now();
        dashboard.until("#grid tbody tr", &format!("{} ready", member(failing))).await;
        delays.push(began.elapsed());
        dashboard.until("#grid tbody td", "failed").await;
    }
    delays.sort();
    println!("the changes took {delays:?}");
    assert!(delays[2] < Duration::from_secs(2), "{delays:?}");
    dashboard.photograph("fleet-large").await;
    for page in ["", "placement?name=app-99", "member?name=member-0995"] {
        dashboard.visit(page).await;
        dashboard.until("main", "failed").await;
        let elements = dashboard.evaluate("document.querySelectorAll('*').length").await;
        assert!(elements.as_u64().unwrap() < 3000, "{page} has {elements} elements");
    }
    dashboard.visit("?labels=region%3Dr5").await;
    dashboard.click("a[href*='members-page=2']").await;
    dashboard.until("main", "51 to 100 of 100 members").await;
    let status = std::fs::read_to_string(format!("/proc/{}/status", dashboard.process.id())).unwrap();
    println!("the dashboard took {}", status.lines().find(|line| line.starts_with("VmHWM")).unwrap());
    dashboard.finish();
}
