//! The AppliedWork: it owns a Work's objects on the member, lists them, and knows which Work delivered them.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use wasmfleet_sdk::{Api, Error, MetaExt, ObjectMeta, OwnerReference, Result, Write};

use super::outcome::{self, Outcome};
use super::step::Plan;
use crate::FleetApi;
use crate::annotations::{self, ORIGINS, Origins};
use crate::work::{AppliedResource, AppliedWork, AppliedWorkSpec, WorkHead, WorkId};

/// A user sets this to allow pruning of objects that are inherited, or whose Work has gone.
pub const PRUNE: &str = "wasmfleet.dev/prune";
const WORK_UID: &str = "wasmfleet.dev/work-uid";
/// The generation that last brought a new object. A Work with a lower one has been restored from a backup.
const WORK_GENERATION: &str = "wasmfleet.dev/work-generation";
/// Set if another agent created the AppliedWork. KubeFleet's agent dropped objects whose update had failed from the
/// list, so it may own more than it lists.
const TAKEN_OVER: &str = "wasmfleet.dev/taken-over";
/// The fingerprints of the objects that an earlier Work of this name delivered, and that this Work has not adopted.
const INHERITED: &str = "wasmfleet.dev/inherited";
/// The manifest hashes of the Jobs that have been made and that the member removes when they have finished.
const EXPIRING_JOBS: &str = "wasmfleet.dev/expiring-jobs";
/// The fingerprints of the Namespaces that the member had before the Work adopted them.
pub(super) const ADOPTED: &str = "wasmfleet.dev/adopted";
/// The fingerprints of a deleted Work's Namespaces and CRDs that go once other Works have no objects in them.
pub(super) const WITHDRAWN: &str = "wasmfleet.dev/withdrawn";

/// Reads are live, because an object with a stale owner reference would be garbage collected at once.
fn api(fleet: &FleetApi) -> Api<AppliedWork> {
    fleet.applied_works.api(None).live().managed_by(fleet.field_manager)
}

pub struct Inventory {
    fleet: &'static FleetApi,
    record: AppliedWork,
}

impl Inventory {
    pub fn find(fleet: &'static FleetApi, name: &str) -> Result<Option<Self>> {
        Ok(api(fleet).get(name)?.map(|record| Self { fleet, record }))
    }

    /// Gets or creates the Work's AppliedWork. One left by an earlier Work is reused, so its objects are not touched.
    pub fn open(fleet: &'static FleetApi, work: WorkHead) -> Result<Self> {
        let (name, namespace) = (work.metadata.name(), work.metadata.namespace());
        let spec = AppliedWorkSpec { work_name: name.into(), work_namespace: namespace.into() };
        let Some(mut inventory) = Self::find(fleet, name)? else {
            let origins = work.metadata.annotation(ORIGINS).map(|origins| (ORIGINS, origins.to_owned()));
            let annotations =
                work_annotations(work).into_iter().chain(origins).map(|(key, value)| (key.to_owned(), value));
            let metadata =
                ObjectMeta { name: Some(name.into()), annotations: Some(annotations.collect()), ..Default::default() };
            let record = api(fleet).create(&AppliedWork { metadata, spec, status: Default::default() }).stored()?;
            return Ok(Self { fleet, record });
        };
        if inventory.record.metadata.is_deleting() {
            return Err(Error::new("the AppliedWork is still being deleted"));
        }
        if inventory.record.spec.work_namespace != namespace {
            inventory.record = api(fleet).merge_patch(name, &json!({"spec": spec})).stored()?;
        }
        let mut changes = vec![(WITHDRAWN, None)];
        let is_other_work = !inventory.is_delivered_by(work);
        if is_other_work || inventory.annotation(WORK_UID).is_none() {
            changes.extend(work_annotations(work).map(|(key, value)| (key, Some(value))));
        }
        if inventory.annotation(WORK_UID).is_none() {
            changes.push((TAKEN_OVER, Some("true".into())));
        }
        if is_other_work {
            let all = inventory.entries().iter().map(|entry| entry.id.object().fingerprint());
            // A pending prune annotation was not meant for the objects that a new Work inherits, so it is removed.
            changes.extend([(INHERITED, annotations::join(&all.collect())), (PRUNE, None)]);
        } else if inventory.annotation(PRUNE) == Some("true") {
            changes.extend([(INHERITED, None), (PRUNE, None)]);
        }
        inventory.annotate(changes)?;
        Ok(inventory)
    }

    pub fn is_delivered_by(&self, work: WorkHead) -> bool {
        let Some(uid) = self.annotation(WORK_UID) else {
            // KubeFleet and release 0.1 noted no uid. A Work that they applied has their report.
            return !work.conditions.is_empty();
        };
        let generation = self.annotation(WORK_GENERATION).and_then(|generation| generation.parse().ok());
        uid == work.metadata.uid() && generation <= work.metadata.generation
    }

    pub fn metadata(&self) -> &ObjectMeta {
        &self.record.metadata
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.record.metadata.annotation(key)
    }

    pub fn entries(&self) -> &[AppliedResource] {
        &self.record.status.applied_resources
    }

    pub fn owner(&self) -> OwnerReference {
        let reference = self.fleet.applied_works.reference(&self.record.metadata);
        OwnerReference { block_owner_deletion: Some(self.fleet.owns_exclusively), ..reference }
    }

    pub fn inherited(&self) -> BTreeSet<String> {
        annotations::split(self.annotation(INHERITED))
    }

    pub fn set_inherited(&mut self, inherited: &BTreeSet<String>) -> Result<()> {
        self.annotate([(INHERITED, annotations::join(inherited))])
    }

    /// Which of the hub's objects each one was last applied from.
    pub fn origins(&self) -> Origins {
        annotations::read_origins(self.annotation(ORIGINS))
    }

    /// Plans to create the object, unless it is a Job that has run and expired. Making that again would run it again.
    pub fn plan_creation(&self, id: &WorkId, mut object: Value) -> Plan {
        let jobs = annotations::split(self.annotation(EXPIRING_JOBS));
        if outcome::expiring(&object, self.fleet).is_some_and(|hash| jobs.contains(&hash))
            && let Some(entry) = self.entries().iter().find(|entry| entry.id.identity() == id.identity())
        {
            object["metadata"]["uid"] = json!(entry.uid);
            return Plan::Keep(object);
        }
        Plan::Create(object)
    }

    /// The inherited objects that the Work lists become its own, if `is_safe` agrees.
    pub fn claim_inherited<'a>(
        &mut self,
        listed: impl Iterator<Item = &'a WorkId>,
        is_safe: impl FnOnce() -> Result<bool>,
    ) -> Result<()> {
        let inherited = self.inherited();
        if inherited.is_empty() {
            return Ok(());
        }
        let listed: BTreeSet<_> = listed.map(|id| id.object().fingerprint()).collect();
        if !inherited.is_disjoint(&listed) && is_safe()? {
            self.set_inherited(&(&inherited - &listed))?;
        }
        Ok(())
    }

    /// Notes Namespaces before they are adopted, so that they are never taken for the Work's own.
    pub fn record_adopted<'a>(&mut self, namespaces: impl Iterator<Item = &'a WorkId>) -> Result<()> {
        let mut adopted = annotations::split(self.annotation(ADOPTED));
        adopted.extend(namespaces.map(|id| id.object().fingerprint()));
        self.annotate([(ADOPTED, annotations::join(&adopted))])
    }

    /// Whether it is known to list all that it owns.
    pub fn lists_all(&self) -> bool {
        self.annotation(WORK_UID).is_some() && self.annotation(TAKEN_OVER).is_none()
    }

    /// Lists objects before they are written, so that no crash leaves one that would never be pruned.
    pub fn record_ahead<'a>(&mut self, work: WorkHead, ids: impl Iterator<Item = &'a WorkId>) -> Result<()> {
        let mut known: BTreeSet<_> = self.entries().iter().map(|entry| entry.id.identity()).collect();
        let new: Vec<_> = ids
            .filter(|id| known.insert(id.identity()))
            .map(|id| AppliedResource { id: id.clone(), uid: String::new() })
            .collect();
        if new.is_empty() {
            return Ok(());
        }
        let mut origins = annotations::read_origins(work.metadata.annotation(ORIGINS));
        origins.extend(self.origins());
        let work_annotations = work_annotations(work).map(|(key, value)| (key, Some(value)));
        self.annotate(work_annotations.into_iter().chain([(ORIGINS, annotations::write_origins(&origins))]))?;
        self.write([self.entries(), &new].concat())
    }

    pub fn record_outcomes(&mut self, work: WorkHead, outcomes: &[Outcome]) -> Result<()> {
        let mut jobs: BTreeSet<_> = outcomes
            .iter()
            .filter_map(|outcome| outcome::expiring(&outcome.result.as_ref().ok()?.object, self.fleet))
            .collect();
        // A manifest that failed this time may be any of those on record.
        if outcomes.iter().any(|outcome| outcome.result.is_err() && matches!(outcome.id.kind.as_str(), "Job" | "")) {
            jobs.extend(annotations::split(self.annotation(EXPIRING_JOBS)));
        }
        let (mut origins, before) = (annotations::read_origins(work.metadata.annotation(ORIGINS)), self.origins());
        for failed in outcomes.iter().filter(|outcome| outcome.result.is_err()) {
            let object = failed.id.object().fingerprint();
            origins.extend(before.get(&object).map(|origin| (object.clone(), origin.clone())));
        }
        // Keep the origin of an object that awaits pruning, because it may be recreated on the hub before then.
        let listed: BTreeSet<_> = outcomes.iter().map(|outcome| outcome.id.identity()).collect();
        for left in self.entries().iter().filter(|entry| !listed.contains(&entry.id.identity())) {
            let object = left.id.object().fingerprint();
            origins.extend(before.get(&object).map(|origin| (object.clone(), origin.clone())));
        }
        self.annotate([(EXPIRING_JOBS, annotations::join(&jobs)), (ORIGINS, annotations::write_origins(&origins))])
    }

    /// None removes the annotation. Nothing is sent if all are as they should be.
    pub fn annotate(&mut self, wanted: impl IntoIterator<Item = (&'static str, Option<String>)>) -> Result<()> {
        let changes: BTreeMap<_, _> =
            wanted.into_iter().filter(|(key, value)| self.annotation(key) != value.as_deref()).collect();
        if !changes.is_empty() {
            let patch = json!({"metadata": {"uid": self.record.metadata.uid, "annotations": changes}});
            self.record = api(self.fleet).merge_patch(self.record.metadata.name(), &patch).stored()?;
        }
        Ok(())
    }

    pub fn write(&mut self, entries: Vec<AppliedResource>) -> Result<()> {
        if entries != self.record.status.applied_resources {
            let mut next = self.record.clone();
            next.status.applied_resources = entries;
            self.record = api(self.fleet).replace_status(&next).stored()?;
        }
        Ok(())
    }

    /// Deletes an AppliedWork that lists nothing any more. Unlisted objects that it may still own are orphaned, because
    /// nobody has checked them for data.
    pub fn deletion(&self) -> Write<AppliedWork> {
        let deletion = api(self.fleet).delete_if_unchanged(&self.record.metadata);
        if self.lists_all() { deletion } else { deletion.orphaning() }
    }
}

fn work_annotations(work: WorkHead) -> [(&'static str, String); 2] {
    let generation = work.metadata.generation.unwrap_or_default();
    [(WORK_UID, work.metadata.uid().into()), (WORK_GENERATION, generation.to_string())]
}
