//! Removes one object from a Work, by deleting it or by dropping the Work's owner reference.

use serde_json::{Value, json};
use wasmfleet_sdk::{Api, ObjectMeta, OwnerReference, Result, log};

use super::merge_keys::Field;
use super::{containment, data, is_same_owner, last_applied, owners, patch};
use crate::annotations::{DELETE_DATA, KEPT_FOR};
use crate::hub::stays_behind::is_default_account;
use crate::json::{annotation, members};
use crate::{FleetApi, ResourceId, jobs};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RemovalOutcome {
    /// It is no longer this Work's concern.
    Released,
    Deleted,
    /// It has been deleted just now, and finalizers may keep it for a while.
    Finalizing,
    /// It was deleted so many seconds ago, and is still there.
    Terminating(i64),
    /// It has no owner, and is marked so that a Work can adopt it again.
    Kept,
    /// A Job that is left to finish first.
    Running,
    /// A Namespace or a CRD of objects that the Work still lists.
    Needed,
    /// It was left alone, as [`Removal::includes_owned`] asks.
    Owned,
}

#[derive(Clone, Copy)]
pub struct Removal<'a> {
    pub fleet: &'a FleetApi,
    pub ours: &'a OwnerReference,
    pub deletes_data: bool,
    /// As `deletes_data`, for what has been kept already.
    pub deletes_kept: bool,
    /// False when the whole Work is deleted, because a hub never deletes a Work just because a Job has finished.
    pub lets_jobs_finish: bool,
    /// If false, only what was kept before is looked at.
    pub includes_owned: bool,
    /// The object is a Namespace or a Module that the member had before the Work adopted it.
    pub was_there_before: bool,
}

impl Removal<'_> {
    /// `is_needed` says that the object contains others which this Work still lists. `is_in_use` says that it contains
    /// objects of other Works, and is called only if the answer matters.
    pub fn remove(
        &self,
        id: &ResourceId,
        is_needed: bool,
        is_in_use: impl FnOnce() -> Result<bool>,
    ) -> Result<RemovalOutcome> {
        let Some(api) = id.live_api()? else { return Ok(RemovalOutcome::Released) };
        let api = api.managed_by(self.fleet.field_manager);
        let Some(live) = api.get(&id.name)? else { return Ok(RemovalOutcome::Released) };
        let metadata: ObjectMeta = serde_json::from_value(live["metadata"].clone())?;
        let (ours, others): (Vec<_>, Vec<_>) =
            owners(&live)?.into_iter().partition(|owner| is_same_owner(owner, self.ours));
        let was_kept = ours.is_empty() && others.is_empty() && annotation(&live, KEPT_FOR) == Some(&self.ours.name);
        let is_released =
            self.deletes_data || (was_kept && self.deletes_kept) || annotation(&live, DELETE_DATA) == Some("true");
        if ours.is_empty() && !was_kept {
            return Ok(RemovalOutcome::Released);
        } else if let Some(deleted) = &metadata.deletion_timestamp {
            return Ok(RemovalOutcome::Terminating(wasmfleet_sdk::now().0.as_second() - deleted.0.as_second()));
        } else if was_kept && !is_released {
            // It has been the member's own since, so it stays even when it no longer holds data.
            return Ok(RemovalOutcome::Kept);
        } else if !was_kept && !self.includes_owned {
            return Ok(RemovalOutcome::Owned);
        }

        // Each write fails if the object has changed, since another Work may have joined its owners.
        let mut let_go = json!({"metadata": {
            "uid": metadata.uid, "resourceVersion": metadata.resource_version, "ownerReferences": others,
        }});
        let outcome = if !others.is_empty() {
            RemovalOutcome::Released
        } else if is_needed {
            return Ok(RemovalOutcome::Needed);
        } else if is_default_account(id) {
            return self.restore_default_account(&api, &live, &let_go).map(|()| RemovalOutcome::Released);
        } else if self.lets_jobs_finish && jobs::runs_to_its_end(&live) && !jobs::has_finished(&live) {
            return Ok(RemovalOutcome::Running);
        } else if is_in_use()? || (!is_released && (self.is_the_members_own(&live) || data::is_data(id, &live)?)) {
            let_go["metadata"]["annotations"] = json!({KEPT_FOR: self.ours.name});
            RemovalOutcome::Kept
        } else {
            api.delete_if_unchanged(&metadata).send()?;
            log::info(format!("deleted {id}"));
            let lingers = containment::is_container(id) || metadata.finalizers.is_some_and(|all| !all.is_empty());
            return Ok(if lingers { RemovalOutcome::Finalizing } else { RemovalOutcome::Deleted });
        };
        if !was_kept {
            api.merge_patch(&id.name, &let_go).send()?;
            log::info(format!("let go of {id}, which stays"));
        }
        Ok(outcome)
    }

    /// An object with no hash was adopted and never applied.
    fn is_the_members_own(&self, live: &Value) -> bool {
        self.was_there_before || (self.fleet.owns_exclusively && annotation(live, self.fleet.hash_annotation).is_none())
    }

    /// Deleting it would revoke the tokens of the namespace's Pods, so only our fields go.
    fn restore_default_account(&self, api: &Api<Value>, live: &Value, let_go: &Value) -> Result<()> {
        let (id, mut original) = (ResourceId::of(live), last_applied::read(live, self.fleet));
        last_applied::annotate(&mut original, self.fleet.last_applied_annotation, "")?;
        let bare =
            json!({"apiVersion": "v1", "kind": id.kind, "metadata": {"name": id.name, "namespace": id.namespace}});
        let mut patch = json!(patch::three_way(&original, &bare, live, Field::default()));
        for (field, value) in members(&let_go["metadata"]) {
            patch["metadata"][field] = value.clone();
        }
        api.merge_patch(&id.name, &patch).send()
    }
}
