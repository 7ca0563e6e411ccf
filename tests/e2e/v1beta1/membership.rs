//! Joining, and what a member reports.

use super::prelude::*;
use crate::support::v1beta1::PROFILE;

#[tokio::test]
async fn a_member_gets_its_namespace_and_access_and_each_report_repairs_them() {
    let hub = Fleet::shared().await.hub;
    hub.add_played_member("joiner", json!({}), Value::Null).await;
    let member = hub.until_condition(MEMBER, "joiner", "Joined=Unknown/MemberClusterJoinStateUnknown").await;
    assert_has(
        &member["metadata"],
        json!({"finalizers": [key("membercluster-finalizer")], "labels": {key("member-name"): "joiner"}}),
    );
    assert_eq!(condition(&member["status"], "ReadyToJoin")["reason"], "MemberClusterReadyToJoin");
    let owners = json!([{"apiVersion": MEMBER.0, "uid": member["metadata"]["uid"], "controller": true, "blockOwnerDeletion": null}]);
    let namespace = json!({"metadata": {"ownerReferences": owners, "labels": {key("is-fleet-resource"): "true"}}});
    assert_has(&hub.get(NAMESPACE, "fleet-member-joiner").await, namespace);
    let groups = ["cluster.kubernetes-fleet.io", "placement.kubernetes-fleet.io", "networking.fleet.azure.com", ""];
    let (role, rules) =
        ("fleet-member-joiner/fleet-role-joiner", json!({"rules": groups.map(|group| json!({"apiGroups": [group]}))}));
    assert_has(&hub.get(ROLE, role).await, rules.clone());
    let subjects = json!({"subjects": [{"kind": "User", "name": "joiner", "apiGroup": "rbac.authorization.k8s.io"}]});
    assert_has(&hub.get(ROLE_BINDING, "fleet-member-joiner/fleet-rolebinding-joiner").await, subjects);
    let spec = json!({"spec": {"state": "Join", "heartbeatPeriodSeconds": 60}});
    assert_has(&hub.get(INTERNAL_MEMBER, "fleet-member-joiner/joiner").await, spec);

    // With no report from the member, a forged one stays.
    hub.patch_status(
        MEMBER,
        "joiner",
        json!({"agentStatus": [{"type": "MemberAgent", "conditions": [reported("Joined", "True", 1)]}]}),
    )
    .await;
    hub.patch(MEMBER, "joiner", json!({"spec": {"heartbeatPeriodSeconds": 61}})).await;
    hub.until_condition(MEMBER, "joiner", "Joined=True").await;

    hub.patch(MEMBER, "joiner", json!({"metadata": {"labels": {key("member-name"): null}}})).await;
    hub.patch(ROLE, role, json!({"rules": []})).await;
    hub.report_for("joiner", 0, json!({})).await;
    hub.until(ROLE, role, rules).await;
    let mirrored = json!([{"conditions": [{"observedGeneration": 2}, {"observedGeneration": 2}]}]);
    hub.until(
        MEMBER,
        "joiner",
        json!({"metadata": {"labels": {key("member-name"): "joiner"}}, "status": {"agentStatus": mirrored}}),
    )
    .await;
}

#[tokio::test]
async fn a_name_that_cannot_be_a_members_is_refused_with_the_cause() {
    let hub = Fleet::shared().await.hub;
    for name in ["with.dot", &"n".repeat(51)] {
        hub.create(MEMBER, name, json!({"spec": {"identity": {"kind": "User", "name": "u"}}})).await;
        hub.until_message(MEMBER, name, "ReadyToJoin=False/MemberClusterNotReadyToJoin", "cannot name a member").await;
        hub.delete(MEMBER, name).await;
        hub.until_gone(MEMBER, name).await;
    }
}

#[tokio::test]
async fn a_member_follows_its_hub_and_reports_its_nodes_and_every_running_pods_requests() {
    let Fleet { hub, c, .. } = Fleet::shared().await;
    let is_bundled = |module: &&Value| module["metadata"]["labels"]["wasmfleet.dev/preset"] != "none";
    let modules: Vec<_> = c.list(MODULE, None).await.iter().filter(is_bundled).map(key_of).collect();
    assert_eq!(modules, ["fleet-agent", "fleet-applier", "fleet-installer", "simulated-node"]);
    assert!(
        hub.try_list(crate::support::kube::PLACEMENT, None, "").await.is_none(),
        "the hub serves only the API that it was given"
    );

    for node in ["n0", "n1", "n2"] {
        let size = json!({"capacity": {"cpu": "8", "memory": "8Gi"}, "allocatable": {"cpu": "7", "memory": "7Gi"}});
        c.create(NODE, node, json!({"spec": {"unschedulable": node == "n2"}, "status": size})).await;
    }
    c.namespace("usage").await;
    c.until(SERVICE_ACCOUNT, "usage/default", json!({})).await;
    for number in 0..150 {
        let containers =
            json!([{"name": "c", "image": "i", "resources": {"requests": {"cpu": "100m", "memory": "16Mi"}}}]);
        let (pod, node) = (format!("usage/p{number}"), (number >= 10).then(|| format!("n{}", number % 3)));
        c.create(POD, &pod, json!({"spec": {"nodeName": node, "containers": containers}})).await;
        if number >= 138 {
            c.patch_status(POD, &pod, json!({"phase": "Succeeded"})).await;
        }
    }
    let usage = json!({
        "capacity": {"cpu": "24", "memory": "24Gi"},
        "allocatable": {"cpu": "21", "memory": "21Gi"},
        "available": {"cpu": "8200m", "memory": "19Gi"},
    });
    let member = hub
        .until(
            MEMBER,
            "c",
            json!({"status": {"resourceUsage": usage, "properties": {key("node-count"): {"value": "3"}}}}),
        )
        .await;
    let [agent] = items(&member["status"]["agentStatus"]) else { panic!("{member}") };
    assert_eq!(
        verdicts(agent),
        ["Healthy=True/InternalMemberClusterHealthy", "Joined=True/InternalMemberClusterJoined"]
    );
}

#[tokio::test]
async fn networking_agents_must_join_too_and_heartbeats_keep_their_entries() {
    let fleet = Solo::new("networking").await;
    let (hub, internal) = (&fleet.hub, "fleet-member-solo/solo");
    hub.configure("fleet-membership", json!({"networkingAgentsEnabled": true})).await;
    hub.until_condition(MEMBER, "solo", "Joined=Unknown").await;
    let own = hub.get(INTERNAL_MEMBER, internal).await["status"]["agentStatus"][0].take();
    let other = |name| json!({"type": name, "conditions": [reported("Joined", "True", 1)]});
    hub.patch_status(
        INTERNAL_MEMBER,
        internal,
        json!({"agentStatus": [own, other("MultiClusterServiceAgent"), other("ServiceExportImportAgent")]}),
    )
    .await;
    fleet.heartbeats(2).await;
    assert_has(
        &hub.until_condition(MEMBER, "solo", "Joined=True").await["status"],
        json!({"agentStatus": [{}, {}, {}]}),
    );
    hub.patch_status(INTERNAL_MEMBER, internal, json!({"agentStatus": [own]})).await;
}

#[tokio::test]
async fn the_provider_reports_properties_and_namespaces_and_the_profile_follows_the_member() {
    let mut fleet = Solo::new("provider").await;
    let (hub, member) = (&fleet.hub.clone(), &fleet.member.clone());
    hub.configure("fleet-membership", json!({"clusterUnhealthyThreshold": "2s", "forceDeleteWaitTime": "1s"})).await;
    member.create(NODE, "sized", json!({"metadata": {"labels": {"beta.kubernetes.io/instance-type": "big"}}})).await;
    fleet.place("zz-provided").await;
    member.configure("fleet-agent", json!({"propertyProvider": "azure", "collectNamespaces": true})).await;
    hub.until_condition(MEMBER, "solo", "NamespaceCollectionSucceeded=True/Succeeded").await;
    let sizes = json!({"kubernetes.azure.com/vm-sizes/big/count": {"value": "1"}});
    let namespaces = json!({"zz-provided": "zz-provided-work", "default": ""});
    let reported = hub.until(MEMBER, "solo", json!({"status": {"properties": sizes, "namespaces": namespaces}})).await;
    let property = |name: &str| text(&reported["status"]["properties"][name]["value"]);
    assert_contains(property("k8s.io/cluster-certificate-authority-data"), "BEGIN CERTIFICATE");

    let authority = k8s_openapi::ByteString(property("k8s.io/cluster-certificate-authority-data").into());
    let providers = json!([{"name": "KubeFleet", "cluster": {"certificate-authority-data": authority, "server": ""}}]);
    assert_contains(property("k8s.io/k8s-version"), "v1.");
    let profile = json!({
        "metadata": {"labels": {"x-k8s.io/cluster-manager": "KubeFleet"}, "ownerReferences": null},
        "spec": {"displayName": "solo", "clusterManager": {"name": "KubeFleet"}},
        "status": {"version": {"kubernetes": property("k8s.io/k8s-version")}, "accessProviders": providers},
    });
    hub.until(PROFILE, "fleet-system/solo", profile).await;
    hub.until_condition(PROFILE, "fleet-system/solo", "ControlPlaneHealthy=True/MemberClusterAPIServerHealthy").await;

    for number in 0..201 {
        member.namespace(&format!("many-{number}")).await;
    }
    let degraded = hub.until_condition(MEMBER, "solo", "NamespaceCollectionSucceeded=False/Degraded").await;
    assert_eq!(degraded["status"]["namespaces"].as_object().unwrap().len(), 200);
    assert_eq!(degraded["status"]["namespaces"]["zz-provided"], "zz-provided-work");

    fleet.member_host.stop().await;
    hub.until_condition(PROFILE, "fleet-system/solo", "ControlPlaneHealthy=False/MemberAgentHeartbeatLost").await;
    hub.until_message(PLACEMENT, "zz-provided", "ClusterResourcePlacementAvailable=True", "solo has been silent").await;
    hub.delete(MEMBER, "solo").await;
    hub.until_gone(MEMBER, "solo").await;
    assert!(hub.get(PROFILE, "fleet-system/solo").await.is_null());
}

#[tokio::test]
async fn a_member_that_never_reported_is_not_waited_for_and_one_that_did_says_how_long() {
    let hub = Fleet::shared().await.hub;
    for (name, status) in [("never-heard", Value::Null), ("once-heard", json!({}))] {
        hub.add_played_member(name, json!({}), status).await;
        hub.delete(MEMBER, name).await;
    }
    hub.until_gone(MEMBER, "never-heard").await;
    hub.until_message(MEMBER, "once-heard", "Joined=True", "for the member to confirm").await;
}
