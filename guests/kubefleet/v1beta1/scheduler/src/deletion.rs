//! Deleting the bindings of a placement that is being deleted.

use fleet_rules::annotations::DELETE_DATA;
use fleet_v1beta1::binding::Binding;
use fleet_v1beta1::keys;
use fleet_v1beta1::kinds::{self, BINDINGS};
use fleet_v1beta1::placement::Placement;
use serde_json::json;
use wasmfleet_sdk::{Error, MetaExt, Metadata, Next, Request, Result, log, submit};

pub fn clean_up(placement: &Placement) -> Result<()> {
    let metadata = &placement.metadata;
    if !metadata.has_finalizer(keys::SCHEDULER_FINALIZER) {
        return Ok(());
    }
    if placement.has_usable_name() {
        let (api, selector) = (BINDINGS.api::<Binding>(metadata), kinds::children_of(metadata));
        api.clone().wake_on(&[]).list_view::<Metadata>(&selector)?;
        let bindings = api.clone().live().list(&selector)?;
        // Once the placement has gone another may take its name, and these could be that one's bindings.
        let Some(live) = placement.api().live().get(metadata.name())?.filter(|live| live.metadata.uid == metadata.uid)
        else {
            return Ok(());
        };
        let abandons = live.abandons();
        // The work generator may only come to the bindings when the placement has gone.
        let wishes = [(keys::ABANDON, abandons), (DELETE_DATA, live.metadata.annotation(DELETE_DATA) == Some("true"))];
        for (key, _) in wishes.into_iter().filter(|(_, is_wished)| *is_wished) {
            let patch = json!({"metadata": {"annotations": {key: "true"}}});
            let unmarked = bindings.iter().filter(|binding| binding.metadata.annotation(key).is_none());
            let results = submit(unmarked.map(|binding| api.merge_patch(binding.metadata.name(), &patch)));
            Error::gather(results.into_iter().filter_map(Result::err).filter(|error| !error.is_not_found()))?;
        }
        let remaining: Vec<_> = bindings.iter().filter(|binding| !binding.metadata.is_deleting()).collect();
        Error::gather(
            submit(remaining.iter().map(|binding| api.delete(&binding.metadata))).into_iter().filter_map(Result::err),
        )?;
        for binding in remaining {
            log::info(format!("deleted the binding to {}, as the placement is deleted", binding.spec.target_cluster));
        }
        // A placement of the same name would delete the Works before they are released.
        if abandons && !bindings.is_empty() {
            return Ok(());
        }
    }
    placement.api().remove_finalizer(metadata, keys::SCHEDULER_FINALIZER)
}

/// The finalizer only makes sure that the scheduler sees the deletion, and a tracked read sees that anyway.
pub fn release_binding(request: Request<Binding>) -> Result<Next> {
    if let Some(binding) = request.object.filter(|binding| binding.metadata.is_deleting()) {
        binding.api().remove_finalizer(&binding.metadata, keys::BINDING_FINALIZER)?;
    }
    Ok(Next::wait())
}
