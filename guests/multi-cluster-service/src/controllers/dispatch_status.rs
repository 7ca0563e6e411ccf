//! Sums up the results of a MultiClusterService's slices as its `EndpointSliceDispatched`.

use serde::Deserialize;
use wasmfleet_sdk::conditions::{self, Stamp, Status};
use wasmfleet_sdk::{Api, Controller, MetaExt, Next, Result, View};

use super::dispatch::{FAILED, SUCCEEDED};
use crate::keys::{COLLECTORS, MCS_ID};
use crate::mcs::{MultiClusterService, SLICES_DISPATCHED};
use crate::status;
use crate::work::Work;

#[derive(Deserialize)]
struct Outcome(Work);

impl View for Outcome {
    const FIELDS: &'static [&'static str] = &["/status/conditions"];
}

pub fn controller() -> Controller<'static> {
    Controller::new("endpointslice-dispatch-status", reconcile)
        .wake_on(&["/metadata/generation"])
        .event_source("endpointslice-dispatch-controller")
}

fn reconcile(mcs: MultiClusterService) -> Result<Next> {
    if !mcs.is_active() {
        return Ok(Next::wait());
    }
    let works =
        Api::<Work>::all().list_view::<Outcome>(&format!("{},{COLLECTORS},!{MCS_ID}", mcs.reference().selector()))?;
    let living = works.iter().filter(|Outcome(work)| !work.metadata.is_deleting());
    let results: Vec<_> =
        living.filter_map(|Outcome(work)| conditions::find(&work.status.conditions, SLICES_DISPATCHED)).collect();
    let failure =
        results.iter().find(|result| Status::of(result) != Status::True).map(|result| result.message.as_str());
    let before = conditions::find(&mcs.status.conditions, SLICES_DISPATCHED);
    if results.is_empty() && before.is_none() {
        return Ok(Next::wait());
    }

    let (reason, message) =
        failure.map_or((SUCCEEDED, "The Works of all collected slices are stored"), |cause| (FAILED, cause));
    let mut next = mcs.status.clone();
    let moved = Stamp::of(&mcs.metadata).set(
        &mut next.conditions,
        SLICES_DISPATCHED,
        failure.is_none().into(),
        reason,
        message,
    );
    let api = Api::<MultiClusterService>::all();
    match (status::write(&mcs, &mcs.status, &next)?, failure) {
        (true, Some(cause)) => api.warning(&mcs.metadata, "DispatchEndpointSliceFailed", cause),
        (true, None) if moved => api.normal(&mcs.metadata, "DispatchEndpointSliceSucceed", message),
        _ => {}
    }
    Ok(Next::wait())
}
