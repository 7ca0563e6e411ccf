//! The webhooks of KubeFleet's current API.

use serde_json::{Value, json};

use super::{assert_guarded, hub};
use crate::support::fleet::by_name;
use crate::support::kube::{CONFIG_MAP, Kind, Kube, NAMESPACE};
use crate::support::v1beta1::{BUDGET, CLUSTER_OVERRIDE, EVICTION, INTERNAL_MEMBER, MEMBER, OVERRIDE, PLACEMENT};
use crate::support::{assert_contains, until};

async fn assert_denied(hub: &Kube, kind: Kind, key: &str, spec: Value, faults: &[&str]) {
    let (code, message) = hub.admit(kind, key, json!({"spec": spec})).await.unwrap_err();
    assert_eq!(code, 403, "{message}");
    for fault in faults {
        assert_contains(&message, fault);
    }
}

fn placing(mut spec: Value) -> Value {
    spec["resourceSelectors"] = json!([by_name(NAMESPACE, "any")]);
    spec
}

#[tokio::test]
async fn a_placement_gets_its_defaults_and_is_denied_with_every_fault() {
    let hub = hub().await;
    let bare = json!({"spec": placing(json!({}))});
    let rolling = json!({"maxUnavailable": "25%", "maxSurge": "25%", "unavailablePeriodSeconds": 60});
    let applying = json!({"type": "ClientSideApply", "comparisonOption": "PartialComparison", "whenToApply": "Always", "whenToTakeOver": "Always"});
    let strategy = json!({"type": "RollingUpdate", "rollingUpdate": rolling, "applyStrategy": applying});
    let defaults = json!({"policy": {"placementType": "PickAll"}, "revisionHistoryLimit": 10, "strategy": strategy});
    hub.until_admitted(PLACEMENT, "bare", bare, json!({"spec": defaults})).await;
    let policy = json!({"placementType": "PickN", "numberOfClusters": 1, "topologySpreadConstraints": [{"topologyKey": "a"}], "tolerations": [{"key": "a"}]});
    let given = placing(
        json!({"policy": policy, "strategy": {"type": "External", "applyStrategy": {"type": "ServerSideApply"}}}),
    );
    let filled = json!({
        "policy": {"topologySpreadConstraints": [{"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}], "tolerations": [{"operator": "Equal"}]},
        "strategy": {"rollingUpdate": null, "applyStrategy": {"serverSideApplyConfig": {"force": false}}},
    });
    hub.until_admitted(PLACEMENT, "tolerant", json!({"spec": given}), json!({"spec": filled})).await;
    hub.create(PLACEMENT, "tolerant", json!({"spec": given})).await;
    let dropping =
        hub.try_patch(PLACEMENT, "tolerant", json!({"spec": {"policy": {"tolerations": [{"key": "b"}]}}})).await;
    assert_contains(dropping.unwrap_err().1, "only additions to tolerations are allowed");

    let invalid = json!({"matchLabels": {"k": "v"}, "matchExpressions": [{"key": "k", "operator": "In"}]});
    let mut both = by_name(NAMESPACE, "app");
    both["labelSelector"] = json!({});
    let selectors = json!([both, by_name(Kind("absent.test/v1", "Absent", ""), "any"), by_name(CONFIG_MAP, "any")]);
    let sorter = json!({"name": "resources.kubernetes-fleet.io/free-cpu", "sortOrder": "Up"});
    let affinity = json!({"clusterAffinity": {
        "requiredDuringSchedulingIgnoredDuringExecution": {"clusterSelectorTerms": [{"labelSelector": invalid, "propertySorter": sorter}]},
        "preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "preference": {"labelSelector": invalid}}],
    }});
    let spread = json!([{"topologyKey": "a", "whenUnsatisfiable": "Never"}]);
    let tolerations = json!([{"value": "v", "effect": "NoSchedule"}, {"key": "a", "operator": "Exists", "value": "v"}, {"key": "a b"}, {"key": "a b"}]);
    let strategy =
        json!({"type": "External", "rollingUpdate": {"maxSurge": "2"}, "applyStrategy": {"serverSideApplyConfig": {}}});
    let policy = json!({"affinity": affinity, "topologySpreadConstraints": spread, "tolerations": tolerations});
    let faults = [
        "more than 63 characters",
        "the labelSelector and name fields are mutually exclusive in selector",
        "[1]: failed to get GVR of the selector",
        "[2]: the resource is not found in schema (please retry) or it is not a cluster scoped resource",
        "the labelSelector in cluster selector &LabelSelector{MatchLabels:map[string]string{k: v,},MatchExpressions:[]LabelSelectorRequirement{LabelSelectorRequirement{Key:k,Operator:In,Values:[],},},} is invalid:",
        "in preferred cluster selector",
        "takes no preferred affinity",
        "takes no propertySorter",
        "must start with total-",
        "sortOrder is",
        "topology spread constraints needs to be empty for policy type PickAll",
        "unknown unsatisfiable type Never",
        "invalid toleration {Key: Operator:Equal Value:v Effect:NoSchedule}: toleration key cannot be empty, when operator is Equal",
        "tolerations[1]: Exists takes no value",
        "tolerations[2]: its key",
        "tolerations[3] repeats",
        "External takes no rollingUpdate",
        "rollingUpdate.maxSurge must be",
        "serverSideApplyConfig is for",
    ];
    assert_denied(
        &hub,
        PLACEMENT,
        &"x".repeat(64),
        json!({"resourceSelectors": selectors, "policy": policy, "strategy": strategy}),
        &faults,
    )
    .await;
    for (policy, faults) in [
        (
            json!({"placementType": "PickFixed", "numberOfClusters": 1}),
            &[
                "cluster names cannot be empty for policy type",
                "number of clusters must be nil for policy type PickFixed",
            ][..],
        ),
        (
            json!({"placementType": "PickN", "clusterNames": ["a", "a", "B"]}),
            &[
                "number of cluster cannot be nil for policy type PickN",
                "takes no clusterNames",
                "has a twice",
                "\"B\" in clusterNames",
            ],
        ),
    ] {
        assert_denied(&hub, PLACEMENT, "faulty", placing(json!({"policy": policy})), faults).await;
    }
}

#[tokio::test]
async fn an_override_is_denied_with_every_fault_and_so_is_one_too_many() {
    let hub = hub().await;
    let patches: Vec<_> = ["", "a", "/a//b", "/kind", "/status/a", "/metadata/name"]
        .map(|path| json!({"op": "add", "path": path}))
        .into();
    let rules = json!([
        {"jsonPatchOverrides": patches, "clusterSelector": {"clusterSelectorTerms": [{}]}},
        {"overrideType": "Delete", "jsonPatchOverrides": [{"op": "remove", "path": "/a", "value": 1}]},
        {},
    ]);
    let sound = json!({"overrideRules": [{"overrideType": "Delete"}]});
    let selecting = |name| json!({"clusterResourceSelectors": [by_name(NAMESPACE, name)], "policy": sound});
    hub.create(CLUSTER_OVERRIDE, "first", json!({"spec": selecting("taken")})).await;
    let mut labelled = by_name(NAMESPACE, "");
    labelled["labelSelector"] = json!({});
    let selectors = json!([labelled, by_name(NAMESPACE, ""), by_name(NAMESPACE, "taken"), by_name(NAMESPACE, "taken")]);
    let faults = [
        "label selector is not supported for resource selection {Group: Version:v1 Kind:Namespace Name: LabelSelector:&LabelSelector{",
        "resource name is required for resource selection",
        "{Group: Version:v1 Kind:Namespace Name:taken LabelSelector:nil SelectionScope:NamespaceWithResources} already exists, and must be unique",
        "the resource has been selected by both second and first, which is not supported",
        "only labelSelector is supported",
        "path cannot be empty",
        "path must start with /",
        "path cannot contain empty string",
        "cannot override typeMeta fields",
        "cannot override status fields",
        "cannot override metadata fields except annotations and labels",
        "[1]: Delete takes no",
        "remove operation cannot have value",
        "[2]: JSONPatch needs",
    ];
    assert_denied(
        &hub,
        CLUSTER_OVERRIDE,
        "second",
        json!({"clusterResourceSelectors": selectors, "policy": {"overrideRules": rules}}),
        &faults,
    )
    .await;
    hub.patch(
        CLUSTER_OVERRIDE,
        "first",
        json!({"spec": {"policy": {"overrideRules": [{"overrideType": "Delete"}, {"overrideType": "Delete"}]}}}),
    )
    .await;

    hub.namespace("full").await;
    let selecting =
        |index: usize| json!({"resourceSelectors": [by_name(CONFIG_MAP, &index.to_string())], "policy": sound});
    for index in 0..100 {
        hub.create(OVERRIDE, &format!("full/{index}"), json!({"spec": selecting(index)})).await;
    }
    let faults = [
        "resourceOverride limit has been reached: at most 100 resources can be created",
        "{Group: Version:v1 Kind:ConfigMap Name:7}",
    ];
    assert_denied(&hub, OVERRIDE, "full/more", selecting(7), &faults).await;
    hub.admit(OVERRIDE, "default/more", json!({"spec": selecting(7)})).await.unwrap();
}

#[tokio::test]
async fn a_bad_taint_and_an_eviction_or_a_budget_that_does_not_suit_its_placement_are_denied() {
    let hub = hub().await;
    let taints = [("a!", ""), ("a", "b!"), ("a", ""), ("a", "")]
        .map(|(key, value)| json!({"key": key, "value": value, "effect": "NoSchedule"}));
    let member = json!({"identity": {"kind": "User", "name": "any"}, "taints": taints});
    assert_denied(
        &hub,
        MEMBER,
        "any",
        member,
        &["name part must consist of alphanumeric", "taints[1]", "taints[3] repeats"],
    )
    .await;

    let eviction = json!({"placementName": "fixed", "clusterName": "a"});
    hub.admit(EVICTION, "early", json!({"spec": eviction})).await.unwrap();
    hub.create(
        PLACEMENT,
        "fixed",
        json!({"spec": placing(json!({"policy": {"placementType": "PickFixed", "clusterNames": ["a"]}}))}),
    )
    .await;
    assert_denied(&hub, EVICTION, "late", eviction, &["is PickFixed"]).await;
    hub.create(PLACEMENT, "all", json!({"spec": placing(json!({}))})).await;
    hub.admit(BUDGET, "all", json!({"spec": {"minAvailable": 1}})).await.unwrap();
    for budget in [json!({"minAvailable": "1%"}), json!({"maxUnavailable": 1})] {
        assert_denied(&hub, BUDGET, "all", budget, &["is PickAll"]).await;
    }
}

#[tokio::test]
async fn the_guard_rail_protects_a_managed_member_and_the_status_of_any() {
    let hub = hub().await;
    for (name, annotations) in [("managed", json!({"fleet.azure.com/id": "1"})), ("own", json!({}))] {
        let spec = json!({"identity": {"kind": "User", "name": name}});
        hub.create(MEMBER, name, json!({"metadata": {"annotations": annotations}, "spec": spec})).await;
        hub.until(INTERNAL_MEMBER, &format!("fleet-member-{name}/{name}"), json!({})).await;
    }
    let robot = "system:serviceaccount:default:robot";
    for (command, denied, allowed) in [
        ("delete MC managed", &["alice"][..], &[robot][..]),
        ("delete MC own", &[], &["alice"]),
        (
            r#"patch MC managed --type=merge -p {"spec":{"heartbeatPeriodSeconds":7}}"#,
            &["alice", "managed"],
            &["listed"],
        ),
        (
            r#"patch MC managed --type=merge -p {"spec":{"taints":[{"key":"a","effect":"NoSchedule"}]}}"#,
            &[],
            &["alice"],
        ),
        (r#"patch MC own --type=merge -p {"spec":{"heartbeatPeriodSeconds":7}}"#, &[], &["alice"]),
        (
            r#"patch MC own --subresource=status --type=merge -p {"status":{"namespaces":{"a":"b"}}}"#,
            &["alice"],
            &[robot],
        ),
        ("annotate MC managed a=b", &[], &["alice"]),
        ("annotate MC managed fleet.azure.com/more=1", &["alice"], &[robot]),
        ("annotate MC managed fleet.azure.com/id-", &["alice", "listed"], &[]),
        ("annotate MC own fleet.azure.com/id=1", &["alice", "listed"], &[]),
        ("label MC managed a=b", &["alice", "listed"], &[]),
        ("label MC managed kubernetes-fleet.io/a=b", &[], &["alice"]),
        ("label MC own a=b", &[], &["alice"]),
        ("label crd works.placement.kubernetes-fleet.io a=b", &["alice", robot], &["listed"]),
        (
            "label internalmemberclusters.cluster.kubernetes-fleet.io own a=b -n=fleet-member-own",
            &["alice", "managed"],
            &["own"],
        ),
    ] {
        assert_guarded(&hub, &command.replace("MC", "memberclusters.cluster.kubernetes-fleet.io"), denied, allowed)
            .await;
    }
    let words = "user: 'alice' in 'groups: [system:authenticated]' is not allowed to CREATE resource authentication.k8s.io/v1, Kind=TokenRequest/token: fleet-system/default";
    let ask_for_a_token =
        async || hub.try_kubectl(&["create", "token", "default", "-n=fleet-system", "--as=alice"]).await.err();
    until("a token to be denied", ask_for_a_token, |denial| denial.as_ref().is_some_and(|it| it.contains(words))).await;
}
