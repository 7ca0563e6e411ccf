//! What leaves a Work leaves the member, whatever happens meanwhile, and nothing else does.

use serde_json::json;

use crate::support::fleet::{Exclusive, Fleet, config_map};
use crate::support::kube::*;
use crate::support::proxy::Fault;
use crate::support::until;

#[tokio::test]
async fn reordering_deletes_nothing_and_a_failing_manifest_holds_up_no_pruning() {
    let Fleet { hub, a, .. } = Fleet::shared().await;
    let [one, two] = ["order-1", "order-2"].map(|name| config_map(name, json!({})));
    hub.apply("ordered", json!([one, two])).await;
    let uid = a.uid(CONFIG_MAP, "default/order-1").await;
    hub.apply("ordered", json!([two, one])).await;
    a.until(
        APPLIED_WORK,
        "ordered",
        json!({"status": {"appliedResources": [{"ordinal": 0, "name": "order-2"}, {"ordinal": 1, "uid": uid}]}}),
    )
    .await;

    hub.write_work("ordered", json!([Kind("unknown.test/v1", "Widget", "").object("default/w", json!({}))])).await;
    let failed = hub.until_condition(WORK, "fleet-member-a/ordered", "Applied=False").await;
    let identifier = json!({"ordinal": 0, "group": "unknown.test", "version": "v1", "kind": "Widget", "namespace": "default", "name": "w"});
    assert_eq!(failed["status"]["manifestConditions"][0]["identifier"], identifier);
    a.until_gone(CONFIG_MAP, "default/order-1").await;
    a.until_gone(CONFIG_MAP, "default/order-2").await;
    hub.delete(WORK, "fleet-member-a/ordered").await;
}

#[tokio::test]
async fn an_object_that_is_dropped_as_soon_as_it_is_added_is_always_gone_in_the_end() {
    let Fleet { hub, a, .. } = Fleet::shared().await;
    a.namespace("hasty").await;
    let object = |name: String| {
        CONFIG_MAP.object(&format!("hasty/{name}"), json!({"metadata": {"labels": {"test": &name[..1]}}}))
    };
    for round in 0..50 {
        hub.write_work(&format!("hasty-{round}"), json!([object(format!("a{round}")), object(format!("b{round}"))]))
            .await;
        // Half of the rounds race with the first reconcile, and the others with the end of it.
        if round % 2 == 0 {
            a.until(APPLIED_WORK, &format!("hasty-{round}"), json!({})).await;
        }
        hub.write_work(&format!("hasty-{round}"), json!([object(format!("b{round}"))])).await;
    }
    let count = async |label| a.try_list(CONFIG_MAP, Some("hasty"), label).await.unwrap().len();
    for round in 0..50 {
        hub.until_condition(WORK, &format!("fleet-member-a/hasty-{round}"), "Applied=True").await;
    }
    until("only the others to be left", async || (count("a").await, count("b").await), |counts| *counts == (0, 50))
        .await;
}

#[tokio::test]
async fn an_object_whose_host_was_killed_just_after_making_it_is_pruned_even_if_the_record_fails_at_first() {
    let mut fleet = Exclusive::new("killed").await;
    let (hub, member, key) = (fleet.hub.clone(), fleet.member.clone(), "fleet-member-solo/killed");
    let [first, second] = ["killed-first", "killed-second"].map(|name| config_map(name, json!({})));
    let creations = std::sync::atomic::AtomicU32::new(0);
    let held = fleet.member_proxy.inject(Fault::Hold, move |seen| {
        seen.writes("default/configmaps") && creations.fetch_add(1, std::sync::atomic::Ordering::Relaxed) == 1
    });
    hub.create(WORK, key, work_of(&[first, second.clone()])).await;
    fleet.member_proxy.until_seen(2, |seen| seen.writes("default/configmaps")).await;
    fleet.member_host.kill();
    hub.patch(WORK, key, work_of(&[second])).await;

    let recording = |seen: &crate::support::proxy::Seen| seen.writes("appliedworks/killed/status");
    let (refused, tries) =
        (fleet.member_proxy.inject(Fault::Refuse(500), recording), fleet.member_proxy.count(recording));
    fleet.start_member().await;
    member.until_gone(CONFIG_MAP, "default/killed-first").await;
    fleet.member_proxy.until_seen(tries + 3, recording).await;
    drop((refused, held));
    member.until(APPLIED_WORK, "killed", json!({"status": {"appliedResources": [{"name": "killed-second"}]}})).await;
    hub.delete(WORK, key).await;
}

#[tokio::test]
async fn an_object_that_was_deleted_while_the_hub_had_no_host_is_removed() {
    let mut fleet = Exclusive::new("missed").await;
    fleet.hub.namespace("missed").await;
    fleet.hub.create(CONFIG_MAP, "missed/gone", json!({})).await;
    fleet.hub.place_namespace("missed", &["solo"]).await;
    fleet.hub_host.stop().await;
    fleet.hub.delete(CONFIG_MAP, "missed/gone").await;
    fleet.restart_hub().await;
    fleet.member.until_gone(CONFIG_MAP, "missed/gone").await;
}
