//! Decisions about an object on a member: whose it is, and what it should become.

use fleet_rules::json::{annotation, items};
use fleet_rules::member::own_fields;
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};
use wasmfleet_sdk::{MetaExt, ObjectMeta};

use crate::keys::{
    ANNOTATION_RECORD, CONFLICT, CREATED, LABEL_RECORD, MANAGED, MEMBERS_OWN, OLD_WORK_ID, TEMPLATE_UID, WORK_ID,
    WORK_NAME, WORK_NAMESPACE,
};
use crate::manifest::{Identity, LOCAL_METADATA, entries, remove};

pub fn is_ours(live: &Value, work: &ObjectMeta) -> bool {
    let names_work = |entries: &Value| entries[WORK_NAMESPACE] == work.namespace() && entries[WORK_NAME] == work.name();
    let metadata = &live["metadata"];
    metadata["labels"][MANAGED] == "true" || names_work(&metadata["labels"]) || names_work(&metadata["annotations"])
}

/// What becomes of a Service that a member has made for itself.
#[derive(Clone, Copy, PartialEq)]
pub enum MembersOwn {
    /// A provider's own Service is used unchanged.
    Use,
    Refuse,
    Overwrite,
}

impl MembersOwn {
    pub fn name(self) -> &'static str {
        match self {
            Self::Use => "use",
            Self::Refuse => "refuse",
            Self::Overwrite => "overwrite",
        }
    }

    /// A Work that a user wrote has only Karmada's annotation.
    pub fn of(work: &ObjectMeta, manifest: &Value) -> Self {
        let named = [Self::Use, Self::Refuse, Self::Overwrite]
            .into_iter()
            .find(|it| work.annotation(MEMBERS_OWN) == Some(it.name()));
        named.unwrap_or(if annotation(manifest, CONFLICT) == Some("overwrite") {
            Self::Overwrite
        } else {
            Self::Refuse
        })
    }
}

/// Karmada and release 0.1 adopted Services without recording it. An adopted Service is older than its Work, or has
/// fields from a manager that never wrote Karmada's keys.
pub fn was_created_by_us(live: &Value, work: &ObjectMeta) -> bool {
    if let Some(created) = annotation(live, CREATED) {
        return created == "true";
    }
    let made: Option<Timestamp> = live["metadata"]["creationTimestamp"].as_str().and_then(|time| time.parse().ok());
    let is_foreign_manager = |entry: &Value| {
        let fields = &entry["fieldsV1"];
        fields.get("f:spec").is_some() && !fields["f:metadata"].to_string().contains("karmada.io")
    };
    !Identity::of(live).is_service()
        || (made >= work.creation_timestamp.as_ref().map(|time| time.0)
            && !items(&live["metadata"]["managedFields"]).iter().any(is_foreign_manager))
}

/// The uid of the object that the manifest is a copy of.
pub fn original_uid(manifest: &Value) -> Option<&str> {
    manifest["metadata"]["annotations"][TEMPLATE_UID].as_str()
}

/// The manifest, with what is the member's own taken from `live`.
pub fn updated(manifest: &Value, live: &Value) -> Value {
    let mut next = manifest.clone();
    for field in LOCAL_METADATA {
        if let Some(value) = live["metadata"].get(field) {
            next["metadata"][field] = value.clone();
        }
    }
    own_fields::keep(&mut next, live);
    for (field, record) in [("labels", LABEL_RECORD), ("annotations", ANNOTATION_RECORD)] {
        let recorded: Vec<_> =
            live["metadata"]["annotations"][record].as_str().unwrap_or_default().split(',').collect();
        let mut merged = entries(live, field);
        merged.retain(|key, _| !recorded.contains(&key.as_str()) && key != OLD_WORK_ID);
        merged.extend(entries(manifest, field));
        next["metadata"][field] = json!(merged);
    }
    // The API server ignores the status. It is copied so that an unchanged object compares equal to its update.
    if let Some(status) = live.get("status") {
        next["status"] = status.clone();
    }
    next
}

/// `live` with no trace of a Work.
pub fn disowned(live: &Value) -> Value {
    let mut next = live.clone();
    for field in ["labels", "annotations"] {
        if let Some(entries) = next["metadata"].get_mut(field) {
            remove(
                entries,
                &[
                    CREATED,
                    MANAGED,
                    WORK_ID,
                    OLD_WORK_ID,
                    WORK_NAMESPACE,
                    WORK_NAME,
                    TEMPLATE_UID,
                    LABEL_RECORD,
                    ANNOTATION_RECORD,
                ],
            );
        }
    }
    next
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_service_with_no_note_is_ours_to_delete_only_if_nothing_shows_that_it_was_there_before() {
        let work = serde_json::from_value(json!({"creationTimestamp": "2026-01-02T00:00:00Z"})).unwrap();
        let is_ours = |day: u8, fields: Value| {
            let metadata = json!({"creationTimestamp": format!("2026-01-0{day}T00:00:00Z"), "managedFields": [{"fieldsV1": fields}]});
            was_created_by_us(&json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata}), &work)
        };
        let ours = json!({"f:metadata": {"f:labels": {"f:karmada.io/managed": {}}}, "f:spec": {}});
        assert!(is_ours(2, ours.clone()) && !is_ours(1, ours) && !is_ours(2, json!({"f:spec": {}})));
    }

    #[test]
    fn an_object_is_ours_by_its_label_or_by_either_form_of_the_reference() {
        let work = ObjectMeta { namespace: Some("n".into()), name: Some("w".into()), ..Default::default() };
        let ours = |metadata| is_ours(&json!({"metadata": metadata}), &work);
        let reference = |name| json!({WORK_NAMESPACE: "n", WORK_NAME: name});
        assert!(
            ours(json!({"labels": {MANAGED: "true"}}))
                && ours(json!({"labels": reference("w")}))
                && ours(json!({"annotations": reference("w")}))
        );
        assert!(!ours(json!({})) && !ours(json!({"annotations": reference("other")})));
    }
}
