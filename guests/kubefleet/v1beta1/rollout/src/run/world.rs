//! All that a run's decisions go by.

use std::collections::{BTreeMap, BTreeSet};

use fleet_v1beta1::binding::Binding;
use fleet_v1beta1::history::{Entry, History};
use fleet_v1beta1::kinds::{self, APPROVAL_REQUESTS, BINDINGS, MEMBERS, OVERRIDE_SNAPSHOTS, PLACEMENTS, Source};
use fleet_v1beta1::placement::Placement;
use fleet_v1beta1::run::{ApprovalRequest, Run};
use fleet_v1beta1::snapshot::PolicySnapshot;
use fleet_v1beta1::stage::{INVALID_SELECTORS, SCHEDULED};
use serde::Deserialize;
use serde_json::Value;
use wasmfleet_sdk::{Condition, MetaExt, Metadata, ObjectMeta, Result, View};

use super::progress::has_succeeded;
use crate::removals::Removals;

#[derive(Default)]
pub struct World {
    pub placement: Option<Placement>,
    pub policy: Option<PolicySnapshot>,
    pub bindings: Vec<Binding>,
    /// Those that are not leaving, by name.
    pub members: BTreeMap<String, ObjectMeta>,
    pub requests: Vec<ApprovalRequest>,
    /// The override snapshots that have gone and that an unfinished member needs, each with its namespace.
    pub missing_overrides: BTreeSet<(Option<String>, String)>,
    pub removals: Removals,
    pub history: History,
    /// Why the run's snapshot is to go no further.
    pub failure: Option<String>,
}

/// Why a run cannot go on.
#[derive(Debug, PartialEq)]
pub enum Obstacle {
    /// Another controller is about to catch up. Each has a message.
    Passing(String),
    /// The user has to correct the placement.
    InvalidPlacement(String),
    Fatal(String),
}

#[derive(Deserialize)]
struct Summary(Placement);

impl View for Summary {
    const FIELDS: &[&str] = &[
        "/metadata/generation",
        "/metadata/labels",
        "/metadata/annotations",
        "/spec",
        "/status/conditions",
        "/status/placementStatuses/*/clusterName",
    ];
}

impl World {
    pub fn read(run: &Run, source: Source) -> Result<Self> {
        let mut world = Self::default();
        if !run.spec.placement_name.is_empty() && !run.spec.placement_name.contains('/') {
            let found = source.of(PLACEMENTS.api::<Value>(&run.metadata)).get_view(&run.spec.placement_name)?;
            world.placement = found.map(|Summary(placement)| placement);
        }
        let Some(placement) = world.placement.as_ref().filter(|it| it.has_usable_name()) else { return Ok(world) };
        let metadata = &placement.metadata;
        world.policy = PolicySnapshot::latest(&source.of(PolicySnapshot::api(metadata)), metadata)?;
        world.history = History::read(metadata)?;
        world.failure = world.history.at(run.resource_index()).and_then(Entry::retirement);
        world.bindings = source.of(BINDINGS.api(metadata)).list(&kinds::children_of(metadata))?;
        for Metadata { metadata } in source.of(MEMBERS.api::<Value>(None)).list_view("")? {
            if !metadata.is_deleting() {
                world.members.insert(metadata.name().into(), metadata);
            }
        }
        let stages = run.status.stages_status.iter().filter(|stage| stage.end_time.is_none());
        for task in stages.flat_map(|stage| stage.before_stage_task_status.iter().chain(&stage.after_stage_task_status))
        {
            if !task.approval_request_name.is_empty() {
                world
                    .requests
                    .extend(source.of(APPROVAL_REQUESTS.api(&run.metadata)).get(&task.approval_request_name)?);
            }
        }
        let updates = run
            .status
            .stages_status
            .iter()
            .flat_map(|stage| &stage.clusters)
            .filter(|it| !has_succeeded(&it.conditions));
        for (namespace, name) in updates.flat_map(|update| update.overrides.iter()).collect::<BTreeSet<_>>() {
            if source.of(OVERRIDE_SNAPSHOTS.within::<Value>(namespace)).get_view::<Metadata>(name)?.is_none() {
                world.missing_overrides.insert((namespace.map(Into::into), name.into()));
            }
        }
        if run.status.deletion_stage_status.as_ref().is_some_and(|stage| !stage.clusters.is_empty()) {
            world.removals = Removals::of_dropped(placement, &world.bindings, source)?;
        }
        Ok(world)
    }

    /// The placement, its policy, and the scheduler's verdict on its present spec.
    pub fn standing(&self, run: &Run) -> Result<(&Placement, &PolicySnapshot, &Condition), Obstacle> {
        let name = &run.spec.placement_name;
        let Some(placement) = self.placement.as_ref().filter(|placement| !placement.metadata.is_deleting()) else {
            return Err(Obstacle::Fatal(format!("There is no placement {name}, or it is being deleted")));
        };
        if !placement.spec.strategy.is_external() {
            return Err(Obstacle::Fatal(format!("The strategy of the placement {name} is not of the type External")));
        }
        if let Some(policy) = &self.policy
            && let Some(verdict) = policy.verdict(&placement.metadata)
        {
            return Ok((placement, policy, verdict));
        }
        Err(match placement.current(SCHEDULED).filter(|scheduled| scheduled.reason == INVALID_SELECTORS) {
            Some(invalid) => {
                Obstacle::InvalidPlacement(format!("The placement {name} is invalid: {}", invalid.message))
            }
            None => Obstacle::Passing(format!("The scheduler has not decided on the placement {name} yet")),
        })
    }

    /// The bindings of the members that the policy picks.
    pub fn picked(&self) -> impl Iterator<Item = &Binding> {
        self.bindings.iter().filter(|it| it.is_picked())
    }
}
