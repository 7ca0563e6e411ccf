//! What an update does to an object that the member has changed too.

use serde_json::{Value, json};

use crate::support::fleet::{Exclusive, Fleet, config_map, deployment, job};
use crate::support::kube::*;
use crate::support::{assert_contains, assert_has, condition, until};

fn outcome(work: &Value, ordinal: usize) -> &Value {
    condition(&work["status"]["manifestConditions"][ordinal], "Applied")
}

fn writes(member: &Kube, key: &str) -> Vec<String> {
    member.audit().into_iter().filter(|line| is_write(line) && line.contains(key)).collect()
}

#[tokio::test]
async fn in_a_built_in_kind_our_fields_win_dropped_ones_go_and_foreign_list_items_stay() {
    let Fleet { hub, a, .. } = Fleet::shared().await;
    let with_containers = |containers: Value| {
        let mut object = deployment("default/merged");
        object["spec"]["template"]["spec"]["containers"] = containers;
        json!([object])
    };
    let variable = |name: &str| json!({"name": name, "value": "1"});
    hub.apply(
        "merged",
        with_containers(json!([{"name": "app", "image": "app:1", "env": [variable("KEPT"), variable("DROPPED")]}])),
    )
    .await;
    let edited = json!([{"name": "app", "image": "edited", "env": [variable("KEPT"), variable("DROPPED"), variable("THEIRS")]}, {"name": "sidecar", "image": "sidecar"}]);
    a.patch(DEPLOYMENT, "default/merged", json!({"metadata": {"finalizers": ["tests/theirs"]}, "spec": {"replicas": 5, "paused": true, "template": {"spec": {"containers": edited}}}})).await;

    let work = hub
        .apply(
            "merged",
            with_containers(json!([{"name": "app", "image": "app:1", "env": [variable("ADDED"), variable("KEPT")]}])),
        )
        .await;
    assert_eq!(outcome(&work, 0)["reason"], "ManifestThreeWayMergePatched");
    // The server decides where their item goes among ours, as it does for kubectl.
    let containers = json!([{"image": "app:1", "env": [variable("THEIRS"), variable("ADDED"), variable("KEPT")]}, {"name": "sidecar"}]);
    let expected = json!({"metadata": {"finalizers": ["tests/theirs"]}, "spec": {"replicas": 1, "paused": true, "template": {"spec": {"containers": containers}}}});
    assert_has(&a.get(DEPLOYMENT, "default/merged").await, expected);
}

#[tokio::test]
async fn in_a_custom_resource_maps_merge_lists_are_replaced_and_a_new_version_is_the_same_object() {
    let Fleet { hub, a, .. } = Fleet::shared().await;
    let [old, new] = ["maps.test/v1", "maps.test/v2"].map(|version| Kind(version, "Widget", "widgets"));
    let mut crd = widget_crd("maps.test", &[]);
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    crd["spec"]["versions"] = json!([{"name": "v1", "served": true, "storage": true, "schema": schema}, {"name": "v2", "served": true, "storage": false, "schema": schema}]);
    a.create_crd(&crd).await;
    hub.apply(
        "maps",
        json!([old.object("default/w", json!({"spec": {"map": {"ours": 1, "dropped": 1}, "list": [{"name": "a"}]}}))]),
    )
    .await;
    let edited = a
        .patch(
            old,
            "default/w",
            json!({"spec": {"map": {"ours": 9, "theirs": 1}, "list": [{"name": "a"}, {"name": "theirs"}]}}),
        )
        .await;

    hub.apply("maps", json!([new.object("default/w", json!({"spec": {"map": {"ours": 1}, "list": [{"name": "b"}]}}))]))
        .await;
    a.until(
        APPLIED_WORK,
        "maps",
        json!({"status": {"appliedResources": [{"version": "v2", "uid": edited["metadata"]["uid"]}]}}),
    )
    .await;
    assert_eq!(
        a.get(new, "default/w").await["spec"],
        json!({"map": {"ours": 1, "theirs": 1}, "list": [{"name": "b"}]})
    );
}

#[tokio::test]
async fn an_update_succeeds_without_the_last_applied_annotation() {
    let Fleet { hub, a, .. } = Fleet::shared().await;
    hub.apply("unrecorded", json!([config_map("unrecorded", json!({"a": "1", "b": "1"}))])).await;
    a.patch(
        CONFIG_MAP,
        "default/unrecorded",
        json!({"metadata": {"annotations": {"fleet.azure.com/last-applied-configuration": null}}}),
    )
    .await;
    hub.apply("unrecorded", json!([config_map("unrecorded", json!({"a": "2"}))])).await;
    assert_eq!(a.get(CONFIG_MAP, "default/unrecorded").await["data"], json!({"a": "2", "b": "1"}));
}

#[tokio::test]
async fn a_placed_object_is_followed_past_the_annotation_limit_and_back_with_its_dropped_keys() {
    let Fleet { hub, a, .. } = Fleet::shared().await;
    hub.namespace("growing").await;
    hub.create(CONFIG_MAP, "growing/s", json!({"data": {"first": "AAAA", "second": "AAAA", "third": "AAAA"}})).await;
    hub.place_namespace("growing", &["a"]).await;
    a.patch(CONFIG_MAP, "growing/s", json!({"data": {"theirs": "AAAA"}})).await;
    let large = |letter: &str| letter.repeat(4 * (400 << 10) / 12 * 4);
    for (change, reason) in [
        (json!({"large": large("A"), "first": null}), "ManifestServerSideApplied"),
        (json!({"large": large("B")}), "ManifestServerSideApplied"),
        (json!({"second": null}), "ManifestServerSideApplied"),
        (json!({"large": null, "third": null, "last": "AAAA"}), "ManifestThreeWayMergePatched"),
    ] {
        let mut expected = hub.patch(CONFIG_MAP, "growing/s", json!({"data": change})).await["data"].take();
        expected["theirs"] = json!("AAAA");
        until("the member's copy", async || a.get(CONFIG_MAP, "growing/s").await["data"] == expected, |same| *same)
            .await;
        assert_eq!(
            outcome(&hub.until_condition(WORK, "fleet-member-a/growing", "Applied=True").await, 1)["reason"],
            reason
        );
    }
}

#[tokio::test]
async fn replicas_that_an_autoscaler_on_the_member_set_stay_through_resyncs_and_updates() {
    let fleet = Fleet::shared().await;
    let Fleet { hub, a, .. } = &fleet;
    hub.namespace("scaled").await;
    hub.create(DEPLOYMENT, "scaled/web", deployment("scaled/web")).await;
    hub.place_namespace("scaled", &["a"]).await;
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"});
    a.create(AUTOSCALER, "scaled/web", json!({"spec": {"scaleTargetRef": target, "minReplicas": 3, "maxReplicas": 5}}))
        .await;
    a.until(DEPLOYMENT, "scaled/web", json!({"spec": {"replicas": 3}})).await;
    // Another object's change takes the Work to a generation that has all of the hub's bookkeeping.
    hub.until(DEPLOYMENT, "scaled/web", json!({"status": {"observedGeneration": 1}})).await;
    hub.create(CONFIG_MAP, "scaled/later", json!({})).await;
    a.until(CONFIG_MAP, "scaled/later", json!({})).await;
    fleet.apply_again("scaled").await;
    let before = writes(a, "scaled/web");
    fleet.apply_again("scaled").await;
    assert_eq!(writes(a, "scaled/web"), before);

    hub.patch(DEPLOYMENT, "scaled/web", json!({"spec": {"minReadySeconds": 7}})).await;
    let updated = a.until(DEPLOYMENT, "scaled/web", json!({"spec": {"minReadySeconds": 7}})).await;
    assert_contains(
        updated["metadata"]["annotations"]["fleet.azure.com/last-applied-configuration"].as_str().unwrap(),
        r#""replicas":3"#,
    );
    hub.patch(DEPLOYMENT, "scaled/web", json!({"spec": {"replicas": 0}})).await;
    a.until(DEPLOYMENT, "scaled/web", json!({"spec": {"replicas": 0}})).await;
}

#[tokio::test]
async fn what_the_server_normalises_or_defaults_is_not_drift_and_a_wrong_type_fails_alone() {
    let fleet = Fleet::shared().await;
    let mut set = deployment("normalised/db");
    let resources =
        json!({"requests": {"cpu": "1000m", "memory": "1.5Gi", "ephemeral-storage": "1e3"}, "limits": {"cpu": 1}});
    (set["kind"], set["spec"]["template"]["spec"]["containers"][0]["resources"]) = (json!("StatefulSet"), resources);
    set["spec"]["template"]["metadata"]["creationTimestamp"] = Value::Null;
    set["spec"]["volumeClaimTemplates"] = json!([{"metadata": {"name": "data"}, "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1.5Gi"}}}}]);
    let mut manifests = vec![NAMESPACE.object("normalised", json!({})), set];
    fleet.hub.apply("normalised", json!(manifests)).await;
    fleet.apply_again("normalised").await;
    let hub_writes = writes(&fleet.hub, "works/status fleet-member-a/normalised");
    fleet.apply_again("normalised").await;
    assert_eq!(writes(&fleet.a, "statefulsets normalised"), ["create statefulsets normalised"]);
    assert_eq!(writes(&fleet.hub, "works/status fleet-member-a/normalised"), hub_writes);
    assert_has(
        &json!(fleet.hub.events("fleet-member-a", "normalised", "ApplyWorkSucceed").await),
        json!([{"count": 1}]),
    );

    manifests.insert(1, DEPLOYMENT.object("normalised/typo", json!({"spec": {"replicas": "two"}})));
    fleet.hub.write_work("normalised", json!(manifests)).await;
    let work = fleet.hub.until_message(WORK, "fleet-member-a/normalised", "Applied=False", "1 of 3").await;
    assert_contains(&outcome(&work, 1)["message"], "replicas");
}

#[tokio::test]
async fn an_immutable_change_fails_alone_with_the_servers_reason_and_stays_on_record() {
    let Fleet { hub, a, .. } = Fleet::shared().await;
    let manifests = |image: &str, value: &str| {
        json!([job("default/immutable", image), config_map("beside-a-job", json!({"v": value}))])
    };
    hub.apply("immutable", manifests("job:1", "1")).await;
    let uid = a.uid(JOB, "default/immutable").await;
    assert_eq!(outcome(&hub.apply("immutable", manifests("job:1", "2")).await, 0)["reason"], "ManifestNoChange");

    hub.write_work("immutable", manifests("job:2", "3")).await;
    let work = hub.until_message(WORK, "fleet-member-a/immutable", "Applied=False", "1 of 2").await;
    assert_contains(&outcome(&work, 0)["message"], "field is immutable");
    assert_eq!(a.get(CONFIG_MAP, "default/beside-a-job").await["data"]["v"], "3");
    until("retries", async || writes(&a, "jobs default/immutable").len(), |tries| *tries >= 3).await;
    assert!(writes(&a, "jobs default/immutable").len() < 20);
    assert_eq!(a.uid(JOB, "default/immutable").await, uid);

    hub.apply("immutable", json!([])).await;
    a.until_gone(JOB, "default/immutable").await;
}

#[tokio::test]
async fn an_edit_on_the_member_stays_and_a_deleted_object_returns_under_its_new_uid() {
    let fleet = Fleet::shared().await;
    let Fleet { hub, a, .. } = &fleet;
    hub.apply("tampered", json!([config_map("edited", json!({"v": "1"})), config_map("returning", json!({}))])).await;
    let edited = a.patch(CONFIG_MAP, "default/edited", json!({"data": {"v": "theirs"}})).await;
    a.delete(CONFIG_MAP, "default/returning").await;
    fleet.apply_again("tampered").await;
    let uid = a.uid(CONFIG_MAP, "default/returning").await;
    a.until(APPLIED_WORK, "tampered", json!({"status": {"appliedResources": [{}, {"uid": uid}]}})).await;
    assert_eq!(a.get(CONFIG_MAP, "default/edited").await, edited);
}

#[tokio::test]
async fn a_job_that_the_member_has_cleaned_up_is_not_run_again_until_it_changes() {
    let fleet = Fleet::shared().await;
    let finishing = |image| {
        let mut job = job("expiring/once", image);
        (job["spec"]["completions"], job["spec"]["ttlSecondsAfterFinished"]) = (json!(0), json!(0));
        json!([NAMESPACE.object("expiring", json!({})), job])
    };
    for (runs, image) in [(1, "job:1"), (2, "job:2")] {
        fleet.hub.apply("expiring", finishing(image)).await;
        fleet.a.until_gone(JOB, "expiring/once").await;
        fleet.apply_again("expiring").await;
        assert_eq!(writes(&fleet.a, "create jobs expiring").len(), runs);
    }
}

#[tokio::test]
async fn a_generated_name_is_made_once_for_each_manifest_and_pruned_like_any_other() {
    let fleet = Fleet::shared().await;
    let Fleet { hub, a, .. } = &fleet;
    a.namespace("generated").await;
    let manifest = |value| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": "generated", "generateName": "made-"}, "data": {"v": value}});
    let values = async || {
        a.list(CONFIG_MAP, Some("generated"))
            .await
            .iter()
            .filter_map(|made| Some(made["data"]["v"].as_str()?.to_owned()))
            .collect::<Vec<_>>()
    };
    hub.apply("generated", json!([manifest("1"), manifest("1")])).await;
    fleet.apply_again("generated").await;
    assert_eq!((values().await.concat(), writes(a, "create configmaps generated").len()), ("11".into(), 2));
    hub.apply("generated", json!([manifest("2")])).await;
    until("the old ones to go", values, |values| values == &["2"]).await;
}

#[tokio::test]
async fn works_that_share_an_object_leave_it_in_peace() {
    let fleet = Fleet::shared().await;
    for name in ["peace-1", "peace-2"] {
        fleet.hub.apply(name, json!([config_map("peace", json!({}))])).await;
    }
    for name in ["peace-1", "peace-2", "peace-1"] {
        fleet.apply_again(name).await;
    }
    assert_eq!(writes(&fleet.a, "configmaps default/peace"), ["patch configmaps default/peace"]);
}

#[tokio::test]
async fn a_service_from_a_hub_of_another_ip_family_gets_the_members() {
    let Fleet { hub, a, .. } = Fleet::shared().await;
    let service = |port| {
        json!([SERVICE.object(
            "default/families",
            json!({"spec": {"ipFamilies": ["IPv6"], "ipFamilyPolicy": "SingleStack", "ports": [{"port": port}]}})
        )])
    };
    for port in [80, 81] {
        hub.apply("families", service(port)).await;
        assert_has(
            &a.get(SERVICE, "default/families").await,
            json!({"spec": {"ipFamilies": ["IPv4"], "ports": [{"port": port}]}}),
        );
    }
}

#[tokio::test]
async fn an_edit_of_one_object_asks_the_member_about_no_other() {
    let fleet = Exclusive::new("one-edit").await;
    fleet.place_application("one-edit").await;
    let edit = async |value: &str| {
        fleet.hub.put(CONFIG_MAP, "one-edit/app", json!({"data": {"v": value}})).await;
        fleet.member.until(CONFIG_MAP, "one-edit/app", json!({"data": {"v": value}})).await;
    };
    edit("1").await;
    edit("2").await;
    let about_others =
        || fleet.member_proxy.count(|seen| ["/secrets/key", "/services/web"].iter().any(|it| seen.path.ends_with(it)));
    let before = about_others();
    edit("3").await;
    assert_eq!(about_others(), before);
}
