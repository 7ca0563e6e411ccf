//! From a placement to Works, and on to the members.

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::support::fleet::{Fleet, by_label, by_name, in_member_namespace, labelled, reported};
use crate::support::kube::*;
use crate::support::{assert_contains, assert_has, condition, until};

#[tokio::test]
async fn named_objects_go_cleaned_into_a_work_for_each_member_and_are_applied_once_all_say_so() {
    let Fleet { hub, hub_host, .. } = Fleet::shared().await;
    let members = ["named-1", "named-2"];
    futures::future::join_all(members.map(|member| hub.silent_member(member))).await;
    let annotations = json!({"kubectl.kubernetes.io/last-applied-configuration": "{}"});
    let rules = json!([{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]);
    hub.create(CLUSTER_ROLE, "named", json!({"metadata": {"annotations": annotations}, "rules": rules})).await;
    hub.create_crd(&widget_crd("named.test", &["size"])).await;
    let placement =
        hub.place("named", &members, json!([by_name(CLUSTER_ROLE, "named"), by_name(CRD, "widgets.named.test")])).await;

    for member in members {
        let work = hub
            .until_manifests(member, "named", &["CustomResourceDefinition/widgets.named.test", "ClusterRole/named"])
            .await;
        let manifests = &work["spec"]["workload"]["manifests"];
        assert_has(&manifests[0], json!({"status": null, "metadata": {"uid": null, "generation": null}}));
        assert_eq!(manifests[1], CLUSTER_ROLE.object("named", json!({"rules": rules})));
        // With no special characters and no floats, Go's encoding is plain compact JSON with sorted keys.
        let hash = format!("{:x}", Sha256::digest(work["spec"]["workload"].to_string()));
        let owner = json!({"kind": PLACEMENT.1, "uid": placement["metadata"]["uid"], "controller": true, "blockOwnerDeletion": true});
        let labels =
            json!({"work.fleet.azure.com/placement-name": "named", "kubernetes.azure.com/managed-by": "fleet"});
        let annotations = json!({"work.fleet.azure.com/spec-hash-value": hash});
        assert_has(
            &work["metadata"],
            json!({"labels": labels, "annotations": annotations, "ownerReferences": [owner]}),
        );
    }
    let status = &hub.until_condition(PLACEMENT, "named", "Applied=Unknown/ApplyPending").await["status"];
    assert_has(condition(status, "Scheduled"), json!({"status": "True", "reason": "ScheduleSucceeded"}));
    assert_has(
        status,
        json!({"targetClusters": members, "selectedResources": [{"kind": CRD.1}, {"kind": "ClusterRole", "name": "named", "version": "v1"}]}),
    );

    for member in members {
        hub.patch_status(
            WORK,
            &in_member_namespace(member, "named"),
            json!({"conditions": [reported("Applied", "True", 1)]}),
        )
        .await;
    }
    hub.until_condition(PLACEMENT, "named", "Applied=True/ApplySucceeded").await;
    hub.until_event("default", "named", "ResourceApplied").await;
    let counted = async || hub_host.metric("placement_apply_succeed_counter", "\"named\"").await;
    until("the counter", counted, |count| *count == Some(1.0)).await;

    // What the members said was about the previous content.
    hub.patch(CLUSTER_ROLE, "named", json!({"rules": []})).await;
    hub.until_condition(PLACEMENT, "named", "Applied=Unknown/ApplyPending").await;
}

#[tokio::test]
async fn a_label_selector_places_exactly_the_objects_that_match() {
    let Fleet { hub, a, .. } = Fleet::shared().await;
    for (name, label) in [("match-1", "match"), ("match-2", "match"), ("match-not", "other")] {
        hub.create(CLUSTER_ROLE, name, labelled(label)).await;
    }
    hub.place("match", &["a"], json!([by_label(CLUSTER_ROLE, "match")])).await;
    hub.until_manifests("a", "match", &["ClusterRole/match-1", "ClusterRole/match-2"]).await;
    a.until(CLUSTER_ROLE, "match-1", json!({})).await;

    hub.patch(CLUSTER_ROLE, "match-not", labelled("match")).await;
    hub.patch(CLUSTER_ROLE, "match-1", labelled("other")).await;
    hub.until_manifests("a", "match", &["ClusterRole/match-2", "ClusterRole/match-not"]).await;
    a.until_gone(CLUSTER_ROLE, "match-1").await;
}

#[tokio::test]
async fn a_missing_object_schedules_nothing_until_an_existing_one_is_selected() {
    let Fleet { hub, .. } = Fleet::shared().await;
    hub.place("missing", &["a"], json!([by_name(CLUSTER_ROLE, "missing")])).await;
    let placement = hub.until_message(PLACEMENT, "missing", "Scheduled=False/ScheduleFailed", "no object").await;
    assert_has(
        &placement["status"],
        json!({"targetClusters": null, "selectedResources": null, "failedPlacements": null}),
    );
    assert!(hub.get(WORK, "fleet-member-a/missing").await.is_null());

    hub.create(CLUSTER_ROLE, "present", json!({})).await;
    let selectors = json!([by_name(CLUSTER_ROLE, "missing"), by_name(CLUSTER_ROLE, "present")]);
    hub.patch(PLACEMENT, "missing", json!({"spec": {"resourceSelectors": selectors}})).await;
    hub.until_manifests("a", "missing", &["ClusterRole/present"]).await;
    hub.until_condition(PLACEMENT, "missing", "Scheduled=True").await;
}

#[tokio::test]
async fn the_works_follow_the_contents_of_a_namespace() {
    let Fleet { hub, .. } = Fleet::shared().await;
    hub.namespace("contents").await;
    hub.create(CONFIG_MAP, "contents/first", json!({"data": {"v": "1"}})).await;
    hub.until(SERVICE_ACCOUNT, "contents/default", json!({})).await;
    hub.place_namespace("contents", &["a", "b"]).await;
    hub.until_manifests("a", "contents", &["Namespace/contents", "ConfigMap/first"]).await;

    hub.create(SECRET, "contents/second", json!({})).await;
    hub.patch(CONFIG_MAP, "contents/first", json!({"data": {"v": "2"}})).await;
    for member in ["a", "b"] {
        let manifests = json!([{"kind": "Namespace"}, {"kind": "Secret"}, {"data": {"v": "2"}}]);
        hub.until(
            WORK,
            &in_member_namespace(member, "contents"),
            json!({"spec": {"workload": {"manifests": manifests}}}),
        )
        .await;
    }
    hub.delete(CONFIG_MAP, "contents/first").await;
    for member in ["a", "b"] {
        hub.until_manifests(member, "contents", &["Namespace/contents", "Secret/second"]).await;
    }
}

#[tokio::test]
async fn what_the_hubs_own_controllers_generate_stays_behind() {
    let Fleet { hub, a, .. } = Fleet::shared().await;
    hub.apply_samples(&["guestbook.yaml"]).await;
    until("the hub's ReplicaSet", async || hub.list(REPLICA_SET, Some("guestbook")).await, |sets| !sets.is_empty())
        .await;
    hub.place_namespace("guestbook", &["a"]).await;
    hub.until_manifests(
        "a",
        "guestbook",
        &["Namespace/guestbook", "ConfigMap/settings", "Service/web", "Deployment/web"],
    )
    .await;
    assert_has(&a.get(DEPLOYMENT, "guestbook/web").await, json!({"spec": {"replicas": 2}}));
    assert_contains(&a.get(SERVICE, "guestbook/web").await["spec"]["clusterIP"], "\"10.97.");
}

#[tokio::test]
async fn a_cluster_role_is_created_changed_and_deleted_on_the_members() {
    let Fleet { hub, a, b, .. } = Fleet::shared().await;
    hub.place("followed", &["a", "b"], json!([by_name(CLUSTER_ROLE, "followed")])).await;
    let rules = |verb| json!({"rules": [{"apiGroups": [""], "resources": ["pods"], "verbs": [verb]}]});
    let on_members = async |pattern: Value| {
        futures::future::join_all([&a, &b].map(|member| member.until(CLUSTER_ROLE, "followed", pattern.clone()))).await
    };
    hub.create(CLUSTER_ROLE, "followed", rules("get")).await;
    on_members(rules("get")).await;
    hub.patch(CLUSTER_ROLE, "followed", rules("list")).await;
    on_members(rules("list")).await;
    hub.delete(CLUSTER_ROLE, "followed").await;
    on_members(Value::Null).await;
}

#[tokio::test]
async fn a_labelled_namespace_is_followed_with_its_rbac_and_others_never_appear() {
    let Fleet { hub, a, .. } = Fleet::shared().await;
    hub.create(NAMESPACE, "team-other", labelled("not-team")).await;
    hub.place("team", &["a"], json!([by_label(NAMESPACE, "team")])).await;
    hub.create(NAMESPACE, "team", labelled("team")).await;
    hub.create(ROLE, "team/reader", json!({})).await;
    let subjects = |name| json!([{"apiGroup": "rbac.authorization.k8s.io", "kind": "User", "name": name}]);
    let role = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "reader"});
    hub.create(ROLE_BINDING, "team/readers", json!({"roleRef": role, "subjects": subjects("one")})).await;
    a.until(ROLE_BINDING, "team/readers", json!({"subjects": subjects("one")})).await;
    a.until(ROLE, "team/reader", json!({})).await;

    hub.patch(ROLE_BINDING, "team/readers", json!({"subjects": subjects("two")})).await;
    a.until(ROLE_BINDING, "team/readers", json!({"subjects": subjects("two")})).await;
    hub.delete(ROLE, "team/reader").await;
    a.until_gone(ROLE, "team/reader").await;
    hub.delete(NAMESPACE, "team").await;
    a.until_gone(NAMESPACE, "team").await;
    assert!(!a.audit().iter().any(|request| request.contains("team-other")));
}

#[tokio::test]
async fn a_members_labels_move_its_work_and_deleting_the_placement_cleans_up() {
    let Fleet { hub, b, .. } = Fleet::shared().await;
    hub.create(CLUSTER_ROLE, "affine", json!({})).await;
    let policy = json!({"affinity": {"clusterAffinity": {"clusterSelectorTerms": [{"labelSelector": {"matchLabels": {"affine": "yes"}}}]}}});
    hub.create(
        PLACEMENT,
        "affine",
        json!({"spec": {"resourceSelectors": [by_name(CLUSTER_ROLE, "affine")], "policy": policy}}),
    )
    .await;
    hub.until_message(PLACEMENT, "affine", "Scheduled=False", "no member").await;

    for (label, expected) in [("yes", json!({})), ("no", Value::Null), ("yes", json!({}))] {
        hub.patch(MEMBER, "b", json!({"metadata": {"labels": {"affine": label}}})).await;
        b.until(CLUSTER_ROLE, "affine", expected).await;
    }
    hub.delete(PLACEMENT, "affine").await;
    b.until_gone(CLUSTER_ROLE, "affine").await;
}

#[tokio::test]
async fn a_failure_on_one_member_is_listed_with_the_object_and_the_cause() {
    let Fleet { hub, b, .. } = Fleet::shared().await;
    let theirs = b.create(CLUSTER_ROLE, "taken", json!({})).await;
    hub.create(CLUSTER_ROLE, "taken", json!({})).await;
    hub.place("taken", &["a", "b"], json!([by_name(CLUSTER_ROLE, "taken")])).await;
    let status = &hub.until_condition(PLACEMENT, "taken", "Applied=False/ApplyFailed").await["status"];
    let failure = json!({"clusterName": "b", "kind": "ClusterRole", "name": "taken", "condition": {"reason": "appliedManifestFailed"}});
    assert_has(&status["failedPlacements"], json!([failure]));
    assert_contains(&status["failedPlacements"][0]["condition"]["message"], "no Work owns it");
    assert_eq!(b.get(CLUSTER_ROLE, "taken").await, theirs);
}

#[tokio::test]
async fn a_bad_selector_names_its_cause_and_leaves_what_was_placed() {
    let Fleet { hub, .. } = Fleet::shared().await;
    hub.create(CLUSTER_ROLE, "sound", json!({})).await;
    let sound = by_name(CLUSTER_ROLE, "sound");
    hub.place("sound", &["a"], json!([sound])).await;
    let work = hub.until_manifests("a", "sound", &["ClusterRole/sound"]).await;

    let mut invalid = by_label(CLUSTER_ROLE, "");
    invalid["labelSelector"] = json!({"matchExpressions": [{"key": "a", "operator": "Like"}]});
    for (selectors, cause) in [
        (json!([by_name(NAMESPACE, "default")]), "namespace default is reserved"),
        (json!([by_name(NAMESPACE, "fleet-x")]), "namespace fleet-x is reserved"),
        (json!([by_name(Kind("no.test/v1", "Nothing", ""), "x")]), "does not serve Nothing"),
        (json!([by_name(CONFIG_MAP, "x")]), "ConfigMap is namespaced"),
        (json!([invalid]), "invalid label selector"),
        (json!([sound, sound]), "as an earlier one does"),
    ] {
        hub.patch(PLACEMENT, "sound", json!({"spec": {"resourceSelectors": selectors}})).await;
        hub.until_message(PLACEMENT, "sound", "Scheduled=False/ScheduleFailed", cause).await;
        let unchanged = json!({"metadata": {"uid": work["metadata"]["uid"], "generation": 1}});
        assert_has(&hub.get(WORK, "fleet-member-a/sound").await, unchanged);
    }
}
