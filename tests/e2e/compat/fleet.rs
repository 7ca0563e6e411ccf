//! A settled fleet, as a release's hosts left it. `one` has a placement, and shares a Service with `two`.

use std::path::Path;

use serde_json::{Value, json};

use super::releases::text;
use super::storage::{Plane, substance, title};
use super::{recorded_releases, unique};
use crate::support::fleet::start_hub;
use crate::support::host::Host;
use crate::support::kube::*;
use crate::support::{has, scratch, until};

pub const CLUSTERS: [&str; 3] = ["hub", "one", "two"];

/// What stands in a stored file for a cluster's address.
pub fn placeholder(cluster: &str) -> String {
    format!("https://{cluster}.invalid")
}

pub async fn start_planes(name: &str) -> [Plane; 3] {
    let start = async |index: u8| Plane::start(&format!("{name}-{}", CLUSTERS[usize::from(index)]), index).await;
    tokio::join!(start(0), start(1), start(2)).into()
}

/// No credential is stored, so a restored fleet joins again too. Returns `one`'s kubeconfig for the hub.
pub async fn join(name: &str, [hub, one, two]: &[Plane; 3]) -> String {
    let to_hub = scratch("files").join(format!("{name}-to-hub.kubeconfig")).display().to_string();
    let first = ["one", "--with=multi-cluster-service,service-cluster", "--write-hub-kubeconfig", &to_hub];
    for (member, flags) in [(one, &first[..]), (two, &["two", "--with=multi-cluster-service"])] {
        hub.kube.wasmfleet(&[&["join", "--member-kubeconfig", &member.kube.kubeconfig], flags].concat()).await.unwrap();
    }
    to_hub
}

pub async fn start_member(name: &str, one: &Kube, to_hub: &str) -> Host {
    let flags = ["--preset=member", "--member-name=one", &format!("--cluster=hub={to_hub}")];
    Host::start(&format!("{name}-one"), &one.host_kubeconfig, &flags).ready().await
}

pub async fn until_shared(two: &Kube, address: &str) {
    let pattern = json!([{"endpoints": [{"addresses": [address]}]}]);
    until(address, async || json!(two.list(SLICE, Some("shop")).await), |slices| has(slices, &pattern)).await;
}

fn stored(release: &Path, cluster: &str, planes: &[Plane; 3]) -> Vec<Value> {
    let lines = CLUSTERS
        .iter()
        .zip(planes)
        .fold(text(&release.join(format!("stored/{cluster}.jsonl"))), |lines, (name, at)| {
            lines.replace(&placeholder(name), &at.plane.server())
        });
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// The one change that an upgrade makes to a workload.
fn without_recorded_values(mut object: Value) -> Value {
    if object["kind"] == "Secret"
        && let Some(record) = object.pointer_mut("/metadata/annotations/fleet.azure.com~1last-applied-configuration")
    {
        let mut recorded: Value = serde_json::from_str(record.as_str().unwrap()).unwrap();
        recorded["data"].as_object_mut().unwrap().values_mut().for_each(|value| *value = json!(""));
        *record = json!(recorded.to_string());
    }
    object
}

#[tokio::test]
async fn a_stored_fleet_is_taken_up_whole_and_carries_on() {
    for release in recorded_releases().await {
        let name = unique("fleet", &release);
        let mut planes = start_planes(&name).await;
        let stored = CLUSTERS.map(|cluster| stored(&release, cluster, &planes));
        for (plane, objects) in planes.iter_mut().zip(&stored) {
            plane.restore(&release, objects).await;
            plane.start_controllers().await;
        }
        let to_hub = join(&name, &planes).await;
        let [hub, one, two] = planes.each_ref().map(|plane| &plane.kube);
        let hosts = tokio::join!(start_hub(&name, hub, &hub.host_kubeconfig), start_member(&name, one, &to_hub));
        hosts.1.until_reconciles("work", 1.0).await;
        for controller in ["deliver", "gather", "multiclusterservice-controller", "execution-controller", "ferry"] {
            hosts.0.until_reconciles(controller, 1.0).await;
        }

        for (plane, objects) in planes.iter().zip(&stored) {
            // A preset brings its own Modules up to date.
            for (was, is) in objects.iter().zip(plane.read(objects).await).filter(|(was, _)| was["kind"] != "Module") {
                assert!(has(&is, &without_recorded_values(substance(was))), "{} is not whole: {is}", title(was));
            }
        }
        for host in [&hosts.0, &hosts.1] {
            assert!(!host.log().contains("not as a preset left it"), "a preset takes its own Module for an edited one");
            assert!(!host.log().contains("no rollback"), "the upgraded Module has nothing to be compared with");
        }

        // Only the stored records tell which field and which object are now to go.
        hub.patch(CONFIG_MAP, "app/settings", json!({"data": {"dropped": null, "added": "later"}})).await;
        one.until(CONFIG_MAP, "app/settings", json!({"data": {"dropped": null, "added": "later", "kept": "<é>"}}))
            .await;
        hub.delete(CONFIG_MAP, "app/dropped").await;
        one.until_gone(CONFIG_MAP, "app/dropped").await;
        one.patch(SLICE, "shop/orders", json!({"endpoints": [{"addresses": ["10.1.0.2"]}]})).await;
        until_shared(two, "10.1.0.2").await;
        hub.until_condition(PLACEMENT, "app", "Applied=True").await;

        let mut written = one.audit();
        written
            .retain(|request| is_write(request) && (request.contains(" app/") || request.contains("namespaces app")));
        written.dedup();
        assert_eq!(
            written,
            ["patch secrets app/key", "patch configmaps app/settings", "delete configmaps app/dropped"]
        );
        let is_to_a_service = |request: &String| is_write(request) && request.contains(" services ");
        assert_eq!([one, two].iter().flat_map(|kube| kube.audit()).find(is_to_a_service), None);
        let deleted: Vec<_> = [hub, one, two]
            .iter()
            .flat_map(|kube| kube.audit())
            .filter(|request| request.starts_with("delete"))
            .collect();
        assert!(deleted.iter().all(|request| request == "delete configmaps app/dropped"), "{deleted:?}");
    }
}
