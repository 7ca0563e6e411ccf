//! Whatever a member allocates to a Service is its own, and whatever fails there shows on the MultiClusterService.

use serde_json::json;
use wasmfleet_local::Options;

use crate::support::admission::rule;
use crate::support::control_plane_with;
use crate::support::credentials::Credentials;
use crate::support::kube::*;
use crate::support::mesh::{Mesh, service};

async fn follows_the_hub_with_its_own_families(
    name: &'static str,
    ranges: &'static str,
    policy: &str,
    families: &[&str],
) {
    let mesh = Mesh::shared(name).await;
    let plane =
        control_plane_with(name, Options { service_ranges: Some(ranges), bare: true, ..Options::default() }).await;
    let member = Kube::of(&plane).await;
    mesh.register(name, &Credentials::of(&member)).await;
    let mut shared = service();
    shared["spec"]["ipFamilyPolicy"] = json!(policy);
    mesh.hub.create(SERVICE, &mesh.key, shared).await;
    mesh.create_mcs(&["member1"], &[name]).await;
    let placed = member.until(SERVICE, &mesh.key, json!({"spec": {"ipFamilies": families}})).await;

    mesh.hub.patch(SERVICE, &mesh.key, json!({"spec": {"ports": [{"port": 81}]}})).await;
    member
        .until(
            SERVICE,
            &mesh.key,
            json!({"spec": {"clusterIPs": placed["spec"]["clusterIPs"], "ports": [{"port": 81}]}}),
        )
        .await;
    mesh.hub.until_condition(MCS, &mesh.key, "ServiceApplied=True").await;
    mesh.hub.delete(CLUSTER, name).await;
    mesh.hub.until_gone(CLUSTER, name).await;
}

#[tokio::test]
async fn an_ipv6_only_member_gets_and_follows_the_service() {
    follows_the_hub_with_its_own_families("ipv6", "fd00:1::/112", "SingleStack", &["IPv6"]).await;
}

#[tokio::test]
async fn a_dual_stack_member_keeps_both_addresses_through_a_change() {
    follows_the_hub_with_its_own_families("dual", "10.120.0.0/16,fd00:2::/112", "PreferDualStack", &["IPv4", "IPv6"])
        .await;
}

#[tokio::test]
async fn a_member_keeps_its_load_balancer_class_and_the_node_ports_that_nobody_chose() {
    let mesh = Mesh::shared("balanced").await;
    let member = &mesh.members[1];
    let ports = json!([{"name": "chosen", "port": 80, "nodePort": 30017}, {"name": "picked", "port": 81}]);
    let balanced = json!({"spec": {"type": "LoadBalancer", "ports": ports}});
    member.namespace(mesh.name).await;
    let class = json!([{"op": "add", "path": "/spec/loadBalancerClass", "value": "local.test/lb"}]);
    let _webhook = member.add_webhook(mesh.name, rule(SERVICE, &["CREATE"]), Some(class)).await;
    member
        .until_admitted(SERVICE, &mesh.key, balanced.clone(), json!({"spec": {"loadBalancerClass": "local.test/lb"}}))
        .await;

    let picked = mesh.hub.create(SERVICE, &mesh.key, balanced).await["spec"]["ports"][1]["nodePort"].take();
    member
        .create(
            SERVICE,
            "default/balanced",
            json!({"spec": {"type": "NodePort", "ports": [{"port": 80, "nodePort": picked}]}}),
        )
        .await;
    mesh.create_mcs(&["member2"], &["member2"]).await;
    let mut spec =
        member.until(SERVICE, &mesh.key, json!({"spec": {"ports": [{"nodePort": 30017}, {}]}})).await["spec"].take();
    mesh.hub.patch(SERVICE, &mesh.key, json!({"spec": {"selector": {"a": "b"}}})).await;
    spec["selector"] = json!({"a": "b"});
    member.until(SERVICE, &mesh.key, json!({"spec": spec})).await;
    member.remove_webhook(mesh.name).await;
}

#[tokio::test]
async fn what_a_member_refuses_shows_on_the_multi_cluster_service() {
    let mesh = Mesh::shared("rebuffed").await;
    let member = &mesh.members[1];
    member.namespace(mesh.name).await;
    let mut both = rule(SERVICE, &["CREATE"]);
    (both["apiGroups"], both["resources"]) = (json!(["", "discovery.k8s.io"]), json!([SERVICE.2, SLICE.2]));
    member.refuse(mesh.name, both, "request.namespace != 'rebuffed'").await;
    member.until_refused(SERVICE, &mesh.key, service(), "rebuffed").await;
    mesh.share(&["member1"], &["member2"]).await;
    mesh.put_slice(&mesh.members[0], "s", "10.1.0.1").await;
    for name in ["ServiceApplied", "EndpointSliceDispatched"] {
        mesh.hub.until_message(MCS, &mesh.key, &format!("{name}=False"), "ValidatingAdmissionPolicy 'rebuffed'").await;
    }
    member.stop_refusing(mesh.name).await;
    for name in ["ServiceApplied", "EndpointSliceDispatched"] {
        mesh.hub.until_condition(MCS, &mesh.key, &format!("{name}=True")).await;
    }

    member.refuse("rebuffed-again", rule(SLICE, &["DELETE"]), "request.namespace != 'rebuffed'").await;
    member.until_undeletable(SLICE, "rebuffed/member1-s").await;
    mesh.members[0].delete(SLICE, "rebuffed/s").await;
    mesh.hub.until_message(MCS, &mesh.key, "EndpointSliceDispatched=False", "cannot remove EndpointSlice").await;
    member.stop_refusing("rebuffed-again").await;
    mesh.hub.until_condition(MCS, &mesh.key, "EndpointSliceDispatched=True").await;
}
