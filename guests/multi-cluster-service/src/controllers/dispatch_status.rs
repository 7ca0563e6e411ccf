//! Sums up the results of a MultiClusterService's slices as its `EndpointSliceDispatched`.

use serde::Deserialize;
use wasmfleet_sdk::conditions::{self, Stamp, Status};
use wasmfleet_sdk::{Api, Controller, Next, Result, View};

use super::dispatch::{FAILED, SUCCEEDED};
use crate::mcs::{MultiClusterService, SLICES_COLLECTED, SLICES_DISPATCHED};
use crate::outcomes::Outcomes;
use crate::sides::Side;
use crate::status;
use crate::work::{APPLIED, Role, Work};

/// With no generation, so that a change of endpoints costs no write here.
#[derive(Deserialize)]
struct Outcome(Work);

impl View for Outcome {
    const FIELDS: &'static [&'static str] = &[
        "/metadata/annotations",
        "/spec/workload/manifests/*/apiVersion",
        "/spec/workload/manifests/*/kind",
        "/status/conditions/*/type",
        "/status/conditions/*/status",
        "/status/conditions/*/message",
        "/status/conditions/*/lastTransitionTime",
    ];
}

pub fn controller() -> Controller<'static> {
    Controller::new("endpointslice-dispatch-status", reconcile)
        .wake_on(&["/metadata/generation", "/metadata/annotations"])
        .event_source("endpointslice-dispatch-controller")
}

fn reconcile(mcs: MultiClusterService) -> Result<Next> {
    if !mcs.is_active() {
        return Ok(Next::wait());
    }
    let (mut outcomes, mut has_news) = (Outcomes::default(), false);
    for Outcome(work) in Api::<Work>::all().list_view(&mcs.reference().selector())? {
        let has = |name| conditions::find(&work.status.conditions, name).is_some();
        let name = match work.role() {
            Role::Marker if has(SLICES_COLLECTED) => SLICES_COLLECTED,
            Role::Collected => SLICES_DISPATCHED,
            Role::Dispatched { .. } => APPLIED,
            _ => continue,
        };
        has_news |= has(name);
        outcomes.add(&work, name);
    }
    let before = conditions::find(&mcs.status.conditions, SLICES_DISPATCHED);
    if !has_news && before.is_none() {
        return Ok(Next::wait());
    }
    let mut members = mcs.members(Side::Providers, &Api::all())?;
    members.extend(mcs.members(Side::Consumers, &Api::all())?);
    outcomes.add_unready(&members);

    let (value, message) = outcomes.trouble().unwrap_or((Status::True, "Every consumer has the slices".into()));
    let reason = match value {
        Status::True => SUCCEEDED,
        Status::False => FAILED,
        Status::Unknown => "EndpointSliceSyncPending",
    };
    let mut next = mcs.status.clone();
    let moved = Stamp::of(&mcs.metadata).set(&mut next.conditions, SLICES_DISPATCHED, value, reason, &message);
    let api = Api::<MultiClusterService>::all();
    match (status::write(&mcs, &mcs.status, &next)?, value) {
        (true, Status::False) => api.warning(&mcs.metadata, "DispatchEndpointSliceFailed", &message),
        (true, Status::True) if moved => api.normal(&mcs.metadata, "DispatchEndpointSliceSucceed", &message),
        _ => {}
    }
    Ok(Next::wait())
}
