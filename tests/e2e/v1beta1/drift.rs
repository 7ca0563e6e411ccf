//! Edits on a member, and how differences are reported.

use super::prelude::*;
use crate::support::admission::rule;

#[tokio::test]
async fn an_edit_or_a_deletion_is_reverted_and_a_foreign_field_stays_and_is_a_drift_only_in_full_comparison() {
    let fleet = Fleet::shared().await;
    let (a, work) = (&fleet.a, fleet.work("revert").await);
    work.apply(&[work.config_map("c", json!({"ours": "hub"}))]).await;
    a.delete(CONFIG_MAP, "revert/c").await;
    a.until(CONFIG_MAP, "revert/c", json!({})).await;
    a.patch(CONFIG_MAP, "revert/c", json!({"data": {"ours": "edited", "theirs": "added"}})).await;
    a.until(CONFIG_MAP, "revert/c", json!({"data": {"ours": "hub", "theirs": "added"}})).await;
    work.until_entries(json!([{"driftDetails": null}])).await;

    work.set_strategy(json!({"comparisonOption": "FullComparison"})).await;
    let drifts = json!([{"path": "/data/theirs", "valueInMember": "added", "valueInHub": null}]);
    work.until_entries(json!([{"driftDetails": {"observedDrifts": drifts, "observedInMemberClusterGeneration": 0}}]))
        .await;
    work.until("Available=True").await;
}

#[tokio::test]
async fn a_protected_drift_stays_until_the_manifest_changes() {
    let fleet = Fleet::shared().await;
    let (a, work) = (&fleet.a, fleet.work("protected").await);
    work.write(&[work.config_map("c", json!({"v": "hub"}))], json!({"whenToApply": "IfNotDrifted"})).await;
    work.until("Applied=True").await;
    let mut seen = Vec::new();
    for value in ["first", "second"] {
        let edited = a.patch(CONFIG_MAP, "protected/c", json!({"data": {"v": value}})).await;
        let drifts = json!([{"path": "/data/v", "valueInHub": "hub", "valueInMember": value}]);
        let pattern = json!([{"conditions": [{"reason": "FoundDrifts"}], "driftDetails": {"observedDrifts": drifts}}]);
        seen.push(work.until_entries(pattern).await[0]["driftDetails"].take());
        assert_eq!(a.get(CONFIG_MAP, "protected/c").await, edited);
    }
    assert_eq!(seen[0]["firstDriftedObservedTime"], seen[1]["firstDriftedObservedTime"]);
    assert!(seconds(&seen[0]["observationTime"]) < seconds(&seen[1]["observationTime"]));

    let applied = work.apply(&[work.config_map("c", json!({"v": "changed"}))]).await;
    assert_has(&applied["status"]["manifestConditions"], json!([{"driftDetails": null}]));
    assert_eq!(a.get(CONFIG_MAP, "protected/c").await["data"]["v"], "changed");
}

#[tokio::test]
async fn reporting_diffs_writes_nothing_and_gives_each_object_its_result() {
    let fleet = Fleet::shared().await;
    let (a, work) = (&fleet.a, fleet.work("diffs").await);
    a.create(CONFIG_MAP, "diffs/equal", json!({"data": {"v": "hub", "more": "theirs"}})).await;
    a.create(CONFIG_MAP, "diffs/other", json!({"data": {"v": "member"}})).await;
    a.until(CONFIG_MAP, "diffs/kube-root-ca.crt", json!({})).await;
    let before = a.list(CONFIG_MAP, Some("diffs")).await;
    let manifests = ["absent", "equal", "other"].map(|name| work.config_map(name, json!({"v": "hub"})));
    work.write(&manifests, json!({"type": "ReportDiff", "whenToTakeOver": "Never"})).await;
    let entries = work.until_reasons("DiffReported", &["FoundDiff", "NoDiffFound", "FoundDiff"]).await;
    let absent = json!({"observedDiffs": [{"path": "/", "valueInHub": "(the whole object)"}], "observedInMemberClusterGeneration": null});
    let other = json!({"observedDiffs": [{"path": "/data/v", "valueInHub": "hub", "valueInMember": "member"}], "observedInMemberClusterGeneration": 0});
    assert_has(
        &entries,
        json!([{"diffDetails": absent}, {"diffDetails": null, "conditions": [{}]}, {"diffDetails": other}]),
    );
    assert_eq!(
        verdicts(&work.until("DiffReported=True").await["status"]),
        ["DiffReported=True/AllManifestsDiffReported"]
    );
    work.delete().await;
    assert_eq!(a.list(CONFIG_MAP, Some("diffs")).await, before);
}

#[tokio::test]
async fn an_immutable_field_is_compared_in_degraded_mode_and_never_recreated() {
    let fleet = Fleet::shared().await;
    let (a, work) = (&fleet.a, fleet.work("immutable").await);
    a.create(DEPLOYMENT, "immutable/web", deployment("immutable/theirs")).await;
    let (uid, mut manifest) = (a.uid(DEPLOYMENT, "immutable/web").await, deployment("immutable/web"));
    // An envelope can carry these, and they must not fail the dry run.
    manifest["metadata"]["uid"] = json!("00000000-0000-0000-0000-000000000001");
    manifest["metadata"]["resourceVersion"] = json!("1");
    work.write(&[manifest], json!({"type": "ReportDiff"})).await;
    work.until_reasons("DiffReported", &["FoundDiffInDegradedMode"]).await;
    work.until("DiffReported=True").await;
    work.set_strategy(json!({"type": "ClientSideApply"})).await;
    assert_contains(
        &work.until_reasons("Applied", &["ManifestApplyFailed"]).await[0]["conditions"][0]["message"],
        "field is immutable",
    );
    assert!(a.is_intact(DEPLOYMENT, "immutable/web", &uid).await);
}

#[tokio::test]
async fn differences_have_kubefleets_order_and_notation() {
    let fleet = Fleet::shared().await;
    let work = fleet.work("notation").await;
    let manifest = |seconds, command: &[&str], args: &[&str]| {
        let mut object = deployment("notation/web");
        object["spec"]["progressDeadlineSeconds"] = json!(seconds);
        object["spec"]["template"]["spec"]["containers"] =
            json!([{"name": "app", "image": "app:1", "command": command, "args": args}]);
        object
    };
    fleet.a.create(DEPLOYMENT, "notation/web", manifest(1_000_000, &["a", "b"], &["z"])).await;
    work.write(
        &[manifest(2_000_000, &["a"], &["w", "x", "y"])],
        json!({"type": "ReportDiff", "whenToTakeOver": "Never"}),
    )
    .await;
    let at = |field| format!("/spec/template/spec/containers/0/{field}");
    let expected = json!([
        {"path": "/spec/progressDeadlineSeconds", "valueInHub": "2000000", "valueInMember": "1e+06"},
        {"path": at("args/1"), "valueInHub": "x"},
        {"path": at("args/1"), "valueInHub": "x"},
        {"path": at("args/0"), "valueInHub": "w", "valueInMember": "z"},
        {"path": at("command/-"), "valueInMember": "b"},
    ]);
    assert_eq!(work.until_reasons("DiffReported", &["FoundDiff"]).await[0]["diffDetails"]["observedDiffs"], expected);
}

#[tokio::test]
async fn a_secrets_value_is_in_no_status_event_log_or_annotation() {
    let fleet = Fleet::shared().await;
    let (a, work) = (&fleet.a, fleet.work("hidden").await);
    // These are `hubs-secret` and `members-secret`.
    let [ours, theirs] = ["aHVicy1zZWNyZXQ=", "bWVtYmVycy1zZWNyZXQ="];
    work.write(&[SECRET.object("hidden/s", json!({"data": {"k": ours}}))], json!({"whenToApply": "IfNotDrifted"}))
        .await;
    work.until("Applied=True").await;
    a.patch(SECRET, "hidden/s", json!({"data": {"k": theirs}})).await;
    let drifted = work.until_reasons("Applied", &["FoundDrifts"]).await;
    assert_eq!(drifted[0]["driftDetails"]["observedDrifts"][0]["valueInMember"], "(redacted for security reasons)");

    let quoting = json!({"expression": "object.metadata.namespace != 'hidden'", "messageExpression": "object.data.k + ' is not ' + oldObject.data.k"});
    a.refuse_with("hidden", rule(SECRET, &["UPDATE"]), quoting).await;
    until("the policy", async || a.try_patch(SECRET, "hidden/s", json!({})).await, Result::is_err).await.unwrap_err();
    work.set_strategy(json!({"whenToApply": "Always"})).await;
    let failed = work.until_reasons("Applied", &["ManifestApplyFailed"]).await;
    assert_contains(&failed[0]["conditions"][0]["message"], "[redacted] is not [redacted]");
    let (metadata, events) =
        (a.get(SECRET, "hidden/s").await["metadata"].take(), fleet.hub.list(EVENT, Some("fleet-member-a")).await);
    let shown = json!([drifted, failed, metadata, events, fleet.a_host.log()]).to_string();
    assert_eq!([ours, theirs, "hubs-secret", "members-secret"].into_iter().find(|value| shown.contains(value)), None);
    a.stop_refusing("hidden").await;
}

#[tokio::test]
async fn a_status_is_mirrored_while_asked_for_and_trimmed_when_it_would_not_fit() {
    let fleet = Fleet::shared().await;
    let (a, work) = (&fleet.a, fleet.work("mirror").await);
    let small = |name| work.config_map(name, json!({}));
    work.write(&[deployment("mirror/web"), small("c"), small("d")], json!({"comparisonOption": "FullComparison"}))
        .await;
    let report_back = async |r#type| {
        fleet.hub.patch(WORK, &work.key, json!({"spec": {"reportBackStrategy": {"type": r#type}}})).await
    };
    report_back("Mirror").await;
    let observed =
        json!({"apiVersion": "apps/v1", "kind": "Deployment", "status": {"availableReplicas": 1}, "spec": null});
    work.until_entries(json!([{"backReportedStatus": {"observedStatus": observed}}, {"backReportedStatus": null}, {}]))
        .await;
    report_back("Disabled").await;
    work.until_entries(json!([{"backReportedStatus": null}, {}, {}])).await;

    report_back("Mirror").await;
    for name in ["mirror/c", "mirror/d"] {
        a.patch(CONFIG_MAP, name, json!({"metadata": {"labels": {"l": "v"}}, "data": {"big": "x".repeat(750 << 10)}}))
            .await;
    }
    let trimmed = work.until("StatusTrimmed=True/Oversized").await;
    let summary = json!({"driftDetails": {"observedDrifts": [{"path": "/data/big and 1 more path(s)", "valueInMember": "(omitted)"}]}});
    assert_has(&trimmed["status"]["manifestConditions"], json!([{"backReportedStatus": null}, summary, summary]));
    work.delete().await;
}
