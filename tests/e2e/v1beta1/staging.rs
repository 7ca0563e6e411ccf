//! Staged update runs.

use super::overriding::adding;
use super::prelude::*;
use super::rolling::{images, set_image};
use crate::support::v1beta1::{CLUSTER_REQUEST, CLUSTER_RUN, CLUSTER_STRATEGY, OVERRIDE, REQUEST, RUN, STRATEGY};

const SUCCEEDED: &str = "Succeeded=True/UpdateRunSucceeded";
const FAILED: &str = "Succeeded=False/UpdateRunFailed";
const WAITING: &str = "Progressing=False/UpdateRunWaiting";
const REFUSED: &str = "Initialized=False/UpdateRunInitializedFailed";

pub fn external(policy: Value) -> Value {
    json!({"policy": policy, "strategy": {"type": "External"}})
}

pub fn stage(name: &str, members: &[&str], mut settings: Value) -> Value {
    settings["name"] = json!(name);
    settings["labelSelector"] = named(members);
    settings
}

pub fn all_at_once() -> Value {
    json!([{"name": "all", "labelSelector": {}, "maxConcurrency": "100%"}])
}

/// A run, with a strategy of the same name.
pub struct Run<'a> {
    placement: &'a Placement,
    name: String,
}

impl Placement {
    pub async fn run(&self, name: &str, stages: Value, mut spec: Value) -> Run<'_> {
        let run = Run { placement: self, name: format!("{}-{name}", self.name) };
        self.hub.create(self.pick(CLUSTER_STRATEGY, STRATEGY), &run.key(""), json!({"spec": {"stages": stages}})).await;
        spec["placementName"] = json!(self.name);
        spec["stagedRolloutStrategyName"] = json!(run.name);
        spec.as_object_mut().unwrap().entry("state").or_insert(json!("Run"));
        self.hub.create(run.kind(), &run.key(""), json!({"spec": spec})).await;
        run
    }
}

impl Run<'_> {
    pub fn kind(&self) -> Kind {
        self.placement.pick(CLUSTER_RUN, RUN)
    }

    fn request_kind(&self) -> Kind {
        self.placement.pick(CLUSTER_REQUEST, REQUEST)
    }

    /// Its own key, or with a suffix such as `-after-canary` that of a request.
    pub fn key(&self, suffix: &str) -> String {
        let name = format!("{}{suffix}", self.name);
        self.placement.pick(name.clone(), self.placement.inside(&name))
    }

    /// Returns its status.
    pub async fn until(&self, wanted: &str, text: &str) -> Value {
        self.placement.hub.until_message(self.kind(), &self.key(""), wanted, text).await["status"].take()
    }

    async fn set_state(&self, state: &str) {
        self.placement.hub.patch(self.kind(), &self.key(""), json!({"spec": {"state": state}})).await;
    }

    pub async fn approve(&self, suffix: &str) -> Result<String, String> {
        let name = format!("{}{suffix}", self.name);
        let flags = self.placement.pick(vec![], vec!["-n", &self.placement.name]);
        self.placement.hub.wasmfleet(&[&["approve", &name][..], &flags].concat()).await
    }

    pub async fn delete(&self) {
        self.placement.hub.delete(self.kind(), &self.key("")).await;
        self.placement.hub.until_gone(self.kind(), &self.key("")).await;
    }
}

#[tokio::test]
async fn a_run_plans_first_and_then_waits_for_each_approval_and_each_wait() {
    let fleet = Fleet::shared().await;
    in_both_scopes(async |scope| {
        let (hub, placement) = (&fleet.hub, fleet.placement(scope, "stages").await);
        set_image(&placement, "app:1").await;
        placement.create(external(Value::Null)).await;
        placement.until("RolloutStarted=Unknown/RolloutControlledByExternalController", "").await;
        assert!(placement.snapshots().await.is_empty());

        let canary = json!({"afterStageTasks": [{"type": "Approval"}, {"type": "TimedWait", "waitTime": "3s"}]});
        let stages = json!([stage("canary", &["b"], canary), stage("prod", &["a", "c"], json!({"beforeStageTasks": [{"type": "Approval"}]}))]);
        let run = placement.run("1", stages, json!({"state": "Initialize"})).await;
        let plan = run.until("Initialized=True", "").await;
        assert_eq!(verdicts(&plan), ["Initialized=True/UpdateRunInitializedSuccessfully"]);
        let prod = json!({"clusters": [{"clusterName": "a"}, {"clusterName": "c"}], "conditions": null});
        let removals = json!({"stageName": "kubernetes-fleet.io/deleteStage", "clusters": []});
        assert_has(&plan, json!({"resourceSnapshotIndexUsed": "0", "policyObservedClusterCount": 3, "stagesStatus": [{}, prod], "deletionStageStatus": removals}));
        assert_eq!((placement.snapshots().await.len(), placement.works("b").await.len()), (1, 0));

        run.set_state("Run").await;
        let waiting = run.until(WAITING, "After the stage canary it waits for approval: wasmfleet approve").await;
        assert_eq!(images(&fleet, &placement).await, [json!(null), json!("app:1"), json!(null)]);
        let (requests, key) = (run.request_kind(), run.key("-after-canary"));
        let deleted = hub.uid(requests, &key).await;
        hub.delete(requests, &key).await;
        until("the request to return", async || hub.uid(requests, &key).await, |uid| *uid != deleted).await;
        assert_contains(run.approve("-after-canry").await.unwrap_err(), &format!("{}-after-canary", run.name));
        let misplaced = ["approve", &format!("{}-after-canary", run.name), "-n", "default"];
        let hint = placement.pick("without -n".into(), format!("-n {}", placement.name));
        assert_contains(hub.wasmfleet(&misplaced).await.unwrap_err(), &hint);
        run.approve("-after-canary").await.unwrap();
        let status = run.until(WAITING, "Before the stage prod").await;
        let began = seconds(&condition(&waiting["stagesStatus"][0], "Progressing")["lastTransitionTime"]);
        assert!(seconds(&status["stagesStatus"][0]["endTime"]) > began + 3, "{status}");
        hub.until_condition(requests, &key, "ApprovalAccepted=True").await;
        assert!(placement.works("a").await.is_empty());

        run.approve("-before-prod").await.unwrap();
        let status = run.until(SUCCEEDED, "").await;
        assert_eq!(images(&fleet, &placement).await, ["app:1"; 3]);
        let ended = ["Progressing=False/StageUpdatingSucceeded", "Succeeded=True/StageUpdatingSucceeded"];
        assert_eq!([&status["stagesStatus"][1], &status["deletionStageStatus"]].map(verdicts), [ended; 2]);
        assert!(!status.to_string().contains(r#""observedGeneration":1"#), "{status}");
        placement.until_complete(0).await;
        run.delete().await;
        assert!(hub.get(requests, &key).await.is_null());
    })
    .await;
}

#[tokio::test]
async fn a_run_takes_the_edit_before_it_and_keeps_its_snapshots_and_an_index_goes_back() {
    let fleet = Fleet::shared().await;
    in_both_scopes(async |scope| {
        let placement = fleet.placement(scope, "indexes").await;
        let data = async || fleet.a.get(CONFIG_MAP, &placement.inside("app")).await["data"].take();
        let mut spec = external(fixed(&["a"]));
        spec["revisionHistoryLimit"] = json!(1);
        placement.put("app", "0").await;
        placement.put_override(CONFIG_MAP, "app", &[adding(&[], "/data/o", json!("0"))]).await;
        placement.create(spec).await;
        let planned = placement.run("planned", all_at_once(), json!({"state": "Initialize"})).await;
        planned.until("Initialized=True", "").await;

        placement.put("app", "1").await;
        placement.put_override(CONFIG_MAP, "app", &[adding(&[], "/data/o", json!("1"))]).await;
        placement.run("new", all_at_once(), json!({})).await.until(SUCCEEDED, "").await;
        assert_eq!(data().await, json!({"v": "1", "o": "1"}));
        placement.run("back", all_at_once(), json!({"resourceSnapshotIndex": "0"})).await.until(SUCCEEDED, "").await;
        assert_eq!(data().await, json!({"v": "0", "o": "1"}));
        planned.set_state("Run").await;
        planned.until(SUCCEEDED, "").await;
        assert_eq!(data().await, json!({"v": "0", "o": "0"}));
    })
    .await;
}

#[tokio::test]
async fn a_run_that_cannot_begin_says_why_and_delivers_nothing() {
    let fleet = Fleet::shared().await;
    in_both_scopes(async |scope| {
        let placement = fleet.placement(scope, "unfit").await;
        let refused = async |name: &str, stages, spec, cause| {
            placement.run(name, stages, spec).await.until(REFUSED, cause).await;
        };
        refused("early", all_at_once(), json!({}), "There is no placement").await;
        placement.create(external(Value::Null)).await;
        let all = ["a", "b", "c"];
        let wait = json!({"afterStageTasks": [{"type": "TimedWait", "waitTime": "1d2h"}]});
        refused("none", json!([stage("one", &["a", "b"], json!({}))]), json!({}), "in no stage: c").await;
        refused(
            "two",
            json!([stage("one", &all, json!({})), stage("two", &["b"], json!({}))]),
            json!({}),
            "b is in both",
        )
        .await;
        refused("wait", json!([stage("one", &all, wait)]), json!({}), "waitTime \"1d2h\"").await;
        refused("text", all_at_once(), json!({"resourceSnapshotIndex": "latest"}), "is not a number").await;
        refused("gone", all_at_once(), json!({"resourceSnapshotIndex": "7"}), "no resource snapshot of the index 7")
            .await;
        placement.edit(json!({"resourceSelectors": [by_name(Kind("absent.test/v1", "Absent", ""), "any")]})).await;
        refused("kind", all_at_once(), json!({}), "Absent").await;
        assert!(placement.snapshots().await.is_empty() && placement.works("a").await.is_empty());
    })
    .await;
}

#[tokio::test]
async fn a_run_stops_gets_stuck_goes_on_and_gives_way_to_another() {
    let hub = Fleet::shared().await.hub;
    let members = ["slow-a", "slow-b", "slow-c"];
    for (name, rank) in members.into_iter().zip(["10", "9", "2"]) {
        hub.add_played_member(name, json!({"rank": rank}), json!({})).await;
    }
    in_both_scopes(async |scope| {
        let placement = Placement::new(&hub, scope, "slow").await;
        placement.create(external(fixed(&members))).await;
        let settings =
            json!({"sortingLabelKey": "rank", "maxConcurrency": "70%", "afterStageTasks": [{"type": "Approval"}]});
        let run = placement.run("1", json!([stage("one", &members, settings)]), json!({})).await;
        let mut status = run.until("Progressing=True/UpdateRunProgressing", "updating slow-c, slow-b").await;
        status["stagesStatus"][0]["clusters"][0]["conditions"][0]["lastTransitionTime"] = json!("2020-01-01T00:00:00Z");
        hub.patch_status(run.kind(), &run.key(""), status).await;
        run.until("Progressing=False/UpdateRunStuck", "slow-c has taken over 5 minutes: ").await;
        run.set_state("Stop").await;
        run.until("Progressing=False/UpdateRunStuck", "").await;
        placement.become_available("slow-c").await;
        run.until("Progressing=Unknown/UpdateRunStopping", "updating slow-b").await;
        placement.become_available("slow-b").await;
        run.until("Progressing=False/UpdateRunStopped", "").await;
        assert_eq!(placement.binding("slow-a").await["spec"]["state"], "Scheduled");

        run.set_state("Run").await;
        placement.become_available("slow-a").await;
        run.until(WAITING, "for approval").await;
        run.set_state("Stop").await;
        run.until("Progressing=False/UpdateRunStopped", "").await;
        assert_contains(run.approve("-after-one").await.unwrap(), "is stopped");
        run.set_state("Run").await;
        run.until(SUCCEEDED, "").await;

        placement.put("app", "1").await;
        let first = placement.run("2", all_at_once(), json!({})).await;
        first.until("Progressing=True", "").await;
        placement.run("3", all_at_once(), json!({"resourceSnapshotIndex": "0"})).await;
        let status = first.until(FAILED, "another run").await;
        assert_contains(&status["stagesStatus"][0]["clusters"], "ClusterUpdatingFailed");
    })
    .await;
}

#[tokio::test]
async fn dropped_members_go_only_after_the_last_stage_and_an_edited_policy_fails_the_run() {
    let fleet = Fleet::shared().await;
    in_both_scopes(async |scope| {
        let placement = fleet.placement(scope, "shrink").await;
        placement.put("app", "0").await;
        placement.create(external(fixed(&["a", "b", "c"]))).await;
        placement.run("1", all_at_once(), json!({})).await.until(SUCCEEDED, "").await;
        let stages = || {
            json!([
                stage("one", &["a", "c"], json!({})),
                stage("two", &["b"], json!({"afterStageTasks": [{"type": "Approval"}]}))
            ])
        };

        placement.edit(json!({"policy": fixed(&["a", "c"])})).await;
        let overtaken = placement.run("2", stages(), json!({})).await;
        let status = overtaken.until(WAITING, "After the stage two").await;
        assert_has(&status["stagesStatus"][1], json!({"clusters": [], "startTime": null}));
        placement.edit(json!({"policy": fixed(&["a"])})).await;
        overtaken.until(FAILED, "policy has changed").await;
        assert_contains(overtaken.approve("-after-two").await.unwrap_err(), "has failed");

        let run = placement.run("3", stages(), json!({})).await;
        run.until(WAITING, "After the stage two").await;
        assert_eq!(placement.bindings().await.len(), 3);
        run.approve("-after-two").await.unwrap();
        let status = run.until(SUCCEEDED, "").await;
        assert_has(&status["deletionStageStatus"]["clusters"], json!([{"clusterName": "b"}, {"clusterName": "c"}]));
        assert_eq!(placement.bindings().await.len(), 1);
        fleet.c.until_gone(CONFIG_MAP, &placement.inside("app")).await;
    })
    .await;
}

#[tokio::test]
async fn a_member_that_joins_during_a_run_waits_for_the_next_and_one_that_leaves_is_skipped() {
    let hub = Fleet::shared().await.hub;
    for name in ["churn-a", "churn-b"] {
        hub.add_played_member(name, json!({}), json!({})).await;
    }
    let placement = Placement::new(&hub, Scope::Cluster, "churn").await;
    placement.create(external(among_played("churn"))).await;
    let run = placement.run("1", json!([{"name": "all", "labelSelector": {}}]), json!({})).await;
    run.until("Progressing=True", "updating churn-a").await;
    hub.add_played_member("churn-c", json!({}), json!({})).await;
    placement.until_picked(&["churn-a", "churn-b", "churn-c"]).await;
    hub.delete(MEMBER, "churn-a").await;
    placement.become_available("churn-b").await;
    run.until(SUCCEEDED, "were skipped: churn-a. these were picked during the run, and wait for the next: churn-c")
        .await;
    assert!(placement.works("churn-c").await.is_empty());
    placement.run("2", all_at_once(), json!({})).await.until("Progressing=True", "updating churn-c").await;
}

#[tokio::test]
async fn a_run_fails_when_its_override_is_deleted_and_the_next_delivers_the_new_one() {
    let fleet = Fleet::shared().await;
    let (hub, placement) = (&fleet.hub, fleet.placement(Scope::Cluster, "remade").await);
    let set =
        async |path, value: &str| placement.put_override(CONFIG_MAP, "app", &[adding(&[], path, json!(value))]).await;
    placement.put("app", "hub").await;
    set("/data/v", "first").await;
    placement.create(external(fixed(&["a"]))).await;
    placement.run("1", all_at_once(), json!({})).await.until(SUCCEEDED, "").await;
    set("/spec/v", "bad").await;
    let run = placement.run("2", all_at_once(), json!({})).await;
    placement.until("Overridden=False", "app-1 fails").await;
    run.until("Progressing=True", "Warning: on a: The override snapshot app-1 fails").await;

    hub.delete(OVERRIDE, &placement.inside("app")).await;
    hub.until_gone(OVERRIDE, &placement.inside("app")).await;
    run.until(FAILED, "override snapshot app-1").await;
    set("/data/v", "second").await;
    placement.run("3", all_at_once(), json!({})).await.until(SUCCEEDED, "").await;
    assert_eq!(fleet.a.get(CONFIG_MAP, &placement.inside("app")).await["data"]["v"], "second");
}

#[tokio::test]
async fn a_failing_canary_shows_in_the_status_and_a_run_that_another_has_overtaken_takes_no_member_back() {
    let fleet = Fleet::shared().await;
    let placement = fleet.placement(Scope::Cluster, "hotfix").await;
    placement.put("app", "faulty").await;
    placement.create(external(fixed(&["a", "b"]))).await;
    let approval = json!({"afterStageTasks": [{"type": "Approval"}]});
    let stages = json!([stage("canary", &["a"], approval), stage("rest", &["b"], json!({}))]);
    let overtaken = placement.run("1", stages.clone(), json!({})).await;
    overtaken.until(WAITING, "After the stage canary").await;
    placement.put("app", "mended").await;
    placement.run("2", all_at_once(), json!({})).await.until(SUCCEEDED, "").await;
    overtaken.until(FAILED, "has changed the binding to a").await;
    assert_eq!(fleet.b.get(CONFIG_MAP, &placement.inside("app")).await["data"]["v"], "mended");

    placement.put("app", "next").await;
    placement.put_override(CONFIG_MAP, "app", &[adding(&[], "/data/v", Value::Null)]).await;
    placement.run("3", stages, json!({})).await;
    placement.until("RolloutStarted=Unknown", "On a: The override snapshot app-0 fails").await;
    assert_eq!(fleet.a.get(CONFIG_MAP, &placement.inside("app")).await["data"]["v"], "mended");
}
