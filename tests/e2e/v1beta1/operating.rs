//! Running the modules: which API is served, quiet when settled, metrics and policies.

use super::prelude::*;
use crate::policies::placements::attach;
use crate::support::fleet::serving;
use crate::support::host::Host;
use crate::support::proxy::{Proxy, Seen};
use crate::support::{control_plane, tools};

#[tokio::test]
async fn a_settled_fleet_writes_only_heartbeats_even_when_every_key_runs_again() {
    let mut fleet = Solo::new("settled").await;
    let (hub, member) = (&fleet.hub.clone(), &fleet.member.clone());
    let mut placed = Vec::new();
    for (name, r#type) in
        [("settled", "ClientSideApply"), ("settled-ssa", "ServerSideApply"), ("settled-diff", "ReportDiff")]
    {
        let placement = Placement::new(hub, Scope::Cluster, name).await;
        hub.fill_application(name).await;
        // The member's server rewrites both of these.
        let quota = Kind("v1", "ResourceQuota", "")
            .object(&placement.inside("q"), json!({"spec": {"hard": {"count/jobs.batch": "1000000m"}}}));
        let secret = SECRET.object(&placement.inside("wrapped"), json!({"stringData": {"k": "v"}}));
        hub.create(ENVELOPE, &placement.inside("e"), json!({"data": {"quota": quota, "secret": secret}})).await;
        placement.create(json!({"strategy": {"applyStrategy": {"type": r#type}}})).await;
        placement.until(if r#type == "ReportDiff" { "DiffReported=True" } else { "Available=True" }, "").await;
        placed.push(placement);
    }
    fleet.heartbeats(2).await;
    let labels =
        r#"conditionType="Completed",generation="1",name="settled",namespace="",reason="Completed",status="True""#;
    assert!(fleet.hub_host.metric("fleet_workload_placement_status_last_timestamp_seconds", labels).await.is_some());
    assert!(
        fleet.hub_host.metric("scheduling_cycle_duration_milliseconds_count", r#"is_failed="false""#).await > Some(0.0)
    );
    assert!(fleet.hub_host.metric("scheduling_active_workers", "").await.is_some());
    assert!(fleet.member_host.metric("fleet_work_processing_requests_total", "AllManifestsApplied").await > Some(0.0));
    assert!(
        fleet.member_host.metric("fleet_manifest_processing_requests_total", r#"diff_detection_status="Found""#).await
            > Some(0.0)
    );

    let proxies = |fleet: &Solo| [&fleet.proxy, &fleet.member_proxy, &fleet.to_hub].map(Proxy::seen);
    let (starts, scheduled) =
        (proxies(&fleet).map(|seen| seen.len()), fleet.hub_host.reconciles("cluster-scheduler").await);
    fleet.heartbeats(2).await;
    assert_eq!(fleet.hub_host.reconciles("cluster-scheduler").await, scheduled, "a heartbeat must cause no scheduling");
    fleet.restart_hub().await;
    fleet.member_host.stop().await;
    fleet.start_member().await;
    fleet.heartbeats(2).await;
    for (seen, start) in proxies(&fleet).iter().zip(starts) {
        let is_heartbeat = |seen: &&Seen| {
            seen.resource().ends_with("memberclusters/status") || seen.resource() == "clusterprofiles/status"
        };
        let writes = seen[start..]
            .iter()
            .filter(|seen| seen.is_modules_write() && !seen.query.contains("dryRun") && !is_heartbeat(seen));
        let is_about_them = |seen: &&Seen| seen.path.contains("settled") || seen.path.contains("kubernetes-fleet.io");
        assert_eq!(
            writes.filter(is_about_them).map(|seen| format!("{} {}", seen.method, seen.path)).collect::<Vec<_>>(),
            [""; 0]
        );
    }
    assert!(!member.get(SECRET, "settled-ssa/wrapped").await.is_null());

    placed[0].delete().await;
    let series = async || {
        fleet.hub_host.metric("fleet_workload_placement_status_last_timestamp_seconds", r#"name="settled""#).await
    };
    until("its series to go", series, Option::is_none).await;
}

#[tokio::test]
async fn a_hub_serves_the_apis_that_it_has_and_both_share_a_member() {
    use crate::support::kube as old;
    let planes = futures::future::join_all(
        [(0, "both-hub"), (1, "both-member")].map(|(index, name)| control_plane(name, index)),
    )
    .await;
    let [mut hub_plane, mut member_plane] = planes.try_into().ok().unwrap();
    let (hub, member) = (Kube::of(&hub_plane).await, Kube::of(&member_plane).await);
    let modules = async |cluster: &Kube| cluster.list(MODULE, None).await.iter().map(key_of).collect::<Vec<_>>();
    let mut host = serving(Host::start("both", &hub.host_kubeconfig, &HUB_FLAGS), &hub, &HUB_MODULES).await;
    host.stop().await;
    host = serving(Host::start("both", &hub.host_kubeconfig, &["--preset=hub"]), &hub, &HUB_MODULES).await;
    assert!(!modules(&hub).await.contains(&"member-cluster".into()));
    hub_plane.start_controllers(&tools().await).unwrap();
    let _member_host = serving(
        member_host("both", &member.host_kubeconfig, &join(&hub, &member, "both").await),
        &member,
        &MEMBER_MODULES,
    )
    .await;
    assert_eq!(modules(&member).await, MEMBER_MODULES);

    host.stop().await;
    let flags = ["--preset=hub", "--fleet-api=v1beta1", "--fleet-api=v1alpha1"];
    let _host =
        serving(Host::start("both", &hub.host_kubeconfig, &flags), &hub, &["member-cluster", "work-propagation"]).await;
    join(&hub, &member, "both").await;
    for kind in [MEMBER, old::MEMBER] {
        hub.until_condition(kind, "both", "Joined=True").await;
    }
    member_plane.start_controllers(&tools().await).unwrap();

    // An application moves over with no object being recreated.
    let placement = Placement::new(&hub, Scope::Cluster, "moving").await;
    hub.fill_application("moving").await;
    hub.place_namespace("moving", &["both"]).await;
    let uids = member.application_uids("moving").await;
    placement.create(json!({})).await;
    placement.until_complete(0).await;
    hub.delete(old::PLACEMENT, "moving").await;
    member.until_gone(old::APPLIED_WORK, "moving").await;
    hub.until_followed(&member, "moving").await;
    assert_eq!(member.application_uids("moving").await, uids);

    // Neither API deletes a Namespace that holds the other's object.
    hub.namespace("of-old").await;
    hub.place_namespace("of-old", &["both"]).await;
    let of_new = Placement::new(&hub, Scope::Cluster, "of-new").await;
    of_new.create(json!({})).await;
    of_new.until_complete(0).await;
    for (name, outer, outer_work, inner) in [
        ("of-old", old::PLACEMENT, (old::WORK, "of-old"), WORK),
        ("of-new", PLACEMENT, (WORK, "of-new-work"), old::WORK),
    ] {
        let (object, work) = (format!("{name}/inside"), in_member_namespace("both", "inside"));
        hub.create(inner, &work, work_of(&[CONFIG_MAP.object(&object, json!({}))])).await;
        hub.until_condition(inner, &work, "Applied=True").await;
        let uid = member.uid(NAMESPACE, name).await;
        hub.delete(outer, name).await;
        hub.until_gone(outer_work.0, &in_member_namespace("both", outer_work.1)).await;
        assert!(member.is_intact(NAMESPACE, name, &uid).await, "{name}");
        hub.delete(inner, &work).await;
    }
    member.until_gone(NAMESPACE, "of-new").await;

    hub.delete(old::MEMBER, "both").await;
    hub.until_gone(old::MEMBER, "both").await;
    hub.until_followed(&member, "moving").await;
    assert_eq!(member.application_uids("moving").await, uids);
}

#[tokio::test]
async fn a_policy_shapes_or_holds_a_members_works_and_holds_its_removal_too() {
    let fleet = Solo::new("shaped").await;
    let (hub, member, placement) = (&fleet.hub, &fleet.member, fleet.place("shaped").await);
    let point = json!({"point": "fleet/manifests"});
    attach(hub, json!({"set": ["/2/data/v", "shaped"]}), point.clone()).await;
    member.until(CONFIG_MAP, "shaped/app", json!({"data": {"v": "shaped"}})).await;
    hub.delete(MODULE, "scripted").await;
    let uid = member.until(CONFIG_MAP, "shaped/app", json!({"data": {"v": "0"}})).await["metadata"]["uid"].take();

    attach(hub, json!({"deny": "not now"}), point).await;
    placement.until("Available=True", "not now").await;
    placement.put("app", "1").await;
    placement.until("WorkSynchronized=False", "not now").await;
    placement.edit(json!({"policy": {"placementType": "PickN", "numberOfClusters": 0}})).await;
    placement.until_picked(&[]).await;
    let binding = key_of(&placement.binding("solo").await);
    hub.until_message(BINDING, &binding, "RolloutStarted=False", "not now").await;
    assert!(member.is_intact(CONFIG_MAP, "shaped/app", text(&uid)).await);
    hub.delete(MODULE, "scripted").await;
    member.until_gone(CONFIG_MAP, "shaped/app").await;

    hub.annotate(PLACEMENT, "shaped", "wasmfleet.dev/required-policies", "absent").await;
    placement.until("Scheduled=False", "the required policy absent").await;
}
