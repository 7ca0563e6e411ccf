//! The AppliedWork: it owns a Work's objects on the member, lists them, and knows which Work delivered them.

use std::collections::{BTreeMap, BTreeSet};

use fleet_api::{APPLIED, AppliedResource, AppliedWork, AppliedWorkSpec, MARKS, Work, WorkId};
use fleet_rules::annotations::{self, ORIGINS, Origins};
use serde_json::json;
use wasmfleet_sdk::{Api, Error, MetaExt, ObjectMeta, OwnerReference, Result, Write, conditions, owners};

use crate::outcome::Outcome;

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

/// Reads are live, because an object with a stale owner reference would be garbage collected at once.
fn api() -> Api<AppliedWork> {
    Api::all().live().managed_by(MARKS.field_manager)
}

pub struct Inventory(AppliedWork);

impl Inventory {
    pub fn find(name: &str) -> Result<Option<Self>> {
        Ok(api().get(name)?.map(Self))
    }

    /// Gets or creates the Work's AppliedWork. One left by an earlier Work is reused, so its objects are not touched.
    pub fn open(work: &Work) -> Result<Self> {
        let (name, namespace) = (work.metadata.name(), work.metadata.namespace());
        let spec = AppliedWorkSpec { work_name: name.into(), work_namespace: namespace.into() };
        let Some(mut inventory) = Self::find(name)? else {
            let origins = work.metadata.annotation(ORIGINS).map(|origins| (ORIGINS, origins.to_owned()));
            let annotations =
                work_annotations(work).into_iter().chain(origins).map(|(key, value)| (key.to_owned(), value));
            let metadata =
                ObjectMeta { name: Some(name.into()), annotations: Some(annotations.collect()), ..Default::default() };
            return api().create(&AppliedWork { metadata, spec, status: Default::default() }).stored().map(Self);
        };
        if inventory.0.metadata.is_deleting() {
            return Err(Error::new("the AppliedWork is still being deleted"));
        }
        if inventory.0.spec.work_namespace != namespace {
            inventory.0 = api().merge_patch(name, &json!({"spec": spec})).stored()?;
        }
        let mut changes = Vec::new();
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

    pub fn is_delivered_by(&self, work: &Work) -> bool {
        let Some(uid) = self.annotation(WORK_UID) else {
            // KubeFleet and release 0.1 noted no uid. A Work that they applied has their report.
            return work.status.as_ref().is_some_and(|status| conditions::find(&status.conditions, APPLIED).is_some());
        };
        let generation = self.annotation(WORK_GENERATION).and_then(|generation| generation.parse().ok());
        uid == work.metadata.uid() && generation <= work.metadata.generation
    }

    pub fn metadata(&self) -> &ObjectMeta {
        &self.0.metadata
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.0.metadata.annotation(key)
    }

    pub fn entries(&self) -> &[AppliedResource] {
        &self.0.status.applied_resources
    }

    pub fn owner(&self) -> OwnerReference {
        OwnerReference { block_owner_deletion: Some(false), ..owners::reference(&self.0) }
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

    /// The uid that the Job had, if this very manifest has been made before.
    pub fn has_run(&self, id: &WorkId, manifest_hash: &str) -> Option<&str> {
        annotations::split(self.annotation(EXPIRING_JOBS)).get(manifest_hash)?;
        Some(&self.entries().iter().find(|entry| entry.id.identity() == id.identity())?.uid)
    }

    /// Lists objects before they are written, so that no crash leaves one that would never be pruned.
    pub fn record_ahead<'a>(&mut self, work: &Work, ids: impl Iterator<Item = &'a WorkId>) -> Result<()> {
        let known: BTreeSet<_> = self.entries().iter().map(|entry| entry.id.identity()).collect();
        let new: Vec<_> = ids
            .filter(|id| !known.contains(&id.identity()))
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

    pub fn record_outcomes(&mut self, work: &Work, outcomes: &[Outcome]) -> Result<()> {
        let mut jobs: BTreeSet<_> =
            outcomes.iter().filter_map(|outcome| outcome.result.as_ref().ok()?.expiring.clone()).collect();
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
            let patch = json!({"metadata": {"uid": self.0.metadata.uid, "annotations": changes}});
            self.0 = api().merge_patch(self.0.metadata.name(), &patch).stored()?;
        }
        Ok(())
    }

    pub fn write(&mut self, entries: Vec<AppliedResource>) -> Result<()> {
        if entries != self.0.status.applied_resources {
            let mut next = self.0.clone();
            next.status.applied_resources = entries;
            self.0 = api().replace_status(&next).stored()?;
        }
        Ok(())
    }

    /// Deletes an AppliedWork that lists nothing any more. Unlisted objects that it may still own are orphaned, because
    /// nobody has checked them for data.
    pub fn deletion(&self) -> Write<AppliedWork> {
        let deletion = api().delete_if_unchanged(&self.0.metadata);
        let lists_all = self.annotation(WORK_UID).is_some() && self.annotation(TAKEN_OVER).is_none();
        if lists_all { deletion } else { deletion.orphaning() }
    }
}

fn work_annotations(work: &Work) -> [(&'static str, String); 2] {
    let generation = work.metadata.generation.unwrap_or_default();
    [(WORK_UID, work.metadata.uid().into()), (WORK_GENERATION, generation.to_string())]
}
