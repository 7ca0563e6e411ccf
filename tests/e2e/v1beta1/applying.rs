//! Applying manifests, and judging their availability.

use super::prelude::*;

const LAST_APPLIED: &str = "kubernetes-fleet.io/last-applied-configuration";

fn sorted(mut value: Value) -> Value {
    value.sort_all_objects();
    value
}

#[tokio::test]
async fn an_applied_object_has_kubefleets_annotations_and_owner() {
    let fleet = Fleet::shared().await;
    let work = fleet.work("vector").await;
    let labels = json!({"app": "web", "app.kubernetes.io/name": "web"});
    let manifest = CONFIG_MAP.object("vector/cfg", json!({"metadata": {"labels": labels}, "data": {"a": "x<y"}}));
    let applied = work.apply(&[manifest]).await;
    assert_eq!(applied["metadata"]["finalizers"], json!([key("work-cleanup")]));
    assert_eq!(
        verdicts(&applied["status"]),
        ["Applied=True/AllManifestsApplied", "Available=True/AllManifestsAvailable"]
    );

    let (live, record) = (fleet.a.get(CONFIG_MAP, "vector/cfg").await, fleet.a.get(APPLIED_WORK, "vector").await);
    let owner = json!({"apiVersion": WORK.0, "blockOwnerDeletion": true, "kind": "AppliedWork", "name": "vector", "uid": record["metadata"]["uid"]});
    let hash = "b3f5501bd9e6fe5fab20badd3b7f2eb08028417c635ec2b44c4f931d13c69ef4";
    let metadata = json!({"annotations": {key("spec-hash"): hash}, "labels": labels, "name": "cfg", "namespace": "vector", "ownerReferences": [owner]});
    let recorded = format!(
        r#"{{"apiVersion":"v1","data":{{"a":"x\u003cy"}},"kind":"ConfigMap","metadata":{}}}"#,
        sorted(metadata)
    );
    assert_eq!(live["metadata"]["annotations"], json!({key("spec-hash"): hash, LAST_APPLIED: recorded + "\n"}));
    assert_has(
        &live["metadata"],
        json!({"ownerReferences": [owner], "managedFields": [{"manager": "work-api-agent"}]}),
    );
    let entry = json!({"ordinal": 0, "version": "v1", "kind": "ConfigMap", "resource": "configmaps", "namespace": "vector", "name": "cfg", "uid": live["metadata"]["uid"]});
    assert_eq!(record["status"]["appliedResources"], json!([entry]));
}

#[tokio::test]
async fn manifests_apply_in_any_order_and_each_bad_one_has_its_own_result() {
    let fleet = Fleet::shared().await;
    let work = fleet.work("waves").await;
    let widget = Kind("waves.test/v1", "Widget", "widgets").object("waves-made/w", json!({}));
    work.write(&[widget, widget_crd("waves.test", &[]), NAMESPACE.object("waves-made", json!({}))], json!({})).await;
    work.until("Available=True/WorkNotTrackable").await;

    let work = fleet.work("mixed").await;
    let unknown = Kind("nowhere.test/v1", "Gadget", "gadgets").object("mixed/g", json!({}));
    let generated =
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"generateName": "g-", "namespace": "mixed"}});
    work.write(
        &[unknown, generated, work.config_map("good", json!({"v": "1"})), work.config_map("good", json!({"v": "2"}))],
        json!({}),
    )
    .await;
    let entries = work.until_reasons("Applied", &["DecodingErred", "FoundGenerateName", "Applied", "Duplicated"]).await;
    assert_eq!(
        entries[0]["identifier"],
        json!({"ordinal": 0, "group": "nowhere.test", "version": "v1", "kind": "Gadget", "namespace": "mixed", "name": "g"})
    );
    assert_eq!(verdicts(&work.until("Applied=False").await["status"]), ["Applied=False/SomeManifestsAreNotApplied"]);
    assert_eq!(fleet.a.get(CONFIG_MAP, "mixed/good").await["data"]["v"], "1");
}

#[tokio::test]
async fn each_tracked_kind_turns_available_when_it_is_ready() {
    let fleet = Fleet::shared().await;
    let (a, work) = (&fleet.a, fleet.work("ready").await);
    a.create(NODE, "ready", json!({"metadata": {"labels": {"test": "ready"}}})).await;
    let workload = |kind: Kind, name| {
        let mut object = kind.object(&work.inside(name), with_image(deployment(&work.inside(name)), "app:fails"));
        object["spec"].as_object_mut().unwrap().remove("replicas");
        object["spec"]["template"]["spec"]["nodeSelector"] = json!({"test": "ready"});
        object["spec"]["template"]["spec"]["tolerations"] = json!([{"operator": "Exists"}]);
        object
    };
    let service =
        |name, r#type| SERVICE.object(&work.inside(name), json!({"spec": {"type": r#type, "ports": [{"port": 80}]}}));
    let budget = Kind("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets")
        .object("ready/budget", json!({"spec": {"minAvailable": 1, "selector": {}}}));
    let workloads = [workload(DEPLOYMENT, "web"), workload(STATEFUL_SET, "db"), workload(DAEMON_SET, "agent")];
    let others = [
        service("outer", "LoadBalancer"),
        service("inner", "ClusterIP"),
        budget,
        crate::support::fleet::job("ready/job", "job:1"),
    ];
    work.write(&[&workloads[..], &others].concat(), json!({})).await;
    let waiting = "ManifestNotAvailableYet";
    work.until_reasons("Available", &[waiting, waiting, waiting, waiting, "Available", "Available", "NotTrackable"])
        .await;
    work.until("Available=False/SomeManifestsAreNotAvailable").await;

    for pod in until("the Pods", async || a.list(POD, Some("ready")).await, |pods| pods.len() == 4).await {
        let name = text(&pod["spec"]["containers"][0]["name"]);
        a.kubectl(&[
            "set",
            "image",
            "-n=ready",
            &format!("pod/{}", text(&pod["metadata"]["name"])),
            &format!("{name}=app:1"),
        ])
        .await;
    }
    a.patch_status(SERVICE, "ready/outer", json!({"loadBalancer": {"ingress": [{"hostname": "lb.test"}]}})).await;
    work.until("Available=True/WorkNotTrackable").await;
}

#[tokio::test]
async fn an_object_too_large_for_its_record_follows_all_the_same() {
    let fleet = Fleet::shared().await;
    let work = fleet.work("large").await;
    for (data, is_recorded) in
        [(json!({"a": "1", "b": "2"}), true), (json!({"a": "x".repeat(300 << 10)}), false), (json!({"c": "3"}), true)]
    {
        work.apply(&[work.config_map("c", data.clone())]).await;
        let live = fleet.a.get(CONFIG_MAP, "large/c").await;
        assert!(live["data"] == data);
        assert_eq!(live["metadata"]["annotations"][LAST_APPLIED] != "", is_recorded);
    }

    // The member's own annotations take from the same room.
    fleet.a.annotate(CONFIG_MAP, "large/c", "theirs", &"x".repeat(200 << 10)).await;
    work.apply(&[work.config_map("c", json!({"d": "x".repeat(100 << 10)}))]).await;
    let live = fleet.a.get(CONFIG_MAP, "large/c").await;
    assert!(live["data"]["c"].is_null() && live["data"]["d"].is_string());
    assert!(
        live["metadata"]["annotations"][LAST_APPLIED] == "" && live["metadata"]["annotations"]["theirs"].is_string()
    );
}

#[tokio::test]
async fn server_side_apply_follows_the_manifest_and_takes_anothers_field_only_when_forced() {
    let fleet = Fleet::shared().await;
    let (a, work) = (&fleet.a, fleet.work("ssa").await);
    let manifest = |image, labels: Value| {
        let mut object = with_image(deployment("ssa/web"), image);
        object["metadata"]["labels"] = labels;
        [object]
    };
    work.write(
        &manifest("app:1", json!({"a": "1", "b": "2", "app.kubernetes.io/version": "1"})),
        json!({"type": "ServerSideApply"}),
    )
    .await;
    work.until("Available=True").await;
    // The first change leaves the hash as it is.
    for (image, labels) in [("app:1", json!({"a": "1", "b": "2"})), ("app:2", json!({"a": "1"}))] {
        work.apply(&manifest(image, labels.clone())).await;
        let live = a.get(DEPLOYMENT, "ssa/web").await;
        assert_eq!(
            (&live["metadata"]["labels"], &live["metadata"]["annotations"][LAST_APPLIED]),
            (&labels, &Value::Null)
        );
        assert_eq!(live["spec"]["template"]["spec"]["containers"][0]["image"], image);
    }

    a.kubectl(&["set", "image", "-n=ssa", "deployment/web", "app=app:theirs"]).await;
    let entries = work.until_reasons("Applied", &["ManifestApplyFailed"]).await;
    assert_contains(&entries[0]["conditions"][0]["message"], "serverSideApplyConfig.force");
    work.set_strategy(json!({"serverSideApplyConfig": {"force": true}})).await;
    work.until("Applied=True").await;
    assert_eq!(a.get(DEPLOYMENT, "ssa/web").await["spec"]["template"]["spec"]["containers"][0]["image"], "app:2");

    // What was applied on the server is still known to be ours afterwards.
    work.write(&manifest("app:2", json!({})), json!({"type": "ClientSideApply", "serverSideApplyConfig": null})).await;
    a.until(DEPLOYMENT, "ssa/web", json!({"metadata": {"labels": null}})).await;
}

#[tokio::test]
async fn a_members_autoscaler_and_the_hubs_own_fields_are_left_out_of_applying() {
    let fleet = Fleet::shared().await;
    let (a, work) = (&fleet.a, fleet.work("scaled").await);
    let mut claim = CLAIM.object("scaled/data", crate::support::application::claim());
    claim["metadata"]["finalizers"] = json!(["hub.test/only"]);
    claim["metadata"]["annotations"] = json!({"pv.kubernetes.io/bound-by-controller": "yes"});
    claim["spec"]["volumeName"] = json!("the-hubs-volume");
    work.write(&[deployment("scaled/web"), claim], json!({"whenToApply": "IfNotDrifted"})).await;
    work.until("Available=True").await;
    assert_has(
        &a.get(CLAIM, "scaled/data").await,
        json!({"metadata": {"finalizers": ["kubernetes.io/pvc-protection"]}, "spec": {"volumeName": null}}),
    );

    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"});
    a.create(AUTOSCALER, "scaled/web", json!({"spec": {"scaleTargetRef": target, "minReplicas": 3, "maxReplicas": 3}}))
        .await;
    let scaled = a.until(DEPLOYMENT, "scaled/web", json!({"status": {"availableReplicas": 3}})).await;
    let seen = json!({"observedGeneration": scaled["metadata"]["generation"], "status": "True"});
    work.until_entries(json!([{"conditions": [seen, seen], "driftDetails": null}, {"driftDetails": null}])).await;

    a.delete(AUTOSCALER, "scaled/web").await;
    work.until_reasons("Applied", &["FoundDrifts", "Applied"]).await;
}

#[tokio::test]
async fn a_field_that_the_member_lacks_fails_until_its_crd_has_it() {
    const WIDGET: Kind = Kind("strict.test/v1", "Widget", "widgets");
    let fleet = Fleet::shared().await;
    let work = fleet.work("strict").await;
    fleet.a.create_crd(&widget_crd("strict.test", &["old"])).await;
    work.write(&[WIDGET.object("strict/w", json!({"spec": {"old": "1", "new": "2"}}))], json!({})).await;
    assert_contains(
        &work.until_reasons("Applied", &["ManifestApplyFailed"]).await[0]["conditions"][0]["message"],
        "spec.new",
    );
    fleet.a.patch(CRD, "widgets.strict.test", widget_crd("strict.test", &["old", "new"])).await;
    fleet.a.until(WIDGET, "strict/w", json!({"spec": {"new": "2"}})).await;
}

#[tokio::test]
async fn an_expired_job_does_not_run_again_but_does_under_another_name() {
    let fleet = Fleet::shared().await;
    let work = fleet.work("expiring").await;
    let job = |name| {
        let mut job = crate::support::fleet::job(&work.inside(name), "job:1");
        job["spec"]["ttlSecondsAfterFinished"] = json!(0);
        job
    };
    work.apply(&[job("first")]).await;
    fleet.a.delete(JOB, "expiring/first").await;
    work.apply(&[job("first"), job("second")]).await;
    assert_eq!(fleet.a.list(JOB, Some("expiring")).await.iter().map(key_of).collect::<Vec<_>>(), ["expiring/second"]);
}
