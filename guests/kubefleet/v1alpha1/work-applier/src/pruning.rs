//! Removing the objects that have left a Work, and recording those that stay.

use std::collections::BTreeSet;
use std::time::Duration;

use fleet_api::{AppliedResource, MARKS, ResourceId, Work, WorkId, hash};
use fleet_rules::annotations::DELETE_DATA;
use fleet_rules::member::pace::{self, Pace};
use fleet_rules::member::removal::{Fate, Removal};
use fleet_rules::member::{containment, data};
use fleet_rules::messages;
use serde_json::json;
use wasmfleet_sdk::{Api, Context, Error, MetaExt, Metadata, Result};

use crate::inventory::{Inventory, PRUNE};
use crate::{Config, sharing};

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
    Dropped(&'a Work),
    Withdrawn(&'a Work),
    /// The Work has gone, so only what a user has released is removed.
    Orphaned,
}

impl<'a> Cause<'a> {
    fn work(self) -> Option<&'a Work> {
        match self {
            Self::Dropped(work) | Self::Withdrawn(work) => Some(work),
            Self::Orphaned => None,
        }
    }
}

/// What has become of the objects that left a Work.
#[derive(Default)]
pub struct Remains {
    /// An inherited object is [`Fate::Owned`].
    fates: Vec<(WorkId, Fate)>,
    failures: Vec<(WorkId, Error)>,
}

impl Remains {
    fn those(&self, is_meant: impl Fn(Fate) -> bool) -> impl Iterator<Item = &WorkId> {
        self.fates.iter().filter(move |(_, fate)| is_meant(*fate)).map(|(id, _)| id)
    }

    fn staying(&self) -> impl Iterator<Item = &WorkId> {
        self.those(|fate| !matches!(fate, Fate::Released | Fate::Deleted)).chain(self.failures.iter().map(|(id, _)| id))
    }

    pub fn is_empty(&self) -> bool {
        self.staying().next().is_none()
    }

    pub fn has(&self, fate: Fate) -> bool {
        self.those(|other| other == fate).next().is_some()
    }

    pub fn deleted(&self) -> Vec<ResourceId> {
        self.those(|fate| matches!(fate, Fate::Deleted | Fate::Finalizing)).map(WorkId::object).collect()
    }

    /// Names what stays on purpose, with the command that releases it. It fails if something else could not go.
    pub fn warnings(&self, name: &str, cause: Cause) -> Result<Vec<String>> {
        Error::gather(self.failures.iter().map(|(_, error)| error.clone()))?;
        let mut warnings = Vec::new();
        let mut warn = |is_meant: &dyn Fn(Fate) -> bool, why: &str, remedy: &str| {
            let objects = messages::some(self.those(is_meant).map(WorkId::object));
            if !objects.is_empty() {
                warnings.push(format!("{why}: {objects}. {remedy}"));
            }
        };
        let release = |key| format!("run on the member: kubectl annotate appliedwork {name} {key}=true");
        let unpruned = match cause {
            Cause::Dropped(_) => "inherited from an earlier Work of this name, and kept",
            Cause::Withdrawn(_) | Cause::Orphaned => "the Work has gone from the hub, and these are kept",
        };
        warn(&|fate| fate == Fate::Kept, "kept as data", &format!("To delete that, {}", release(DELETE_DATA)));
        warn(&|fate| fate == Fate::Owned, unpruned, &format!("To prune them, {}", release(PRUNE)));
        warn(&|fate| fate == Fate::Running, "left to finish", "To stop one sooner, delete it on the member");
        warn(&|fate| fate == Fate::Needed, "kept for objects that are still placed", "It goes when they do");
        let is_stuck = |fate| matches!(fate, Fate::Terminating(seconds) if seconds >= STUCK_AFTER_SECONDS);
        warn(&is_stuck, "deleted, and still terminating", "Look at the finalizers on the member");
        Ok(warnings)
    }
}

/// Removes `stale`, and then has the inventory list `current` and whatever has stayed.
pub fn prune(
    inventory: &mut Inventory,
    current: Vec<AppliedResource>,
    stale: Vec<WorkId>,
    cause: Cause,
    config: &Config,
) -> Result<Remains> {
    let is_released = |key| inventory.annotation(key) == Some("true");
    let (was_data_released, was_prune_released) = (is_released(DELETE_DATA), is_released(PRUNE));
    let is_orphan = cause.work().is_none();
    let includes_owned = !is_orphan || was_prune_released;
    let mut inherited = if is_orphan { BTreeSet::new() } else { inventory.inherited() };

    let (unpruned, stale): (Vec<_>, Vec<_>) =
        stale.into_iter().partition(|id| inherited.contains(&id.object().fingerprint()));
    let fates = unpruned.into_iter().filter(may_exist).map(|id| (id, Fate::Owned)).collect();
    let mut remains = Remains { fates, ..Remains::default() };
    if !stale.is_empty() {
        if includes_owned {
            ask_others_once(inventory, &stale, cause)?;
        }
        let asks_for_it = |work: &Work| work.metadata.annotation(DELETE_DATA) == Some("true");
        let removal = Removal {
            marks: &MARKS,
            ours: &inventory.owner(),
            deletes_data: config.delete_data || cause.work().is_some_and(asks_for_it),
            deletes_kept: was_data_released,
            lets_jobs_finish: matches!(cause, Cause::Dropped(_)),
            includes_owned,
        };
        remove_all(&removal, stale, &current, has_failed_before(cause), &mut remains);
    }

    let staying: BTreeSet<_> = remains.staying().map(WorkId::identity).collect();
    let staying = inventory.entries().iter().filter(|entry| staying.contains(&entry.id.identity())).cloned();
    let entries: Vec<_> = current.into_iter().chain(staying).collect();
    if !is_orphan {
        inherited.extend(remains.those(|fate| fate == Fate::Owned).map(|id| id.object().fingerprint()));
        if !inherited.is_empty() {
            inherited = &inherited & &entries.iter().map(|entry| entry.id.object().fingerprint()).collect();
        }
        inventory.set_inherited(&inherited)?;
    }
    inventory.write(entries)?;
    // A user's release covers only the present objects, so its annotation is removed once it has been used.
    let is_data = |(id, _): &(WorkId, Error)| data::is_storage(&id.object()) || containment::is_container(&id.object());
    let mut used = Vec::new();
    if remains.failures.is_empty() {
        used.push(OTHERS_ASKED);
    }
    if was_data_released && !remains.failures.iter().any(is_data) {
        used.push(DELETE_DATA);
    }
    if was_prune_released && is_orphan && remains.failures.is_empty() {
        used.push(PRUNE);
    }
    inventory.annotate(used.into_iter().map(|key| (key, None)))?;
    Ok(remains)
}

fn has_failed_before(cause: Cause) -> bool {
    let Some(work) = cause.work() else { return false };
    work.status
        .iter()
        .flat_map(|status| &status.conditions)
        .any(|condition| condition.message.contains("cannot remove"))
}

fn ask_others_once(inventory: &mut Inventory, stale: &[WorkId], cause: Cause) -> Result<()> {
    let version = cause.work().map(|work| (&work.metadata.uid, work.metadata.generation));
    let departure = hash::of_workload(&[json!([version, stale])]);
    if inventory.annotation(OTHERS_ASKED) != Some(&departure)
        && sharing::ask_others_to_look_again(inventory.metadata().name(), stale)?
    {
        inventory.annotate([(OTHERS_ASKED, Some(departure))])?;
    }
    Ok(())
}

/// Removes objects in reverse order, with Namespaces and CRDs last. Those wait for any contents that could not be
/// removed.
fn remove_all(
    removal: &Removal,
    stale: Vec<WorkId>,
    current: &[AppliedResource],
    has_failed_before: bool,
    remains: &mut Remains,
) {
    let (containers, mut contents): (Vec<_>, Vec<_>) =
        stale.into_iter().rev().partition(|id| containment::is_container(&id.object()));
    if has_failed_before {
        pace::take_turns(&mut contents);
    }
    let mut pace = Pace::allowing(SLOW_TIME);
    let mut watches_left = MAX_WATCHED;
    for id in contents.into_iter().chain(containers) {
        let object = id.object();
        let is_inside = |other: &WorkId| containment::contains(&object, &other.object(), &other.resource);
        let is_container = containment::is_container(&object);
        if is_container && remains.those(|fate| fate == Fate::Owned).any(is_inside) {
            remains.fates.push((id, Fate::Owned));
            continue;
        }
        let is_slow = pace.is_slow(&object);
        let obstacle = |(failed, _): &&(WorkId, Error)| {
            (is_container && is_inside(failed)) || (is_slow && failed.object().group_kind() == object.group_kind())
        };
        let fate = match remains.failures.iter().find(obstacle) {
            Some((failed, _)) => Err(Error::new(format!("it waits for {}", failed.object()))),
            None if pace.is_out_of_time() => Err(Error::new("it is not tried yet, as the member answers slowly")),
            None => pace.time([&object], || {
                if watches_left > 0 && (is_container || data::is_storage(&object) || object.kind == "Job") {
                    watches_left -= 1;
                    watch(&object);
                }
                let is_needed = is_container && current.iter().any(|entry| is_inside(&entry.id));
                removal.remove(&object, is_needed, || sharing::is_used_by_others(&removal.ours.name, &object))
            }),
        };
        match fate.context(format_args!("cannot remove {object}")) {
            Ok(fate) => remains.fates.push((id, fate)),
            Err(error) => remains.failures.push((id, error)),
        }
    }
}

/// Tracks the object, so that if it stays, its release, completion or new owner triggers a reconcile.
fn watch(object: &ResourceId) {
    let api = Api::untyped(&object.api_version(), &object.kind).within(object.namespace());
    let news = ["/metadata/annotations", "/metadata/ownerReferences", "/status/conditions"];
    // If the watch fails, the next resync notices the change.
    let _ = api.wake_on(&news).get_view::<Metadata>(&object.name);
}

fn may_exist(id: &WorkId) -> bool {
    let found = id.object().live_api().and_then(|api| api.map_or(Ok(None), |api| api.get_view::<Metadata>(&id.name)));
    !matches!(found, Ok(None))
}
