//! Members that are unhealthy, unreachable or badly described.

use serde_json::json;

use crate::support::credentials::Credentials;
use crate::support::fleet::reported;
use crate::support::kube::*;
use crate::support::mesh::{Mesh, WholeMesh, sides};
use crate::support::proxy::Fault;
use crate::support::stage::plane;
use crate::support::tunnel::Tunnel;
use crate::support::{assert_contains, until};

#[tokio::test]
async fn an_unready_provider_keeps_its_works_and_its_exported_slices() {
    let mesh = Mesh::shared("ailing").await;
    let (hub, (provider, proxy), consumer) = (&mesh.hub, mesh.add_member().await, &mesh.members[1]);
    mesh.share(&[mesh.name], &["member2"]).await;
    mesh.put_slice(&provider, "s", "10.1.0.1").await;
    let expected = ["ailing:marker", "ailing:s", "ailing:service", "member2:ailing-s", "member2:service"];
    let uids = async || {
        mesh.until_works(&expected).await.iter().map(|work| work["metadata"]["uid"].clone()).collect::<Vec<_>>()
    };
    let before = (uids().await, consumer.uid(SLICE, "ailing/ailing-s").await);

    let down = proxy.inject(Fault::Disconnect, |_| true);
    proxy.cut("");
    hub.until_condition(CLUSTER, mesh.name, "Ready=False/ClusterNotReachable").await;
    let warnings = async || hub.events(mesh.name, mesh.name, "SyncServiceWorkFailed").await;
    until("a Warning", warnings, |events| {
        events.iter().any(|event| event["message"].to_string().contains("not ready"))
    })
    .await;
    hub.create(MCS, "ailing/new", json!({"spec": sides(&[mesh.name], &["member2"])})).await;
    hub.until_condition(MCS, "ailing/new", "ServiceApplied=False").await;
    assert_eq!(uids().await, before.0);
    hub.delete(MCS, "ailing/new").await;
    hub.until_gone(MCS, "ailing/new").await;

    mesh.put_slice(&provider, "s", "10.1.0.2").await;
    drop(down);
    mesh.until_slices(consumer, &["ailing-s=10.1.0.2"]).await;
    assert_eq!((uids().await, consumer.uid(SLICE, "ailing/ailing-s").await), before);
}

#[tokio::test]
async fn a_provider_lacks_slices_only_by_a_complete_list_of_its_apis() {
    let mesh = Mesh::shared("incapable").await;
    let report = async |complete| {
        let conditions = [reported("Ready", "True", 1), reported("CompleteAPIEnablements", complete, 1)];
        mesh.hub
            .patch_status(
                CLUSTER,
                mesh.name,
                json!({"conditions": conditions, "apiEnablements": [{"groupVersion": "v1"}]}),
            )
            .await;
    };
    mesh.hub.create(CLUSTER, mesh.name, json!({"spec": {"syncMode": "Pull", "region": "kept"}})).await;
    mesh.hub.until(NAMESPACE, "karmada-es-incapable", json!({})).await;
    report("True").await;
    mesh.share(&[mesh.name], &[mesh.name]).await;
    mesh.hub.until_event(mesh.name, mesh.name, "APIIncompatible").await;
    // No agent reports on a Pull member's Works here.
    mesh.hub.until_condition(MCS, &mesh.key, "ServiceApplied=Unknown").await;
    mesh.until_works(&["incapable:service"]).await;
    report("False").await;
    mesh.until_works(&["incapable:marker", "incapable:service"]).await;
    assert_eq!(mesh.hub.get(CLUSTER, mesh.name).await["spec"]["region"], "kept");

    // No agent is left to release the Works of an unready Pull member.
    mesh.hub.patch_status(CLUSTER, mesh.name, json!({"conditions": [reported("Ready", "False", 1)]})).await;
    mesh.hub.delete(CLUSTER, mesh.name).await;
    mesh.hub.until_gone(CLUSTER, mesh.name).await;
}

#[tokio::test]
async fn a_frozen_member_is_reported_after_the_threshold_and_delays_no_other() {
    let mut mesh = WholeMesh::whole("frozen").await;
    let (frozen, proxy) = mesh.add_member().await;
    let [one, two, _] = mesh.members.clone();
    mesh.share(&["member1", "frozen"], &["member2", "frozen"]).await;
    // With this timeout, whatever waited for the frozen member would outlast the test's own wait.
    mesh.host.stop().await;
    mesh.start_host_with(&["--request-timeout=10m"]).await;
    mesh.put_slice(&one, "s", "10.1.0.1").await;
    mesh.until_slices(&frozen, &["member1-s=10.1.0.1"]).await;
    let freeze = proxy.inject(Fault::Hold, |_| true);
    for address in ["10.1.1.1", "10.1.1.2", "10.1.1.3"] {
        mesh.put_slice(&one, "s", address).await;
        mesh.until_slices(&two, &[&format!("member1-s={address}")]).await;
    }

    mesh.host.kill();
    mesh.put_slice(&one, "s", "10.1.2.1").await;
    mesh.start_host().await;
    mesh.until_slices(&two, &["member1-s=10.1.2.1"]).await;
    mesh.hub.until_message(CLUSTER, "frozen", "Ready=False/ClusterNotReachable", "no answer").await;
    drop(freeze);
    mesh.until_slices(&frozen, &["member1-s=10.1.2.1"]).await;
}

#[tokio::test]
async fn one_failed_probe_does_not_make_a_member_unready_and_healthz_stands_in_for_readyz() {
    let mesh = Mesh::shared("blinking").await;
    let (_, proxy) = mesh.add_member().await;
    let before = mesh.hub.get(CLUSTER, mesh.name).await["status"].clone();
    assert_contains(&before["kubernetesVersion"], "v1.");
    let writes = || mesh.hub.audit().iter().filter(|line| *line == "patch clusters/status blinking").count();
    let written = writes();
    let probes = std::sync::atomic::AtomicU32::new(0);
    let _old_server = proxy.inject(Fault::Refuse(404), |seen| seen.path == "/readyz");
    let _once = proxy.inject(Fault::Refuse(500), move |seen| {
        seen.path == "/healthz" && probes.fetch_add(1, std::sync::atomic::Ordering::Relaxed) == 0
    });
    proxy.until_seen(4, |seen| seen.path == "/healthz").await;
    assert_eq!(mesh.hub.get(CLUSTER, mesh.name).await["status"], before);
    assert_eq!(writes(), written);
}

#[tokio::test]
async fn each_fault_in_a_clusters_access_is_named_in_its_condition_and_clears() {
    let mesh = Mesh::shared("misdescribed").await;
    let (hub, good, name) = (&mesh.hub, Credentials::of(&plane().await), mesh.name);
    let until_ready = async |wanted: &str, cause: &str| {
        let cluster = hub.until_message(CLUSTER, name, &format!("Ready={wanted}"), cause).await;
        assert!(!cluster.to_string().contains(&good.token));
    };
    let edit = async |spec| hub.patch(CLUSTER, name, json!({"spec": spec})).await;
    hub.create(CLUSTER, name, json!({"spec": {"syncMode": "Push"}})).await;
    until_ready("False/StatusCollectionFailed", "secretRef").await;
    edit(json!({"apiEndpoint": good.server, "secretRef": {"namespace": name, "name": name}})).await;
    until_ready("False/StatusCollectionFailed", "the Secret misdescribed/misdescribed does not exist").await;
    hub.create(SECRET, &mesh.key, json!({"stringData": {"token": format!("{}\n", good.token)}})).await;
    until_ready("False/StatusCollectionFailed", "has no key caBundle").await;
    edit(json!({"insecureSkipTLSVerification": true})).await;
    until_ready("True/ClusterReady", "").await;
    edit(json!({"insecureSkipTLSVerification": null})).await;

    for (credentials, wanted, cause) in [
        (Credentials { ca: "nonsense".into(), ..good.clone() }, "False/StatusCollectionFailed", "PEM"),
        (Credentials { ca: Credentials::of(hub).ca, ..good.clone() }, "False/ClusterNotReachable", "certificate"),
        (Credentials { token: "revoked-token".into(), ..good.clone() }, "False/ClusterNotReady", "refuses the token"),
        (good.clone(), "True", ""),
    ] {
        hub.put_token(&mesh.key, &credentials).await;
        until_ready(wanted, cause).await;
    }
    edit(json!({"apiEndpoint": good.server.replace("127.0.0.1", "127.0.0.2")})).await;
    until_ready("False/StatusCollectionFailed", "--allow-egress 127.0.0.2/32").await;

    let tunnel = Tunnel::start("x-team: blue").await;
    edit(json!({"apiEndpoint": good.server, "proxyURL": format!("http://{}", tunnel.address)})).await;
    until_ready("False/ClusterNotReachable", "proxy authorization required").await;
    edit(json!({"proxyHeader": {"X-Team": "blue"}})).await;
    until_ready("True", "").await;
    assert_contains(tunnel.greetings(), "blue");
    assert!(!mesh.host.log().contains(&good.token));
}

#[tokio::test]
async fn an_unready_providers_endpoints_are_marked_so_only_while_another_has_ready_ones() {
    let mesh = Mesh::shared("fading").await;
    let ((provider, proxy), consumer) = (mesh.add_member().await, &mesh.members[1]);
    mesh.share(&[mesh.name, "member1"], &["member2"]).await;
    mesh.put_slice(&provider, "s", "10.1.0.1").await;
    mesh.put_slice(&mesh.members[0], "s", "10.1.0.2").await;
    let until_ready = async |ready: bool| {
        let endpoints = json!([{"addresses": ["10.1.0.1"], "conditions": {"ready": ready}}]);
        consumer.until(SLICE, "fading/fading-s", json!({"endpoints": endpoints})).await["metadata"]["uid"].take()
    };
    let uid = until_ready(true).await;

    let ill = proxy.inject(Fault::Refuse(500), |seen| seen.path == "/readyz");
    until_ready(false).await;
    mesh.hub.until_message(MCS, &mesh.key, "EndpointSliceDispatched=Unknown", "not ready: fading").await;
    mesh.members[0].patch(SLICE, "fading/s", json!({"endpoints": []})).await;
    until_ready(true).await;
    mesh.put_slice(&mesh.members[0], "s", "10.1.0.2").await;
    until_ready(false).await;
    drop(ill);
    assert_eq!(until_ready(true).await, uid);
}

#[tokio::test]
async fn by_default_a_token_comes_only_from_the_fleets_namespaces_and_goes_only_over_checked_tls() {
    let fleet = crate::support::fleet::Exclusive::new("lured").await;
    let hub = fleet.hub.clone();
    let (proxy, good) = (crate::support::proxy::Proxy::to(&hub.host_kubeconfig).await, Credentials::of(&hub));
    for namespace in ["kube-system", "fleet-system", "karmada-cluster"] {
        hub.ensure_namespace(namespace).await;
        hub.put_token(&format!("{namespace}/lured"), &good).await;
    }
    hub.create(CLUSTER, "lured", json!({"spec": {"syncMode": "Push"}})).await;
    for (server, namespace, is_unchecked, wanted, cause) in [
        (&proxy.url, "kube-system", false, "Ready=False", "kube-system"),
        (&proxy.url, "fleet-system", false, "Ready=False", "does not allow plain HTTP"),
        (&good.server, "kube-system", false, "Ready=False", "kube-system"),
        (&good.server, "fleet-system", true, "Ready=False", "TLS checks"),
        (&good.server, "karmada-cluster", false, "Ready=True", ""),
    ] {
        let secret = json!({"namespace": namespace, "name": "lured"});
        let spec = json!({"apiEndpoint": server, "secretRef": secret, "insecureSkipTLSVerification": is_unchecked});
        hub.patch(CLUSTER, "lured", json!({"spec": spec})).await;
        hub.until_message(CLUSTER, "lured", wanted, cause).await;
    }
    assert_eq!(proxy.seen().len(), 0);
    hub.delete(CLUSTER, "lured").await;
    // The next test on this hub would otherwise see its host finish the deletion.
    hub.until_gone(CLUSTER, "lured").await;
}
