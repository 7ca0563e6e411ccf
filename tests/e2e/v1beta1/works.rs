//! Works, envelopes and back-reporting.

use super::prelude::*;
use crate::support::host::file;
use crate::support::proxy::Fault;

fn wrapping(manifests: &[Value]) -> Value {
    json!({"data": manifests.iter().map(|it| (text(&it["metadata"]["name"]).to_owned(), it.clone())).collect::<Value>()})
}

#[tokio::test]
async fn each_envelope_has_its_own_work_and_an_object_can_be_wrapped_without_being_recreated() {
    let fleet = Fleet::shared().await;
    let (hub, a) = (&fleet.hub, &fleet.a);
    in_both_scopes(async |scope| {
        let placement = fleet.placement(scope, "wrapped").await;
        let object = |name, value| CONFIG_MAP.object(&placement.inside(name), json!({"data": {"v": value}}));
        hub.create(ENVELOPE, &placement.inside("env"), wrapping(&[object("x", "1"), object("y", "2")])).await;
        placement.create(json!({"policy": fixed(&["a"])})).await;
        placement.until_complete(0).await;
        let [_, envelope] = &placement.works("a").await[..] else { panic!("it has one plain Work and the envelope's") };
        let labels = json!({key("envelope-work"): "ResourceEnvelope", key("envelope-name"): "env", key("envelope-namespace"): placement.name});
        assert_has(envelope, json!({"metadata": {"labels": labels}, "spec": {"workload": {"manifests": [object("y", "2"), object("x", "1")]}}}));
        assert!(key_of(envelope).starts_with(&placement.work("a", "work-envelope-")));
        let uid = a.uid(CONFIG_MAP, &placement.inside("x")).await;

        let stray = CONFIG_MAP.object("kube-system/z", json!({}));
        hub.patch(ENVELOPE, &placement.inside("env"), wrapping(&[object("x", "3"), stray])).await;
        placement.until("WorkSynchronized=False/WorkNotSynchronizedYet", "ConfigMap kube-system/z").await;
        placement.until_members(&["SyncWorkFailed"]).await;
        assert_eq!(hub.get(WORK, &key_of(envelope)).await["spec"], envelope["spec"]);
        hub.patch(ENVELOPE, &placement.inside("env"), json!({"data": {"z": null}})).await;
        placement.until_complete(2).await;
        assert!(hub.is_intact(WORK, &key_of(envelope), text(&envelope["metadata"]["uid"])).await);

        placement.put("x", "unwrapped").await;
        placement.until("Applied=False", "Works never share an object").await;
        hub.delete(ENVELOPE, &placement.inside("env")).await;
        placement.until_complete(4).await;
        hub.until_gone(WORK, &key_of(envelope)).await;
        assert_has(&a.get(CONFIG_MAP, &placement.inside("x")).await, json!({"metadata": {"uid": uid}, "data": {"v": "unwrapped"}}));
        assert!(a.get(CONFIG_MAP, &placement.inside("y")).await.is_null());
    })
    .await;

    hub.create(CLUSTER_ENVELOPE, "roles", wrapping(&[CLUSTER_ROLE.object("wrapped", json!({}))])).await;
    let placement = fleet.placement(Scope::Cluster, "roles").await;
    placement.create(json!({"policy": fixed(&["a"]), "resourceSelectors": [by_name(CLUSTER_ENVELOPE, "roles")]})).await;
    placement.until_complete(0).await;
    assert_has(&json!(placement.works("a").await), json!([{"spec": {"workload": {"manifests": []}}}, {}]));
    assert!(!a.get(CLUSTER_ROLE, "wrapped").await.is_null() && hub.get(CLUSTER_ROLE, "wrapped").await.is_null());
}

#[tokio::test]
async fn of_two_works_for_one_envelope_neither_is_deleted_and_the_placement_names_both() {
    let fleet = Fleet::shared().await;
    let (hub, placement) = (&fleet.hub, fleet.placement(Scope::Cluster, "doubled").await);
    hub.create(ENVELOPE, "doubled/env", wrapping(&[CONFIG_MAP.object("doubled/x", json!({}))])).await;
    placement.create(json!({"policy": fixed(&["a"])})).await;
    placement.until_complete(0).await;
    let (first, second) = (placement.works("a").await.pop().unwrap(), placement.work("a", "work-envelope-twin"));
    let uid = fleet.a.uid(CONFIG_MAP, "doubled/x").await;
    let metadata = json!({"labels": first["metadata"]["labels"], "annotations": first["metadata"]["annotations"]});
    hub.create(WORK, &second, json!({"metadata": metadata, "spec": first["spec"]})).await;
    let both = format!("{}, doubled-work-envelope-twin", text(&first["metadata"]["name"]));
    placement.until("WorkSynchronized=False", &both).await;
    hub.until_event("default", &key_of(&placement.binding("a").await), "DuplicateEnvelopeWorks").await;
    assert!(placement.works("a").await.iter().map(|it| it["metadata"]["deletionTimestamp"].is_null()).eq([true; 3]));

    hub.delete(WORK, &second).await;
    placement.until_complete(0).await;
    hub.until_gone(WORK, &second).await;
    assert!(fleet.a.is_intact(CONFIG_MAP, "doubled/x", &uid).await);
}

#[tokio::test]
async fn at_most_a_hundred_failures_are_listed_in_order_each_with_its_envelope() {
    let fleet = Fleet::shared().await;
    let placement = fleet.placement(Scope::Cluster, "hundred").await;
    let name = |number: usize| format!("g{number:03}");
    for envelope in 0..3_usize {
        let gadget = |number: usize| {
            Kind("nowhere.test/v1", "Gadget", "").object(&placement.inside(&name(number * 3 + envelope)), json!({}))
        };
        fleet
            .hub
            .create(ENVELOPE, &format!("hundred/e{envelope}"), wrapping(&(0..40).map(gadget).collect::<Vec<_>>()))
            .await;
    }
    placement.create(json!({"policy": fixed(&["a"])})).await;
    let entry = |number: usize| json!({"name": name(number), "envelope": {"type": "ResourceEnvelope", "namespace": "hundred", "name": format!("e{}", number % 3)}});
    let failed: Vec<_> = (0..100).map(entry).collect();
    fleet
        .hub
        .until(PLACEMENT, "hundred", json!({"status": {"placementStatuses": [{"failedPlacements": failed}]}}))
        .await;
    placement.delete().await;
}

#[tokio::test]
async fn a_stranded_work_is_adopted_and_a_taken_name_is_left_alone() {
    let fleet = Fleet::shared().await;
    let hub = &fleet.hub;
    let placement = fleet.placement(Scope::Cluster, "taken").await;
    let work = placement.work("a", "work");
    hub.create(WORK, &work, work_of(&[])).await;
    placement.create(json!({"policy": fixed(&["a"])})).await;
    placement.until("WorkSynchronized=False", "the name of the Work taken-work is taken").await;
    let uid = hub.uid(WORK, &work).await;
    hub.patch(
        WORK,
        &work,
        json!({"metadata": {"labels": {key("parent-CRP"): "taken", key("parent-resource-binding"): "gone"}}}),
    )
    .await;
    placement.until_complete(0).await;
    assert!(hub.is_intact(WORK, &work, &uid).await && !fleet.a.get(NAMESPACE, "taken").await.is_null());
}

#[tokio::test]
async fn a_deleted_work_returns_and_a_hub_that_fails_writes_turns_no_binding_failed() {
    let fleet = Solo::new("returning").await;
    let (hub, placement) = (&fleet.hub, Placement::new(&fleet.hub, Scope::Namespaced, "returning").await);
    fleet.member.namespace(&placement.name).await;
    placement.put("c", "0").await;
    placement.create(json!({})).await;
    placement.until_complete(0).await;
    let (work, uid) = (placement.work("solo", "work"), fleet.member.uid(CONFIG_MAP, &placement.inside("c")).await);
    hub.delete(WORK, &work).await;
    until("a new object", async || fleet.member.uid(CONFIG_MAP, &placement.inside("c")).await, |now| *now != uid).await;
    placement.until_complete(0).await;

    let outage = fleet.proxy.inject(Fault::Refuse(500), |seen| seen.writes("-work"));
    let tried = fleet.proxy.count(|seen| seen.writes("-work"));
    placement.put("c", "1").await;
    fleet.proxy.until_seen(tried + 5, |seen| seen.writes("-work")).await;
    hub.until_event(&placement.name, &placement.name, "SyncWorkDelayed").await;
    let conditions = placement.binding("solo").await["status"]["conditions"].take();
    assert!(items(&conditions).iter().all(|condition| condition["status"] == "True"), "{conditions}");
    placement.until("Overridden=Unknown", "").await;
    drop(outage);
    placement.until_complete(1).await;
}

#[tokio::test]
async fn a_status_is_reported_back_only_when_enabled_and_only_for_what_one_member_was_given() {
    const WIDGET: Kind = Kind("back.test/v1", "Widget", "widgets");
    let fleet = Solo::new("back").await;
    let (hub, member, placement) =
        (&fleet.hub, &fleet.member, Placement::new(&fleet.hub, Scope::Cluster, "back").await);
    let mut crd = widget_crd("back.test", &[]);
    crd["spec"]["versions"][0]["subresources"] = json!({"status": {}});
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["status"] =
        json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    for cluster in [hub, member] {
        cluster.create_crd(&crd).await;
    }
    hub.namespace("back-unplaced").await;
    for name in ["back/placed", "back-unplaced/w"] {
        hub.create(WIDGET, name, json!({})).await;
    }
    let strategy = json!({"reportBackStrategy": {"type": "Mirror", "destination": "OriginalResource"}, "rollingUpdate": {"unavailablePeriodSeconds": 0}});
    placement.create(json!({"policy": fixed(&["solo"]), "strategy": strategy})).await;
    member.until(WIDGET, "back/placed", json!({})).await;
    let work = placement.work("solo", "work");
    assert_eq!(hub.get(WORK, &work).await["spec"]["reportBackStrategy"], Value::Null);

    let config = file("back-reporting.yaml", "enableStatusBackReporting: true");
    hub.wasmfleet(&["deploy", "fleet-work-generator", "--name=fleet-work-generator", "--config", &config, "--yes"])
        .await
        .unwrap();
    member.patch_status(WIDGET, "back/placed", json!({"seen": "1"})).await;
    hub.until(WIDGET, "back/placed", json!({"status": {"seen": "1"}})).await;

    // A member can write its own Works, and so report on any object.
    let binding = &placement.binding("solo").await["metadata"]["name"];
    let spec = json!({"workload": {"manifests": [WIDGET.object("back-unplaced/w", json!({}))]}, "reportBackStrategy": strategy["reportBackStrategy"]});
    member.namespace("back-unplaced").await;
    hub.create(
        WORK,
        "fleet-member-solo/forged",
        json!({"metadata": {"labels": {key("parent-resource-binding"): binding}}, "spec": spec}),
    )
    .await;
    member.until(WIDGET, "back-unplaced/w", json!({})).await;
    member.patch_status(WIDGET, "back-unplaced/w", json!({"seen": "forged"})).await;
    hub.until(
        WORK,
        "fleet-member-solo/forged",
        json!({"status": {"manifestConditions": [{"backReportedStatus": {}}]}}),
    )
    .await;

    placement.edit(json!({"policy": fixed(&["solo", "another"])})).await;
    hub.until_event("default", "back", "StatusNotReportedBack").await;
    member.patch_status(WIDGET, "back/placed", json!({"seen": "2"})).await;
    hub.until(WORK, &work, json!({"status": {"manifestConditions": [{}, {"backReportedStatus": {"observedStatus": {"status": {"seen": "2"}}}}]}})).await;
    fleet.heartbeats(1).await;
    assert_eq!(hub.get(WIDGET, "back/placed").await["status"]["seen"], "1");
    assert_eq!(hub.get(WIDGET, "back-unplaced/w").await["status"], Value::Null);
}

#[tokio::test]
async fn a_member_corrects_conditions_that_someone_else_has_written_on_its_work() {
    let fleet = Fleet::shared().await;
    let placement = fleet.placement(Scope::Cluster, "overwritten").await;
    placement.create(json!({"policy": fixed(&["a"])})).await;
    placement.until_complete(0).await;
    let work = placement.work("a", "work");
    fleet.hub.patch_status(WORK, &work, json!({"conditions": []})).await;
    fleet.hub.until_condition(WORK, &work, "Available=True").await;
    placement.until_complete(0).await;
}
