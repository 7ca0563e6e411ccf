//! Deleting the Works of a binding that is being deleted. Every read is live, since the member deletes their objects.

use fleet_rules::annotations::DELETE_DATA;
use fleet_v1beta1::binding::Binding;
use fleet_v1beta1::keys;
use fleet_v1beta1::kinds::{MEMBERS, PLACEMENTS};
use fleet_v1beta1::placement::{Placement, Spec};
use fleet_v1beta1::snapshot::Head;
use serde_json::{Value, json};
use wasmfleet_sdk::{Api, Error, MetaExt, ObjectMeta, Result, log};

use crate::sync;
use crate::works::Works;

pub fn clean_up(binding: &Binding) -> Result<()> {
    if !binding.metadata.has_finalizer(keys::WORK_FINALIZER) {
        return Ok(());
    }
    let works = Works(binding);
    let remaining = list(works)?;
    if !remaining.is_empty() && is_still_a_member(binding)? {
        delete(works, remaining)?;
        if !list(works)?.is_empty() {
            return Err(Error::new("a Work has appeared while the others were deleted"));
        }
    }
    binding.api().remove_finalizer(&binding.metadata, keys::WORK_FINALIZER)
}

fn list(works: Works) -> Result<Vec<ObjectMeta>> {
    let listed = works.api().live().list_view::<Head>(&works.selector())?;
    Ok(listed.into_iter().map(|work| work.metadata).filter(|work| works.is_own(work) && !work.is_deleting()).collect())
}

/// A member that leaves keeps its workloads, even if it has joined again by now.
fn is_still_a_member(binding: &Binding) -> Result<bool> {
    let member = MEMBERS.api::<Value>(None).live().get_view::<Head>(&binding.spec.target_cluster)?;
    Ok(member.is_some_and(|it| {
        !it.metadata.is_deleting() && it.metadata.creation_timestamp <= binding.metadata.deletion_timestamp
    }))
}

fn delete(works: Works, remaining: Vec<ObjectMeta>) -> Result<()> {
    let binding = &works.0.metadata;
    // The scheduler notes a deleted placement's wishes on its bindings, since it may be gone by now.
    let placement =
        PLACEMENTS.api::<Value>(binding).live().get_view(works.placement_name())?.map(|Spec(placement)| placement);
    let placement = placement.filter(|placement| placement.metadata.creation_timestamp <= binding.deletion_timestamp);
    let deletes_data = placement.as_ref().map_or(binding, |it| &it.metadata).annotation(DELETE_DATA) == Some("true");
    let abandons = match placement.filter(Placement::abandons) {
        _ if binding.annotation(keys::ABANDON).is_some() => true,
        Some(placement) => placement.is_leaving(Api::all().live())?,
        None => false,
    };
    for work in remaining {
        let api = works.api();
        if abandons {
            // The member must never see it terminating. If it puts its finalizer back, the deletion fails.
            let released =
                api.merge_patch(work.name(), &json!({"metadata": {"uid": work.uid, "finalizers": null}})).stored()?;
            api.delete_if_unchanged(&released.metadata).send()?;
            log::info(format!("abandoned the Work {}, whose objects stay", work.name()));
        } else {
            if let Some(metadata) = sync::data_release(&work, deletes_data) {
                api.merge_patch(work.name(), &json!({"metadata": metadata})).send()?;
            }
            api.delete(&work).send()?;
            log::info(format!("deleted the Work {}", work.name()));
        }
    }
    Ok(())
}
