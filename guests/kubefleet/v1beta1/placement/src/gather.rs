//! The controller that folds a placement's bindings into the stages after `Scheduled`.

use fleet_rules::membership::JOINED;
use fleet_rules::pacing::Pace;
use fleet_rules::{ResourceId, messages};
use fleet_v1beta1::binding::Binding;
use fleet_v1beta1::keys;
use fleet_v1beta1::kinds::{self, BINDINGS, MEMBERS, RESOURCE_SNAPSHOTS};
use fleet_v1beta1::member::MemberCluster;
use fleet_v1beta1::placement::{Placement, PlacementStatus};
use fleet_v1beta1::snapshot::{self, Head, PolicySnapshot};
use fleet_v1beta1::stage::{self, SCHEDULED};
use serde::Deserialize;
use serde_json::Value;
use wasmfleet_sdk::conditions::{self, Stamp};
use wasmfleet_sdk::{Api, MetaExt, Metric, Next, Request, Result, View};

use crate::fold::{self, Inputs};
use crate::{namespace_status, publish};

pub const STATUS_TIME: Metric = Metric::gauge(
    "fleet_workload_placement_status_last_timestamp_seconds",
    "When a placement's status was last gathered, labelled with its first stage that has not passed.",
    &["namespace", "name", "generation", "conditionType", "status", "reason"],
)
.one_per_key();
const PAUSE_MS_PER_MEMBER: i64 = 2;

#[derive(Clone, Copy, PartialEq)]
pub enum Reads {
    Tracked,
    Untracked,
}

impl Reads {
    fn of<K>(self, api: Api<K>) -> Api<K> {
        if self == Self::Tracked { api } else { api.cached() }
    }
}

#[derive(Deserialize)]
struct Member(MemberCluster);

impl View for Member {
    const FIELDS: &[&str] = &["/status/conditions"];
}

pub fn reconcile(request: Request<Placement>) -> Result<Next> {
    let Some(placement) = request.object.filter(|placement| !placement.metadata.is_deleting()) else {
        return Ok(Next::wait());
    };
    let pace = Pace::begin(PAUSE_MS_PER_MEMBER);
    if let Some(pause) = pace.pause(request.memo) {
        return Ok(pause);
    }
    let mut status = placement.status.clone();
    let scheduled = placement.current(SCHEDULED);
    if scheduled.is_some_and(|scheduled| scheduled.reason != stage::INVALID_SELECTORS)
        && let Some(policy) = PolicySnapshot::latest(&PolicySnapshot::api(&placement.metadata), &placement.metadata)?
        && policy.verdict(&placement.metadata).is_some()
    {
        add_stages(&placement, &policy, &mut status, Reads::Tracked)?;
    }
    let synced = namespace_status::sync(&placement, &mut status);
    let members = status.placement_statuses.len();
    measure(&placement, &status);
    publish::write(&placement, status)?;
    synced.map(|()| Next::wait().with_memo(pace.memo(members)))
}

/// `status` has its `Scheduled` condition and its index already.
pub fn add_stages(
    placement: &Placement,
    policy: &PolicySnapshot,
    status: &mut PlacementStatus,
    reads: Reads,
) -> Result<()> {
    let metadata = &placement.metadata;
    let bindings: Vec<Binding> = reads.of(BINDINGS.api(metadata)).list(&kinds::children_of(metadata))?;
    let mut member_warnings = Vec::new();
    for decision in policy.decisions().iter().filter(|decision| decision.selected) {
        let member = reads.of(MEMBERS.api::<Value>(None)).get_view(&decision.cluster_name)?;
        if let Some(Member(member)) = member {
            let joined = conditions::find(&member.status.conditions, JOINED);
            member_warnings.extend(joined.and_then(|joined| messages::warning_in(&joined.message)).map(String::from));
        }
    }
    let mut snapshots = Vec::new();
    if placement.spec.strategy.is_external() {
        let heads = reads.of(RESOURCE_SNAPSHOTS.api::<Value>(metadata)).list_view(&kinds::children_of(metadata))?;
        let named =
            |Head { metadata }: Head| Some((metadata.name().into(), metadata.label(keys::RESOURCE_INDEX)?.into()));
        snapshots = heads.into_iter().filter_map(named).collect();
    }
    let inputs =
        Inputs { placement, policy, bindings: &bindings, snapshots: &snapshots, member_warnings: &member_warnings };
    fold::fold(&inputs, status, &Stamp::of(metadata));
    if placement.spec.strategy.is_external() && policy.decisions().iter().any(|decision| decision.selected) {
        status.selected_resources = match &status.observed_resource_index {
            Some(index) => objects_in(placement, index)?,
            None => Vec::new(),
        };
    }
    fold::fit(placement, status);
    Ok(())
}

fn objects_in(placement: &Placement, index: &str) -> Result<Vec<ResourceId>> {
    let master = snapshot::part_name(placement.metadata.name(), index, 0);
    let parts = snapshot::read_parts(&placement.metadata, &master)?.unwrap_or_default();
    Ok(parts.iter().flat_map(|part| &part.spec.selected_resources).map(ResourceId::of).collect())
}

fn measure(placement: &Placement, status: &PlacementStatus) {
    let metadata = &placement.metadata;
    let stages = std::iter::once(&SCHEDULED).chain(stage::chain(placement.spec.strategy.apply_strategy));
    let mut labels = ["Completed", "True", "Completed"].map(String::from);
    for name in stages.map(|stage| placement.condition_type(stage)) {
        labels = match conditions::find(&status.conditions, &name)
            .filter(|it| it.observed_generation == metadata.generation)
        {
            Some(condition) if stage::is_true(condition) => continue,
            Some(condition) => [name, condition.status.clone(), condition.reason.clone()],
            None => [name, "nil".into(), "nil".into()],
        };
        break;
    }
    let generation = metadata.generation.unwrap_or_default().to_string();
    let all = [metadata.namespace(), metadata.name(), &generation, &labels[0], &labels[1], &labels[2]];
    STATUS_TIME.measure(&all, wasmfleet_sdk::now().0.as_second() as f64);
}
