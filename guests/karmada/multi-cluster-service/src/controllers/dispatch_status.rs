//! Sums up the results of a MultiClusterService's slices as its `EndpointSliceDispatched`.

use std::collections::BTreeSet;

use serde::Deserialize;
use wasmfleet_sdk::conditions::{self, Stamp, Status};
use wasmfleet_sdk::{Api, Controller, MetaExt, Next, Result, View};

use super::dispatch::{FAILED, SUCCEEDED};
use crate::mcs::{Members, MultiClusterService, SLICES_COLLECTED, SLICES_DISPATCHED};
use crate::outcomes::Outcomes;
use crate::sides::Side;
use crate::status;
use crate::work::{APPLIED, Role, Work};

/// A view of a Work without its generation, so that a change of endpoints causes no status write.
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
    let mut outcomes = Outcomes::default();
    let mut has_report = false;
    let works: Vec<_> =
        Api::<Work>::all().list_view(&mcs.reference().selector())?.into_iter().map(|Outcome(work)| work).collect();
    for work in &works {
        let has = |name| conditions::find(&work.status.conditions, name).is_some();
        let name = match work.role() {
            Role::Marker if has(SLICES_COLLECTED) => SLICES_COLLECTED,
            Role::Collected => SLICES_DISPATCHED,
            Role::Dispatched { .. } => APPLIED,
            _ => continue,
        };
        has_report |= has(name);
        outcomes.add(work, name);
    }
    let before = conditions::find(&mcs.status.conditions, SLICES_DISPATCHED);
    if !has_report && before.is_none() {
        return Ok(Next::wait());
    }
    let mut members = mcs.members(Side::Consumers, &Api::all())?;
    if lacks_a_copy(&works, &members) {
        outcomes.add_missing();
    }
    members.extend(mcs.members(Side::Providers, &Api::all())?);
    outcomes.add_unready(&members);

    let (value, message) = outcomes.problem().unwrap_or((Status::True, "Every consumer has the slices".into()));
    let reason = match value {
        Status::True => SUCCEEDED,
        Status::False => FAILED,
        Status::Unknown => "EndpointSliceSyncPending",
    };
    let mut next = mcs.status.clone();
    let moved = Stamp::of(&mcs.metadata).set(&mut next.conditions, SLICES_DISPATCHED, value, reason, &message);
    let api = Api::<MultiClusterService>::all();
    if status::write(&mcs, &mcs.status, &next)? {
        match value {
            Status::False => api.warning(&mcs.metadata, "DispatchEndpointSliceFailed", &message),
            Status::True if moved => api.normal(&mcs.metadata, "DispatchEndpointSliceSucceed", &message),
            _ => {}
        }
    }
    Ok(Next::wait())
}

/// Whether some consumer has no Work yet for a slice that has been collected.
fn lacks_a_copy(works: &[Work], consumers: &Members) -> bool {
    let present: BTreeSet<_> = works.iter().map(|work| (work.cluster(), work.metadata.name())).collect();
    let consumers = consumers.values().flatten().filter(|consumer| !consumer.metadata.is_deleting());
    let mut collected = works.iter().filter(|work| work.role() == Role::Collected && !work.metadata.is_deleting());
    // A provider that is also a consumer has the collected Work itself under that name.
    collected
        .any(|work| consumers.clone().any(|consumer| !present.contains(&(Some(consumer.name()), work.metadata.name()))))
}
