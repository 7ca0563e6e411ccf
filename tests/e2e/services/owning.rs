//! A Service that a member made for itself is never deleted, and is only overwritten when the hub's says so.

use serde_json::{Value, json};

use crate::support::assert_has;
use crate::support::kube::*;
use crate::support::mesh::{Mesh, service, sides};

fn own_service() -> Value {
    json!({"spec": {"ports": [{"name": "http", "port": 1}]}})
}

#[tokio::test]
async fn a_providers_own_service_is_used_and_a_consumers_is_left_alone_until_the_hubs_says_overwrite() {
    let mesh = Mesh::shared("owned").await;
    let (hub, [provider, consumer, _]) = (&mesh.hub, &mesh.members);
    let mut own = Vec::new();
    for member in [provider, consumer] {
        member.namespace(mesh.name).await;
        own.push(member.create(SERVICE, &mesh.key, own_service()).await);
    }
    mesh.put_slice(provider, "s", "10.1.0.1").await;
    mesh.share(&["member1"], &["member2", "member3"]).await;
    mesh.until_slices(&mesh.members[2], &["member1-s=10.1.0.1"]).await;
    hub.until_message(MCS, &mesh.key, "ServiceApplied=False", "On member2: ").await;
    hub.until_message(MCS, &mesh.key, "EndpointSliceDispatched=False", "is the member's own").await;
    hub.until_condition(KARMADA_WORK, &mesh.work("member1:service").await, "Applied=True").await;
    assert_eq!([provider.get(SERVICE, &mesh.key).await, consumer.get(SERVICE, &mesh.key).await], own[..]);
    assert!(mesh.slices(consumer).await.is_empty());

    hub.annotate(SERVICE, &mesh.key, "work.karmada.io/conflict-resolution", "overwrite").await;
    consumer.until(SERVICE, &mesh.key, service()).await;
    mesh.until_slices(consumer, &["member1-s=10.1.0.1"]).await;
    hub.until_condition(MCS, &mesh.key, "ServiceApplied=True").await;

    hub.delete(MCS, &mesh.key).await;
    mesh.until_works(&[]).await;
    for (member, own) in [provider, consumer].into_iter().zip(own) {
        let released = json!({"uid": own["metadata"]["uid"], "labels": null});
        assert_has(&member.get(SERVICE, &mesh.key).await["metadata"], released);
    }
    assert!(mesh.members[2].get(SERVICE, &mesh.key).await.is_null());
}

#[tokio::test]
async fn a_service_that_an_earlier_release_took_over_is_not_deleted_either() {
    let mesh = Mesh::shared("usurped").await;
    let consumer = &mesh.members[1];
    consumer.namespace(mesh.name).await;
    let uid = consumer.create_as("theirs", SERVICE, &mesh.key, own_service()).await["metadata"]["uid"].take();
    consumer.patch(SERVICE, &mesh.key, json!({"metadata": {"labels": {"karmada.io/managed": "true"}}})).await;
    mesh.share_one().await;
    consumer.until(SERVICE, &mesh.key, service()).await;
    mesh.hub.delete(MCS, &mesh.key).await;
    mesh.until_works(&[]).await;
    assert_eq!(consumer.get(SERVICE, &mesh.key).await["metadata"]["uid"], uid);
}

#[tokio::test]
async fn the_services_of_kubernetes_itself_are_refused() {
    let mesh = Mesh::shared("reserved").await;
    let before = mesh.members[1].get(SERVICE, "default/kubernetes").await;
    mesh.hub.create(SERVICE, "kube-system/kube-dns", service()).await;
    for key in ["default/kubernetes", "kube-system/kube-dns"] {
        mesh.hub.create(MCS, key, json!({"spec": sides(&["member1"], &["member2"])})).await;
        mesh.hub.until_message(MCS, key, "ServiceApplied=False", "cannot be shared").await;
        mesh.hub.delete(MCS, key).await;
        mesh.hub.until_gone(MCS, key).await;
    }
    assert_eq!(mesh.members[1].get(SERVICE, "default/kubernetes").await, before);
    assert!(!mesh.members[1].audit().iter().any(|request| request.contains("services kube-system")));
}

#[tokio::test]
async fn a_service_that_was_made_anew_as_a_headless_one_is_made_anew_on_the_members() {
    let mut mesh = crate::support::mesh::WholeMesh::whole("beheaded").await;
    mesh.share_one().await;
    mesh.hub.until_condition(MCS, &mesh.key, "ServiceApplied=True").await;
    mesh.host.stop().await;
    mesh.hub.delete(SERVICE, &mesh.key).await;
    let headless = json!({"spec": {"clusterIP": "None"}});
    mesh.hub.create(SERVICE, &mesh.key, headless.clone()).await;
    mesh.start_host().await;
    mesh.members[1].until(SERVICE, &mesh.key, headless).await;
}
