//! Taking one object out of a Work: deleting it, or letting go of it.

use serde_json::{Value, json};
use wasmfleet_sdk::{Api, ObjectMeta, OwnerReference, Result, log};

use super::merge_keys::Field;
use super::{Marks, data, is_same_owner, last_applied, owners, patch};
use crate::annotations::{DELETE_DATA, KEPT_FOR};
use crate::hub::stays_behind::is_default_account;
use crate::json::{annotation, is_deleting};
use crate::{ResourceId, jobs};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    /// It is no longer this Work's concern.
    Released,
    Deleted,
    /// It has no owner, and is marked so that a Work can take it up again.
    Kept,
    /// A Job that is left to finish first.
    Running,
    /// It was left alone, as [`Removal::includes_owned`] asks.
    Owned,
}

pub struct Removal<'a> {
    pub marks: &'a Marks,
    pub ours: &'a OwnerReference,
    pub deletes_data: bool,
    /// False when the whole Work is withdrawn, which no hub does because a Job has finished.
    pub lets_jobs_finish: bool,
    /// If false, only what was kept before is looked at.
    pub includes_owned: bool,
}

impl Removal<'_> {
    /// `is_in_use` says whether it contains objects of other Works. It is only asked if the answer matters.
    pub fn remove(&self, id: &ResourceId, is_in_use: impl FnOnce() -> Result<bool>) -> Result<Fate> {
        let Some(api) = id.live_api()? else { return Ok(Fate::Released) };
        let api = api.managed_by(self.marks.field_manager);
        let Some(live) = api.get(&id.name)?.filter(|live| !is_deleting(live)) else { return Ok(Fate::Released) };
        let (ours, others): (Vec<_>, Vec<_>) =
            owners(&live)?.into_iter().partition(|owner| is_same_owner(owner, self.ours));
        let was_kept = annotation(&live, KEPT_FOR) == Some(&self.ours.name);
        if ours.is_empty() && !(was_kept && others.is_empty()) {
            return Ok(Fate::Released);
        }
        if !ours.is_empty() && !self.includes_owned {
            return Ok(Fate::Owned);
        }
        // It has been the member's own since, so it stays even when it no longer holds data.
        if ours.is_empty() && !self.releases_data(&live) {
            return Ok(Fate::Kept);
        }

        // Each write fails if the object has changed, since another Work may have joined its owners.
        let metadata: ObjectMeta = serde_json::from_value(live["metadata"].clone())?;
        let mut let_go = json!({"metadata": {
            "uid": metadata.uid, "resourceVersion": metadata.resource_version, "ownerReferences": others,
        }});
        let fate = if !others.is_empty() {
            Fate::Released
        } else if is_default_account(id) {
            self.restore_default_account(&api, &live, &mut let_go)?;
            return Ok(Fate::Released);
        } else if self.lets_jobs_finish && jobs::runs_to_its_end(&live) && !jobs::has_finished(&live) {
            return Ok(Fate::Running);
        } else if is_in_use()? || (!self.releases_data(&live) && data::is_data(id, &live, self.ours, self.marks)?) {
            let_go["metadata"]["annotations"] = json!({KEPT_FOR: self.ours.name});
            Fate::Kept
        } else {
            api.delete_if_unchanged(&metadata).send()?;
            log::info(format!("deleted {id}"));
            return Ok(Fate::Deleted);
        };
        if !ours.is_empty() {
            api.merge_patch(&id.name, &let_go).send()?;
            log::info(format!("let go of {id}, which stays"));
        }
        Ok(fate)
    }

    fn releases_data(&self, live: &Value) -> bool {
        self.deletes_data || annotation(live, DELETE_DATA) == Some("true")
    }

    /// Deleting it would revoke the tokens of the namespace's Pods, so only our fields go.
    fn restore_default_account(&self, api: &Api<Value>, live: &Value, let_go: &mut Value) -> Result<()> {
        let (id, mut original) = (ResourceId::of(live), last_applied::read(live, self.marks));
        last_applied::annotate(&mut original, self.marks.last_applied_annotation, "")?;
        let bare =
            json!({"apiVersion": "v1", "kind": id.kind, "metadata": {"name": id.name, "namespace": id.namespace}});
        let mut patch = json!(patch::three_way(&original, &bare, live, Field::default()));
        for (field, value) in crate::json::members(&let_go["metadata"]) {
            patch["metadata"][field] = value.clone();
        }
        api.merge_patch(&id.name, &patch).send()
    }
}
