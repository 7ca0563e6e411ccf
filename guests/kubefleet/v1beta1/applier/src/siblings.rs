//! The Works of one placement. An object that moves between them is handed over, and not deleted: the Work that now
//! lists it swaps the owner reference, and the other waits for that.

use fleet_rules::ResourceId;
use fleet_rules::applier::Applier;
use fleet_rules::work::WorkId;
use fleet_v1beta1::keys;
use fleet_v1beta1::work::{self, Work};
use serde::Deserialize;
use wasmfleet_sdk::{Context, MetaExt, Metadata, ObjectMeta, OwnerReference, Result, View};

/// A Work with only the names of its manifests.
#[derive(Deserialize)]
pub struct Listing(Work);

impl View for Listing {
    const FIELDS: &[&str] = &[
        "/metadata/labels",
        "/spec/workload/manifests/*/apiVersion",
        "/spec/workload/manifests/*/kind",
        "/spec/workload/manifests/*/metadata/name",
        "/spec/workload/manifests/*/metadata/namespace",
    ];
}

impl Listing {
    fn wants(&self, id: &WorkId) -> bool {
        let mut listed = self.0.spec.workload.manifests.iter().map(ResourceId::of);
        !self.0.metadata.is_deleting() && listed.any(|listed| listed.identity() == id.identity())
    }

    /// Whether this is a sibling of `receiver` that no longer wants the object.
    pub fn hands_over(&self, id: &WorkId, receiver: &ObjectMeta) -> bool {
        selector(receiver).is_some() && selector(receiver) == selector(&self.0.metadata) && !self.wants(id)
    }
}

fn selector(work: &ObjectMeta) -> Option<String> {
    Some(work::of_placement(work.label(keys::PLACEMENT)?, work.label(keys::PLACEMENT_NAMESPACE)))
}

/// Of the objects that leave the Work, returns those that a sibling is yet to take, or may be.
pub fn awaited(applier: Applier, work: &ObjectMeta, ours: &OwnerReference, leaving: &[WorkId]) -> Result<Vec<WorkId>> {
    let Some(selector) = selector(work) else { return Ok(Vec::new()) };
    applier.works().list_view::<Listing>(&selector)?;
    let mut siblings =
        applier.works().live().list_view::<Listing>(&selector).context("cannot list the placement's other Works")?;
    siblings.retain(|Listing(sibling)| sibling.metadata.uid != work.uid && !sibling.metadata.is_deleting());
    // The hub deletes a Work only when it has written all the others.
    let is_being_rewritten = !work.is_deleting()
        && siblings
            .iter()
            .any(|Listing(it)| it.metadata.label(keys::SNAPSHOT_INDEX) != work.label(keys::SNAPSHOT_INDEX));
    let is_awaited =
        |id: &&WorkId| (is_being_rewritten || siblings.iter().any(|it| it.wants(id))) && may_be_ours(id, ours);
    Ok(leaving.iter().filter(is_awaited).cloned().collect())
}

fn may_be_ours(id: &WorkId, ours: &OwnerReference) -> bool {
    let api = id.object().api();
    let owns = |object: Metadata| object.metadata.owner_references.iter().flatten().any(|owner| owner.uid == ours.uid);
    // The first read makes the handover trigger a reconcile, and the second cannot lag behind a write of ours.
    let _ = api.get_view::<Metadata>(&id.name);
    api.live().get_view(&id.name).map_or(true, |object| object.is_some_and(owns))
}
