//! A copy of a placement's status in the namespace that it places, for users who can read only that.

use fleet_v1beta1::kinds::PLACEMENT_STATUSES;
use fleet_v1beta1::placement::{Placement, PlacementStatus};
use fleet_v1beta1::stage;
use k8s_openapi::api::core::v1::Namespace;
use serde::{Deserialize, Serialize};
use wasmfleet_sdk::conditions::Stamp;
use wasmfleet_sdk::{Api, Error, MetaExt, Metadata, ObjectMeta, Result, Time};

use crate::history;

const SYNCED: &str = "ClusterResourcePlacementStatusSynced";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct StatusCopy {
    metadata: ObjectMeta,
    source_status: PlacementStatus,
    last_updated_time: Time,
}

/// The namespace that gets the copy, if the placement asks for one. Fails terminally if it has none, or has moved.
pub fn target(placement: &Placement) -> Result<Option<&str>> {
    if !placement.is_namespace_accessible() {
        return Ok(None);
    }
    let selector = placement.spec.resource_selectors.iter().find(|selector| selector.namespace_scope().is_some());
    let target = selector.map_or("", |selector| &selector.name);
    let placed = placement.status.selected_resources.iter().find(|id| id.group_kind() == ("", "Namespace"));
    let cause = match placed {
        _ if target.is_empty() => "NamespaceAccessible needs a Namespace that is selected by its name".into(),
        Some(placed) if placed.name != target => {
            format!(
                "under NamespaceAccessible the namespace cannot change; select {} again, and not {target}",
                placed.name
            )
        }
        _ => return Ok(Some(target)),
    };
    Err(Error::new(cause).terminal())
}

/// Copies `status`, and then adds to it whether that worked.
pub fn sync(placement: &Placement, status: &mut PlacementStatus) -> Result<()> {
    let Ok(Some(namespace)) = target(placement) else { return Ok(()) };
    if status.conditions.is_empty() {
        return Ok(());
    }
    let found = Api::<Namespace>::all().wake_on(&[]).get_view::<Metadata>(namespace)?;
    let is_there = found.is_some_and(|found| !found.metadata.is_deleting());
    let written = if is_there { write(placement, namespace, status) } else { Ok(()) };
    let (is_synced, reason, message) = match &written {
        Err(error) if error.is_conflict() => return written,
        Err(error) => (false, "StatusSyncFailed", error.to_string()),
        Ok(()) if !is_there => {
            (false, "StatusSyncFailed", format!("The namespace {namespace} is missing or terminating"))
        }
        Ok(()) => (true, "StatusSyncSucceeded", format!("The namespace {namespace} has a copy of this status")),
    };
    Stamp::of(&placement.metadata).set(&mut status.conditions, SYNCED, is_synced.into(), reason, &message);
    written
}

fn write(placement: &Placement, namespace: &str, status: &PlacementStatus) -> Result<()> {
    let api = PLACEMENT_STATUSES.api::<StatusCopy>(Some(namespace));
    // A status that differs only in its wording is not written to the placement, so it is not copied either.
    let mut source_status =
        if stage::say_the_same(status, &placement.status) { &placement.status } else { status }.clone();
    source_status.conditions.retain(|condition| condition.type_ != SYNCED);
    let (owner_references, last_updated_time) = (Some(vec![history::owner(placement)]), wasmfleet_sdk::now());
    match api.get(placement.metadata.name())? {
        None => {
            let metadata = ObjectMeta { name: placement.metadata.name.clone(), owner_references, ..Default::default() };
            api.create(&StatusCopy { metadata, source_status, last_updated_time }).quiet().send()
        }
        Some(copy) if copy.source_status == source_status && copy.metadata.owner_references == owner_references => {
            Ok(())
        }
        Some(copy) => {
            let metadata = ObjectMeta { owner_references, ..copy.metadata };
            api.replace(&StatusCopy { metadata, source_status, last_updated_time }).quiet().send()
        }
    }
}
