//! Removing the objects that have left a Work, and recording those that stay.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::json;
use wasmfleet_sdk::{Context, Error, MetaExt, Metadata, Result};

use super::inventory::{ADOPTED, Inventory, PRUNE, WITHDRAWN};
use super::{Applier, sharing};
use crate::annotations::{self, DELETE_DATA};
use crate::go_json::fingerprint;
use crate::member::budget::{self, SlowRequestBudget};
use crate::member::removal::{Removal, RemovalOutcome};
use crate::member::{containment, data};
use crate::work::{AppliedResource, WorkHead, WorkId};
use crate::{FleetApi, ResourceId, messages, modules};

/// Set during a prune, once the Works that share its objects have been asked to resync. Without it, two Works that both
/// fail to prune would trigger each other for ever.
const OTHERS_ASKED: &str = "wasmfleet.dev/others-asked";
/// Pruning continues after one webhook timeout of the usual length, and stops after a second.
const SLOW_TIME: Duration = Duration::from_secs(12);
const STUCK_AFTER_SECONDS: i64 = 120;
/// Each watched object needs its own watch. Changes to further objects are noticed at the next resync.
const MAX_WATCHED: usize = 16;

/// Why objects are removed.
#[derive(Clone, Copy)]
pub enum Cause<'a> {
    Dropped(WorkHead<'a>),
    Withdrawn(WorkHead<'a>),
    /// The Work has gone, so only what a user has released is removed.
    Orphaned,
}

impl<'a> Cause<'a> {
    fn work(self) -> Option<WorkHead<'a>> {
        match self {
            Self::Dropped(work) | Self::Withdrawn(work) => Some(work),
            Self::Orphaned => None,
        }
    }
}

/// What has become of the objects that left a Work.
#[derive(Default)]
pub struct PruneResult {
    /// An inherited object is [`RemovalOutcome::Owned`].
    outcomes: Vec<(WorkId, RemovalOutcome)>,
    failures: Vec<(WorkId, Error)>,
}

impl PruneResult {
    fn with_outcome(&self, is_match: impl Fn(RemovalOutcome) -> bool) -> impl Iterator<Item = &WorkId> {
        self.outcomes.iter().filter(move |(_, outcome)| is_match(*outcome)).map(|(id, _)| id)
    }

    fn staying(&self) -> impl Iterator<Item = &WorkId> {
        self.with_outcome(|outcome| !matches!(outcome, RemovalOutcome::Released | RemovalOutcome::Deleted))
            .chain(self.failures.iter().map(|(id, _)| id))
    }

    pub fn is_empty(&self) -> bool {
        self.staying().next().is_none()
    }

    pub fn has(&self, outcome: RemovalOutcome) -> bool {
        self.with_outcome(|other| other == outcome).next().is_some()
    }

    /// The objects that have been deleted, and are still there.
    pub fn terminating(&self) -> impl Iterator<Item = &WorkId> {
        self.with_outcome(|outcome| matches!(outcome, RemovalOutcome::Finalizing | RemovalOutcome::Terminating(_)))
    }

    pub fn has_only_terminating(&self) -> bool {
        self.terminating().count() == self.staying().count()
    }

    pub fn deleted(&self) -> Vec<ResourceId> {
        self.with_outcome(|outcome| matches!(outcome, RemovalOutcome::Deleted | RemovalOutcome::Finalizing))
            .map(WorkId::object)
            .collect()
    }

    /// Names what stays on purpose, with the command that releases it. It fails if something else could not go.
    pub fn warnings(&self, fleet: &FleetApi, name: &str, cause: Cause) -> Result<Vec<String>> {
        Error::gather(self.failures.iter().map(|(_, error)| error.clone()))?;
        let mut warnings = Vec::new();
        let mut warn = |is_match: &dyn Fn(RemovalOutcome) -> bool, why: &str, remedy: &str| {
            let objects = messages::some(self.with_outcome(is_match).map(WorkId::object));
            if !objects.is_empty() {
                warnings.push(format!("{why}: {objects}. {remedy}"));
            }
        };
        let resource = fleet.applied_work_resource;
        let release = |key| format!("run on the member: kubectl annotate {resource} {name} {key}=true");
        let unpruned = match cause {
            Cause::Dropped(_) => "inherited from an earlier Work of this name, and kept",
            Cause::Withdrawn(_) | Cause::Orphaned => "the Work has gone from the hub, and these are kept",
        };
        // Deleting such a Module could take away the member's applier, so that is not what is suggested.
        let (why, remedy) = if self.outcomes.iter().any(|(id, _)| modules::is_module(&id.object())) {
            (
                "the member's own, and left running as last placed",
                "`wasmfleet rollback` on the member restores an earlier revision".into(),
            )
        } else {
            let why = if fleet.owns_exclusively { "kept as data, or as the member's own" } else { "kept as data" };
            (why, format!("To delete that, {}", release(DELETE_DATA)))
        };
        warn(&|outcome| outcome == RemovalOutcome::Kept, why, &remedy);
        warn(&|outcome| outcome == RemovalOutcome::Owned, unpruned, &format!("To prune them, {}", release(PRUNE)));
        warn(
            &|outcome| outcome == RemovalOutcome::Running,
            "left to finish",
            "To stop one sooner, delete it on the member",
        );
        warn(
            &|outcome| outcome == RemovalOutcome::Needed,
            "kept for objects that are still placed",
            "It goes when they do",
        );
        let is_stuck =
            |outcome| matches!(outcome, RemovalOutcome::Terminating(seconds) if seconds >= STUCK_AFTER_SECONDS);
        warn(&is_stuck, "deleted, and still terminating", "Look at the finalizers on the member");
        Ok(warnings)
    }
}

/// Removes `stale`, and then has the inventory list `current` and whatever has stayed.
pub fn prune(
    applier: Applier,
    inventory: &mut Inventory,
    current: Vec<AppliedResource>,
    stale: Vec<WorkId>,
    cause: Cause,
) -> Result<PruneResult> {
    let is_released = |key| inventory.annotation(key) == Some("true");
    let (was_data_released, was_prune_released) = (is_released(DELETE_DATA), is_released(PRUNE));
    let is_orphan = cause.work().is_none();
    let includes_owned = !is_orphan || was_prune_released;
    let mut inherited = if is_orphan { BTreeSet::new() } else { inventory.inherited() };

    let (unpruned, stale): (Vec<_>, Vec<_>) =
        stale.into_iter().partition(|id| inherited.contains(&id.object().fingerprint()));
    let outcomes = unpruned.into_iter().filter(may_exist).map(|id| (id, RemovalOutcome::Owned)).collect();
    let mut pruned = PruneResult { outcomes, ..PruneResult::default() };
    if !stale.is_empty() {
        if includes_owned && !applier.fleet.owns_exclusively {
            ask_others_once(applier.fleet, inventory, &stale, cause)?;
        }
        let asks_for_it = |work: WorkHead| work.metadata.annotation(DELETE_DATA) == Some("true");
        let removal = Removal {
            fleet: applier.fleet,
            ours: &inventory.owner(),
            deletes_data: applier.deletes_data || cause.work().is_some_and(asks_for_it),
            deletes_kept: was_data_released,
            lets_jobs_finish: matches!(cause, Cause::Dropped(_)),
            includes_owned,
            was_there_before: false,
        };
        remove_all(&removal, inventory, stale, &current, has_failed_before(cause), &mut pruned);
    }

    let staying: BTreeSet<_> = pruned.staying().map(WorkId::identity).collect();
    let staying = inventory.entries().iter().filter(|entry| staying.contains(&entry.id.identity())).cloned();
    let entries: Vec<_> = current.into_iter().chain(staying).collect();
    if !is_orphan {
        inherited.extend(
            pruned.with_outcome(|outcome| outcome == RemovalOutcome::Owned).map(|id| id.object().fingerprint()),
        );
        if !inherited.is_empty() {
            inherited = &inherited & &entries.iter().map(|entry| entry.id.object().fingerprint()).collect();
        }
        inventory.set_inherited(&inherited)?;
    }
    inventory.write(entries)?;
    if applier.fleet.owns_exclusively {
        note_what_waits(inventory, &pruned, cause)?;
    }
    // A user's release covers only the present objects, so its annotation is removed once it has been used.
    let is_data = |(id, _): &(WorkId, Error)| data::is_storage(&id.object()) || containment::is_container(&id.object());
    let mut used = Vec::new();
    if pruned.failures.is_empty() {
        used.push(OTHERS_ASKED);
    }
    if was_data_released && !pruned.failures.iter().any(is_data) {
        used.push(DELETE_DATA);
    }
    if was_prune_released && is_orphan && pruned.failures.is_empty() {
        used.push(PRUNE);
    }
    inventory.annotate(used.into_iter().map(|key| (key, None)))?;
    Ok(pruned)
}

/// Drops the notes about objects that have left the record, and notes what a deleted Work still has to remove.
fn note_what_waits(inventory: &mut Inventory, pruned: &PruneResult, cause: Cause) -> Result<()> {
    let mut notes = [ADOPTED, WITHDRAWN].map(|key| (key, annotations::split(inventory.annotation(key))));
    if let Cause::Withdrawn(_) = cause {
        let needed = pruned.with_outcome(|outcome| outcome == RemovalOutcome::Needed);
        notes[1].1.extend(needed.map(|id| id.object().fingerprint()));
    }
    let objects = inventory.entries().iter().map(|entry| entry.id.object());
    let listed: BTreeSet<_> = objects
        .filter(|id| containment::is_container(id) || modules::is_module(id))
        .map(|id| id.fingerprint())
        .collect();
    inventory.annotate(notes.map(|(key, noted)| (key, annotations::join(&(&noted & &listed)))))
}

fn has_failed_before(cause: Cause) -> bool {
    let conditions = cause.work().map_or(&[][..], |work| work.conditions);
    conditions.iter().any(|condition| condition.message.contains("cannot remove"))
}

fn ask_others_once(fleet: &FleetApi, inventory: &mut Inventory, stale: &[WorkId], cause: Cause) -> Result<()> {
    let version = cause.work().map(|work| (&work.metadata.uid, work.metadata.generation));
    let departure = fingerprint(&json!([version, stale]));
    if inventory.annotation(OTHERS_ASKED) != Some(&departure)
        && sharing::ask_others_to_resync(fleet, inventory.metadata().name(), stale)?
    {
        inventory.annotate([(OTHERS_ASKED, Some(departure))])?;
    }
    Ok(())
}

/// Removes objects in reverse order, with Namespaces and CRDs last. Those wait for any contents that could not be
/// removed.
fn remove_all(
    removal: &Removal,
    inventory: &Inventory,
    stale: Vec<WorkId>,
    current: &[AppliedResource],
    has_failed_before: bool,
    pruned: &mut PruneResult,
) {
    let (containers, mut contents): (Vec<_>, Vec<_>) =
        stale.into_iter().rev().partition(|id| containment::is_container(&id.object()));
    if has_failed_before {
        budget::rotate_randomly(&mut contents);
    }
    let mut budget = SlowRequestBudget::new(SLOW_TIME);
    let mut watches_left = MAX_WATCHED;
    let [adopted, withdrawn] = [ADOPTED, WITHDRAWN].map(|key| annotations::split(inventory.annotation(key)));
    for id in contents.into_iter().chain(containers) {
        let object = id.object();
        let is_inside = |other: &WorkId| containment::contains(&object, &other.object(), &other.resource);
        let is_container = containment::is_container(&object);
        if is_container && pruned.with_outcome(|outcome| outcome == RemovalOutcome::Owned).any(is_inside) {
            pruned.outcomes.push((id, RemovalOutcome::Owned));
            continue;
        }
        let is_slow = budget.is_slow(&object);
        let obstacle = |(failed, _): &&(WorkId, Error)| {
            (is_container && is_inside(failed)) || (is_slow && failed.object().group_kind() == object.group_kind())
        };
        let outcome = match pruned.failures.iter().find(obstacle) {
            Some((failed, _)) => Err(Error::new(format!("it waits for {}", failed.object()))),
            None if budget.is_out_of_time() => Err(Error::new("it is not tried yet, as the member answers slowly")),
            None => budget.time([&object], || {
                if watches_left > 0 && (is_container || data::is_storage(&object) || object.kind == "Job") {
                    watches_left -= 1;
                    watch(&object);
                }
                let is_needed = is_container && current.iter().any(|entry| is_inside(&entry.id));
                let removal = Removal {
                    includes_owned: removal.includes_owned || withdrawn.contains(&object.fingerprint()),
                    was_there_before: adopted.contains(&object.fingerprint()),
                    ..*removal
                };
                remove_one(&removal, &object, is_needed)
            }),
        };
        match outcome.context(format_args!("cannot remove {object}")) {
            Ok(outcome) => pruned.outcomes.push((id, outcome)),
            Err(error) => pruned.failures.push((id, error)),
        }
    }
}

/// A container that holds other Works' objects is let go of. Where it can have no second owner to delete it later, it
/// waits for them instead.
fn remove_one(removal: &Removal, object: &ResourceId, is_needed: bool) -> Result<RemovalOutcome> {
    let is_in_use = || sharing::is_used_by_others(removal.fleet, &removal.ours.name, object);
    if removal.fleet.owns_exclusively {
        removal.remove(object, is_needed || is_in_use()?, || Ok(false))
    } else {
        removal.remove(object, is_needed, is_in_use)
    }
}

/// Tracks the object, so that if it stays, its release, completion or new owner triggers a reconcile.
pub fn watch(object: &ResourceId) {
    let fields = ["/metadata/annotations", "/metadata/ownerReferences", "/status/conditions"];
    // If the watch fails, the next resync notices the change.
    let _ = object.api().wake_on(&fields).get_view::<Metadata>(&object.name);
}

fn may_exist(id: &WorkId) -> bool {
    let found = id.object().live_api().and_then(|api| api.map_or(Ok(None), |api| api.get_view::<Metadata>(&id.name)));
    !matches!(found, Ok(None))
}
