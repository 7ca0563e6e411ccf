//! Slices as they change on their provider.

use serde_json::{Value, json};

use crate::support::kube::*;
use crate::support::mesh::{Mesh, WholeMesh, service, sides, slice};
use crate::support::proxy::Fault;
use crate::support::{assert_contains, assert_has, until};

#[tokio::test]
async fn a_consumer_follows_slices_that_change_come_and_go() {
    let mesh = Mesh::shared("following").await;
    let [one, two, _] = &mesh.members;
    mesh.share_one().await;
    mesh.put_slice(one, "s", "10.1.0.2").await;
    mesh.put_slice(one, "t", "10.1.0.3").await;
    mesh.until_slices(two, &["member1-s=10.1.0.2", "member1-t=10.1.0.3"]).await;
    one.patch(SLICE, "following/t", json!({"endpoints": []})).await;
    one.delete(SLICE, "following/s").await;
    mesh.until_slices(two, &["member1-t="]).await;

    mesh.hub.create(SERVICE, "following/other", service()).await;
    mesh.hub.create(MCS, "following/other", json!({"spec": sides(&["member1"], &["member3"])})).await;
    one.patch(SLICE, "following/t", slice("other", "10.1.0.4")).await;
    mesh.until_slices(two, &[]).await;
    mesh.until_slices(&mesh.members[2], &["member1-t=10.1.0.4"]).await;
}

#[tokio::test]
async fn what_was_deleted_while_no_host_ran_is_withdrawn_and_the_rest_is_left_alone() {
    let mut mesh = WholeMesh::whole("restarted").await;
    let [one, two, three] = mesh.members.clone();
    mesh.share(&["member1", "member3"], &["member2"]).await;
    for (member, name) in [(&one, "deleted"), (&one, "kept"), (&three, "s")] {
        mesh.put_slice(member, name, "10.1.0.1").await;
    }
    mesh.until_slices(&two, &["member1-deleted=10.1.0.1", "member1-kept=10.1.0.1", "member3-s=10.1.0.1"]).await;
    let (uid, marker) = (two.uid(SLICE, "restarted/member1-kept").await, mesh.work("member3:marker").await);

    mesh.host.stop().await;
    one.delete(SLICE, "restarted/deleted").await;
    mesh.hub.patch(MCS, &mesh.key, json!({"spec": sides(&["member1"], &["member2"])})).await;
    mesh.hub.delete(KARMADA_WORK, &marker).await;
    mesh.start_host().await;
    mesh.until_slices(&two, &["member1-kept=10.1.0.1"]).await;
    mesh.until_works(&["member1:kept", "member1:marker", "member1:service", "member2:member1-kept", "member2:service"])
        .await;
    assert_eq!(two.uid(SLICE, "restarted/member1-kept").await, uid);
}

#[tokio::test]
async fn slices_that_are_deleted_at_once_strand_nothing() {
    let mesh = Mesh::shared("fleeting").await;
    mesh.share_one().await;
    for round in 0..15 {
        let name = format!("brief-{round}");
        mesh.put_slice(&mesh.members[0], &name, "10.1.0.9").await;
        if round % 3 == 0 {
            let collected = mesh.hub.get(KARMADA_WORK, &mesh.work(&format!("member1:{name}")).await).await;
            assert_has(
                &collected,
                json!({"metadata": {"finalizers": ["karmada.io/mcs-endpointslice-dispatch-controller"]}}),
            );
        }
        mesh.members[0].delete(SLICE, &mesh.within(&name)).await;
    }
    mesh.put_slice(&mesh.members[0], "s", "10.1.0.2").await;
    mesh.until_slices(&mesh.members[1], &["member1-s=10.1.0.2"]).await;
    mesh.until_works(&["member1:marker", "member1:s", "member1:service", "member2:member1-s", "member2:service"]).await;
}

#[tokio::test]
async fn a_slice_that_a_service_import_brought_is_not_exported_again() {
    let mesh = Mesh::shared("imported").await;
    mesh.share_one().await;
    let mut imported = slice(mesh.name, "10.9.0.1");
    imported["metadata"]["labels"]["endpointslice.kubernetes.io/managed-by"] =
        json!("endpointslice-controller.karmada.io");
    mesh.members[0].create(SLICE, "imported/import", imported).await;
    mesh.put_slice(&mesh.members[0], "s", "10.1.0.2").await;
    mesh.until_slices(&mesh.members[1], &["member1-s=10.1.0.2"]).await;
    assert_eq!(mesh.works().await.len(), 5);
}

#[tokio::test]
async fn one_slices_success_does_not_hide_anothers_failure() {
    let mesh = Mesh::shared("partly").await;
    mesh.share_one().await;
    let held = mesh.work("member2:member1-s").await;
    mesh.hub
        .patch(
            KARMADA_WORK,
            &held,
            json!({"metadata": {"finalizers": ["karmada.io/execution-controller", "tests/held"]}}),
        )
        .await;
    mesh.hub.delete(KARMADA_WORK, &held).await;
    mesh.hub.until_message(MCS, &mesh.key, "EndpointSliceDispatched=False/EndpointSliceSyncFailed", &held).await;
    mesh.hub.until_event(mesh.name, mesh.name, "DispatchEndpointSliceFailed").await;

    mesh.put_slice(&mesh.members[0], "t", "10.1.0.2").await;
    mesh.until_slices(&mesh.members[1], &["member1-t=10.1.0.2"]).await;
    mesh.hub.until_condition(KARMADA_WORK, &mesh.work("member1:t").await, "EndpointSliceDispatched=True").await;
    mesh.hub.patch(MCS, &mesh.key, json!({"spec": {"ports": [{"port": 80}]}})).await;
    mesh.hub.until_condition(MCS, &mesh.key, "EndpointSliceDispatched=False").await;

    mesh.hub.patch(KARMADA_WORK, &held, json!({"metadata": {"finalizers": null}})).await;
    mesh.hub.until_condition(MCS, &mesh.key, "EndpointSliceDispatched=True").await;
    mesh.until_slices(&mesh.members[1], &["member1-s=10.1.0.1", "member1-t=10.1.0.2"]).await;
}

#[tokio::test]
async fn a_watch_that_cannot_fill_withdraws_nothing_and_stops_no_other_on_its_member() {
    let mesh = Mesh::shared("slow-sync").await;
    let ((provider, proxy), consumer) = (mesh.add_member().await, &mesh.members[1]);
    mesh.share(&[mesh.name], &["member2"]).await;
    mesh.put_slice(&provider, "s", "10.1.0.1").await;
    mesh.until_slices(consumer, &["slow-sync-s=10.1.0.1"]).await;
    let uid = consumer.uid(SLICE, "slow-sync/slow-sync-s").await;

    let (path, lists) = ("slow-sync/endpointslices", || proxy.count(|seen| seen.lists("slow-sync/endpointslices")));
    let (before, held) = (lists(), proxy.inject(Fault::Hold, move |seen| seen.lists(path)));
    drop(proxy.disturb_watches(path, Fault::Expire).await);
    until("the relist", async || lists(), |lists| *lists > before).await;
    mesh.hub.patch(MCS, &mesh.key, json!({"spec": {"ports": [{"port": 80}]}})).await;

    mesh.hub.namespace("slow-sync-2").await;
    mesh.hub.create(SERVICE, "slow-sync-2/quick", service()).await;
    mesh.hub.create(MCS, "slow-sync-2/quick", json!({"spec": sides(&[mesh.name], &["member2"])})).await;
    provider.ensure_namespace("slow-sync-2").await;
    provider.create(SLICE, "slow-sync-2/s", slice("quick", "10.1.0.2")).await;
    consumer.until(SLICE, "slow-sync-2/slow-sync-s", json!({})).await;

    drop(held);
    mesh.put_slice(&provider, "s", "10.1.0.3").await;
    mesh.until_slices(consumer, &["slow-sync-s=10.1.0.3"]).await;
    assert_eq!(consumer.uid(SLICE, "slow-sync/slow-sync-s").await, uid);
}

#[tokio::test]
async fn a_collected_work_that_another_controller_wants_too_is_released_and_not_deleted() {
    const COLLECTORS: &str = "endpointslice.karmada.io/managed-by";
    let mesh = Mesh::shared("co-owned").await;
    mesh.share_one().await;
    let collected = mesh.work("member1:s").await;
    mesh.hub
        .patch(
            KARMADA_WORK,
            &collected,
            json!({"metadata": {"labels": {COLLECTORS: "MultiClusterService.ServiceExport"}}}),
        )
        .await;
    mesh.put_slice(&mesh.members[0], "s", "10.1.0.2").await;
    mesh.until_slices(&mesh.members[1], &["member1-s=10.1.0.2"]).await;
    mesh.hub.delete(MCS, &mesh.key).await;
    mesh.until_works(&["member1:s"]).await;
    let released = json!({"labels": {COLLECTORS: "ServiceExport", "multiclusterservice.karmada.io/name": null}, "finalizers": null});
    mesh.hub.until(KARMADA_WORK, &collected, json!({"metadata": released})).await;
}

#[tokio::test]
async fn a_consumer_gets_no_slice_of_a_provider_that_was_dropped_as_it_was_added() {
    let mesh = Mesh::shared("superseded-provider").await;
    mesh.share_one().await;
    let (marker, copy) = (mesh.work("member1:marker").await, mesh.work("member2:member1-s").await);
    let (namespace, name) = marker.split_once('/').unwrap();
    let rule = json!({"apiGroups": ["work.karmada.io"], "apiVersions": ["*"], "resources": ["works"], "operations": ["DELETE"], "resourceNames": [name]});
    mesh.hub.refuse(mesh.name, rule, &format!("request.namespace != '{namespace}'")).await;
    let attempt = ["delete", "works.work.karmada.io", name, "-n", namespace, "--dry-run=server"];
    let refusal = until("the refusal", async || mesh.hub.try_kubectl(&attempt).await, Result::is_err).await;
    assert_contains(refusal.unwrap_err(), "ValidatingAdmissionPolicy");

    mesh.hub.patch(MCS, &mesh.key, json!({"spec": sides(&["member2"], &["member3"])})).await;
    // The reconcile that takes the old consumer's copy away is the one that would make the new one's.
    mesh.hub.until_gone(KARMADA_WORK, &copy).await;
    let unasked = copy.replace("member2", "member3");
    assert_eq!(mesh.hub.get(KARMADA_WORK, &unasked).await, Value::Null);

    mesh.hub.stop_refusing(mesh.name).await;
    mesh.until_works(&["member2:marker", "member2:service", "member3:service"]).await;
}

#[tokio::test]
async fn a_status_write_that_fails_is_tried_again() {
    let mesh = Mesh::shared("retried").await;
    let rule = json!({"apiGroups": ["*"], "apiVersions": ["*"], "resources": ["multiclusterservices/status"], "operations": ["UPDATE"], "resourceNames": [mesh.name]});
    mesh.hub.refuse(mesh.name, rule, "!object.status.conditions.exists(c, c.type == 'EndpointSliceDispatched')").await;
    mesh.share(&["member1"], &["member2"]).await;
    let patch =
        json!({"status": {"conditions": [crate::support::fleet::reported("EndpointSliceDispatched", "True", 1)]}})
            .to_string();
    let attempt = [
        "patch",
        "multiclusterservice",
        mesh.name,
        "-n",
        mesh.name,
        "--subresource=status",
        "--type=merge",
        "--dry-run=server",
        "-p",
        &patch,
    ];
    until("the refusal", async || mesh.hub.try_kubectl(&attempt).await, Result::is_err).await.unwrap_err();

    mesh.put_slice(&mesh.members[0], "s", "10.1.0.1").await;
    mesh.host.until_logged("ValidatingAdmissionPolicy 'retried'").await;
    mesh.hub.stop_refusing(mesh.name).await;
    mesh.hub.until_condition(MCS, &mesh.key, "EndpointSliceDispatched=True").await;
}

#[tokio::test]
async fn a_copy_that_no_work_holds_goes_only_once_its_original_has() {
    let mesh = Mesh::shared("stray").await;
    let [provider, consumer, other] = &mesh.members;
    // As a rebuilt hub finds them: two copies from a provider, of which that still has one.
    mesh.put_slice(other, "kept", "10.3.0.1").await;
    consumer.namespace(mesh.name).await;
    for name in ["kept", "gone"] {
        let mut copy = slice(mesh.name, "10.3.0.1");
        copy["metadata"]["labels"]["endpointslice.kubernetes.io/managed-by"] =
            json!("endpointslice-dispatch-controller.karmada.io");
        copy["metadata"]["annotations"] =
            json!({"endpointslice.karmada.io/provision-cluster": "member3", "work.karmada.io/name": name});
        consumer.create(SLICE, &format!("stray/member3-{name}"), copy).await;
    }
    mesh.share(&["member1"], &["member2"]).await;
    mesh.put_slice(provider, "s", "10.1.0.1").await;
    mesh.until_slices(consumer, &["member1-s=10.1.0.1", "member3-kept=10.3.0.1"]).await;
    other.delete(SLICE, "stray/kept").await;
    mesh.until_slices(consumer, &["member1-s=10.1.0.1"]).await;
}
