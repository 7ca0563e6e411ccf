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

/// While a prune is under way: the Works that share its objects have been asked to look again. Two that both fail to
/// prune would otherwise wake each other for ever.
const OTHERS_ASKED: &str = "wasmfleet.dev/others-asked";
/// One webhook's usual time-out does not end the pruning, and a second does.
const SLOW_TIME: Duration = Duration::from_secs(12);
/// Each takes a watch. A change to any further ones is noticed at the next resync.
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

/// What a prune has deleted, and what is still on the member.
#[derive(Default)]
pub struct Remains {
    pub deleted: Vec<ResourceId>,
    kept: Vec<ResourceId>,
    unpruned: Vec<WorkId>,
    running: Vec<ResourceId>,
    failures: Vec<(WorkId, Error)>,
}

impl Remains {
    pub fn is_empty(&self) -> bool {
        self.kept.is_empty() && self.unpruned.is_empty() && self.running.is_empty() && self.failures.is_empty()
    }

    pub fn has_unpruned(&self) -> bool {
        !self.unpruned.is_empty()
    }

    /// Names what stays on purpose, with the command that releases it. It fails if something else could not go.
    pub fn warnings(&self, name: &str, cause: Cause) -> Result<Vec<String>> {
        Error::gather(self.failures.iter().map(|(_, error)| error.clone()))?;
        let release = |key| format!("run on the member: kubectl annotate appliedwork {name} {key}=true");
        let mut warnings = Vec::new();
        if !self.kept.is_empty() {
            let kept = messages::some(&self.kept);
            warnings.push(format!("kept as data: {kept}. To delete that, {}", release(DELETE_DATA)));
        }
        if !self.unpruned.is_empty() {
            let why = match cause {
                Cause::Dropped(_) => "inherited from an earlier Work of this name, and kept",
                Cause::Withdrawn(_) | Cause::Orphaned => "the Work has gone from the hub, and these are kept",
            };
            let unpruned = messages::some(self.unpruned.iter().map(WorkId::object));
            warnings.push(format!("{why}: {unpruned}. To prune them, {}", release(PRUNE)));
        }
        Ok(warnings)
    }

    fn lists(&self, id: &WorkId) -> bool {
        let is_it = |other: &ResourceId| other.identity() == id.identity();
        let mut others = self.unpruned.iter().chain(self.failures.iter().map(|(failed, _)| failed));
        self.kept.iter().chain(&self.running).any(is_it) || others.any(|other| other.identity() == id.identity())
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
    let mut remains = Remains { unpruned: unpruned.into_iter().filter(may_exist).collect(), ..Remains::default() };
    if !stale.is_empty() {
        if includes_owned {
            ask_others_once(inventory, &stale, cause)?;
        }
        let asks_for_it = |work: &Work| work.metadata.annotation(DELETE_DATA) == Some("true");
        let removal = Removal {
            marks: &MARKS,
            ours: &inventory.owner(),
            deletes_data: config.delete_data || was_data_released || cause.work().is_some_and(asks_for_it),
            lets_jobs_finish: matches!(cause, Cause::Dropped(_)),
            includes_owned,
        };
        remove_all(&removal, stale, has_failed_before(cause), &mut remains);
    }

    let staying = inventory.entries().iter().filter(|entry| remains.lists(&entry.id)).cloned();
    let entries: Vec<_> = current.into_iter().chain(staying).collect();
    if !is_orphan {
        inherited.extend(remains.unpruned.iter().map(|id| id.object().fingerprint()));
        if !inherited.is_empty() {
            inherited = &inherited & &entries.iter().map(|entry| entry.id.object().fingerprint()).collect();
        }
        inventory.set_inherited(&inherited)?;
    }
    inventory.write(entries)?;
    if remains.failures.is_empty() {
        // A release is for what is there now, and not for whatever leaves the Work later.
        let used = [(OTHERS_ASKED, true), (DELETE_DATA, was_data_released), (PRUNE, was_prune_released && is_orphan)];
        inventory.annotate(used.into_iter().filter(|(_, is_used)| *is_used).map(|(key, _)| (key, None)))?;
    }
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

/// Backwards, with Namespaces and CRDs last. Those wait for whatever in them could not be removed.
fn remove_all(removal: &Removal, stale: Vec<WorkId>, has_failed_before: bool, remains: &mut Remains) {
    let (containers, mut contents): (Vec<_>, Vec<_>) =
        stale.into_iter().rev().partition(|id| containment::is_container(&id.object()));
    if has_failed_before {
        pace::take_turns(&mut contents);
    }
    let (mut pace, mut watches_left) = (Pace::allowing(SLOW_TIME), MAX_WATCHED);
    for id in contents.into_iter().chain(containers) {
        let object = id.object();
        let is_inside = |other: &WorkId| containment::contains(&object, &other.object(), &other.resource);
        let is_container = containment::is_container(&object);
        if is_container && remains.unpruned.iter().any(is_inside) {
            remains.unpruned.push(id);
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
                removal.remove(&object, || sharing::is_used_by_others(&removal.ours.name, &object))
            }),
        };
        match fate.context(format_args!("cannot remove {object}")) {
            Ok(Fate::Released) => {}
            Ok(Fate::Deleted) => remains.deleted.push(object),
            Ok(Fate::Kept) => remains.kept.push(object),
            Ok(Fate::Running) => remains.running.push(object),
            Ok(Fate::Owned) => remains.unpruned.push(id),
            Err(error) => remains.failures.push((id, error)),
        }
    }
}

/// If the object stays, its release, its end or a new owner is then noticed at once.
fn watch(object: &ResourceId) {
    let api = Api::untyped(&object.api_version(), &object.kind).within(object.namespace());
    let news = ["/metadata/annotations", "/metadata/ownerReferences", "/status/conditions"];
    // The resync makes up for a watch that cannot be had.
    let _ = api.wake_on(&news).get_view::<Metadata>(&object.name);
}

fn may_exist(id: &WorkId) -> bool {
    let found = id.object().live_api().and_then(|api| api.map_or(Ok(None), |api| api.get_view::<Metadata>(&id.name)));
    !matches!(found, Ok(None))
}
