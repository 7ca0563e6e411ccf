//! Who gets the Service, and whose slices.

use serde_json::json;

use crate::support::credentials::Credentials;
use crate::support::kube::*;
use crate::support::mesh::{MEMBERS, Mesh, WholeMesh, service, sides, slice};
use crate::support::stage::plane;
use crate::support::{assert_contains, assert_has, has_own_crd};

#[tokio::test]
async fn a_providers_slice_reaches_its_consumer_through_works_with_karmadas_names_and_keys() {
    let Mesh { hub, members: [one, two, three], host: _host, .. } = Mesh::shared("names").await;
    let original = one.create(SLICE, "default/nginx-abcde", slice("nginx", "10.1.0.1")).await;
    let uid = hub.create(SERVICE, "default/nginx", service()).await["metadata"]["uid"].clone();
    hub.create(MCS, "default/nginx", json!({"spec": sides(&["member1"], &["member2"])})).await;
    hub.until_condition(MCS, "default/nginx", "ServiceApplied=True/ServiceAppliedSucceed").await;
    let mcs = hub.until_condition(MCS, "default/nginx", "EndpointSliceDispatched=True/EndpointSliceSyncSucceed").await;

    let source = json!({"endpointslice.karmada.io/provision-cluster": "member1"});
    let labels = json!({"kubernetes.io/service-name": "nginx", "karmada.io/managed": "true", "endpointslice.kubernetes.io/managed-by": "endpointslice-dispatch-controller.karmada.io"});
    let copy = json!({"metadata": {"labels": labels, "annotations": source}, "endpoints": original["endpoints"], "ports": original["ports"]});
    two.until(SLICE, "default/member1-nginx-abcde", copy).await;
    for member in [&one, &two] {
        member
            .until(
                SERVICE,
                "default/nginx",
                json!({"metadata": {"annotations": {"resourcetemplate.karmada.io/uid": uid}}}),
            )
            .await;
    }
    assert!(three.get(SERVICE, "default/nginx").await.is_null());

    const ID: &str = "multiclusterservice.karmada.io/permanent-id";
    const INSTRUCTION: &str = "propagation.karmada.io/instruction";
    let (id, executed) = (&mcs["metadata"]["labels"][ID], json!(["karmada.io/execution-controller"]));
    let service = json!({"labels": {ID: id, INSTRUCTION: null}, "annotations": {"work.karmada.io/conflict-resolution": "abort"}, "finalizers": executed});
    let collected = json!({"labels": {INSTRUCTION: "suppressed", "endpointslice.karmada.io/managed-by": "MultiClusterService"}, "finalizers": ["karmada.io/mcs-endpointslice-dispatch-controller"]});
    for (key, metadata, condition) in [
        (
            "member1/nginx-8455bd8944",
            json!({"labels": {ID: id, INSTRUCTION: "suppressed"}, "finalizers": null}),
            "Dispatching=False/SuspendDispatching",
        ),
        ("member1/nginx-747b6dfdff", service.clone(), "Applied=True/AppliedSuccessful"),
        ("member2/nginx-697df8685d", service, "Dispatching=True/Dispatching"),
        ("member1/nginx-abcde-7f67dccd67", collected, "Dispatching=False"),
        ("member2/nginx-abcde-7f67dccd67", json!({"annotations": source, "finalizers": executed}), "Applied=True"),
    ] {
        let work = hub.until_condition(KARMADA_WORK, &format!("karmada-es-{key}"), condition).await;
        assert_has(&work["metadata"], metadata);
        let reference = json!({"multiclusterservice.karmada.io/namespace": "default", "multiclusterservice.karmada.io/name": "nginx"});
        assert_has(&work["metadata"]["labels"], reference);
    }
    hub.until_event("default", "nginx", "SyncServiceSucceed").await;
    hub.until_event("default", "nginx", "DispatchEndpointSliceSucceed").await;
    hub.until_event("karmada-es-member2", "nginx-697df8685d", "SyncSucceed").await;
}

#[tokio::test]
async fn a_member_on_both_sides_gets_no_copy_of_its_own_slice() {
    let mesh = Mesh::shared("both-sides").await;
    mesh.share(&["member1", "member2"], &["member2"]).await;
    mesh.put_slice(&mesh.members[1], "s", "10.2.0.1").await;
    mesh.hub.until_condition(KARMADA_WORK, &mesh.work("member2:s").await, "EndpointSliceDispatched=True").await;
    mesh.put_slice(&mesh.members[0], "s", "10.1.0.1").await;
    mesh.until_slices(&mesh.members[1], &["member1-s=10.1.0.1", "s=10.2.0.1"]).await;
    assert_eq!(mesh.slices(&mesh.members[0]).await, ["s=10.1.0.1"]);
}

#[tokio::test]
async fn swapping_the_sides_reverses_the_mirroring_and_keeps_the_services() {
    let mesh = Mesh::shared("swapped").await;
    mesh.share_one().await;
    mesh.put_slice(&mesh.members[1], "t", "10.2.0.1").await;
    let uid = mesh.members[1].uid(SERVICE, &mesh.key).await;
    mesh.hub.patch(MCS, &mesh.key, json!({"spec": sides(&["member2"], &["member1"])})).await;
    mesh.until_works(&["member1:member2-t", "member1:service", "member2:marker", "member2:service", "member2:t"]).await;
    mesh.until_slices(&mesh.members[0], &["member2-t=10.2.0.1", "s=10.1.0.1"]).await;
    mesh.until_slices(&mesh.members[1], &["t=10.2.0.1"]).await;
    assert_eq!(mesh.members[1].uid(SERVICE, &mesh.key).await, uid);
}

#[tokio::test]
async fn an_empty_side_means_every_cluster_and_equal_slice_names_do_not_collide() {
    let mesh = WholeMesh::whole("everyone").await;
    let [one, two, three] = &mesh.members;
    for (index, member) in mesh.members.iter().enumerate() {
        mesh.put_slice(member, "s", &format!("10.{}.0.1", index + 1)).await;
    }
    mesh.share(&[], &["member2"]).await;
    mesh.until_slices(two, &["member1-s=10.1.0.1", "member3-s=10.3.0.1", "s=10.2.0.1"]).await;
    for member in &mesh.members {
        member.until(SERVICE, &mesh.key, json!({})).await;
    }

    mesh.hub.patch(MCS, &mesh.key, json!({"spec": sides(&["member1"], &[])})).await;
    mesh.until_slices(two, &["member1-s=10.1.0.1", "s=10.2.0.1"]).await;
    mesh.until_slices(three, &["member1-s=10.1.0.1", "s=10.3.0.1"]).await;

    mesh.hub.patch(MCS, &mesh.key, json!({"spec": sides(&[], &[])})).await;
    mesh.until_slices(one, &["member2-s=10.2.0.1", "member3-s=10.3.0.1", "s=10.1.0.1"]).await;
    // This change is collected after the imports have arrived there, so any of them would have been too.
    mesh.put_slice(one, "s", "10.1.0.2").await;
    mesh.until_slices(three, &["member1-s=10.1.0.2", "member2-s=10.2.0.1", "s=10.3.0.1"]).await;
    mesh.until_slices(two, &["member1-s=10.1.0.2", "member3-s=10.3.0.1", "s=10.2.0.1"]).await;
    assert_eq!(mesh.works().await.len(), MEMBERS.len() * 5);
    mesh.finish().await;
}

#[tokio::test]
async fn a_cluster_that_joins_later_is_served_and_one_that_goes_is_cleaned_up() {
    let mesh = WholeMesh::whole("latecomer").await;
    let (hub, fourth) = (&mesh.hub, plane().await);
    hub.create(SERVICE, "latecomer/named", service()).await;
    hub.create(MCS, "latecomer/named", json!({"spec": sides(&["member2"], &["member3"])})).await;
    let untouched = hub.until_condition(MCS, "latecomer/named", "ServiceApplied=True").await;
    mesh.share(&["member1"], &[]).await;
    mesh.put_slice(&mesh.members[0], "s", "10.1.0.1").await;
    mesh.until_slices(&mesh.members[2], &["member1-s=10.1.0.1"]).await;

    mesh.register("member4", &Credentials::of(&fourth)).await;
    hub.until(NAMESPACE, "karmada-es-member4", json!({"metadata": {"labels": {"karmada.io/managed": "true"}}})).await;
    hub.until_event("default", "member4", "CreateExecutionSpaceSucceed").await;
    mesh.until_slices(&fourth, &["member1-s=10.1.0.1"]).await;
    fourth.until(SERVICE, &mesh.key, json!({})).await;
    assert!(fourth.get(SERVICE, "latecomer/named").await.is_null());

    hub.delete(CLUSTER, "member4").await;
    hub.until_gone(CLUSTER, "member4").await;
    hub.until_event("default", "member4", "RemoveExecutionSpaceSucceed").await;
    assert!(hub.get(NAMESPACE, "karmada-es-member4").await.is_null() && fourth.get(SERVICE, &mesh.key).await.is_null());
    assert!(mesh.slices(&fourth).await.is_empty());
    assert_eq!(hub.get(MCS, "latecomer/named").await, untouched);
    mesh.finish().await;
}

#[tokio::test]
async fn the_older_spelling_works_and_the_newer_wins() {
    let mesh = Mesh::shared("spelling").await;
    mesh.create_service().await;
    mesh.put_slice(&mesh.members[0], "s", "10.1.0.1").await;
    let spec = json!({"types": ["CrossCluster"], "serviceProvisionClusters": ["member1"], "serviceConsumptionClusters": ["member2"]});
    mesh.hub.create(MCS, &mesh.key, json!({"spec": spec})).await;
    mesh.until_works(&["member1:marker", "member1:s", "member1:service", "member2:member1-s", "member2:service"]).await;

    let stored = mesh.hub.patch(MCS, &mesh.key, json!({"spec": {"consumerClusters": [{"name": "member3"}]}})).await;
    if has_own_crd(MCS) || !stored["spec"]["consumerClusters"].is_null() {
        mesh.until_works(&["member1:marker", "member1:s", "member1:service", "member3:member1-s", "member3:service"])
            .await;
    }
}

#[tokio::test]
async fn an_unknown_cluster_is_skipped_with_a_warning_that_names_it() {
    let mesh = Mesh::shared("haunted").await;
    mesh.share(&["member1", "ghost"], &["member2"]).await;
    mesh.put_slice(&mesh.members[0], "s", "10.1.0.1").await;
    mesh.until_slices(&mesh.members[1], &["member1-s=10.1.0.1"]).await;
    mesh.hub.until_condition(MCS, &mesh.key, "ServiceApplied=True").await;
    let event = mesh.hub.until_event(mesh.name, mesh.name, "ClusterNotFound").await;
    assert_eq!(event["type"], "Warning");
    assert_contains(&event["message"], "ghost");
}

#[tokio::test]
async fn the_longest_service_name_is_mirrored_into_a_namespace_that_is_made_for_it() {
    let (mesh, name) = (Mesh::shared("long-name").await, "n".repeat(63));
    mesh.hub.create(SERVICE, &mesh.within(&name), service()).await;
    mesh.members[0].namespace(mesh.name).await;
    mesh.members[0].create(SLICE, &mesh.within(&format!("{name}-abcde")), slice(&name, "10.1.0.1")).await;
    mesh.hub.create(MCS, &mesh.within(&name), json!({"spec": sides(&["member1"], &["member2"])})).await;
    mesh.until_slices(&mesh.members[1], &[&format!("member1-{name}-abcde=10.1.0.1")]).await;
    assert_has(
        &mesh.members[1].get(NAMESPACE, mesh.name).await,
        json!({"metadata": {"labels": {"karmada.io/managed": "true"}}}),
    );
}

#[tokio::test]
async fn the_samples_work_as_their_comments_say() {
    let mesh = WholeMesh::whole("samples").await;
    let (hub, [one, two, three]) = (&mesh.hub, &mesh.members);
    mesh.register("member-1", &Credentials::of(one)).await;
    mesh.register("member-2", &Credentials::of(two)).await;
    hub.apply_samples(&["multi-cluster-service.yaml", "cluster.yaml"]).await;
    one.until(SERVICE, "shop/orders", json!({})).await;
    one.apply_samples(&["provider-endpoints.yaml"]).await;
    two.until(SLICE, "shop/member-1-orders-pods", json!({"endpoints": [{"addresses": ["10.1.0.11"]}, {}]})).await;

    // The sample's address is replaced before there is a Secret, so nothing dials it.
    let credentials = Credentials::of(three);
    hub.patch(CLUSTER, "eu-1", json!({"spec": {"apiEndpoint": credentials.server}})).await;
    hub.until_message(CLUSTER, "eu-1", "Ready=False/StatusCollectionFailed", "fleet-system/eu-1-token").await;
    hub.put_token("fleet-system/eu-1-token", &credentials).await;
    hub.until(NAMESPACE, "karmada-es-eu-1", json!({})).await;
    hub.apply_samples(&["cluster-work.yaml"]).await;
    three.until(SERVICE, "external/payments", json!({"spec": {"type": "ExternalName"}})).await;
    assert_contains(
        hub.kubectl(&["get", "clusters", "eu-1", "--no-headers"])
            .await
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" "),
        "Push True",
    );
    mesh.finish().await;
}

#[tokio::test]
async fn only_the_listed_ports_reach_a_consumer_and_one_that_the_service_lacks_changes_nothing() {
    let mesh = Mesh::shared("ported").await;
    let [provider, consumer, _] = &mesh.members;
    let ports = |http: u16, admin: u16| json!([{"name": "http", "port": http}, {"name": "admin", "port": admin}]);
    mesh.hub.create(SERVICE, &mesh.key, json!({"spec": {"ports": ports(80, 81)}})).await;
    mesh.put_slice(provider, "s", "10.1.0.1").await;
    provider.patch(SLICE, "ported/s", json!({"ports": ports(8080, 8081)})).await;
    let mut spec = sides(&["member1"], &["member2"]);
    spec["ports"] = json!([{"port": 80}]);
    mesh.hub.create(MCS, &mesh.key, json!({"spec": spec})).await;
    let service = consumer.until(SERVICE, &mesh.key, json!({"spec": {"ports": [{"port": 80}]}})).await;
    consumer.until(SLICE, "ported/member1-s", json!({"ports": [{"port": 8080}]})).await;
    provider.until(SERVICE, &mesh.key, json!({"spec": {"ports": ports(80, 81)}})).await;

    mesh.hub.patch(MCS, &mesh.key, json!({"spec": {"ports": [{"port": 8}]}})).await;
    mesh.hub.until_message(MCS, &mesh.key, "ServiceApplied=False", "8 in spec.ports matches no port").await;
    assert_eq!(consumer.get(SERVICE, &mesh.key).await, service);
}

#[tokio::test]
async fn a_mistyped_cluster_removes_nothing_until_it_is_corrected_and_additions_go_on() {
    let mesh = Mesh::shared("mistyped").await;
    let [_, two, three] = &mesh.members;
    mesh.share_one().await;
    let uids = async || [two.uid(SERVICE, &mesh.key).await, two.uid(SLICE, "mistyped/member1-s").await];
    let before = uids().await;
    for (providers, consumers, typo, address) in [
        (["member1"], ["member-2", "member3"], "member-2", "10.1.0.2"),
        (["member-1"], ["member2", "member3"], "member-1", "10.1.0.3"),
    ] {
        mesh.hub.patch(MCS, &mesh.key, json!({"spec": sides(&providers, &consumers)})).await;
        mesh.hub.until_message(MCS, &mesh.key, "ServiceApplied=False", &format!("{typo} matches no Cluster")).await;
        mesh.put_slice(&mesh.members[0], "s", address).await;
        for consumer in [two, three] {
            mesh.until_slices(consumer, &[&format!("member1-s={address}")]).await;
        }
        assert_eq!(uids().await, before);
    }
    mesh.hub.patch(MCS, &mesh.key, json!({"spec": sides(&["member1"], &["member3"])})).await;
    two.until_gone(SERVICE, &mesh.key).await;
    mesh.until_slices(two, &[]).await;
}
