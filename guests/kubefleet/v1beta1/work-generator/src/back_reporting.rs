//! Copies the status that a member reports into the hub's own object. A member can write its Works, so nothing in them
//! is believed that the placement does not confirm.

use fleet_rules::ResourceId;
use fleet_rules::membership::member_namespace;
use fleet_v1beta1::binding::{Binding, State};
use fleet_v1beta1::keys;
use fleet_v1beta1::kinds::{BINDINGS, PLACEMENTS, WORKS};
use fleet_v1beta1::placement::Placement;
use fleet_v1beta1::policy::PlacementType;
use fleet_v1beta1::stage::APPLIED;
use fleet_v1beta1::work::Work;
use serde_json::{Value, json};
use wasmfleet_sdk::{Context, Error, MetaExt, Module, Next, ObjectMeta, Permission, Request, Result};

use crate::{EVENT_SOURCE, MAX_BACKOFF};

pub fn add(module: Module<'_>) -> Module<'_> {
    let controller = WORKS
        .controller("back-reporting", |request: Request<Work>| {
            request.object.map_or(Ok(()), |work| reconcile(&work)).map(|()| Next::wait())
        })
        .selector(&format!("{},!{}", keys::BINDING, keys::ENVELOPE_KIND))
        .max_backoff(MAX_BACKOFF)
        .event_source(EVENT_SOURCE);
    module
        .controller(controller)
        .permit(Permission::to_resources("*", &["*"], &["get"]))
        .permit(Permission::to_resources("*", &["*"], &["patch"]).subresource("status"))
}

fn reconcile(work: &Work) -> Result<()> {
    let asks_for_it = work.spec.report_back_strategy.as_ref().is_some_and(|it| it.mirrors_to_original());
    if !asks_for_it || work.metadata.is_deleting() || work.verdict(APPLIED) != Some(true) {
        return Ok(());
    }
    let Some(placement) = placement_of(&work.metadata)? else { return Ok(()) };
    let policy = placement.spec.policy.clone().unwrap_or_default();
    let has_one_member = match policy.placement_type {
        PlacementType::PickAll => false,
        PlacementType::PickN => policy.number_of_clusters == Some(1),
        PlacementType::PickFixed => policy.distinct_names().len() == 1,
    };
    if !has_one_member {
        let message = "The destination OriginalResource needs PickFixed with one name, or PickN with 1";
        placement.api().warning(&placement.metadata, "StatusNotReportedBack", message);
        return Ok(());
    }
    let listed: Vec<_> = work.spec.workload.manifests.iter().map(ResourceId::of).collect();
    let results = work.status.manifest_conditions.iter().filter_map(|entry| {
        let (id, status) = (entry.identifier.object(), &entry.back_reported_status.as_ref()?.observed_status["status"]);
        let is_placed = listed.contains(&id) && placement.status.selected_resources.contains(&id);
        (is_placed && status.is_object())
            .then(|| copy(&id, status).context(format_args!("cannot write the status of {id}")))
    });
    Error::gather(results.filter_map(Result::err).collect::<Vec<_>>())
}

/// None unless the Work is one of a `Bound` binding, of a placement that asks for its objects' status.
fn placement_of(work: &ObjectMeta) -> Result<Option<Placement>> {
    let scope = ObjectMeta { namespace: work.label(keys::PLACEMENT_NAMESPACE).map(Into::into), ..Default::default() };
    let binding =
        BINDINGS.api::<Binding>(&scope).wake_on(&["/spec"]).get(work.label(keys::BINDING).unwrap_or_default())?;
    let binding = binding
        .filter(|it| it.spec.state == State::Bound && member_namespace(&it.spec.target_cluster) == work.namespace());
    let Some(name) = binding.as_ref().and_then(|binding| binding.metadata.label(keys::PLACEMENT)) else {
        return Ok(None);
    };
    let placement = PLACEMENTS.api::<Placement>(&scope).wake_on(&["/spec", "/status/selectedResources"]).get(name)?;
    Ok(placement.filter(|it| it.spec.strategy.report_back_strategy.as_ref().is_some_and(|it| it.mirrors_to_original())))
}

fn copy(id: &ResourceId, status: &Value) -> Result<()> {
    let api = id.api().live();
    if api.get(&id.name)?.is_none_or(|object| object["status"] == *status) {
        return Ok(());
    }
    match api
        .json_patch(&id.name, &json!([{"op": "add", "path": "/status", "value": status}]))
        .subresource("status")
        .send()
    {
        // Its kind has no status subresource.
        Err(error) if error.is_not_found() => Ok(()),
        written => written,
    }
}
