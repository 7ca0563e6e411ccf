//! However a member leaves, it keeps its workloads.

use super::prelude::*;

async fn uids(member: &Kube, placement: &Placement) -> Vec<Value> {
    let mut uids = Vec::new();
    let work = format!("{}-work", placement.name);
    for (kind, key) in [
        (NAMESPACE, placement.name.clone()),
        (CONFIG_MAP, placement.inside("app")),
        (SECRET, placement.inside("key")),
        (APPLIED_WORK, work),
    ] {
        let metadata = member.get(kind, &key).await["metadata"].take();
        assert!(metadata["uid"].is_string() && metadata["deletionTimestamp"].is_null(), "{} {key} is lost", kind.1);
        uids.push(metadata["uid"].clone());
    }
    uids
}

/// Waits until the member has applied a Work other than the one that it had.
async fn until_applied_anew(hub: &Kube, placement: &Placement, before: &str) {
    let is_new =
        |work: &Value| work["metadata"]["uid"] != before && condition(&work["status"], "Available")["status"] == "True";
    until("a new Work", async || hub.get(WORK, &placement.work("solo", "work")).await, is_new).await;
    placement.until_complete(0).await;
}

#[tokio::test]
async fn a_member_that_leaves_and_joins_again_has_no_object_written() {
    let fleet = Solo::new("leaver").await;
    let (hub, member) = (&fleet.hub, &fleet.member);
    let placement = fleet.place("leaver").await;
    let (before, start, work) =
        (uids(member, &placement).await, member.audit().len(), hub.uid(WORK, &placement.work("solo", "work")).await);
    hub.delete(MEMBER, "solo").await;
    hub.until_gone(MEMBER, "solo").await;
    assert!(hub.get(NAMESPACE, "fleet-member-solo").await.is_null());
    hub.until_event("default", "solo", "MemberClusterLeft").await;
    placement.until_picked(&[]).await;

    join(hub, member, "solo").await;
    until_applied_anew(hub, &placement, &work).await;
    assert_eq!(uids(member, &placement).await, before);
    let is_about_it = |request: &&String| request.contains(" leaver/") || request.ends_with("/leaver");
    assert_eq!(member.audit()[start..].iter().filter(is_about_it).find(|request| is_write(request)), None);

    // What it has taken up again is its own to delete.
    placement.delete().await;
    member.until_gone(CONFIG_MAP, &placement.inside("app")).await;
}

#[tokio::test]
async fn a_stopped_member_is_dropped_after_the_wait_and_deletes_nothing_whatever_the_policy_says_meanwhile() {
    let mut fleet = Solo::new("forced").await;
    let (hub, member) = (&fleet.hub.clone(), &fleet.member.clone());
    let placement = fleet.place("forced").await;
    let (before, work) = (uids(member, &placement).await, hub.uid(WORK, &placement.work("solo", "work")).await);
    fleet.member_host.stop().await;
    hub.delete(MEMBER, "solo").await;
    hub.until(INTERNAL_MEMBER, "fleet-member-solo/solo", json!({"spec": {"state": "Leave"}})).await;
    placement.edit(json!({"policy": {"tolerations": [{"operator": "Exists"}]}})).await;
    placement.until_picked(&["solo"]).await;
    hub.delete(BINDING, &key_of(&placement.binding("solo").await)).await;
    until("the binding to go", async || placement.bindings().await, Vec::is_empty).await;
    assert!(hub.is_intact(WORK, &placement.work("solo", "work"), &work).await);

    hub.configure("fleet-membership", json!({"forceDeleteWaitTime": "1s"})).await;
    hub.until_gone(MEMBER, "solo").await;
    join(hub, member, "solo").await;
    fleet.start_member().await;
    until_applied_anew(hub, &placement, &work).await;
    assert_eq!(uids(member, &placement).await, before);
}

async fn lose_the_members_record(name: &'static str, rounds: usize) {
    let fleet = Solo::new(name).await;
    let (hub, member) = (&fleet.hub, &fleet.member);
    let placement = fleet.place(name).await;
    let before = uids(member, &placement).await;
    for way in ["namespace", "foreground", "no finalizers"].repeat(rounds) {
        let work = hub.uid(WORK, &placement.work("solo", "work")).await;
        if way == "namespace" {
            hub.delete(NAMESPACE, "fleet-member-solo").await;
        } else {
            hub.delete_in(if way == "foreground" { "Foreground" } else { "Background" }, MEMBER, "solo").await;
            if way == "no finalizers" {
                hub.patch(MEMBER, "solo", json!({"metadata": {"finalizers": null}})).await;
            }
            hub.until_gone(MEMBER, "solo").await;
            join(hub, member, "solo").await;
        }
        until_applied_anew(hub, &placement, &work).await;
        assert_eq!(uids(member, &placement).await, before, "{way}");
    }
}

#[tokio::test]
async fn losing_its_namespace_or_its_record_costs_a_member_nothing() {
    lose_the_members_record("lost", 1).await;
}

#[tokio::test]
#[ignore = "slow: it tries each race ten times"]
async fn losing_its_namespace_or_its_record_costs_a_member_nothing_ten_times_over() {
    lose_the_members_record("lost-often", 10).await;
}
