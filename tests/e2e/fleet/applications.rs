//! Helm charts that are installed on the hub and placed on member a, against the same installed on member b directly.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::support::fleet::{Fleet, by_label, by_name};
use crate::support::kube::*;
use crate::support::{items, repository, scratch, until};

const RULE: Kind = Kind("platform.test/v1", "Rule", "rules");
const NAMESPACED: [Kind; 20] = [
    CONFIG_MAP,
    SECRET,
    SERVICE,
    SERVICE_ACCOUNT,
    CLAIM,
    DEPLOYMENT,
    REPLICA_SET,
    STATEFUL_SET,
    DAEMON_SET,
    JOB,
    ROLE,
    ROLE_BINDING,
    AUTOSCALER,
    Kind("apps/v1", "ControllerRevision", "controllerrevisions"),
    Kind("batch/v1", "CronJob", "cronjobs"),
    Kind("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets"),
    Kind("networking.k8s.io/v1", "Ingress", "ingresses"),
    Kind("networking.k8s.io/v1", "NetworkPolicy", "networkpolicies"),
    Kind("v1", "ResourceQuota", "resourcequotas"),
    Kind("v1", "LimitRange", "limitranges"),
];
const CLUSTER_WIDE: [Kind; 7] = [
    CRD,
    CLUSTER_ROLE,
    CLUSTER_ROLE_BINDING,
    VOLUME,
    Kind("storage.k8s.io/v1", "StorageClass", "storageclasses"),
    Kind("scheduling.k8s.io/v1", "PriorityClass", "priorityclasses"),
    Kind("networking.k8s.io/v1", "IngressClass", "ingressclasses"),
];

async fn helm(cluster: &Kube, name: &str, arguments: &[&str]) {
    let mut helm = tokio::process::Command::new("helm");
    helm.args(arguments).args(["--namespace", name, "--kubeconfig", &cluster.kubeconfig]);
    helm.current_dir(repository().join("tests/applications")).env("HOME", scratch("helm"));
    let output = helm.output().await.expect("run the tests through make");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

/// The application's objects, without what any two clusters differ in. A uid becomes the name of its object in that
/// cluster, so one of the hub's shows.
async fn contents(cluster: &Kube, name: &str) -> BTreeMap<String, Value> {
    let has_rules = !cluster.get(CRD, "rules.platform.test").await.is_null() && name == "platform";
    let namespaced = NAMESPACED.into_iter().chain(has_rules.then_some(RULE)).map(|kind| (kind, Some(name)));
    let mut objects = BTreeMap::new();
    for (kind, namespace) in namespaced.chain(CLUSTER_WIDE.map(|kind| (kind, None))) {
        let listed = cluster.try_list(kind, namespace, if namespace.is_some() { "" } else { name }).await;
        objects.extend(listed.into_iter().flatten().map(|object| (format!("{} {}", kind.1, key_of(&object)), object)));
    }
    objects.retain(|key, object| !key.ends_with("/kube-root-ca.crt") && object["type"] != "helm.sh/release.v1");
    let uids: Vec<_> = objects
        .iter()
        .map(|(key, object)| (object["metadata"]["uid"].as_str().unwrap().to_owned(), key.clone()))
        .collect();
    for object in objects.values_mut() {
        *object =
            serde_json::from_str(&uids.iter().fold(object.to_string(), |text, (uid, key)| text.replace(uid, key)))
                .unwrap();
        normalise(object);
    }
    objects
}

fn normalise(object: &mut Value) {
    fn remove(value: &mut Value, pointer: &str, keys: &[&str]) {
        value
            .pointer_mut(pointer)
            .and_then(Value::as_object_mut)
            .into_iter()
            .for_each(|map| map.retain(|key, _| !keys.contains(&key.as_str())));
    }
    object["status"] = object["status"]["phase"].clone();
    let metadata = &mut object["metadata"];
    metadata["deletionTimestamp"] = json!(metadata["deletionTimestamp"].is_string());
    metadata["ownerReferences"] =
        items(&metadata["ownerReferences"]).iter().filter(|owner| owner["kind"] != "AppliedWork").cloned().collect();
    metadata["annotations"] = json!(metadata["annotations"].as_object().cloned().unwrap_or_default());
    remove(metadata, "", &["resourceVersion", "generation", "creationTimestamp", "managedFields"]);
    remove(metadata, "/annotations", &["fleet.azure.com/spec-hash", "fleet.azure.com/last-applied-configuration"]);
    remove(object, "/spec/claimRef", &["resourceVersion"]);
    let ports = (0..items(&object["spec"]["ports"]).len()).map(|index| format!("/spec/ports/{index}/nodePort"));
    for allocated in
        ports.chain(["/spec/clusterIP", "/spec/clusterIPs/0", "/spec/healthCheckNodePort"].map(String::from))
    {
        object
            .pointer_mut(&allocated)
            .filter(|value| **value != "None")
            .into_iter()
            .for_each(|value| *value = json!("allocated"));
    }
}

/// Waits until the two members agree and have so many objects at least, and checks that nothing is written after that.
async fn assert_alike_and_quiet(fleet: &Fleet, name: &str, at_least: usize) {
    let differences = async || {
        let (placed, direct) = (contents(&fleet.a, name).await, contents(&fleet.b, name).await);
        let differing = placed.keys().chain(direct.keys()).filter(|key| placed.get(*key) != direct.get(*key));
        let shown = |key| format!("{key}: placed {}, direct {}", json!(placed.get(key)), json!(direct.get(key)));
        (differing.take(3).map(shown).collect::<Vec<_>>(), placed.len())
    };
    until("the members to be alike", differences, |(differences, count)| differences.is_empty() && *count >= at_least)
        .await;
    fleet.hub.until_condition(PLACEMENT, name, "Applied=True").await;

    // The hub's controllers may still be settling, so this is about reconciles over one generation of the Work.
    let work = format!("fleet-member-a/{name}");
    let writes =
        || fleet.a.audit().into_iter().filter(|line| is_write(line) && line.contains(name)).collect::<Vec<_>>();
    let observe = async || {
        let generation = fleet.hub.until_condition(WORK, &work, "Applied=True").await["metadata"]["generation"].clone();
        fleet.apply_again(name).await;
        let before = writes().len();
        fleet.apply_again(name).await;
        (generation == fleet.hub.get(WORK, &work).await["metadata"]["generation"]).then(|| writes().split_off(before))
    };
    assert_eq!(until("the Work to rest", observe, Option::is_some).await.unwrap(), [""; 0]);
}

/// Each member's autoscaler first acts in its own time, and a rollout records the replicas that it began with.
async fn until_autoscaled(fleet: &Fleet, name: &str) {
    for autoscaler in fleet.b.list(AUTOSCALER, Some(name)).await {
        let spec = &autoscaler["spec"];
        let key = format!("{name}/{}", spec["scaleTargetRef"]["name"].as_str().unwrap());
        for member in [&fleet.a, &fleet.b] {
            member.until(DEPLOYMENT, &key, json!({"spec": {"replicas": spec["minReplicas"]}})).await;
        }
    }
}

/// `counts` are the least numbers of objects after the installation, the upgrade and the removal.
async fn lives_as_if_installed_directly(name: &str, counts: [usize; 3]) {
    let fleet = Fleet::shared().await;
    let selectors = CLUSTER_WIDE.iter().map(|kind| by_label(*kind, name)).chain([by_name(NAMESPACE, name)]);
    fleet.hub.place(name, &["a"], selectors.collect()).await;
    // `helm uninstall` deletes a direct install's claims and volumes too.
    fleet.hub.annotate(PLACEMENT, name, "wasmfleet.dev/delete-data", "true").await;
    let chart = format!("./{name}");
    let steps = [
        &["install", name, &chart, "--create-namespace"][..],
        &["upgrade", name, &chart, "--set=upgraded=true"],
        &["uninstall", name],
    ];
    for (step, count) in steps.into_iter().zip(counts) {
        tokio::join!(helm(&fleet.hub, name, step), helm(&fleet.b, name, step));
        until_autoscaled(&fleet, name).await;
        assert_alike_and_quiet(&fleet, name, count).await;
    }
    fleet.hub.delete(PLACEMENT, name).await;
    fleet.a.until_gone(NAMESPACE, name).await;
    until("the rest to go", async || contents(&fleet.a, name).await, BTreeMap::is_empty).await;
}

#[tokio::test]
async fn a_web_application_ends_as_if_it_had_been_installed_on_the_member() {
    lives_as_if_installed_directly("storefront", [14, 14, 1]).await;
}

#[tokio::test]
async fn a_database_with_storage_ends_as_if_it_had_been_installed_on_the_member() {
    lives_as_if_installed_directly("datastore", [15, 17, 3]).await;
}

#[tokio::test]
async fn a_cluster_add_on_ends_as_if_it_had_been_installed_on_the_member() {
    lives_as_if_installed_directly("platform", [15, 16, 2]).await;
}
