//! Leaving, or losing a member's record or its namespace, never removes its workloads.

use serde_json::json;

use crate::support::fleet::{Exclusive, Fleet, by_name, config_map, in_member_namespace};
use crate::support::host::Host;
use crate::support::kube::*;
use crate::support::proxy::{Fault, Proxy, Seen};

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
    let key = format!("{name}/app");
    let change = json!({"data": {"v": fleet.hub.get(CONFIG_MAP, &key).await["metadata"]["resourceVersion"]}});
    fleet.hub.patch(CONFIG_MAP, &key, change.clone()).await;
    let object = fleet.b.until(CONFIG_MAP, &key, change).await;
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

async fn delete_the_hub_namespace(name: &str, rounds: usize) {
    let (fleet, key) = (Fleet::shared().await, in_member_namespace(name, name));
    let (_host, _proxy, uid) = member_with_workload(&fleet, name).await;
    for _ in 0..rounds {
        let work = fleet.hub.uid(WORK, &key).await;
        fleet.hub.delete(NAMESPACE, &format!("fleet-member-{name}")).await;
        let successor = async || fleet.hub.get(WORK, &key).await["metadata"]["uid"].clone();
        crate::support::until("the Work to be made again", successor, |uid| {
            uid.as_str().is_some_and(|uid| uid != work)
        })
        .await;
        assert_workload_survived(&fleet, name, &uid).await;
    }
}

async fn delete_the_record(name: &str, rounds: usize) {
    let fleet = Fleet::shared().await;
    let (_host, _proxy, uid) = member_with_workload(&fleet, name).await;
    let spec = fleet.hub.get(MEMBER, name).await["spec"].clone();
    for _ in 0..rounds {
        fleet.hub.delete_in("Foreground", MEMBER, name).await;
        fleet.hub.until_gone(MEMBER, name).await;
        fleet.hub.until_gone(NAMESPACE, &format!("fleet-member-{name}")).await;
        fleet.hub.create(MEMBER, name, json!({"spec": spec})).await;
        assert_workload_survived(&fleet, name, &uid).await;
    }
}

#[tokio::test]
async fn a_member_keeps_its_objects_when_its_hub_namespace_is_deleted() {
    delete_the_hub_namespace("evicted", 2).await;
}

#[tokio::test]
async fn a_member_keeps_its_objects_when_its_record_is_deleted_in_the_foreground() {
    delete_the_record("erased", 2).await;
}

#[tokio::test]
#[ignore = "slow: it tries each race ten times"]
async fn a_member_keeps_its_objects_through_both_deletions_ten_times_over() {
    tokio::join!(delete_the_hub_namespace("evicted-often", 10), delete_the_record("erased-often", 10));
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

#[tokio::test]
async fn a_member_that_has_left_ignores_its_works_and_new_placements_until_it_is_back() {
    let fleet = Fleet::shared().await;
    let (Fleet { hub, b, .. }, key) = (&fleet, "fleet-member-away/away-by-hand");
    let (host, _proxy) = fleet.add_member("away").await;
    let work = |value: &str| work_of(&[config_map("away", json!({"v": value}))]);
    hub.create(WORK, key, work("1")).await;
    hub.until_condition(WORK, key, "Applied=True").await;
    let leave = async || {
        hub.set_state("away", "Leave").await;
        hub.until_condition(MEMBER, "away", "Joined=False").await;
    };
    leave().await;
    let reconciles = host.reconciles("work").await;
    assert!(hub.patch(WORK, key, work("2")).await["metadata"]["finalizers"].is_null());
    hub.create(CLUSTER_ROLE, "away", json!({})).await;
    hub.place("away", &["away"], json!([by_name(CLUSTER_ROLE, "away")])).await;
    hub.until_message(PLACEMENT, "away", "Scheduled=False", "no member").await;
    host.until_reconciles("work", reconciles + 1.0).await;
    assert_eq!(b.get(CONFIG_MAP, "default/away").await["data"]["v"], "1");

    hub.set_state("away", "Join").await;
    b.until(CONFIG_MAP, "default/away", json!({"data": {"v": "2"}})).await;
    hub.until_condition(PLACEMENT, "away", "Applied=True").await;
    assert!(hub.events("default", "away", "ResourceApplyFailed").await.is_empty());
    leave().await;
    hub.delete(PLACEMENT, "away").await;
    hub.until_gone(WORK, "fleet-member-away/away").await;
    assert!(!b.get(CLUSTER_ROLE, "away").await.is_null() && !b.audit().contains(&"delete appliedworks away".into()));
}

#[tokio::test]
async fn a_finalizer_that_lands_after_the_member_has_left_neither_blocks_its_work_nor_costs_its_objects() {
    let fleet = Fleet::shared().await;
    let ((_host, proxy, uid), key) = (member_with_workload(&fleet, "racing").await, "fleet-member-racing/racing");
    let held = proxy.inject(Fault::Hold, |seen| seen.writes("works/racing"));
    let before = proxy.count(|seen| seen.writes("works/racing"));
    fleet.hub.patch(WORK, key, json!({"metadata": {"finalizers": null}})).await;
    proxy.until_seen(before + 1, |seen| seen.writes("works/racing")).await;
    fleet.hub.set_state("racing", "Leave").await;
    fleet.hub.until(INTERNAL_MEMBER, "fleet-member-racing/racing", json!({"spec": {"state": "Leave"}})).await;
    drop(held);
    fleet.hub.until_gone(WORK, key).await;
    fleet.hub.set_state("racing", "Join").await;
    assert_workload_survived(&fleet, "racing", &uid).await;
}

#[tokio::test]
async fn failed_heartbeats_keep_their_pace_and_cost_the_member_nothing() {
    let fleet = Fleet::shared().await;
    let (_host, proxy, uid) = member_with_workload(&fleet, "faint").await;
    let work = fleet.hub.uid(WORK, "fleet-member-faint/faint").await;
    fleet.hub.patch(MEMBER, "faint", json!({"spec": {"heartbeatPeriodSeconds": 1}})).await;
    let beats = |seen: &Seen| seen.writes("internalmemberclusters/faint/status");
    let refused = proxy.inject(Fault::Refuse(500), beats);
    // A backoff that went on doubling would take hours to get this far.
    proxy.until_seen(proxy.count(beats) + 22, beats).await;
    let joins = async || {
        fleet
            .hub
            .events("fleet-member-faint", "faint", "InternalMemberClusterJoined")
            .await
            .iter()
            .map(|event| event["count"].as_u64().unwrap())
            .sum::<u64>()
    };
    assert!(joins().await <= 2, "an Event was posted for a write that failed");
    drop(refused);
    fleet.hub.until_condition(MEMBER, "faint", "Joined=True").await;
    assert_eq!(fleet.hub.uid(WORK, "fleet-member-faint/faint").await, work);
    assert_workload_survived(&fleet, "faint", &uid).await;
}

#[tokio::test]
async fn nothing_is_created_in_a_shared_namespace_that_another_work_could_still_take_away() {
    let fleet = Exclusive::new("half-shared").await;
    let (hub, member) = (&fleet.hub, &fleet.member);
    let namespace = NAMESPACE.object("half-shared", json!({}));
    let [first, second] = ["first", "second"].map(|name| in_member_namespace("solo", &format!("half-shared-{name}")));
    hub.create(WORK, &first, work_of(std::slice::from_ref(&namespace))).await;
    hub.until_condition(WORK, &first, "Applied=True").await;

    let refused = fleet.member_proxy.inject(Fault::Refuse(500), |seen| seen.path.ends_with("namespaces/half-shared"));
    hub.create(WORK, &second, work_of(&[namespace, CONFIG_MAP.object("half-shared/app", json!({}))])).await;
    hub.until_condition(WORK, &second, "Applied=False").await;
    assert!(member.get(CONFIG_MAP, "half-shared/app").await.is_null());
    drop(refused);
    hub.until_condition(WORK, &second, "Applied=True").await;

    let uid = member.uid(CONFIG_MAP, "half-shared/app").await;
    hub.delete(WORK, &first).await;
    let owners = json!({"metadata": {"ownerReferences": [{"name": "half-shared-second"}]}});
    member.until(NAMESPACE, "half-shared", owners).await;
    assert_eq!(member.uid(CONFIG_MAP, "half-shared/app").await, uid);
    hub.delete(WORK, &second).await;
}

#[tokio::test]
async fn a_shared_object_is_put_right_when_the_work_that_wrote_an_older_state_leaves() {
    let Fleet { hub, a, .. } = Fleet::shared().await;
    for (name, is_deleted) in [("overtaken-dropped", false), ("overtaken-deleted", true)] {
        let (current, lagging, key) = (format!("{name}-current"), format!("{name}-lagging"), format!("default/{name}"));
        let state = |value: &str| [config_map(name, json!({"v": value}))];
        // New, and with its finalizer, so that it has no second reconcile due which would put the object right by itself.
        let mut work = work_of(&state("new"));
        work["metadata"] = json!({"finalizers": ["fleet.azure.com/work-cleanup"]});
        hub.create(WORK, &in_member_namespace("a", &current), work).await;
        hub.until_condition(WORK, &in_member_namespace("a", &current), "Applied=True").await;

        hub.apply(&lagging, json!(state("old"))).await;
        a.until(CONFIG_MAP, &key, json!({"data": {"v": "old"}})).await;
        match is_deleted {
            false => drop(hub.apply(&lagging, json!([config_map("overtaken-other", json!({}))])).await),
            true => hub.delete(WORK, &in_member_namespace("a", &lagging)).await,
        }
        let left = json!({"metadata": {"ownerReferences": [{"name": current}]}, "data": {"v": "new"}});
        a.until(CONFIG_MAP, &key, left).await;
        a.until(APPLIED_WORK, &current, json!({"metadata": {"annotations": {"wasmfleet.dev/look-again": null}}})).await;
    }
}

#[tokio::test]
async fn no_instance_is_created_of_a_shared_crd_that_another_work_could_still_take_away() {
    let fleet = Exclusive::new("half-defined").await;
    let (hub, member) = (&fleet.hub, &fleet.member);
    let (crd, widget) = (widget_crd("half.test", &[]), Kind("half.test/v1", "Widget", "widgets"));
    let [first, second] = ["first", "second"].map(|name| in_member_namespace("solo", &format!("half-defined-{name}")));
    hub.create(WORK, &first, work_of(&[crd.clone(), widget.object("default/first", json!({}))])).await;
    hub.until_condition(WORK, &first, "Applied=True").await;

    let refused = fleet.member_proxy.inject(Fault::Refuse(500), |seen| seen.writes("/widgets.half.test"));
    hub.create(WORK, &second, work_of(&[crd, widget.object("default/second", json!({}))])).await;
    hub.until_condition(WORK, &second, "Applied=False").await;
    assert!(member.get(widget, "default/second").await.is_null());
    drop(refused);
    hub.until_condition(WORK, &second, "Applied=True").await;
    for work in [first, second] {
        hub.delete(WORK, &work).await;
    }
}

#[tokio::test]
async fn works_that_cannot_prune_an_object_keep_its_namespace_and_ask_each_other_once() {
    let fleet = Exclusive::new("unprunable").await;
    let (hub, member, proxy) = (&fleet.hub, &fleet.member, &fleet.member_proxy);
    let shared = [NAMESPACE.object("unprunable", json!({})), CONFIG_MAP.object("unprunable/app", json!({}))];
    let works = ["first", "second"].map(|name| in_member_namespace("solo", &format!("unprunable-{name}")));
    for work in &works {
        hub.create(WORK, work, work_of(&shared)).await;
        hub.until_condition(WORK, work, "Applied=True").await;
    }

    let is_prune = |seen: &Seen| seen.writes("unprunable/configmaps/app");
    let refused = proxy.inject(Fault::Refuse(403), is_prune);
    for work in &works {
        hub.patch(WORK, work, work_of(&[])).await;
    }
    for name in ["unprunable-first", "unprunable-second"] {
        let has_asked = |seen: &Seen| seen.writes(name) && String::from_utf8_lossy(&seen.body).contains("others-asked");
        proxy.until_seen(1, has_asked).await;
    }
    proxy.until_seen(proxy.count(is_prune) + 6, is_prune).await;
    let is_request = |seen: &Seen| String::from_utf8_lossy(&seen.body).contains(r#"look-again":"true""#);
    // By name, since this host has also seen off the last test's Works.
    let asked = |name| proxy.count(|seen| seen.writes(name) && is_request(seen));
    assert_eq!((asked("/unprunable-first"), asked("/unprunable-second")), (1, 1));
    let owners = member.get(NAMESPACE, "unprunable").await["metadata"]["ownerReferences"].clone();
    assert_eq!(owners.as_array().map(Vec::len), Some(2), "{owners}");

    drop(refused);
    member.until_gone(NAMESPACE, "unprunable").await;
    for work in &works {
        hub.delete(WORK, work).await;
    }
}

#[tokio::test]
async fn a_deleted_work_lets_go_of_a_shared_object_ahead_of_the_collector_but_not_while_its_deletion_is_refused() {
    let fleet = Exclusive::new("let-go").await;
    let (hub, member) = (&fleet.hub, &fleet.member);
    let [first, second] = ["first", "second"].map(|name| in_member_namespace("solo", &format!("let-go-{name}")));
    for work in [&first, &second] {
        hub.create(WORK, work, work_of(&[config_map("let-go", json!({}))])).await;
        hub.until_condition(WORK, work, "Applied=True").await;
    }

    let is_attempt = |seen: &Seen| seen.method == http::Method::DELETE && seen.path.ends_with("/let-go-first");
    let refused = fleet.member_proxy.inject(Fault::Refuse(403), is_attempt);
    hub.delete(WORK, &first).await;
    fleet.member_proxy.until_seen(2, is_attempt).await;
    let owners = &member.get(CONFIG_MAP, "default/let-go").await["metadata"]["ownerReferences"];
    assert_eq!(owners.as_array().map(Vec::len), Some(2), "a Work that has to stay has let go: {owners}");

    let is_deletion = move |seen: &Seen| is_attempt(seen) && !seen.query.contains("dryRun");
    let held = fleet.member_proxy.inject(Fault::Hold, is_deletion);
    drop(refused);
    fleet.member_proxy.until_seen(1, is_deletion).await;
    let owners = &member.get(CONFIG_MAP, "default/let-go").await["metadata"]["ownerReferences"];
    assert_eq!((&owners[0]["name"], &owners[1]), (&json!("let-go-second"), &json!(null)));
    drop(held);
    hub.delete(WORK, &second).await;
    member.until_gone(CONFIG_MAP, "default/let-go").await;
}
