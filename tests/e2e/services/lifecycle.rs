//! A MultiClusterService from its admission to its deletion.

use serde_json::{Value, json};

use crate::support::credentials::Credentials;
use crate::support::kube::*;
use crate::support::mesh::{Mesh, WholeMesh, service, sides};
use crate::support::{assert_contains, until};

const ID: &str = "multiclusterservice.karmada.io/permanent-id";

#[tokio::test]
async fn the_crd_refuses_what_karmadas_webhook_would_and_names_every_fault_at_once() {
    let Mesh { hub, host: _host, .. } = Mesh::shared("refused").await;
    let long = "c".repeat(49);
    let faults = [
        (json!({"ports": [{"name": "a", "port": 1}, {"name": "a", "port": 2}]}), "duplicate port name"),
        (json!({"ports": [{"name": "foo.withdot", "port": 1}]}), "spec.ports[0].name"),
        (json!({"ports": [{"port": 163121}]}), "spec.ports[0].port"),
        (json!({"types": ["Other"]}), "spec.types[0]"),
        (json!({"providerClusters": [{"name": long}]}), "spec.providerClusters[0].name"),
        (json!({"consumerClusters": [{"name": ""}]}), "spec.consumerClusters[0].name"),
        (json!({"serviceProvisionClusters": [long]}), "spec.serviceProvisionClusters[0]"),
        (json!({"serviceConsumptionClusters": ["A"]}), "spec.serviceConsumptionClusters[0]"),
    ];
    let refusal = async |name: &str, parts: &[(Value, &str)]| {
        let mut spec = json!({"types": []});
        parts.iter().for_each(|(part, _)| spec.as_object_mut().unwrap().extend(part.as_object().unwrap().clone()));
        hub.try_create(MCS, &format!("refused/{name}"), json!({"spec": spec})).await.unwrap_err().1
    };
    for fault in &faults {
        assert_contains(refusal("a", std::slice::from_ref(fault)).await, fault.1);
    }
    let several = [&faults[..1], &faults[3..]].concat();
    let message = refusal("1a", &several).await;
    several.iter().map(|(_, path)| *path).chain(["metadata.name"]).for_each(|path| assert_contains(&message, path));

    hub.create(MCS, "refused/fine", json!({"spec": {"types": ["LoadBalancer"], "ports": [{"port": 1}, {"port": 1}]}}))
        .await;
    for (ingress, accepted) in [
        (json!({"ip": "nonsense"}), false),
        (json!({"hostname": "10.0.0.1"}), false),
        (json!({"ip": "::1", "hostname": "a.test"}), true),
    ] {
        let result = hub.try_patch_status(MCS, "refused/fine", json!({"loadBalancer": {"ingress": [ingress]}})).await;
        assert_eq!(result.is_ok(), accepted, "{ingress}: {result:?}");
    }
    assert!(hub.try_create(CLUSTER, &long, json!({"spec": {"syncMode": "Pull"}})).await.is_err());
    assert!(
        hub.try_create(
            CLUSTER,
            "refused",
            json!({"spec": {"syncMode": "Pull", "apiEndpoint": "https://me@127.0.0.1"}})
        )
        .await
        .is_err()
    );
}

#[tokio::test]
async fn without_its_service_it_fails_visibly_yet_keeps_its_markers_current() {
    let mesh = Mesh::shared("serviceless").await;
    mesh.create_mcs(&["member3"], &["member2"]).await;
    mesh.hub
        .until_message(
            MCS,
            &mesh.key,
            "ServiceApplied=False/ServiceAppliedFailed",
            "no Service serviceless/serviceless",
        )
        .await;
    mesh.hub.until_event(mesh.name, mesh.name, "SyncServiceWorkFailed").await;
    mesh.until_works(&["member3:marker"]).await;
    mesh.hub.patch(MCS, &mesh.key, json!({"spec": sides(&["member1"], &["member2"])})).await;
    mesh.until_works(&["member1:marker"]).await;

    mesh.create_service().await;
    mesh.hub.until_condition(MCS, &mesh.key, "ServiceApplied=True").await;
    mesh.members[1].until(SERVICE, &mesh.key, json!({})).await;
    mesh.hub.delete(SERVICE, &mesh.key).await;
    mesh.until_works(&["member1:marker"]).await;
    assert!(mesh.members[1].get(SERVICE, &mesh.key).await.is_null());
}

#[tokio::test]
async fn deleting_it_removes_all_that_it_made_and_nothing_else() {
    let mesh = Mesh::shared("removed").await;
    mesh.share_one().await;
    let originals = async || (mesh.hub.get(SERVICE, &mesh.key).await, mesh.members[0].get(SLICE, "removed/s").await);
    let (before, marker) = (originals().await, mesh.work("member1:marker").await);
    mesh.hub
        .patch(
            KARMADA_WORK,
            &marker,
            json!({"metadata": {"finalizers": ["karmada.io/mcs-endpointslice-collect-controller"]}}),
        )
        .await;
    mesh.hub.delete(MCS, &mesh.key).await;
    mesh.hub.until_gone(MCS, &mesh.key).await;
    mesh.until_works(&[]).await;
    for member in &mesh.members {
        assert!(member.get(SERVICE, &mesh.key).await.is_null());
    }
    assert!(mesh.slices(&mesh.members[1]).await.is_empty());
    assert_eq!(originals().await, before);
}

#[tokio::test]
async fn its_id_is_made_once_and_neither_a_copied_nor_a_replaced_one_misleads() {
    let mesh = Mesh::shared("identified").await;
    mesh.share_one().await;
    let id = mesh.hub.get(MCS, &mesh.key).await["metadata"]["labels"][ID].as_str().unwrap().to_owned();
    assert!(id.split('-').map(str::len).eq([8, 4, 4, 4, 12]) && id[14..].starts_with('4'), "{id}");
    let uids = async || mesh.works().await.iter().map(|work| work["metadata"]["uid"].clone()).collect::<Vec<_>>();
    let before = uids().await;

    mesh.hub.create(SERVICE, "identified/twin", service()).await;
    mesh.hub
        .create(
            MCS,
            "identified/twin",
            json!({"metadata": {"labels": {ID: id}}, "spec": sides(&["member3"], &["member3"])}),
        )
        .await;
    let twin = mesh.hub.until_condition(MCS, "identified/twin", "ServiceApplied=True").await;
    assert_eq!(twin["metadata"]["labels"][ID], id);
    mesh.hub.delete(MCS, "identified/twin").await;
    until("only the twin's Works to go", uids, |uids| *uids == before).await;
    assert_eq!(mesh.hub.get(MCS, &mesh.key).await["metadata"]["labels"][ID], id);

    mesh.hub.patch(MCS, &mesh.key, json!({"metadata": {"labels": {ID: "replaced"}}})).await;
    mesh.hub
        .until(KARMADA_WORK, &mesh.work("member2:service").await, json!({"metadata": {"labels": {ID: "replaced"}}}))
        .await;
    assert_eq!(uids().await, before);
}

#[tokio::test]
async fn once_inactive_it_is_cleaned_up_and_service_changes_bring_nothing_back() {
    let mesh = Mesh::shared("inactive").await;
    mesh.share_one().await;
    let ingress = json!({"ingress": [{"ip": "192.0.2.1"}]});
    mesh.hub.patch_status(MCS, &mesh.key, json!({"loadBalancer": ingress})).await;
    mesh.hub.patch(MCS, &mesh.key, json!({"spec": {"types": ["LoadBalancer"]}})).await;
    mesh.hub
        .until(
            MCS,
            &mesh.key,
            json!({"metadata": {"finalizers": null}, "status": {"conditions": [], "loadBalancer": ingress}}),
        )
        .await;
    mesh.until_works(&[]).await;

    mesh.hub.patch(SERVICE, &mesh.key, json!({"spec": {"ports": [{"port": 81}]}})).await;
    mesh.hub.create(SERVICE, "inactive/later", service()).await;
    mesh.hub.create(MCS, "inactive/later", json!({"spec": sides(&["member3"], &["member3"])})).await;
    mesh.members[2].until(SERVICE, "inactive/later", json!({})).await;
    mesh.until_works(&["member3:marker", "member3:service"]).await;
}

#[tokio::test]
async fn members_follow_the_hubs_service_and_keep_what_is_their_own() {
    let mesh = Mesh::shared("edited").await;
    let (hub, member) = (&mesh.hub, &mesh.members[1]);
    mesh.share_one().await;
    hub.patch(SERVICE, &mesh.key, json!({"metadata": {"labels": {"from": "hub"}}})).await;
    let address =
        member.until(SERVICE, &mesh.key, json!({"metadata": {"labels": {"from": "hub"}}})).await["spec"]["clusterIP"]
            .clone();
    assert!(address.as_str().unwrap().starts_with("10.98."), "{address}");
    member.patch(SERVICE, &mesh.key, json!({"metadata": {"labels": {"local": "yes"}}})).await;
    let work = mesh.work("member2:service").await;
    let theirs = hub
        .patch(KARMADA_WORK, &work, json!({"metadata": {"labels": {"theirs": "1"}, "annotations": {"theirs": "1"}}}))
        .await;

    hub.patch(SERVICE, &mesh.key, json!({"metadata": {"labels": null}, "spec": {"ports": [{"port": 81}]}})).await;
    member.until(SERVICE, &mesh.key, json!({"metadata": {"labels": {"from": null, "local": "yes"}}, "spec": {"clusterIP": address, "ports": [{"port": 81}]}})).await;
    let kept = hub.get(KARMADA_WORK, &work).await;
    for field in ["labels", "annotations"] {
        assert_eq!(kept["metadata"][field], theirs["metadata"][field]);
    }

    hub.create(SERVICE, "edited/headless", json!({"spec": {"clusterIP": "None"}})).await;
    hub.create(MCS, "edited/headless", json!({"spec": sides(&["member1"], &["member2"])})).await;
    member.until(SERVICE, "edited/headless", json!({"spec": {"clusterIP": "None"}})).await;
}

#[tokio::test]
async fn a_converged_system_writes_nothing_when_every_controller_runs_again() {
    let mut mesh = WholeMesh::whole("converged").await;
    mesh.share_one().await;
    for (work, condition) in [
        ("member1:marker", "Dispatching=False"),
        ("member1:s", "Dispatching=False"),
        ("member1:service", "Applied=True"),
        ("member2:service", "Applied=True"),
        ("member2:member1-s", "Applied=True"),
    ] {
        mesh.hub.until_condition(KARMADA_WORK, &mesh.work(work).await, condition).await;
    }
    mesh.hub.until_condition(MCS, &mesh.key, "ServiceApplied=True").await;
    mesh.host.stop().await;
    let planes = [mesh.hub.clone(), mesh.members[0].clone(), mesh.members[1].clone()];
    let is_ours = |line: &String| {
        ["converged", "member1/s-", "member2/s-", "clusters/status member", "clusters member"]
            .iter()
            .any(|part| line.contains(part))
    };
    let writes =
        || planes.iter().flat_map(Kube::audit).filter(|line| is_write(line) && is_ours(line)).collect::<Vec<_>>();
    let before = writes();

    mesh.start_host().await;
    let works = mesh.hub.list(KARMADA_WORK, None).await.len() as f64;
    for (controller, keys) in [
        ("multiclusterservice-controller", 1.0),
        ("endpointslice-dispatch-status", 1.0),
        ("endpointslice-collect-controller", 3.0),
        ("endpointslice-dispatch-controller", 2.0),
        ("execution-controller", works),
        ("cluster-controller", 3.0),
        ("cluster-status-controller", 6.0),
    ] {
        mesh.host.until_reconciles(controller, keys).await;
    }
    assert_eq!(writes(), before);
}

#[tokio::test]
async fn a_hub_that_is_its_own_provider_never_has_its_service_altered_or_brought_back() {
    let mesh = Mesh::shared("own-member").await;
    mesh.register(mesh.name, &Credentials::of(&mesh.hub)).await;
    mesh.create_service().await;
    let recreated = async || {
        mesh.hub.until_condition(KARMADA_WORK, &mesh.work("own-member:service").await, "Applied=True").await;
        mesh.hub.delete(SERVICE, &mesh.key).await;
        mesh.create_service().await
    };
    mesh.create_mcs(&[mesh.name], &["member2"]).await;
    mesh.put_slice(&mesh.hub, "s", "10.0.0.1").await;
    mesh.until_slices(&mesh.members[1], &["own-member-s=10.0.0.1"]).await;
    let service = recreated().await;
    mesh.members[1]
        .until(
            SERVICE,
            &mesh.key,
            json!({"metadata": {"annotations": {"resourcetemplate.karmada.io/uid": service["metadata"]["uid"]}}}),
        )
        .await;

    mesh.hub.delete(MCS, &mesh.key).await;
    mesh.until_works(&[]).await;
    assert_eq!(mesh.hub.get(SERVICE, &mesh.key).await, service);
    assert!(!mesh.hub.audit().iter().any(|line| is_write(line) && line.contains(" services own-member")));
}
