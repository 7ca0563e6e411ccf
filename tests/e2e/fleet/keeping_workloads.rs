//! Leaving, or losing a member's record or its namespace, never removes its workloads.

use serde_json::json;

use crate::support::fleet::{Fleet, in_member_namespace};
use crate::support::host::Host;
use crate::support::kube::*;
use crate::support::proxy::{Fault, Proxy};

/// A member of the test's own with a namespace of the same name placed on it, and the uid of the object in there.
async fn member_with_workload(fleet: &Fleet, name: &str) -> (Host, Proxy, String) {
    let (host, proxy) = fleet.add_member(name).await;
    fleet.hub.namespace(name).await;
    fleet.hub.create(CONFIG_MAP, &format!("{name}/app"), json!({"data": {"v": "1"}})).await;
    fleet.hub.place_namespace(name, &[name]).await;
    (host, proxy, fleet.b.uid(CONFIG_MAP, &format!("{name}/app")).await)
}

/// Passes once the member is back and follows changes, in the very object that it had before.
async fn assert_workload_survived(fleet: &Fleet, name: &str, uid: &str) {
    fleet.hub.patch(CONFIG_MAP, &format!("{name}/app"), json!({"data": {"v": "back"}})).await;
    let object = fleet.b.until(CONFIG_MAP, &format!("{name}/app"), json!({"data": {"v": "back"}})).await;
    assert_eq!(object["metadata"]["uid"], uid);
    assert!(!fleet.b.audit().contains(&format!("delete appliedworks {name}")));
}

#[tokio::test]
async fn a_member_that_leaves_keeps_its_objects_and_takes_them_up_again_on_rejoining() {
    let fleet = Fleet::shared().await;
    let (_host, _proxy, uid) = member_with_workload(&fleet, "rejoins").await;
    fleet.hub.set_state("rejoins", "Leave").await;
    fleet.hub.until_gone(WORK, "fleet-member-rejoins/rejoins").await;
    fleet.hub.until_condition(PLACEMENT, "rejoins", "Scheduled=False").await;
    fleet.hub.set_state("rejoins", "Join").await;
    assert_workload_survived(&fleet, "rejoins", &uid).await;
}

#[tokio::test]
async fn a_member_keeps_its_objects_when_its_hub_namespace_is_deleted() {
    let fleet = Fleet::shared().await;
    let (_host, _proxy, uid) = member_with_workload(&fleet, "evicted").await;
    let work = fleet.hub.uid(WORK, "fleet-member-evicted/evicted").await;
    fleet.hub.delete(NAMESPACE, "fleet-member-evicted").await;
    let successor = async || fleet.hub.get(WORK, "fleet-member-evicted/evicted").await["metadata"]["uid"].clone();
    crate::support::until("the Work to be made again", successor, |uid| uid.as_str().is_some_and(|uid| uid != work))
        .await;
    assert_workload_survived(&fleet, "evicted", &uid).await;
}

#[tokio::test]
async fn a_member_keeps_its_objects_when_its_record_is_deleted_in_the_foreground() {
    let fleet = Fleet::shared().await;
    let (_host, _proxy, uid) = member_with_workload(&fleet, "erased").await;
    let spec = fleet.hub.get(MEMBER, "erased").await["spec"].clone();
    fleet.hub.delete_in("Foreground", MEMBER, "erased").await;
    fleet.hub.until_gone(MEMBER, "erased").await;
    fleet.hub.until_gone(NAMESPACE, "fleet-member-erased").await;
    fleet.hub.create(MEMBER, "erased", json!({"spec": spec})).await;
    assert_workload_survived(&fleet, "erased", &uid).await;
}

#[tokio::test]
async fn a_deleted_work_is_not_cleaned_up_on_the_word_of_a_stale_join() {
    let fleet = Fleet::shared().await;
    let (_host, proxy, uid) = member_with_workload(&fleet, "stale").await;
    let _deaf = proxy.disturb_watches("internalmemberclusters", Fault::Silence).await;
    fleet.hub.set_state("stale", "Leave").await;
    fleet.hub.until(INTERNAL_MEMBER, &in_member_namespace("stale", "stale"), json!({"spec": {"state": "Leave"}})).await;

    fleet.hub.delete(PLACEMENT, "stale").await;
    fleet.hub.until_gone(WORK, "fleet-member-stale/stale").await;
    assert!(!fleet.b.audit().contains(&"delete appliedworks stale".into()));
    assert_eq!(fleet.b.uid(CONFIG_MAP, "stale/app").await, uid);
}
