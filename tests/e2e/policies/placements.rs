//! The two points of work-propagation.

use serde_json::{Value, json};

use crate::support::fleet::Exclusive;
use crate::support::host::file;
use crate::support::kube::*;
use crate::support::{assert_has, guest, items, until};

/// Gives the puppet's policy this script, at this point of the hub.
pub async fn attach(hub: &Kube, script: Value, mut attachment: Value) {
    let config = file("placement-policy.json", json!({"namespace": "none", "policy": script}).to_string());
    let module = hub
        .wasmfleet(&["deploy", &guest("puppet"), "--name=none", "--config", &config, "--upload-only", "-o=json"])
        .await
        .unwrap();
    let mut module: Value = serde_json::from_str(&module).unwrap();
    attachment["name"] = json!("puppet");
    (module["spec"]["policies"], module["spec"]["probation"]) = (json!([attachment]), json!({"maxFailingKeys": 9}));
    module["metadata"] = json!({"name": "scripted", "labels": {"wasmfleet.dev/preset": "none"}});
    hub.kubectl(&["apply", "-f", &file("placement-policy-module.json", module.to_string())]).await;
    hub.until_condition(MODULE, "scripted", "Ready=True").await;
}

#[tokio::test]
async fn a_policy_that_denies_widens_renames_or_spins_holds_the_work_and_a_required_one_must_bind() {
    let fleet = Exclusive::new("held").await;
    let hub = &fleet.hub;
    fleet.place_application("held").await;
    let generation = async || hub.get(WORK, "fleet-member-solo/held").await["metadata"]["generation"].take();
    let before = generation().await;
    for point in ["fleet/clusters", "fleet/manifests"] {
        let reconciles = fleet.hub_host.metric("wasmfleet_policy_reviews_total", point).await;
        attach(hub, json!({}), json!({"point": point})).await;
        until(
            "a review",
            async || fleet.hub_host.metric("wasmfleet_policy_reviews_total", point).await,
            |now| *now > reconciles,
        )
        .await;
    }
    for (index, (point, script, cause)) in [
        (
            "fleet/manifests",
            json!({"deny": "not there"}),
            "the Work of solo is held: the policy scripted/puppet denies this: not there",
        ),
        ("fleet/manifests", json!({"set": ["/0/metadata/name", "other"]}), "renames"),
        ("fleet/manifests", json!({"set": ["/0/metadata/labels", 7]}), "breaks the point's schema"),
        ("fleet/clusters", json!({"set": ["/0/name", "stranger"]}), "stranger"),
        ("fleet/clusters", json!({"steps": ["spin"]}), "time"),
    ]
    .into_iter()
    .enumerate()
    {
        attach(hub, script, json!({"point": point, "timeoutSeconds": 2, "match": {"namespaces": ["held"]}})).await;
        hub.until_message(PLACEMENT, "held", "Scheduled=False", cause).await;
        hub.patch(CONFIG_MAP, "held/app", json!({"data": {"v": format!("held-{index}")}})).await;
    }

    hub.patch(
        PLACEMENT,
        "held",
        json!({"metadata": {"annotations": {"wasmfleet.dev/required-policies": "scripted/puppet"}}}),
    )
    .await;
    attach(hub, json!({}), json!({"point": "fleet/clusters", "monitor": true})).await;
    hub.until_message(PLACEMENT, "held", "Scheduled=False", "the required policy scripted/puppet is not attached")
        .await;
    assert_eq!(generation().await, before);
    attach(hub, json!({}), json!({"point": "fleet/clusters"})).await;
    fleet.member.until(CONFIG_MAP, "held/app", json!({"data": {"v": "held-4"}})).await;

    hub.patch(
        MODULE,
        "work-propagation",
        json!({"spec": {"config": {"requiredPolicies": ["residency"]}, "probation": {"period": "1ms"}}}),
    )
    .await;
    hub.until_condition(MODULE, "work-propagation", "Proven=True").await;
    hub.until_message(PLACEMENT, "held", "Scheduled=False", "the required policy residency").await;
}

/// Places the application on `solo` and on a member that only ever reports, and then holds that one.
async fn hold_second_member(fleet: &Exclusive, name: &str) {
    let hub = &fleet.hub;
    hub.silent_member(name).await;
    fleet.place_application(name).await;
    hub.patch(PLACEMENT, name, json!({"spec": {"policy": {"clusterNames": ["solo", name]}}})).await;
    let applied = json!({"conditions": [crate::support::fleet::reported("Applied", "True", 1)]});
    hub.until(WORK, &format!("fleet-member-{name}/{name}"), json!({})).await;
    hub.patch_status(WORK, &format!("fleet-member-{name}/{name}"), applied).await;
    hub.until_condition(PLACEMENT, name, "Applied=True").await;
    attach(hub, json!({"deny": "frozen", "subject": name}), json!({"point": "fleet/manifests"})).await;
    hub.until_message(PLACEMENT, name, "Scheduled=False", "frozen").await;
}

#[tokio::test]
async fn a_policy_that_holds_a_members_changes_also_holds_its_removal() {
    let fleet = Exclusive::new("frozen-out").await;
    let (hub, work) = (&fleet.hub, "fleet-member-frozen-out/frozen-out");
    hold_second_member(&fleet, "frozen-out").await;
    hub.patch(PLACEMENT, "frozen-out", json!({"spec": {"policy": {"clusterNames": ["solo"]}}})).await;
    hub.until_message(PLACEMENT, "frozen-out", "Scheduled=False", "the Work of frozen-out is held").await;
    assert_has(&hub.get(WORK, work).await, json!({"metadata": {"deletionTimestamp": null}}));

    hub.delete(MODULE, "scripted").await;
    hub.until_gone(WORK, work).await;
    hub.until_condition(PLACEMENT, "frozen-out", "Applied=True").await;
    hub.delete(MEMBER, "frozen-out").await;
}

#[tokio::test]
async fn a_hold_on_one_member_hides_no_failure_on_another_and_is_no_failure_itself() {
    let fleet = Exclusive::new("half-held").await;
    let hub = &fleet.hub;
    hold_second_member(&fleet, "half-held").await;
    fleet.member.create(SECRET, "half-held/taken", json!({})).await;
    hub.create(SECRET, "half-held/taken", json!({})).await;
    let placement = hub.until_condition(PLACEMENT, "half-held", "Applied=False").await;
    assert_has(&placement["status"]["failedPlacements"], json!([{"clusterName": "solo", "name": "taken"}]));

    hub.until_condition(MODULE, "work-propagation", "Passing=True").await;
    let log = fleet.hub_host.log();
    assert_eq!(log.lines().find(|line| line.contains("WARN") && line.contains("frozen")), None);
    hub.delete(MEMBER, "half-held").await;
}

#[tokio::test]
#[ignore = "slow: it places 210 objects on 100 members"]
async fn dropping_many_objects_from_many_members_under_a_policy_converges_with_a_bounded_status() {
    let mut fleet = Exclusive::new("crowded").await;
    // A hub that is thrown away afterwards, since a hundred namespaces take long to delete.
    fleet.rebuild_hub().await;
    let hub = &fleet.hub;
    let members: Vec<_> = (0..100).map(|number| format!("m{number}")).collect();
    for batch in members.chunks(10) {
        futures::future::join_all(batch.iter().map(|member| hub.silent_member(member))).await;
    }
    for namespace in ["crowded", "crowded-out"] {
        hub.namespace(namespace).await;
    }
    for number in 0..210 {
        hub.create(CONFIG_MAP, &format!("crowded-out/c{number}"), json!({})).await;
    }
    let selectors = ["crowded", "crowded-out"].map(|name| crate::support::fleet::by_name(NAMESPACE, name));
    hub.place("crowded", &members.iter().map(String::as_str).collect::<Vec<_>>(), json!(selectors)).await;
    hub.until_condition(PLACEMENT, "crowded", "Scheduled=True").await;

    // The Namespace stays selected, so that each object has to be confirmed by a read of its own.
    hub.patch(MODULE, "work-propagation", json!({"spec": {"suspend": true}})).await;
    hub.until_condition(MODULE, "work-propagation", "Ready=False/Suspended").await;
    attach(hub, json!({"deny": "frozen", "subject": "m0"}), json!({"point": "fleet/manifests"})).await;
    hub.kubectl(&["delete", "--raw", "/api/v1/namespaces/crowded-out/configmaps"]).await;
    hub.patch(MODULE, "work-propagation", json!({"spec": {"suspend": false}})).await;
    for member in &members[1..] {
        hub.until_manifests(member, "crowded", &["Namespace/crowded", "Namespace/crowded-out"]).await;
    }
    let listed = async || items(&hub.get(PLACEMENT, "crowded").await["status"]["selectedResources"]).len();
    until("the status to shrink", listed, |count| *count == 2).await;
    assert_eq!(items(&hub.get(WORK, "fleet-member-m0/crowded").await["spec"]["workload"]["manifests"]).len(), 212);
}
