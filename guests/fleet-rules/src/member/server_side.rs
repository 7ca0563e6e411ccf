//! Updating an object by server-side apply.

use serde_json::{Value, json};
use wasmfleet_sdk::{Api, Error, HostError, Result, Write};

use super::update::{self, ApplyAction, HEADLESSNESS_IS_FIXED};
use super::{last_applied, own_fields};
use crate::FleetApi;
use crate::json::{items, text};

/// KubeFleet's agent has written under these names too, so a conflict with them is with the fleet itself.
const EARLIER_MANAGERS: [&str; 2] = ["memberagent", "before-first-apply"];

#[derive(Debug, PartialEq)]
pub struct ServerSide {
    object: Value,
    /// The object to create if the live one has to be replaced.
    replacement: Value,
    /// With its `managedFields`.
    live: Value,
    manager: &'static str,
    /// Fields that others manage are taken over.
    pub is_forced: bool,
    /// The write fails if the object has changed since it was read.
    pub is_guarded: bool,
}

impl ServerSide {
    pub fn new(desired: Value, live: Value, fleet: &FleetApi) -> Self {
        let mut object = desired.clone();
        own_fields::keep(&mut object, &live);
        Self { object, replacement: desired, live, manager: fleet.field_manager, is_forced: false, is_guarded: false }
    }

    /// What the object would be if nobody else had a say.
    pub fn dry_run(&self, api: &Api<Value>) -> Result<Value> {
        if own_fields::changes_headlessness(&self.object, &self.live) {
            return Err(Error::new(HEADLESSNESS_IS_FIXED));
        }
        api.apply(&self.object).strict().dry_run().stored()
    }

    /// Returns the first write. Pass its response to [`Self::finish`].
    pub fn start(&self, api: &Api<Value>) -> Option<Write<Value>> {
        if own_fields::changes_headlessness(&self.object, &self.live) {
            return None;
        }
        let Some(entries) = folded(&self.live, self.manager) else {
            return Some(self.apply(api, &self.live, self.is_forced));
        };
        let metadata = &self.live["metadata"];
        let patch = json!({"metadata": {"resourceVersion": metadata["resourceVersion"], "managedFields": entries}});
        Some(api.merge_patch(text(&metadata["name"]), &patch))
    }

    pub fn finish(
        &self,
        api: &Api<Value>,
        answer: Option<Result<Value>>,
        is_recreated: bool,
    ) -> Result<(ApplyAction, Value)> {
        let refusal = match answer.map(|answer| self.finish_applying(api, answer)) {
            Some(Err(refusal)) if update::is_invalid(&refusal) => refusal,
            Some(applied) => return Ok((ApplyAction::AppliedOnTheServer, applied?)),
            None => Error::new(HEADLESSNESS_IS_FIXED),
        };
        update::recreate_or_fail(api, &self.live, &self.replacement, is_recreated, refusal)
    }

    fn finish_applying(&self, api: &Api<Value>, mut answer: Result<Value>) -> Result<Value> {
        let mut current = self.live.clone();
        if folded(&self.live, self.manager).is_some() {
            current = answer?;
            answer = self.apply(api, &current, self.is_forced).stored();
        }
        let Err(refusal) = answer else { return answer };
        let rivals = conflicting_managers(&refusal);
        if rivals.is_empty() {
            Err(refusal)
        } else if rivals.iter().all(|rival| rival == self.manager || EARLIER_MANAGERS.contains(&rival.as_str())) {
            self.apply(api, &current, true).stored()
        } else {
            // A retry does not resolve this, so it must not pass for the conflict of a stale write.
            Err(Error::new(format!("{refusal}. To take these fields, set serverSideApplyConfig.force")))
        }
    }

    fn apply(&self, api: &Api<Value>, current: &Value, is_forced: bool) -> Write<Value> {
        let mut object = self.object.clone();
        if self.is_guarded {
            object["metadata"]["resourceVersion"] = current["metadata"]["resourceVersion"].clone();
        }
        let write = api.apply(&object).strict();
        if is_forced { write } else { write.unforced() }
    }
}

/// Returns the `managedFields` with the manager's updates counted as applied, or None if it has made none. An apply
/// removes only what an earlier apply set, and the object was made by a create.
fn folded(live: &Value, manager: &str) -> Option<Vec<Value>> {
    let is_ours = |entry: &&Value| entry["manager"] == manager && entry["subresource"].is_null();
    let (ours, others): (Vec<_>, Vec<_>) = items(&live["metadata"]["managedFields"]).iter().partition(is_ours);
    let mut applied = (*ours.iter().find(|entry| entry["operation"] == "Update")?).clone();
    applied["operation"] = json!("Apply");
    for entry in ours {
        last_applied::unite(&mut applied["fieldsV1"], &entry["fieldsV1"]);
    }
    Some(others.into_iter().cloned().chain([applied]).collect())
}

fn conflicting_managers(refusal: &Error) -> Vec<String> {
    let Some(HostError::Api(status)) = refusal.from_host() else { return Vec::new() };
    let details: Value = status.details.as_ref().and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default();
    let conflicts = items(&details["causes"]).iter().filter(|cause| cause["reason"] == "FieldManagerConflict");
    conflicts.map(|cause| text(&cause["message"]).split('"').nth(1).unwrap_or_default().into()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn our_updates_fold_into_one_apply_and_no_other_entry_changes() {
        let entry =
            |manager, operation, fields| json!({"manager": manager, "operation": operation, "fieldsV1": fields});
        let live = |entries: &[Value]| json!({"metadata": {"managedFields": entries}});
        let theirs = entry("them", "Update", json!({"f:c": {}}));
        let before =
            [entry("us", "Apply", json!({"f:a": {}})), entry("us", "Update", json!({"f:b": {}})), theirs.clone()];
        let after = folded(&live(&before), "us").unwrap();
        assert_eq!(after, [theirs, entry("us", "Apply", json!({"f:a": {}, "f:b": {}}))]);
        assert_eq!(folded(&live(&after), "us"), None);
    }
}
