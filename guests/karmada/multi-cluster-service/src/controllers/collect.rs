//! Creates one collected Work for each EndpointSlice of a provider that has a marker Work.
//!
//! A marker's deletion can go unseen, so it is `dispatch` that removes a collected Work whose marker has gone.

use k8s_openapi::api::discovery::v1::EndpointSlice;
use serde_json::Value;
use wasmfleet_sdk::conditions::{Stamp, Status};
use wasmfleet_sdk::{Api, Controller, MetaExt, Next, Resource, Result};

use crate::keys::{
    COLLECTORS, DISPATCH_FINALIZER, DISPATCHER, MCS_ID, OLD_COLLECT_FINALIZER, OUR_COLLECTOR, SERVICE_IMPORTER,
    SERVICE_NAME, SLICE_MANAGER,
};
use crate::manifest::Identity;
use crate::mcs::{Reference, SLICES_COLLECTED, outdated};
use crate::member::{Cluster, Member};
use crate::status;
use crate::store::{Wanted, store};
use crate::work::{self, Role, TRIGGER_FIELDS, Work, works_of};

pub fn controller() -> Controller<'static> {
    Controller::new("endpointslice-collect-controller", reconcile)
        .selector(MCS_ID)
        .finalizer(OLD_COLLECT_FINALIZER)
        .wake_on(TRIGGER_FIELDS)
}

fn reconcile(marker: Work) -> Result<Next> {
    Api::<Work>::all().remove_finalizer(&marker.metadata, OLD_COLLECT_FINALIZER)?;
    if marker.role() != Role::Marker || marker.metadata.is_deleting() {
        return Ok(Next::wait());
    }
    let (Some(provider), Some(mcs)) = (marker.cluster(), Reference::on(&marker.metadata)) else {
        return Ok(Next::wait());
    };
    // The Works of an unready provider are kept. A reconcile is triggered when it becomes ready again.
    let member = Api::<Cluster>::all().get_view::<Member>(provider)?;
    let member = member.filter(|member| member.spec.is_push() && member.is_ready() && !member.metadata.is_deleting());
    if let (Some(member), Some(_)) = (member, mcs.active(Api::all())?) {
        let result = collect(mcs, &member);
        report(&marker, &result).and(result)?;
    }
    Ok(Next::wait())
}

fn report(marker: &Work, result: &Result<()>) -> Result<()> {
    let mut next = marker.status.clone();
    match result {
        Ok(()) => next.conditions.retain(|condition| condition.type_ != SLICES_COLLECTED),
        Err(error) if error.is_conflict() => {}
        Err(error) => {
            let (stamp, message) = (Stamp::of(&marker.metadata), format!("cannot collect its slices: {error}"));
            stamp.set(&mut next.conditions, SLICES_COLLECTED, Status::False, "EndpointSliceCollectFailed", &message);
        }
    }
    status::write(marker, &marker.status, &next).map(drop)
}

fn collect(mcs: Reference, provider: &Member) -> Result<()> {
    let Reference(namespace, service) = mcs;
    let api = Api::untyped(EndpointSlice::API_VERSION, EndpointSlice::KIND)
        .within(Some(namespace))
        .on(&provider.spec.connect()?);
    // Imported slices are skipped, or they would be exported again in a loop.
    let selector = format!("{SERVICE_NAME}={service},{SLICE_MANAGER} notin ({DISPATCHER},{SERVICE_IMPORTER})");
    let slices = api.list(&selector)?;

    let mut existing = work::outlines(&works_of(provider.name()), &mcs.selector())?;
    existing.retain(|work| work.role() == Role::Collected);
    let collected = |slice: &Value| {
        Wanted::new(mcs, provider.name(), slice, &existing)
            .suppressed()
            .label(COLLECTORS, OUR_COLLECTOR)
            .finalizer(DISPATCH_FINALIZER)
    };
    let wanted: Vec<_> = slices.iter().map(collected).collect();
    let stored = store(&wanted);

    let confirm = || {
        let live = api.live().list(&selector)?;
        let is_known = |slice: &Value| slices.iter().any(|known| Identity::of(known) == Identity::of(slice));
        if live.iter().all(is_known) { Ok(()) } else { Err(outdated("list of slices")) }
    };
    stored.and(work::remove(existing.iter().filter(|work| !wanted.iter().any(|wanted| wanted.is(work))), confirm))
}
