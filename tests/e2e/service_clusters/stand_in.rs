use serde_json::{Value, json};

use super::{phase, with_secret};
use crate::support::credentials::Credentials;
use crate::support::host::{file, wasmfleet};
use crate::support::kube::*;
use crate::support::mesh::{GRACE_SECONDS, Mesh};
use crate::support::proxy::{Fault, Proxy};
use crate::support::{assert_contains, assert_has, condition, scratch, seconds, until};

/// A ServiceCluster for member3 behind a proxy, once it is ready.
async fn ready(name: &'static str) -> (Mesh, Proxy) {
    let mesh = Mesh::shared(name).await;
    let proxy = Proxy::to(&mesh.members[2].host_kubeconfig).await;
    mesh.hub.put_kubeconfig(&mesh.key, Credentials::through(&proxy).kubeconfig()).await;
    mesh.hub.create(SERVICE_CLUSTER, &mesh.key, with_secret(name)).await;
    mesh.hub.until(SERVICE_CLUSTER, &mesh.key, phase("Ready")).await;
    (mesh, proxy)
}

async fn reachability(hub: &Kube, key: &str) -> Value {
    condition(&hub.get(SERVICE_CLUSTER, key).await["status"], "ServiceClusterReachable").clone()
}

/// Waits until the heartbeat has moved on by this many seconds, and returns the condition before and after.
async fn heartbeats(hub: &Kube, key: &str, span: i64) -> (Value, Value) {
    let first = reachability(hub, key).await;
    let is_later = |later: &Value| seconds(&later["lastHeartbeatTime"]) >= seconds(&first["lastHeartbeatTime"]) + span;
    let later = until("further heartbeats", async || reachability(hub, key).await, is_later).await;
    (first, later)
}

#[tokio::test]
async fn a_live_cluster_is_ready_with_its_version_and_one_heartbeat_each_period() {
    let (mesh, proxy) = ready("beating").await;
    let version = &mesh.hub.get(SERVICE_CLUSTER, &mesh.key).await["status"]["kubernetesVersion"];
    assert!(version["major"] == "1" && version.as_object().unwrap().len() == 9, "{version}");
    mesh.hub.until(FERRY, &mesh.key, json!({"status": {"phase": "Ready", "observedGeneration": 1, "conditions": [{"reason": "DeploymentReady"}]}})).await;
    let (began, probes) = (std::time::Instant::now(), proxy.seen().len());
    let (first, later) = heartbeats(&mesh.hub, &mesh.key, 3).await;
    assert_eq!(first["lastTransitionTime"], later["lastTransitionTime"]);
    assert!(proxy.seen().len() - probes <= 2 + began.elapsed().as_secs() as usize, "{:?}", proxy.seen());
    assert!(proxy.seen().iter().all(|seen| seen.path == "/version"));
    mesh.hub.until(SERVICE_CLUSTER, "fleet-system/member1", phase("Ready")).await;
}

#[tokio::test]
async fn a_cluster_that_stops_stays_unreachable_at_the_same_pace_and_is_ready_when_it_returns() {
    let (mesh, proxy) = ready("stopping").await;
    let down = proxy.inject(Fault::Disconnect, |_| true);
    let cluster = mesh.hub.until_condition(SERVICE_CLUSTER, &mesh.key, "Ready=False/ServiceClusterUnreachable").await;
    assert!(cluster["status"]["kubernetesVersion"].is_null());
    let (first, later) = heartbeats(&mesh.hub, &mesh.key, GRACE_SECONDS + 2).await;
    assert_has(
        &later,
        json!({"status": "False", "reason": "ClusterUnreachable", "lastTransitionTime": first["lastTransitionTime"]}),
    );
    mesh.hub.until(FERRY, &mesh.key, phase("Ready")).await;
    for (code, reason) in [(503, "ServiceUnavailable"), (418, "ClusterUnreachable")] {
        let _refusing = proxy.inject(Fault::Refuse(code), |_| true);
        mesh.hub
            .until_message(
                SERVICE_CLUSTER,
                &mesh.key,
                &format!("ServiceClusterReachable=False/{reason}"),
                &code.to_string(),
            )
            .await;
    }
    drop(down);
    mesh.hub.until(SERVICE_CLUSTER, &mesh.key, phase("Ready")).await;
}

#[tokio::test]
async fn a_paused_ferry_stays_ready_and_beats_on_until_it_is_resumed_or_deleted() {
    let (mesh, _proxy) = ready("pausing").await;
    let (hub, key) = (&mesh.hub, &mesh.key);
    let settled = |phase, generation, ready, paused| json!({"status": {"phase": phase, "observedGeneration": generation, "conditions": [{"reason": ready}, {"type": "Paused", "reason": paused}]}});
    hub.patch(FERRY, key, json!({"spec": {"paused": "True"}})).await;
    hub.until(FERRY, key, settled("Paused", 2, "Paused", "Paused")).await;
    heartbeats(hub, key, 2).await;
    hub.until(SERVICE_CLUSTER, key, phase("Ready")).await;

    hub.patch(FERRY, key, json!({"spec": {"paused": "true"}})).await;
    assert_has(
        &hub.until(FERRY, key, json!({"status": {"observedGeneration": 3}})).await,
        settled("Ready", 3, "DeploymentReady", "UnPaused"),
    );

    hub.patch(FERRY, key, json!({"metadata": {"finalizers": ["tests/held"]}, "spec": {"paused": "True"}})).await;
    let uid = hub.until(FERRY, key, phase("Paused")).await["metadata"]["uid"].clone();
    hub.delete(FERRY, key).await;
    hub.until(FERRY, key, settled("Terminating", 5, "Terminating", "UnPaused")).await;
    hub.patch(FERRY, key, json!({"metadata": {"finalizers": null}})).await;
    assert_ne!(hub.until(FERRY, key, phase("Ready")).await["metadata"]["uid"], uid);
}

#[tokio::test]
async fn without_its_secret_the_ferry_is_unready_and_reachability_times_out() {
    let (mesh, _proxy) = ready("secretless").await;
    mesh.hub.delete(SECRET, &mesh.key).await;
    mesh.hub.until_message(FERRY, &mesh.key, "Ready=False/DeploymentUnready", "does not exist").await;
    mesh.hub.until_message(SERVICE_CLUSTER, &mesh.key, "Ready=False/FerryControllerUnready", "does not exist").await;
    mesh.hub.until_condition(SERVICE_CLUSTER, &mesh.key, "ServiceClusterReachable=Unknown/GracePeriodTimeout").await;
    let reachable = reachability(&mesh.hub, &mesh.key).await;
    let waited = seconds(&reachable["lastTransitionTime"]) - seconds(&reachable["lastHeartbeatTime"]);
    assert!((GRACE_SECONDS..2 * GRACE_SECONDS).contains(&waited), "{waited} s");
}

#[tokio::test]
async fn each_fault_in_a_kubeconfig_is_named_and_clears_with_no_restart() {
    let mesh = Mesh::shared("kubeconfigs").await;
    let (hub, key, good) = (&mesh.hub, &mesh.key, Credentials::of(&mesh.members[2]));
    let (proxy, proof) = (Proxy::to(&mesh.members[2].host_kubeconfig).await, scratch("files").join("exec-has-run"));
    let with_user = |user| {
        let mut kubeconfig = Credentials::through(&proxy).kubeconfig();
        kubeconfig["users"][0]["user"] = user;
        kubeconfig.to_string()
    };
    let exec = json!({"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": "touch", "args": [proof]}});
    let outside = tokio::net::TcpListener::bind("127.0.0.2:0").await.unwrap().into_std().unwrap();
    let changed = |credentials: Credentials| credentials.kubeconfig().to_string();

    hub.create(SECRET, key, json!({"stringData": {"config": "misnamed"}})).await;
    hub.create(SERVICE_CLUSTER, key, with_secret(mesh.name)).await;
    hub.until_message(FERRY, key, "Ready=False/DeploymentUnready", "has no key kubeconfig").await;
    for (kubeconfig, cause) in [
        (with_user(exec), "uses exec"),
        (with_user(json!({"tokenFile": file("token", &good.token)})), "uses tokenFile"),
        (format!("{}{}", "[".repeat(60), "]".repeat(60)), "no contexts"),
        (format!("{}{}", "[".repeat(5000), "]".repeat(5000)), "not valid YAML"),
        (with_user(json!({"client-key": "/key.pem"})), "uses client-key"),
        (format!("users: [{{user: {{token: {}", good.token), "not valid YAML"),
        (
            changed(Credentials { server: format!("https://{}", outside.local_addr().unwrap()), ..good.clone() }),
            "egress rules refuse",
        ),
    ] {
        hub.put_kubeconfig(key, kubeconfig).await;
        hub.until_message(FERRY, key, "Ready=False/DeploymentUnready", cause).await;
        let cluster = hub.until_message(SERVICE_CLUSTER, key, "Ready=False/FerryControllerUnready", cause).await;
        assert!(!cluster.to_string().contains(&good.token));
    }
    assert!(!proof.exists() && proxy.seen().is_empty() && outside.accept().is_err());

    for (credentials, reason, cause) in [
        (Credentials { ca: Credentials::of(hub).ca, ..good.clone() }, "ClusterUnreachable", "certificate"),
        (Credentials { token: "revoked-token".into(), ..good.clone() }, "Unauthorized", "refuses"),
    ] {
        hub.put_kubeconfig(key, changed(credentials)).await;
        hub.until_message(SERVICE_CLUSTER, key, &format!("ServiceClusterReachable=False/{reason}"), cause).await;
    }

    let mut saved = Credentials { token: format!("{}\n", good.token), ..good.clone() }.kubeconfig();
    saved["users"].as_array_mut().unwrap().insert(0, json!({"name": "other", "user": {"exec": {"command": "false"}}}));
    saved["contexts"]
        .as_array_mut()
        .unwrap()
        .insert(0, json!({"name": "other", "context": {"cluster": "c", "user": "other"}}));
    hub.put_kubeconfig(key, format!("\u{feff}{}", serde_saphyr::to_string(&saved).unwrap().replace('\n', "\r\n")))
        .await;
    hub.until(SERVICE_CLUSTER, key, phase("Ready")).await;
    assert!(!mesh.host.log().contains(&good.token));
    hub.delete(SERVICE_CLUSTER, key).await;
}

#[tokio::test]
async fn one_that_is_held_while_being_deleted_stays_terminating_and_its_generation_unobserved() {
    let (mesh, _proxy) = ready("terminating").await;
    mesh.hub.patch(SERVICE_CLUSTER, &mesh.key, json!({"metadata": {"finalizers": ["tests/held"]}})).await;
    mesh.hub.delete(SERVICE_CLUSTER, &mesh.key).await;
    mesh.hub.until_condition(SERVICE_CLUSTER, &mesh.key, "Ready=False/Deleting").await;
    heartbeats(&mesh.hub, &mesh.key, 2).await;
    let expected = json!({"metadata": {"generation": 2}, "status": {"phase": "Terminating", "observedGeneration": 1}});
    assert_has(&mesh.hub.get(SERVICE_CLUSTER, &mesh.key).await, expected);
    mesh.hub.patch(SERVICE_CLUSTER, &mesh.key, json!({"metadata": {"finalizers": null}})).await;
    mesh.hub.until_gone(FERRY, &mesh.key).await;
}

#[tokio::test]
async fn while_many_clusters_hang_anothers_heartbeats_stay_on_time() {
    let (mesh, _proxy) = ready("punctual").await;
    let hanging = Proxy::to(&mesh.members[2].host_kubeconfig).await;
    let _hang = hanging.inject(Fault::Hold, |_| true);
    mesh.hub.put_kubeconfig("punctual/hanging", Credentials::through(&hanging).kubeconfig()).await;
    let keys: Vec<_> = (0..20).map(|index| format!("punctual/hanging-{index}")).collect();
    for key in &keys {
        mesh.hub.create(SERVICE_CLUSTER, key, with_secret("hanging")).await;
    }
    hanging.until_seen(keys.len(), |_| true).await;
    for _ in 0..3 {
        let (first, later) = heartbeats(&mesh.hub, &mesh.key, 1).await;
        assert!(seconds(&later["lastHeartbeatTime"]) - seconds(&first["lastHeartbeatTime"]) < 6, "{first} {later}");
    }
    for key in &keys {
        mesh.hub
            .until_message(SERVICE_CLUSTER, key, "ServiceClusterReachable=False/ClusterUnreachable", "no answer")
            .await;
        mesh.hub.delete(SERVICE_CLUSTER, key).await;
    }
}

#[tokio::test]
async fn the_samples_work_and_a_grace_period_that_heartbeats_cannot_meet_is_refused() {
    let Mesh { hub, members, host: _host, .. } = Mesh::shared("sampled").await;
    hub.apply_samples(&["service-cluster.yaml"]).await;
    hub.put_kubeconfig(
        "default/eu-1-kubeconfig",
        members[2].kubectl(&["config", "view", "--minify", "--flatten"]).await,
    )
    .await;
    hub.until(SERVICE_CLUSTER, "default/eu-1", phase("Ready")).await;
    assert_contains(hub.kubectl(&["get", "serviceclusters", "eu-1"]).await, "Europe 1");
    hub.apply_samples(&["ferry.yaml"]).await;
    hub.until(FERRY, "default/eu-1", phase("Paused")).await;
    hub.delete(SERVICE_CLUSTER, "default/eu-1").await;

    let config = file("short-grace.yaml", "gracePeriod: 15s");
    assert_contains(
        wasmfleet(&["inspect", "service-cluster", "--config", &config]).await.unwrap_err(),
        "gracePeriod must be longer",
    );
}
