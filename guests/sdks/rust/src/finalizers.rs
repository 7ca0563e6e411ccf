use serde_json::json;

use crate::host::write::Change;
use crate::{Api, MetaExt, Metadata, ObjectMeta, Result, View, Write};

/// Each of these writes carries the `resourceVersion`, so it can neither lose nor double another controller's
/// finalizer. On a conflict, fail the reconcile: the next one starts from the new state.
impl<K> Api<K> {
    /// Adds a finalizer unless the object has it, and updates `object` so that later writes build on this one.
    pub fn add_finalizer(&self, object: &mut ObjectMeta, name: &str) -> Result<()> {
        if !object.has_finalizer(name) {
            let finalizers = object.finalizers.iter().flatten().map(String::as_str).chain([name]);
            let stored =
                self.set_finalizers(object, finalizers.collect()).returning::<Metadata>(Metadata::FIELDS)?.metadata;
            object.finalizers = stored.finalizers;
            object.resource_version = stored.resource_version;
        }
        Ok(())
    }

    /// Removes a finalizer if the object has it. That the object has gone is no error.
    pub fn remove_finalizer(&self, object: &ObjectMeta, name: &str) -> Result<()> {
        if !object.has_finalizer(name) {
            return Ok(());
        }
        let others = object.finalizers.iter().flatten().map(String::as_str).filter(|finalizer| *finalizer != name);
        self.set_finalizers(object, others.collect())
            .send()
            .or_else(|error| if error.is_not_found() { Ok(()) } else { Err(error) })
    }

    /// Replaces all the object's finalizers.
    pub fn set_finalizers(&self, object: &ObjectMeta, finalizers: Vec<&str>) -> Write<K> {
        let patch = json!({"metadata": {"resourceVersion": object.resource_version, "finalizers": finalizers}});
        self.at(object, Change::MergePatch(patch.to_string()))
    }
}
