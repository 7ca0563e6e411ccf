//! Overrides, and their snapshots.

use super::prelude::*;
use super::rolling::spans;
use crate::support::v1beta1::{CLUSTER_OVERRIDE, CLUSTER_OVERRIDE_SNAPSHOT, OVERRIDE, OVERRIDE_SNAPSHOT};

const WAITING: &str = "RolloutNotStartedYet";

/// No members means all.
fn on(members: &[&str]) -> Value {
    let terms = if members.is_empty() { json!([]) } else { json!([{"labelSelector": named(members)}]) };
    json!({"clusterSelectorTerms": terms})
}

pub fn adding(members: &[&str], path: &str, value: Value) -> Value {
    json!({"clusterSelector": on(members), "jsonPatchOverrides": [{"op": "add", "path": path, "value": value}]})
}

impl Placement {
    /// Creates or changes the ResourceOverride that has the object's name.
    pub async fn put_override(&self, kind: Kind, name: &str, rules: &[Value]) {
        let placement = json!({"name": self.name, "scope": self.pick("Cluster", "Namespaced")});
        let spec = json!({"placement": placement, "resourceSelectors": [by_name(kind, name)], "policy": {"overrideRules": rules}});
        self.hub.put(OVERRIDE, &self.inside(name), json!({"spec": spec})).await;
    }

    /// Waits until the rollout of these ResourceOverride snapshots is complete.
    async fn until_overridden(&self, names: &[&[&str]]) {
        let entry = |names: &&[&str]| {
            let listed: Vec<_> = names.iter().map(|name| json!({"name": name})).collect();
            json!({"applicableResourceOverrides": (!listed.is_empty()).then_some(listed), "conditions": vec![json!({"status": "True"}); 6]})
        };
        let entries: Vec<_> = names.iter().map(entry).collect();
        self.hub.until(self.kind(), &self.key(), json!({"status": {"placementStatuses": entries}})).await;
    }
}

async fn values(fleet: &Fleet, key: &str, pointer: &str) -> Vec<Value> {
    let value = async |member: &Kube| member.get(CONFIG_MAP, key).await.pointer(pointer).cloned().unwrap_or_default();
    futures::future::join_all(fleet.members().map(value)).await
}

#[tokio::test]
async fn ten_snapshots_are_kept_and_one_in_use_keeps_its_place_and_its_name() {
    let fleet = Fleet::shared().await;
    let (hub, placement) = (&fleet.hub, fleet.placement(Scope::Cluster, "revisions").await);
    let edit = async |value: usize, index: usize| {
        placement.put_override(CONFIG_MAP, "app", &[adding(&[], "/data/v", json!(value.to_string()))]).await;
        hub.until(OVERRIDE_SNAPSHOT, &placement.inside(&format!("app-{index}")), json!({})).await
    };
    let indexes = async |latest: &str| {
        let snapshots = hub.list(OVERRIDE_SNAPSHOT, Some(&placement.name)).await;
        let labels =
            snapshots.iter().map(|it| &it["metadata"]["labels"]).filter(|it| it[key("is-latest-snapshot")] == latest);
        let mut indexes: Vec<usize> = labels.map(|it| text(&it[key("override-index")]).parse().unwrap()).collect();
        indexes.sort_unstable();
        indexes
    };
    placement.put("app", "hub").await;
    let owner = json!({"kind": "ResourceOverride", "name": "app", "controller": true, "blockOwnerDeletion": true});
    assert_has(
        &edit(0, 0).await["metadata"],
        json!({"labels": {key("parent-resource-override"): "app"}, "ownerReferences": [owner]}),
    );
    placement.create(json!({"policy": fixed(&["a"]), "strategy": {"rollingUpdate": {"maxUnavailable": 0}}})).await;
    placement.until_complete(0).await;
    for index in 1..=12 {
        edit(index, index).await;
    }
    until("the oldest to go", async || indexes("false").await, |old| *old == [0, 3, 4, 5, 6, 7, 8, 9, 10, 11]).await;
    assert_eq!(indexes("true").await, [12]);

    hub.delete(OVERRIDE, &placement.inside("app")).await;
    hub.until_gone(OVERRIDE, &placement.inside("app")).await;
    assert_eq!(hub.list(OVERRIDE_SNAPSHOT, Some(&placement.name)).await, [json!(null); 0]);
    edit(13, 1).await;
    placement.until_members(&[WAITING]).await;
    assert_eq!(fleet.a.get(CONFIG_MAP, &placement.inside("app")).await["data"]["v"], "0");
    placement.edit(json!({"strategy": {"rollingUpdate": {"maxUnavailable": 1}}})).await;
    fleet.a.until(CONFIG_MAP, &placement.inside("app"), json!({"data": {"v": "13"}})).await;
}

#[tokio::test]
async fn a_namespaced_override_wins_over_the_namespaces_and_its_deletion_is_rolled_out() {
    let fleet = Fleet::shared().await;
    in_both_scopes(async |scope| {
        let (hub, placement) = (&fleet.hub, fleet.placement(scope, "layers").await);
        for name in ["app", "other", "foreign"] {
            placement.put(name, "hub").await;
        }
        let outer = [adding(&[], "/metadata/annotations", json!({"by": "${MEMBER-CLUSTER-NAME}"}))];
        let spec = json!({"clusterResourceSelectors": [by_name(NAMESPACE, &placement.name)], "policy": {"overrideRules": outer}});
        let mut for_nobody = adding(&[], "/data/v", json!("nobody"));
        for_nobody["clusterSelector"].take();
        let label = json!("inner ${MEMBER-CLUSTER-LABEL-KEY-kubernetes-fleet.io/member-name}");
        let foreign = json!({"placement": {"name": "another"}, "resourceSelectors": [by_name(CONFIG_MAP, "foreign")], "policy": {"overrideRules": outer}});
        hub.create(OVERRIDE, &placement.inside("foreign"), json!({"spec": foreign})).await;
        placement.create(json!({})).await;
        placement.until_complete(0).await;
        placement.until("Overridden=True/NoOverrideSpecified", "").await;

        hub.create(CLUSTER_OVERRIDE, &placement.name, json!({"spec": spec})).await;
        placement.put_override(CONFIG_MAP, "app", &[for_nobody, adding(&["b", "c"], "/metadata/annotations/by", label)]).await;
        placement.until_overridden(&[&[], &["app-0"], &["app-0"]]).await;
        let status = placement.until("Overridden=True/OverriddenSucceeded", "").await["status"].take();
        let outer_snapshot = format!("{}-0", placement.name);
        assert_eq!(status["placementStatuses"][0]["applicableClusterResourceOverrides"], json!([outer_snapshot]));
        let by = async |name| values(&fleet, &placement.inside(name), "/metadata/annotations/by").await;
        assert_eq!([by("app").await, by("other").await], [["a", "inner b", "inner c"], ["a", "b", "c"]]);
        assert_eq!(values(&fleet, &placement.inside("app"), "/data/v").await, ["hub"; 3]);

        hub.delete(OVERRIDE, &placement.inside("app")).await;
        placement.until_overridden(&[&[][..]; 3]).await;
        hub.delete(CLUSTER_OVERRIDE, &placement.name).await;
        placement.until("Overridden=True/NoOverrideSpecified", "").await;
        placement.until_complete(0).await;
        assert_eq!(by("app").await, [Value::Null, Value::Null, Value::Null]);
        assert!(spans(&placement).await.concat().is_sorted(), "{:?}", spans(&placement).await);
        hub.until_gone(CLUSTER_OVERRIDE_SNAPSHOT, &outer_snapshot).await;
    })
    .await;
}

#[tokio::test]
async fn a_bad_override_stops_at_one_member_changes_no_work_and_quotes_no_value() {
    let fleet = Fleet::shared().await;
    in_both_scopes(async |scope| {
        let placement = fleet.placement(scope, "bad-patch").await;
        placement.put("app", "hush").await;
        placement.create(json!({})).await;
        placement.until_complete(0).await;
        let works = async || futures::future::join_all(["a", "b", "c"].map(|member| placement.works(member))).await;
        let before = works().await;
        let mut unreadable = json!({"clusterSelector": on(&["nobody"]), "overrideType": "Delete"});
        unreadable["clusterSelector"]["clusterSelectorTerms"][0]["labelSelector"]["matchExpressions"][0]["operator"] = json!("in");
        for (rule, reason, cause) in [
            (adding(&[], "/data/v", json!("hush${MEMBER-CLUSTER-LABEL-KEY-zone}")), "OverriddenFailed", "needs the label zone"),
            (adding(&[], "/spec/x", json!("hush")), "OverriddenFailed", "app-1 fails on ConfigMap"),
            (adding(&[], "/metadata/name", json!("hush")), "OverriddenFailed", "changes its apiVersion, kind, name"),
            (adding(&[], "/metadata/annotations", json!("hush")), "SyncWorkFailed", "invalid metadata"),
            (adding(&[], "/metadata/labels", json!({"k": "hush!"})), "SyncWorkFailed", "invalid metadata"),
            (unreadable, "OverriddenFailed", "invalid label selector"),
        ] {
            placement.put_override(CONFIG_MAP, "app", &[rule]).await;
            placement.until("RolloutStarted=False", cause).await;
            let status = placement.until_members(&[reason, WAITING, WAITING]).await["status"].to_string();
            assert!(!status.contains("hush"), "{status}");
        }
        fleet.hub.delete(OVERRIDE, &placement.inside("app")).await;
        placement.until_complete(0).await;

        let spec = json!({"resourceSelectors": [by_name(CONFIG_MAP, "app")], "policy": {"overrideRules": [adding(&[], "/data/v", json!(""))]}});
        fleet.hub.create(OVERRIDE, &placement.inside(&"x".repeat(64)), json!({"spec": spec})).await;
        placement.until("Available=True", "has over 63 characters").await;
        assert_eq!(works().await, before);
    })
    .await;
}

#[tokio::test]
async fn a_withheld_secret_never_reaches_a_work_however_often_its_override_is_edited() {
    let fleet = Fleet::shared().await;
    in_both_scopes(async |scope| {
        let placement = fleet.placement(scope, "withheld").await;
        let key = placement.inside("key");
        fleet.hub.create(SECRET, &key, json!({"stringData": {"k": "v"}})).await;
        let edit = async |round: usize| {
            let withholding = json!({"clusterSelector": on(&["b"]), "overrideType": "Delete"});
            let marking = adding(&["a"], "/metadata/labels", json!({"round": round.to_string()}));
            placement.put_override(SECRET, "key", &[withholding, marking]).await;
        };
        edit(0).await;
        placement
            .create(json!({"policy": fixed(&["a", "b"]), "strategy": {"rollingUpdate": {"maxUnavailable": 2}}}))
            .await;
        for round in 1..=50 {
            edit(round).await;
        }
        fleet.a.until(SECRET, &key, json!({"metadata": {"labels": {"round": "50"}}})).await;
        placement.until_complete(0).await;
        let work = placement.works("b").await.remove(0);
        assert_eq!(work["metadata"]["generation"], 1, "its manifests must never have changed");
        assert!(!work["spec"].to_string().contains("Secret"), "{work}");
    })
    .await;
}

#[tokio::test]
async fn a_members_new_labels_reach_its_work_and_a_lost_label_changes_nothing() {
    let hub = Fleet::shared().await.hub;
    hub.add_played_member("zoned", json!({"zone": "one"}), json!({})).await;
    let placement = Placement::new(&hub, Scope::Cluster, "zoned").await;
    placement.put("app", "hub").await;
    hub.create(
        ENVELOPE,
        &placement.inside("e"),
        json!({"data": {"c": CONFIG_MAP.object(&placement.inside("wrapped"), json!({}))}}),
    )
    .await;
    for name in ["app", "wrapped"] {
        placement
            .put_override(CONFIG_MAP, name, &[adding(&[], "/data/v", json!("${MEMBER-CLUSTER-LABEL-KEY-zone}"))])
            .await;
    }
    hub.until_event_saying("zoned", "wrapped", "WrappedObjectSelected", "inside ResourceEnvelope zoned/e").await;
    hub.until_event_saying("zoned", "wrapped", "Unmatched", "no ConfigMap wrapped of v1").await;
    placement.create(json!({"policy": fixed(&["zoned"])})).await;
    let until_zone = async |zone| {
        let spec = json!({"workload": {"manifests": [{}, {"data": {"v": zone}}]}});
        hub.until(WORK, &placement.work("zoned", "work"), json!({"spec": spec})).await
    };
    until_zone("one").await;
    hub.patch(MEMBER, "zoned", json!({"metadata": {"labels": {"zone": "two"}}})).await;
    until_zone("two").await;
    hub.patch(MEMBER, "zoned", json!({"metadata": {"labels": {"zone": null}}})).await;
    placement.until("WorkSynchronized=True", "").await;
    placement.until("Applied=False", "needs the label zone").await;
    assert_eq!(until_zone("two").await["metadata"]["generation"], 2);
}

#[tokio::test]
async fn new_labels_never_deliver_what_was_withheld_and_change_nothing_in_a_work_of_kubefleets() {
    let hub = Fleet::shared().await.hub;
    hub.add_played_member("tiered", json!({"tier": "a"}), json!({})).await;
    let placement = Placement::new(&hub, Scope::Cluster, "tiered").await;
    hub.create(SECRET, "tiered/key", json!({})).await;
    for tier in ["a", "b"] {
        let terms = json!([{"labelSelector": {"matchLabels": {"tier": tier}}}]);
        let rules = json!([{"clusterSelector": {"clusterSelectorTerms": terms}, "overrideType": "Delete"}, adding(&[], "/type", json!("Opaque"))]);
        hub.create(
            OVERRIDE,
            &placement.inside(tier),
            json!({"spec": {"resourceSelectors": [by_name(SECRET, "key")], "policy": {"overrideRules": rules}}}),
        )
        .await;
    }
    placement.create(json!({"policy": fixed(&["tiered"])})).await;
    placement.become_available("tiered").await;
    placement.until_complete(0).await;
    let work = placement.work("tiered", "work");
    hub.patch(MEMBER, "tiered", json!({"metadata": {"labels": {"tier": "c"}}})).await;
    placement.until("Available=True", "would deliver Secret tiered/key").await;
    hub.patch(WORK, &work, json!({"metadata": {"annotations": {"wasmfleet.dev/overridden": null}}})).await;
    until(
        "the warning to go",
        async || placement.get().await["status"].to_string(),
        |status| !status.contains("would deliver"),
    )
    .await;
    assert_eq!(hub.get(WORK, &work).await["metadata"]["generation"], 1);
}

#[tokio::test]
async fn a_withheld_secret_that_goes_together_with_its_override_is_not_delivered_from_the_last_snapshot() {
    let fleet = Solo::new("together").await;
    let (hub, member) = (&fleet.hub, &fleet.member);
    hub.configure(
        "fleet-placement",
        json!({"resourceSnapshotCreationMinimumInterval": "0s", "resourceChangesCollectionDuration": "8s"}),
    )
    .await;
    let start = member.audit().len();
    let remove = async |(scope, name): (Scope, &str)| {
        let placement = Placement::new(hub, scope, name).await;
        member.ensure_namespace(&placement.name).await;
        hub.create(SECRET, &placement.inside("key"), json!({})).await;
        placement.put_override(SECRET, "key", &[json!({"clusterSelector": on(&[]), "overrideType": "Delete"})]).await;
        placement.create(json!({})).await;
        placement.until_complete(0).await;
        if name == "together" {
            hub.delete(SECRET, &placement.inside("key")).await;
            hub.delete(OVERRIDE, &placement.inside("key")).await;
        } else {
            hub.delete(NAMESPACE, &placement.name).await;
        }
        hub.until_gone(OVERRIDE, &placement.inside("key")).await;
        match scope {
            Scope::Cluster => drop(placement.until_complete(1).await),
            Scope::Namespaced => hub.until_gone(NAMESPACE, &placement.name).await,
        }
    };
    futures::future::join_all(
        [(Scope::Cluster, "together"), (Scope::Cluster, "whole"), (Scope::Namespaced, "whole")].map(remove),
    )
    .await;
    assert_eq!(member.audit()[start..].iter().find(|request| request.starts_with("create secrets")), None);
}

#[tokio::test]
async fn an_override_that_names_the_wrong_placement_or_has_the_wrong_scope_gets_a_warning() {
    let hub = Fleet::shared().await.hub;
    let placement = Placement::new(&hub, Scope::Cluster, "astray").await;
    placement.put("app", "hub").await;
    placement.create(json!({"policy": fixed(&["a"])})).await;
    let (selectors, policy) =
        (json!([by_name(CONFIG_MAP, "app")]), json!({"overrideRules": [{"overrideType": "Delete"}]}));
    for (name, named, missing) in [
        ("mistyped", json!({"name": "astrya"}), "no ClusterResourcePlacement astrya"),
        ("narrow", json!({"name": "astray", "scope": "Namespaced"}), "no ResourcePlacement astray"),
    ] {
        let spec = json!({"placement": named, "resourceSelectors": selectors, "policy": policy});
        hub.create(OVERRIDE, &placement.inside(name), json!({"spec": spec})).await;
        hub.until_event_saying("astray", name, "Unmatched", missing).await;
    }
    hub.create(
        CLUSTER_OVERRIDE,
        "astray-wide",
        json!({"spec": {"clusterResourceSelectors": selectors, "policy": policy}}),
    )
    .await;
    hub.until_event_saying("default", "astray-wide", "Unmatched", "takes a ResourceOverride").await;
}
