//! KubeFleet's webhooks. They reach all over a cluster, so the tests share a hub that no others use.

mod v1beta1;

use serde_json::{Value, json};
use wasmfleet_local::ControlPlane;

use crate::support::fleet::{by_name, deployment};
use crate::support::host::{Host, file};
use crate::support::kube::*;
use crate::support::shared::Shared;
use crate::support::{assert_contains, assert_has, control_plane, items, until};

const CONFIGURATIONS: [&str; 2] = ["fleet-validating-webhook-configuration", "fleet-guard-rail-webhook-configuration"];

fn pod() -> Value {
    json!({"spec": {"containers": [{"name": "app", "image": "app"}]}})
}

/// Taken over from KubeFleet, whose configurations lead nowhere.
async fn hub() -> Kube {
    static HUB: Shared<(ControlPlane, Host)> = Shared::new();
    let start = async || {
        let plane = control_plane("guarded-hub", 0).await;
        let hub = Kube::of(&plane).await;
        hub.namespace("fleet-system").await;
        for namespace in ["default", "kube-system", "fleet-system"] {
            hub.create(SERVICE_ACCOUNT, &format!("{namespace}/default"), json!({})).await;
        }
        let role = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin"});
        hub.create(
            CLUSTER_ROLE_BINDING,
            "everyone",
            json!({"roleRef": role, "subjects": [{"kind": "Group", "name": "system:authenticated"}]}),
        )
        .await;
        let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"]});
        let dead = json!({"name": "fleet.pod.validating", "clientConfig": {"service": {"namespace": "fleet-system", "name": "fleetwebhook"}}, "rules": [rule], "sideEffects": "None", "admissionReviewVersions": ["v1"]});
        let mut uids = Vec::new();
        for name in CONFIGURATIONS {
            uids.push(hub.create(WEBHOOKS, name, json!({"webhooks": [dead]})).await["metadata"]["uid"].take());
        }
        let host = Host::start(
            "guarded-hub",
            &hub.host_kubeconfig,
            &["--preset=hub", "--fleet-api=v1alpha1,v1beta1", "--preset=admission", "--preset=guard-rail"],
        )
        .ready()
        .await;
        hub.patch(
            MODULE,
            "fleet-guard-rail",
            json!({"spec": {"config": {"whitelistedUsers": ["wasmfleet", "listed"], "denyModifyMemberClusterLabels": true}}}),
        )
        .await;
        for module in [
            "fleet-admission",
            "fleet-guard-rail",
            "member-cluster",
            "work-propagation",
            "fleet-placement",
            "fleet-rollout",
        ] {
            hub.until_condition(MODULE, module, "Ready=True").await;
        }
        for ((name, uid), count) in CONFIGURATIONS.iter().zip(uids).zip([9, 7]) {
            let replaced =
                until(name, async || hub.get(WEBHOOKS, name).await, |found| items(&found["webhooks"]).len() == count)
                    .await;
            assert_has(
                &replaced,
                json!({"metadata": {"uid": uid, "labels": {"admissions.enforcer/disabled": "true"}}}),
            );
        }
        hub.until_refused(POD, "default/any", pod(), "a hub runs no pods").await;
        hub.create_member("eu", "Join").await;
        hub.until_condition(MEMBER, "eu", "ReadyToJoin=True").await;
        (plane, host)
    };
    Kube::of(&HUB.get(start).await.0).await
}

/// Tries a kubectl command as each of these users, and stores nothing.
async fn assert_guarded(hub: &Kube, command: &str, denied: &[&str], allowed: &[&str]) {
    let command: Vec<_> = command.split(' ').chain(["--dry-run=server"]).collect();
    let run_as = async |user: &str| hub.try_kubectl(&[&command[..], &["--as", user]].concat()).await;
    // It waits, since the guard rail lets a request through if it has no answer within a second.
    for user in denied {
        let is_denied =
            |answer: &Result<_, String>| answer.as_ref().is_err_and(|error| error.contains("guard-rail denies this"));
        until(&format!("{user} to be denied {command:?}"), async || run_as(user).await, is_denied).await.unwrap_err();
    }
    for user in allowed {
        run_as(user).await.unwrap();
    }
}

#[tokio::test]
async fn pods_and_replica_sets_are_admitted_only_in_reserved_namespaces() {
    let hub = hub().await;
    for (kind, body) in [(POD, pod()), (REPLICA_SET, deployment("default/any"))] {
        assert_eq!(hub.until_refused(kind, "default/any", body.clone(), "a hub runs no").await, 403);
        for key in ["kube-system/any", "fleet-system/any"] {
            hub.admit(kind, key, body.clone()).await.unwrap();
        }
    }
}

#[tokio::test]
async fn a_faulty_placement_is_denied_with_every_fault_and_one_whose_kind_has_gone_can_still_be_edited() {
    let hub = hub().await;
    let invalid = json!({"matchExpressions": [{"key": "a", "operator": "In"}]});
    let mut both = by_name(NAMESPACE, "app");
    both["labelSelector"] = invalid.clone();
    let selectors = json!([both, by_name(Kind("absent.test/v1", "Absent", ""), "any"), by_name(CONFIG_MAP, "any")]);
    let faulty = json!({"spec": {"resourceSelectors": selectors, "policy": {"affinity": {"clusterAffinity": {"clusterSelectorTerms": [{"labelSelector": invalid}]}}}}});
    let mut crd = widget_crd("passing.test", &[]);
    crd["spec"]["scope"] = json!("Cluster");
    hub.create_crd(&crd).await;
    let valid = json!({"spec": {"resourceSelectors": [by_name(Kind("passing.test/v1", "Widget", "widgets"), "any")]}});
    hub.until_admitted(PLACEMENT, "valid", valid.clone(), json!({})).await;
    hub.create(PLACEMENT, "valid", valid).await;

    for answer in
        [hub.try_create(PLACEMENT, "faulty", faulty.clone()).await, hub.try_patch(PLACEMENT, "valid", faulty).await]
    {
        let (code, message) = answer.unwrap_err();
        assert_eq!(code, 403, "{message}");
        for fault in [
            "[0]: it has both",
            "resourceSelectors[0]: invalid label selector",
            "[1]: the hub does not serve Absent",
            "[2]: ConfigMap is not cluster-scoped",
            "clusterSelectorTerms[0]",
        ] {
            assert_contains(&message, fault);
        }
    }
    hub.delete(CRD, "widgets.passing.test").await;
    hub.until_gone(CRD, "widgets.passing.test").await;
    hub.patch(PLACEMENT, "valid", json!({"metadata": {"labels": {"still": "editable"}}})).await;
}

#[tokio::test]
async fn the_guard_rail_keeps_ordinary_users_from_the_fleets_objects_and_lets_a_member_use_its_own() {
    let hub = hub().await;
    let mut export = widget_crd("networking.fleet.azure.com", &[]);
    export["metadata"]["name"] = json!("internalserviceexports.networking.fleet.azure.com");
    export["spec"]["names"] = json!({"kind": "InternalServiceExport", "plural": "internalserviceexports"});
    hub.create_crd(&export).await;
    let manifest = |kind: Kind, key, body| {
        format!("create -f {}", file(&format!("guarded-{}.json", kind.2), kind.object(key, body).to_string()))
    };
    let work = manifest(WORK, "fleet-member-eu/any", json!({"spec": {}}));
    let export = manifest(
        Kind("networking.fleet.azure.com/v1", "InternalServiceExport", "exports"),
        "fleet-member-eu/any",
        json!({}),
    );
    let lease = manifest(Kind("coordination.k8s.io/v1", "Lease", "leases"), "kube-system/any", json!({}));
    let robot = "system:serviceaccount:default:robot";

    for (command, denied, allowed) in [
        ("label crd memberclusters.fleet.azure.com a=b", &["alice", robot][..], &["listed"][..]),
        ("label crd ferries.operator.kubecarrier.io a=b", &[], &["alice"]),
        (
            r#"patch memberclusters.fleet.azure.com eu --type=merge -p {"spec":{"state":"Leave"}}"#,
            &["alice", "eu"],
            &[robot],
        ),
        (
            r#"patch memberclusters.fleet.azure.com eu --subresource=status --type=merge -p {"status":{"conditions":[]}}"#,
            &["alice"],
            &["listed"],
        ),
        ("delete memberclusters.fleet.azure.com eu", &["alice"], &["aks-support"]),
        ("label memberclusters.fleet.azure.com eu a=b", &[], &["alice"]),
        ("annotate memberclusters.fleet.azure.com eu a=b", &[], &["alice"]),
        ("create namespace fleet-mine", &["alice"], &[robot]),
        ("create namespace mine", &[], &["alice"]),
        ("create configmap any -n=kube-system", &["alice"], &["system:kube-scheduler"]),
        ("create configmap any -n=fleet-system", &["alice"], &[robot]),
        ("delete serviceaccount default -n=fleet-system", &["alice"], &[robot]),
        ("create configmap any -n=fleet-member-eu", &["alice", "eu"], &[robot]),
        ("run any --image=app -n=fleet-system", &["alice"], &[robot]),
        ("create configmap any -n=default", &[], &["alice"]),
        ("delete clusterrole view", &[], &["alice"]),
        (&lease, &[], &["alice"]),
        ("label internalmemberclusters.fleet.azure.com eu a=b -n=fleet-member-eu", &["alice"], &["eu"]),
        (&work, &["alice"], &["eu"]),
        (&export, &["alice"], &["eu"]),
    ] {
        assert_guarded(&hub, command, denied, allowed).await;
        hub.kubectl(&command.split(' ').chain(["--dry-run=server"]).collect::<Vec<_>>()).await;
    }
}
