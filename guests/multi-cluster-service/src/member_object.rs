//! Decisions about an object on a member: whose it is, and what it should become.

use serde_json::{Value, json};
use wasmfleet_sdk::{MetaExt, ObjectMeta};

use crate::keys::{
    ANNOTATION_RECORD, CONFLICT, LABEL_RECORD, MANAGED, OLD_WORK_ID, TEMPLATE_UID, WORK_ID, WORK_NAME, WORK_NAMESPACE,
};
use crate::manifest::{Identity, LOCAL_METADATA, entries, remove};

pub fn is_ours(live: &Value, work: &ObjectMeta) -> bool {
    let names_work = |entries: &Value| entries[WORK_NAMESPACE] == work.namespace() && entries[WORK_NAME] == work.name();
    let metadata = &live["metadata"];
    metadata["labels"][MANAGED] == "true" || names_work(&metadata["labels"]) || names_work(&metadata["annotations"])
}

pub fn may_overwrite(manifest: &Value) -> bool {
    manifest["metadata"]["annotations"][CONFLICT] == "overwrite"
}

/// The uid of the object that the manifest is a copy of.
pub fn original_uid(manifest: &Value) -> Option<&str> {
    manifest["metadata"]["annotations"][TEMPLATE_UID].as_str()
}

/// The manifest, with what is the member's own taken from `live`.
pub fn updated(manifest: &Value, live: &Value) -> Value {
    let mut next = manifest.clone();
    let mut keep = |part: &str, field: &str| {
        if let (Some(value), Some(part)) = (live[part].get(field), next.get_mut(part).and_then(Value::as_object_mut)) {
            part.insert(field.into(), value.clone());
        }
    };
    LOCAL_METADATA.iter().for_each(|field| keep("metadata", field));
    if Identity::of(manifest).is_service() {
        ["clusterIP", "clusterIPs", "healthCheckNodePort"].iter().for_each(|field| keep("spec", field));
    }
    for (field, record) in [("labels", LABEL_RECORD), ("annotations", ANNOTATION_RECORD)] {
        let recorded: Vec<_> =
            live["metadata"]["annotations"][record].as_str().unwrap_or_default().split(',').collect();
        let mut merged = entries(live, field);
        merged.retain(|key, _| !recorded.contains(&key.as_str()) && key != OLD_WORK_ID);
        merged.extend(entries(manifest, field));
        next["metadata"][field] = json!(merged);
    }
    // The server ignores it, and without it no object would equal its update.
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
