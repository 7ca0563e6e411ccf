use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use super::{phase, with_secret};
use crate::support::host::{Host, wasmfleet};
use crate::support::kube::*;
use crate::support::stage::plane;
use crate::support::{assert_contains, assert_has, condition, has_own_crd, items, seconds};

const REACHABLE: &str = "ServiceClusterReachable";

/// The engine's plane with the stand-in off and the default grace period, and this namespace.
async fn without_stand_in(namespace: &str) -> (Kube, &'static Host) {
    static HOST: OnceCell<Host> = OnceCell::const_new();
    let kube = plane().await;
    let start = async || {
        let config = crate::support::host::file("no-stand-in.yaml", "standIn: false");
        let described = wasmfleet(&["inspect", "service-cluster", "--config", &config, "-o", "json"]).await.unwrap();
        let permissions = serde_json::from_str::<Value>(&described).unwrap()["description"]["permissions"].take();
        let spec =
            json!({"source": {"builtin": "service-cluster"}, "config": {"standIn": false}, "permissions": permissions});
        kube.create(MODULE, "no-stand-in", json!({"metadata": {"labels": {"test": "no-stand-in"}}, "spec": spec}))
            .await;
        let host = Host::start("no-stand-in", &kube.host_kubeconfig, &["--module-selector=test=no-stand-in"]);
        kube.until_condition(MODULE, "no-stand-in", "Synced=True").await;
        host
    };
    let host = HOST.get_or_init(start).await;
    kube.namespace(namespace).await;
    (kube, host)
}

fn ago(seconds: i64) -> Value {
    json!(Timestamp::from_second(Timestamp::now().as_second() - seconds).unwrap().to_string())
}

async fn report_ferry(kube: &Kube, key: &str, ready: &str) {
    let generation = kube.until(FERRY, key, json!({})).await["metadata"]["generation"].clone();
    let condition =
        json!({"type": "Ready", "status": ready, "reason": "Reported", "message": "", "lastTransitionTime": ago(0)});
    kube.patch_status(FERRY, key, json!({"observedGeneration": generation, "conditions": [condition]})).await;
}

async fn heartbeat(kube: &Kube, key: &str, time: &Value) {
    let mut conditions = items(&kube.get(SERVICE_CLUSTER, key).await["status"]["conditions"]).to_vec();
    conditions.retain(|condition| condition["type"] != REACHABLE);
    conditions.push(json!({"type": REACHABLE, "status": "True", "reason": REACHABLE, "message": "", "lastTransitionTime": time, "lastHeartbeatTime": time}));
    kube.patch_status(SERVICE_CLUSTER, key, json!({"conditions": conditions})).await;
}

#[tokio::test]
async fn it_is_ready_only_with_a_ready_ferry_and_a_fresh_heartbeat() {
    let ((kube, _), key) = (without_stand_in("stages").await, "stages/eu-west-1");
    let uid = kube.create(SERVICE_CLUSTER, key, with_secret("access")).await["metadata"]["uid"].clone();
    let owner = json!({"kind": "ServiceCluster", "uid": uid, "controller": true, "blockOwnerDeletion": true});
    kube.until(FERRY, key, json!({"metadata": {"labels": null, "ownerReferences": [owner]}, "spec": {"kubeconfigSecret": {"name": "access"}, "logLevel": null}})).await;
    let conditions = json!([
        {"type": "ControllerReady", "status": "False", "reason": "Unready"},
        {"type": REACHABLE, "status": "Unknown", "reason": "GracePeriodTimeout", "message": "No heartbeat has arrived yet"},
        {"type": "Ready", "status": "False", "reason": "FerryControllerUnready"},
    ]);
    kube.until(SERVICE_CLUSTER, key, json!({"status": {"phase": "NotReady", "conditions": conditions}})).await;

    report_ferry(&kube, key, "True").await;
    let cluster = kube.until_condition(SERVICE_CLUSTER, key, "Ready=False/ServiceClusterUnreachable").await;
    assert_has(
        &cluster["status"],
        json!({"observedGeneration": 1, "conditions": [{"status": "True", "reason": "Ready"}, {}, {}]}),
    );

    heartbeat(&kube, key, &ago(0)).await;
    assert_has(&kube.until_condition(SERVICE_CLUSTER, key, "Ready=True/ComponentsReady").await, phase("Ready"));

    let old = ago(60);
    heartbeat(&kube, key, &old).await;
    let cluster = kube.until_condition(SERVICE_CLUSTER, key, "Ready=False").await;
    assert_has(
        condition(&cluster["status"], REACHABLE),
        json!({"status": "Unknown", "reason": "GracePeriodTimeout", "lastHeartbeatTime": old}),
    );
}

#[tokio::test]
async fn the_timeout_counts_from_the_heartbeat_even_while_the_ferry_is_unready() {
    let ((kube, _), key) = (without_stand_in("overdue").await, "overdue/a");
    kube.create(SERVICE_CLUSTER, key, with_secret("access")).await;
    kube.until(SERVICE_CLUSTER, key, phase("NotReady")).await;
    heartbeat(&kube, key, &ago(36)).await;
    let cluster = kube.until_message(SERVICE_CLUSTER, key, "ServiceClusterReachable=Unknown", "stopped").await;
    let reachable = condition(&cluster["status"], REACHABLE);
    let waited = seconds(&reachable["lastTransitionTime"]) - seconds(&reachable["lastHeartbeatTime"]);
    assert!((40..76).contains(&waited), "{waited} s");
}

#[tokio::test]
async fn only_the_ferrys_secret_name_is_corrected_and_a_reconcile_with_no_news_writes_nothing() {
    let ((kube, host), key) = (without_stand_in("renamed").await, "renamed/a");
    kube.create(SERVICE_CLUSTER, key, with_secret("old")).await;
    kube.until(FERRY, key, json!({})).await;
    kube.patch(FERRY, key, json!({"spec": {"paused": "True", "logLevel": 3}})).await;
    report_ferry(&kube, key, "True").await;
    kube.until_condition(SERVICE_CLUSTER, key, "ControllerReady=True").await;

    kube.patch(SERVICE_CLUSTER, key, with_secret("new")).await;
    kube.until(FERRY, key, json!({"spec": {"kubeconfigSecret": {"name": "new"}, "paused": "True", "logLevel": 3}}))
        .await;
    kube.until_condition(SERVICE_CLUSTER, key, "ControllerReady=False/Unready").await;
    report_ferry(&kube, key, "True").await;
    kube.until_condition(SERVICE_CLUSTER, key, "ControllerReady=True").await;

    let writes = || kube.audit().into_iter().filter(|line| is_write(line) && line.ends_with(key)).collect::<Vec<_>>();
    let (before, reconciles) = (writes(), host.reconciles("servicecluster").await);
    kube.patch(SERVICE_CLUSTER, key, json!({"metadata": {"labels": {"poked": "yes"}}})).await;
    host.until_reconciles("servicecluster", reconciles + 1.0).await;
    kube.create(SERVICE_CLUSTER, "renamed/later", with_secret("any")).await;
    kube.until(SERVICE_CLUSTER, "renamed/later", phase("NotReady")).await;
    assert_eq!(writes(), before);
}

#[tokio::test]
async fn an_ownerless_ferry_is_adopted_and_anothers_is_left_alone() {
    let (kube, host) = without_stand_in("adopting").await;
    kube.create(FERRY, "adopting/stray", with_secret("access")).await;
    let uid = kube.create(SERVICE_CLUSTER, "adopting/stray", with_secret("access")).await["metadata"]["uid"].clone();
    kube.until(FERRY, "adopting/stray", json!({"metadata": {"ownerReferences": [{"uid": uid, "controller": true}]}}))
        .await;

    let other = kube.create(CONFIG_MAP, "adopting/other", json!({})).await;
    let mut ferry = with_secret("theirs");
    ferry["metadata"]["ownerReferences"] = json!([{"apiVersion": "v1", "kind": "ConfigMap", "name": "other", "uid": other["metadata"]["uid"], "controller": true}]);
    let ferry = kube.create(FERRY, "adopting/taken", ferry).await;
    kube.create(SERVICE_CLUSTER, "adopting/taken", with_secret("ours")).await;
    host.until_logged("the Ferry taken is controlled by another owner, ConfigMap other").await;
    assert_eq!(kube.get(FERRY, "adopting/taken").await, ferry);
    assert!(kube.get(SERVICE_CLUSTER, "adopting/taken").await["status"].is_null());
}

#[tokio::test]
async fn one_that_could_never_become_ready_is_refused() {
    let (kube, _) = without_stand_in("admitted").await;
    kube.create(SERVICE_CLUSTER, "admitted/test-service-cluster", with_secret("access")).await;
    if has_own_crd(SERVICE_CLUSTER) {
        for (name, body, cause) in [
            ("test.cluster", with_secret("access"), "metadata.name"),
            (&"n".repeat(64), with_secret("access"), "63"),
            ("bare", json!({}), "spec"),
        ] {
            assert_contains(
                kube.try_create(SERVICE_CLUSTER, &format!("admitted/{name}"), body).await.unwrap_err().1,
                cause,
            );
        }
    }
}
