//! The chart's `fleetAPI`, and what the chart gives the modules of KubeFleet's current API.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::release::{HOME, MEMBER_NAME, Planes, Release, V1BETA1_MEMBER_MODULES, chart};
use super::telemetry::{ask, prometheus};
use crate::support::fleet::{HUB_MODULES, MEMBER_MODULES, by_name};
use crate::support::host::{file, tool};
use crate::support::kube::{CONFIG_MAP, Kind, MODULE, NAMESPACE, ROLE, ROLE_BINDING, SECRET};
use crate::support::v1beta1::{MEMBER, PLACEMENT};
use crate::support::{assert_contains, guest, has, items, until};

const V1BETA1_HUB_MODULES: [&str; 7] = [
    "fleet-membership",
    "fleet-placement",
    "fleet-scheduler",
    "fleet-rollout",
    "fleet-work-generator",
    "multi-cluster-service",
    "service-cluster",
];
const PLACEMENT_API: &str = "placement.kubernetes-fleet.io/v1beta1";

/// The specs of the Modules, by name, on a cluster that serves these kinds.
async fn render_modules(values: &Value, served: &[&str]) -> BTreeMap<String, Value> {
    let (chart, values) = (chart(), values.to_string());
    let mut arguments = vec!["template", &chart, "--show-only=templates/modules.yaml", "--set-json", &values];
    for &kind in served {
        arguments.extend(["--api-versions", kind]);
    }
    let mut specs = BTreeMap::new();
    for document in tool("helm", &arguments).await.unwrap().split("\n---\n") {
        let module: Value = serde_saphyr::from_str(document).unwrap();
        specs.insert(module["metadata"]["name"].as_str().unwrap().to_owned(), module["spec"].clone());
    }
    specs
}

/// Fails unless the chart takes this file of values.
pub async fn render(values: &str) {
    tool("helm", &["template", &chart(), "--values", &crate::support::host::file("printed-values.yaml", values)])
        .await
        .unwrap();
}

async fn assert_enabled(values: &Value, served: &[&str], wanted: &[&str]) {
    let modules = render_modules(values, served).await;
    let found: BTreeSet<&str> = modules.keys().map(String::as_str).collect();
    assert_eq!(found, wanted.iter().copied().collect::<BTreeSet<_>>(), "with {values} and {served:?}");
}

/// The resources on which a Module's own cluster allows it this verb.
fn resources_with<'a>(verb: &str, spec: &'a Value) -> Vec<&'a str> {
    let rules = items(&spec["permissions"]).iter().filter(|rule| rule["cluster"].is_null());
    let rules = rules.filter(|rule| items(&rule["verbs"]).contains(&json!(verb)));
    rules.flat_map(|rule| items(&rule["resources"])).map(|resource| resource.as_str().unwrap()).collect()
}

fn placement_of(kinds: &[Kind]) -> Value {
    let kinds: Vec<_> =
        kinds.iter().map(|kind| json!({"apiVersion": kind.0, "kind": kind.1, "resource": kind.2})).collect();
    json!({"kinds": kinds})
}

#[tokio::test]
async fn the_value_chooses_the_modules_and_otherwise_the_installed_crds_do_and_otherwise_they_are_v1alpha1() {
    let hub_kinds = ["cluster.kubernetes-fleet.io/v1beta1/MemberCluster", "fleet.azure.com/v1alpha1/MemberCluster"];
    let member_kinds =
        ["placement.kubernetes-fleet.io/v1beta1/AppliedWork", "multicluster.x-k8s.io/v1alpha1/AppliedWork"];
    let member = json!({"role": "member", "member": {"name": "a"}});
    for (mut values, [new_kind, old_kind], new, old) in [
        (json!({"role": "hub"}), hub_kinds, &V1BETA1_HUB_MODULES[..], &HUB_MODULES[..]),
        (member, member_kinds, &V1BETA1_MEMBER_MODULES[..], &MEMBER_MODULES[..]),
    ] {
        let both = [new, old].concat();
        assert_enabled(&values, &[], old).await;
        assert_enabled(&values, &[old_kind], old).await;
        assert_enabled(&values, &[new_kind], new).await;
        assert_enabled(&values, &[new_kind, old_kind], &both).await;
        values["fleetAPI"] = json!("v1beta1");
        assert_enabled(&values, &[old_kind], new).await;
        values["fleetAPI"] = json!("v1alpha1");
        assert_enabled(&values, &[new_kind], old).await;
        values["fleetAPI"] = json!(["v1beta1", "v1alpha1"]);
        assert_enabled(&values, &[], &both).await;
    }
}

#[tokio::test]
async fn a_modules_own_switch_overrides_the_api() {
    let modules = json!({"fleet-agent": {"enabled": false}, "work-applier": {"enabled": true}});
    let values = json!({"role": "member", "member": {"name": "a"}, "fleetAPI": "v1beta1", "modules": modules});
    assert_enabled(&values, &[], &["fleet-applier", "work-applier"]).await;
}

#[tokio::test]
async fn status_back_reporting_brings_its_permissions_and_the_placed_kinds_narrow_them() {
    let mut values = json!({"role": "hub", "fleetAPI": "v1beta1"});
    let modules = render_modules(&values, &[]).await;
    assert!(!modules["fleet-work-generator"].to_string().contains('*'));

    values["modules"] = json!({"fleet-work-generator": {"config": {"enableStatusBackReporting": true}}});
    let modules = render_modules(&values, &[]).await;
    assert!(resources_with("get", &modules["fleet-work-generator"]).contains(&"*"));
    assert!(resources_with("patch", &modules["fleet-work-generator"]).contains(&"*/status"));

    values["placement"] = placement_of(&[Kind("apps/v1", "Deployment", "deployments")]);
    let modules = render_modules(&values, &[]).await;
    let generator = &modules["fleet-work-generator"];
    assert!(!generator.to_string().contains('*') && !modules["fleet-placement"].to_string().contains('*'));
    assert!(resources_with("get", generator).contains(&"deployments"));
    let patched = resources_with("patch", generator);
    assert!(patched.contains(&"deployments/status") && !patched.contains(&"deployments"), "{patched:?}");
}

#[tokio::test]
async fn the_admission_modules_settings_choose_its_webhooks() {
    let webhooks = async |config: Value| {
        let values = json!({"role": "hub", "modules": {"fleet-admission": {"enabled": true, "config": config}}});
        let policies = render_modules(&values, &[]).await["fleet-admission"]["policies"].to_string();
        ["fleet.pod.", "fleet.poddisruptionbudget.", "fleet.membercluster.", "delete"]
            .map(|word| policies.matches(word).count())
    };
    assert_eq!(webhooks(json!({"enableWorkload": false})).await, [1, 0, 1, 0]);
    assert_eq!(
        webhooks(json!({"enableWorkload": true, "enablePDBs": false, "networkingAgentsEnabled": true})).await,
        [0, 1, 1, 1]
    );
}

#[tokio::test]
async fn the_applier_may_bind_and_escalate_unless_no_roles_are_placed() {
    for (kinds, may) in [(&[][..], true), (&[ROLE][..], true), (&[CONFIG_MAP][..], false)] {
        let values =
            json!({"role": "member", "member": {"name": "a"}, "fleetAPI": "v1beta1", "placement": placement_of(kinds)});
        let modules = render_modules(&values, &[]).await;
        for verb in ["bind", "escalate"] {
            assert_eq!(resources_with(verb, &modules["fleet-applier"]).contains(&"roles"), may, "{values}");
        }
    }
}

#[tokio::test]
async fn a_narrowed_v1beta1_fleet_works_on_the_charts_rbac_and_an_incomplete_placement_is_alerted_on() {
    let planes = Planes::unshared("chart-v1beta1").await;
    let (hub, member) = (&planes.hub, &planes.member);
    let (hub_release, member_release) = (Release::at(hub, "wasmfleet"), Release::at(member, "wasmfleet"));
    let narrow = json!({"placement": placement_of(&[CONFIG_MAP, ROLE, ROLE_BINDING]), "rbac": {"updateAnyCRD": false}});
    let mut values = narrow.clone();
    values["role"] = json!("hub");
    values["modules"] = json!({
        "fleet-placement": {"config": {"resourceSnapshotCreationMinimumInterval": "0s", "resourceChangesCollectionDuration": "0s"}},
        "fleet-work-generator": {"config": {"enableStatusBackReporting": true}},
        "multi-cluster-service": {"enabled": false},
        "service-cluster": {"enabled": false},
    });
    let notes = hub_release.try_apply(&values, &["--set=fleetAPI=v1beta1"]).await.unwrap();
    assert_contains(notes, "KubeFleet API: v1beta1\n");
    let mut hub_host = hub_release.start().await;
    // A ServiceMonitor gives each target this label too.
    let target = json!({"targets": [hub_host.metrics.address], "labels": {"namespace": HOME}});
    let (_prometheus, port) =
        prometheus("prometheus-v1beta1", &[json!({"job_name": "hub", "static_configs": [target]})]);
    hub_release.until_serving(&hub_host, &V1BETA1_HUB_MODULES[..5]).await;

    planes.join("chart-v1beta1-member", &["--accept-modules"]).await;
    member_release.try_apply(&narrow, &["--reuse-values"]).await.unwrap();
    hub.until_condition(MEMBER, MEMBER_NAME, "ReadyToJoin=True").await;
    let mut member_host = member_release.start().await;
    member_release.until_serving(&member_host, &[&V1BETA1_MEMBER_MODULES[..], &["fleet-installer"]].concat()).await;
    hub.until_condition(MEMBER, MEMBER_NAME, "Joined=True").await;

    hub.namespace("shop").await;
    hub.create(CONFIG_MAP, "shop/app", json!({"data": {"v": "1"}})).await;
    hub.create(SECRET, "shop/key", json!({})).await;
    // It grants more than the member's host has.
    hub.create(ROLE, "shop/app", json!({"rules": [{"apiGroups": [""], "resources": ["pods"], "verbs": ["*"]}]})).await;
    let role = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "app"});
    hub.create(ROLE_BINDING, "shop/app", json!({"roleRef": role, "subjects": [{"kind": "User", "name": "app"}]})).await;
    let wrapped = CONFIG_MAP.object("shop/wrapped", json!({}));
    let envelope = Kind(PLACEMENT_API, "ResourceEnvelope", "resourceenvelopes");
    hub.create(envelope, "shop/wrapper", json!({"data": {"wrapped.yaml": wrapped}})).await;
    let spec =
        json!({"resourceSelectors": [by_name(NAMESPACE, "shop")], "statusReportingScope": "NamespaceAccessible"});
    hub.create(PLACEMENT, "shop", json!({"spec": spec})).await;
    for (kind, key) in [(ROLE, "shop/app"), (ROLE_BINDING, "shop/app"), (CONFIG_MAP, "shop/wrapped")] {
        member.until(kind, key, json!({})).await;
    }
    hub.until_condition(PLACEMENT, "shop", "ClusterResourcePlacementAvailable=True").await;
    assert_eq!(member.get(SECRET, "shop/key").await, Value::Null);
    // Only a watch tells the applier of this before its resync.
    member.delete(CONFIG_MAP, "shop/app").await;
    member.until(CONFIG_MAP, "shop/app", json!({"data": {"v": "1"}})).await;

    let config = file("placed-readiness.yaml", "readiness: {}");
    hub.wasmfleet(&["deploy", &guest("example-policies"), "--name=placed", "--config", &config, "--fleet", "--yes"])
        .await
        .unwrap();
    member.until_condition(MODULE, "placed", "Ready=True").await;

    let policy = json!({"placementType": "PickFixed", "clusterNames": ["absent"]});
    let spec = json!({"resourceSelectors": [by_name(CONFIG_MAP, "app")], "policy": policy});
    hub.create(Kind(PLACEMENT_API, "ResourcePlacement", "resourceplacements"), "shop/stuck", json!({"spec": spec}))
        .await;
    let stuck = json!([{
        "labels": {"namespace": HOME, "exported_namespace": "shop", "name": "stuck"},
        "annotations": {"summary": "The placement shop/stuck has not been complete for 15 minutes."},
    }]);
    let incomplete = async || {
        let mut alerts = items(&ask(&port, "alerts", "").await["data"]["alerts"]).to_vec();
        alerts.retain(|alert| alert["labels"]["alertname"] == "WasmfleetPlacementIncomplete");
        Value::from(alerts)
    };
    until("an alert for that placement alone", incomplete, |alerts| has(alerts, &stuck)).await;

    for release in [&hub_release, &member_release] {
        assert_eq!(release.refusals(), [""; 0]);
        for request in ["get secrets -n shop", "create clusterrolebindings", "patch deployments --subresource=status"] {
            assert!(!release.may(request).await, "{request}");
        }
    }
    // The host has installed its CRDs, so an upgrade without the value keeps the API.
    assert_contains(hub_release.apply(&values).await, "KubeFleet API: v1beta1 (set fleetAPI to choose)");
    tokio::join!(hub_host.stop(), member_host.stop());
}
