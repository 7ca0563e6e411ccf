//! A running fleet through swaps, restarts and faults. Each test has the fleet to itself.

use std::cell::Cell;

use serde_json::json;

use crate::support::fleet::{Exclusive, by_name};
use crate::support::host::wasmfleet;
use crate::support::kube::*;
use crate::support::proxy::Fault;
use crate::support::{guest, until};

const HEARTBEAT: &str = "update internalmemberclusters/status fleet-member-solo/solo";
const MIRRORED_HEARTBEAT: &str = "update memberclusters/status solo";

async fn heartbeats(hub: &Kube, more: usize) {
    let count = || hub.audit().iter().filter(|request| *request == HEARTBEAT).count();
    let wanted = count() + more;
    until("heartbeats", async || count(), |count| *count >= wanted).await;
}

#[tokio::test]
#[ignore = "slow: repetition"]
async fn twenty_swaps_under_change_lose_nothing_recreate_nothing_and_list_nothing() {
    let fleet = Exclusive::new("swapping").await;
    let Exclusive { hub, member, proxy, .. } = &fleet;
    fleet.place_application("swapping").await;
    let uid = member.uid(CONFIG_MAP, "swapping/app").await;
    let (lists, member_requests) = (proxy.count(|seen| seen.lists("")), member.audit().len());

    let swapping = Cell::new(true);
    let swap = async {
        let mut revision = hub.get(MODULE, "work-propagation").await["status"]["active"]["id"].clone();
        for round in 0..20 {
            if round % 2 == 0 {
                wasmfleet(&[
                    "deploy",
                    &guest("work-propagation"),
                    "--name=work-propagation",
                    "--kubeconfig",
                    &hub.kubeconfig,
                ])
                .await
                .unwrap();
            } else {
                hub.patch(
                    MODULE,
                    "work-propagation",
                    json!({"spec": {"source": {"builtin": "work-propagation", "stored": null}}}),
                )
                .await;
            }
            let active =
                hub.until_condition(MODULE, "work-propagation", "Ready=True").await["status"]["active"]["id"].clone();
            assert_ne!(std::mem::replace(&mut revision, active.clone()), active);
        }
        swapping.set(false);
    };
    let change = async {
        let mut changes = 0;
        while swapping.get() {
            changes += 1;
            hub.patch(CONFIG_MAP, "swapping/app", json!({"data": {"v": changes.to_string()}})).await;
        }
        changes
    };
    let ((), changes) = tokio::join!(swap, change);

    assert!(changes > 20);
    member
        .until(CONFIG_MAP, "swapping/app", json!({"metadata": {"uid": uid}, "data": {"v": changes.to_string()}}))
        .await;
    let mut requests = member.audit().split_off(member_requests);
    requests.retain(|request| is_write(request));
    assert_eq!(requests.iter().find(|request| request.starts_with("create") || request.starts_with("delete")), None);
    assert_eq!(proxy.count(|seen| seen.lists("")), lists);
}

#[tokio::test]
async fn a_settled_fleet_writes_nothing_but_heartbeats_even_when_every_key_runs_again() {
    let mut fleet = Exclusive::new("settled").await;
    fleet.member.patch(MODULE, "work-applier", json!({"spec": {"config": {"resyncPeriod": "500ms"}}})).await;
    fleet.place_application("settled").await;
    fleet.member.until_condition(MODULE, "work-applier", "Ready=True").await;
    fleet.hub.until_event("default", "settled", "ResourceApplied").await;
    heartbeats(&fleet.hub, 2).await;
    let (hub_start, member_start) = (fleet.hub.audit().len(), fleet.member.audit().len());

    let delivered = fleet.hub_host.reconciles("deliver").await;
    fleet.member_host.until_reconciles("work", fleet.member_host.reconciles("work").await + 3.0).await;
    heartbeats(&fleet.hub, 3).await;
    assert_eq!(
        fleet.hub_host.reconciles("deliver").await,
        delivered,
        "a heartbeat must not cost a placement reconcile"
    );
    let writes = |cluster: &Kube, start| {
        let mut requests = cluster.audit().split_off(start);
        requests.retain(|request| is_write(request) && request != HEARTBEAT && request != MIRRORED_HEARTBEAT);
        requests
    };
    assert_eq!([writes(&fleet.hub, hub_start), writes(&fleet.member, member_start)].concat(), [""; 0]);

    fleet.restart_hub().await;
    fleet.hub_host.until_reconciles("deliver", 1.0).await;
    fleet.hub_host.until_reconciles("gather", 1.0).await;
    heartbeats(&fleet.hub, 2).await;
    assert_eq!([writes(&fleet.hub, hub_start), writes(&fleet.member, member_start)].concat(), [""; 0]);
}

#[tokio::test]
async fn a_kind_that_cannot_be_listed_after_a_restart_is_never_taken_for_empty() {
    let mut fleet = Exclusive::new("unlisted").await;
    fleet.place_application("unlisted").await;
    let generation = fleet.hub.get(WORK, "fleet-member-solo/unlisted").await["metadata"]["generation"].clone();

    for (fault, plural, cause) in
        [(Fault::Refuse(403), "secrets", "cannot watch Secret"), (Fault::Hold, "configmaps", "is not listed yet")]
    {
        let injected = fleet.proxy.inject(fault, move |seen| seen.lists(plural));
        fleet.restart_hub().await;
        fleet.hub.until_message(PLACEMENT, "unlisted", "Scheduled=False", cause).await;
        drop(injected);
        fleet.hub.until_condition(PLACEMENT, "unlisted", "Scheduled=True").await;
    }
    assert_eq!(fleet.hub.get(WORK, "fleet-member-solo/unlisted").await["metadata"]["generation"], generation);
}

#[tokio::test]
async fn an_object_is_not_dropped_on_the_word_of_a_lagging_cache() {
    let fleet = Exclusive::new("lagging").await;
    let Exclusive { hub, member, proxy, .. } = &fleet;
    fleet.place_application("lagging").await;
    let uid = member.uid(SECRET, "lagging/key").await;

    // The placement is kept from running while the Secret goes, and its cache from seeing the Secret come back.
    hub.patch(MODULE, "work-propagation", json!({"spec": {"suspend": true}})).await;
    hub.until_condition(MODULE, "work-propagation", "Ready=False/Suspended").await;
    hub.delete(SECRET, "lagging/key").await;
    until(
        "the deletion to be seen",
        async || fleet.hub_host.metric("workqueue_depth", "work-propagation").await,
        |depth| *depth > Some(0.0),
    )
    .await;
    let _deaf = proxy.disturb_watches("secrets", Fault::Silence).await;
    hub.create(SECRET, "lagging/key", json!({"stringData": {"k": "v"}})).await;
    hub.patch(MODULE, "work-propagation", json!({"spec": {"suspend": false}})).await;

    hub.until_message(PLACEMENT, "lagging", "Scheduled=False", "Secret lagging/key is still selected").await;
    hub.until_manifests("solo", "lagging", &["Namespace/lagging", "Secret/key", "ConfigMap/app", "Service/web"]).await;
    assert_eq!(member.uid(SECRET, "lagging/key").await, uid);
}

#[tokio::test]
async fn nothing_is_pruned_because_its_api_group_does_not_answer_not_even_on_a_rejoin() {
    const WIDGET: Kind = Kind("mute.test/v1", "Widget", "widgets");
    let mut fleet = Exclusive::new("mute").await;
    let (hub, member) = (&fleet.hub.clone(), &fleet.member.clone());
    for cluster in [hub, member] {
        cluster.create_crd(&widget_crd("mute.test", &[])).await;
    }
    fleet.place_application("mute").await;
    hub.create(WIDGET, "mute/w", json!({})).await;
    let uid = member.uid(WIDGET, "mute/w").await;

    // Its Service does not exist, so nothing is dialled.
    let service = json!({"namespace": "default", "name": "absent"});
    let spec = json!({"group": "mute.test", "version": "v2", "service": service, "groupPriorityMinimum": 1, "versionPriority": 1});
    for cluster in [hub, member] {
        cluster.create(API_SERVICE, "v2.mute.test", json!({"spec": spec})).await;
    }
    hub.until_message(PLACEMENT, "mute", "Scheduled=False", "mute.test").await;
    fleet.restart_hub().await;
    fleet.member_host.stop().await;
    fleet.start_member().await;
    fleet.place_application("mute-unrelated").await;

    hub.set_state("solo", "Leave").await;
    hub.until_message(PLACEMENT, "mute", "Scheduled=False", "no member").await;
    hub.set_state("solo", "Join").await;
    hub.until_message(PLACEMENT, "mute", "Scheduled=False", "mute.test does not answer").await;

    for cluster in [hub, member] {
        cluster.delete(API_SERVICE, "v2.mute.test").await;
    }
    for placement in ["mute", "mute-unrelated"] {
        hub.until_condition(PLACEMENT, placement, "Applied=True").await;
    }
    assert_eq!(member.uid(WIDGET, "mute/w").await, uid);
}

#[tokio::test]
async fn both_sides_serve_kubefleets_series_under_their_exact_names() {
    let fleet = Exclusive::new("measured").await;
    let Exclusive { hub, hub_host, member_host, .. } = &fleet;
    fleet.place_application("measured").await;
    let generations = hub.get(WORK, "fleet-member-solo/measured").await["metadata"]["generation"].as_f64();
    fleet.member.create(SECRET, "measured/taken", json!({})).await;
    hub.create(SECRET, "measured/taken", json!({})).await;
    hub.until_condition(PLACEMENT, "measured", "Applied=False").await;
    for (state, joined) in [("Leave", "Joined=False"), ("Join", "Joined=True")] {
        hub.set_state("solo", state).await;
        hub.until_condition(MEMBER, "solo", joined).await;
    }
    let controller = "controller=\"cluster-resource-placement-controller-v1alpha1\"";
    for (host, name, labels, least) in [
        (hub_host, "join_result_counter", "result=\"success\"", 1.0),
        (hub_host, "leave_result_counter", "result=\"success\"", 1.0),
        (member_host, "join_result_counter", "result=\"success\"", 1.0),
        (member_host, "leave_result_counter", "result=\"success\"", 1.0),
        (hub_host, "placement_apply_succeed_counter", "name=\"measured\"", 1.0),
        (hub_host, "placement_apply_failed_counter", "name=\"measured\"", 1.0),
        (member_host, "work_apply_time_seconds_bucket", "name=\"measured\",le=\"120\"", 1.0),
        (hub_host, "fleet_workload_reconcile_total", controller, 1.0),
        (hub_host, "fleet_workload_reconcile_errors_total", controller, 0.0),
        (hub_host, "fleet_workload_reconcile_time_seconds_count", controller, 1.0),
        (hub_host, "fleet_workload_max_concurrent_reconciles", controller, 16.0),
        (hub_host, "fleet_workload_active_workers", controller, 0.0),
    ] {
        until(name, async || host.metric(name, labels).await, |value| *value >= Some(least)).await;
    }
    assert!(member_host.metric("work_apply_time_seconds_count", "\"measured\"").await <= generations);
}

#[tokio::test]
async fn a_custom_resource_with_a_wrong_typed_field_fails_alone_and_visibly() {
    let fleet = Exclusive::new("mistyped").await;
    let (hub, crd) = (&fleet.hub, "clusterresourceplacements.fleet.azure.com");
    let versions = hub.get(CRD, crd).await["spec"]["versions"].take();
    let mut loose = versions.clone();
    loose[0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"]["policy"] =
        json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    hub.patch(CRD, crd, json!({"spec": {"versions": loose}})).await;
    let mistyped = json!({"spec": {"resourceSelectors": [by_name(NAMESPACE, "x")], "policy": {"clusterNames": 5}}});
    until("the looser schema", async || hub.try_create(PLACEMENT, "mistyped", mistyped.clone()).await, Result::is_ok)
        .await
        .unwrap();

    hub.until_message(MODULE, "work-propagation", "Passing=False", "spec.policy.clusterNames: invalid type").await;
    fleet.place_application("well-typed").await;
    hub.delete(PLACEMENT, "mistyped").await;
    hub.patch(CRD, crd, json!({"spec": {"versions": versions}})).await;
    hub.until_condition(MODULE, "work-propagation", "Passing=True").await;
}
