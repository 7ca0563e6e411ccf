use std::marker::PhantomData;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::decode::decode;
use crate::host::write::{self, Apply, Change, Deletion, Operation, Propagation};
use crate::{Api, Error, ObjectMeta, Result};

/// A write that has not been sent. [`send`](Self::send) it, or [`submit`] several at once.
#[must_use = "nothing is written until it is sent"]
pub struct Write<K> {
    operation: Result<Operation>,
    kind: PhantomData<K>,
}

impl<K: Serialize> Api<K> {
    /// Creates the object. One that exists already is a conflict.
    pub fn create(&self, object: &K) -> Write<K> {
        self.whole(object, Change::Create)
    }

    /// Replaces the object, unless it has changed since it was read. One that is equal to the cached one is not sent.
    pub fn replace(&self, object: &K) -> Write<K> {
        self.whole(object, Change::Replace)
    }

    /// As [`Self::replace`], for the status.
    pub fn replace_status(&self, object: &K) -> Write<K> {
        self.replace(object).subresource("status")
    }

    /// Server-side apply, taking over the fields that others manage. It is always sent.
    pub fn apply(&self, object: &K) -> Write<K> {
        self.whole(object, |object| Change::Apply(Apply { object, force: true }))
    }

    fn whole(&self, object: &K, change: fn(String) -> Change) -> Write<K> {
        #[derive(Deserialize)]
        struct Head {
            metadata: Address,
        }
        #[derive(Deserialize)]
        struct Address {
            name: Option<String>,
            namespace: Option<String>,
        }
        let operation = serde_json::to_string(object).map_err(Error::from).and_then(|json| {
            let Address { name, namespace } = decode::<Head>(&json)?.metadata;
            let operation = self.operation(name, change(json));
            Ok(Operation {
                namespace: operation.namespace.or(namespace).filter(|namespace| !namespace.is_empty()),
                ..operation
            })
        });
        Write { operation, kind: PhantomData }
    }
}

impl<K> Api<K> {
    /// A JSON merge patch. With `metadata.resourceVersion` in it, it fails if the object has changed.
    pub fn merge_patch(&self, name: &str, patch: &Value) -> Write<K> {
        self.named(name, Change::MergePatch(patch.to_string()))
    }

    /// A strategic merge patch, which only built-in kinds take.
    pub fn strategic_patch(&self, name: &str, patch: &Value) -> Write<K> {
        self.named(name, Change::StrategicPatch(patch.to_string()))
    }

    /// A JSON patch.
    pub fn json_patch(&self, name: &str, patch: &Value) -> Write<K> {
        self.named(name, Change::JsonPatch(patch.to_string()))
    }

    /// Deletes the object that was read, and never a later one of the same name. Its dependents go in the
    /// background. That it has gone already is no error.
    pub fn delete(&self, object: &ObjectMeta) -> Write<K> {
        self.deletion(object, None)
    }

    /// As [`Self::delete`], but it is a conflict if the object has changed since it was read.
    pub fn delete_if_unchanged(&self, object: &ObjectMeta) -> Write<K> {
        self.deletion(object, object.resource_version.clone())
    }

    fn deletion(&self, object: &ObjectMeta, resource_version: Option<String>) -> Write<K> {
        self.at(
            object,
            Change::Delete(Deletion {
                propagation: Propagation::Background,
                uid: object.uid.clone(),
                resource_version,
            }),
        )
    }

    pub(crate) fn at(&self, object: &ObjectMeta, change: Change) -> Write<K> {
        let operation = self.operation(object.name.clone(), change);
        Write {
            operation: Ok(Operation { namespace: object.namespace.clone().or(operation.namespace), ..operation }),
            kind: PhantomData,
        }
    }

    fn named(&self, name: &str, change: Change) -> Write<K> {
        Write { operation: Ok(self.operation(Some(name.into()), change)), kind: PhantomData }
    }

    fn operation(&self, name: Option<String>, change: Change) -> Operation {
        Operation {
            cluster: self.query.cluster.clone(),
            kind: self.query.kind.clone(),
            namespace: self.query.namespace.clone(),
            name,
            subresource: None,
            field_manager: self.field_manager.clone(),
            change,
            fields: vec!["/metadata/name".into()],
            options: None,
        }
    }
}

impl<K> Write<K> {
    /// Aims the write at a subresource, such as `status`.
    pub fn subresource(self, name: &str) -> Self {
        self.with(|operation| operation.subresource = Some(name.into()))
    }

    /// The server checks the write and stores nothing.
    pub fn dry_run(self) -> Self {
        self.with_option("dryRun")
    }

    /// A deletion leaves the object's dependents behind, with no owner.
    pub fn orphaning(self) -> Self {
        self.propagating(Propagation::Orphan)
    }

    /// A deletion keeps the object, terminating, until its dependents have gone.
    pub fn in_foreground(self) -> Self {
        self.propagating(Propagation::Foreground)
    }

    fn propagating(self, propagation: Propagation) -> Self {
        self.with(|operation| {
            if let Change::Delete(deletion) = &mut operation.change {
                deletion.propagation = propagation;
            }
        })
    }

    /// A server-side apply fails with a conflict if it would change a field that someone else manages.
    pub fn unforced(self) -> Self {
        self.with(|operation| {
            if let Change::Apply(apply) = &mut operation.change {
                apply.force = false;
            }
        })
    }

    /// This create or replace does not enqueue the key, so a reconcile that has nothing more to do is not followed by
    /// another. Any later change of the object still enqueues it. A dry run triggers no reconcile, so it ignores this.
    pub fn quiet(self) -> Self {
        self.with_option("quiet")
    }

    /// A field that the kind does not have fails the write. Otherwise the server drops it, and the host logs its
    /// warning.
    pub fn strict(self) -> Self {
        self.with_option("strict")
    }

    fn with_option(self, name: &str) -> Self {
        self.with(|operation| {
            let given = operation.options.take().unwrap_or_default();
            let is_asked = |option: &str| option == name || given.contains(option);
            let mut options = String::new();
            for option in ["dryRun", "quiet", "strict"] {
                if is_asked(option) && !(option == "quiet" && is_asked("dryRun")) {
                    options += &format!(r#","{option}":true"#);
                }
            }
            operation.options = Some(options.replacen(',', "{", 1) + "}");
        })
    }

    /// Sends the write. Later reads see it.
    pub fn send(self) -> Result<()> {
        submit([self]).remove(0)
    }

    /// Sends the write, and returns the object as it was stored.
    pub fn stored(self) -> Result<K>
    where
        K: DeserializeOwned,
    {
        self.returning(&[])
    }

    pub(crate) fn returning<T: DeserializeOwned>(self, fields: &[&str]) -> Result<T> {
        let operation =
            self.with(|operation| operation.fields = fields.iter().map(ToString::to_string).collect()).operation?;
        decode(
            &write::submit(&[operation]).remove(0)?.object.ok_or_else(|| Error::new("the write removed the object"))?,
        )
    }

    fn with(mut self, edit: impl FnOnce(&mut Operation)) -> Self {
        if let Ok(operation) = &mut self.operation {
            edit(operation);
        }
        self
    }
}

/// Sends writes concurrently, and answers in their order. One that fails does not stop the others.
pub fn submit<K>(writes: impl IntoIterator<Item = Write<K>>) -> Vec<Result<()>> {
    let mut operations = Vec::new();
    let mut is_deletion = |operation: Operation| {
        let is_deletion = matches!(operation.change, Change::Delete(_));
        operations.push(operation);
        is_deletion
    };
    let prepared: Vec<_> = writes.into_iter().map(|write| write.operation.map(&mut is_deletion)).collect();
    let mut answers = if operations.is_empty() { vec![] } else { write::submit(&operations) }.into_iter();
    let answer = |prepared: Result<bool>| {
        let is_deletion = prepared?;
        match answers.next().expect("the host answers every operation").map_err(Error::from) {
            Err(error) if is_deletion && error.is_not_found() => Ok(()),
            answer => answer.map(drop),
        }
    };
    prepared.into_iter().map(answer).collect()
}

/// As [`submit`], and returns each object as it was stored.
pub fn submit_stored<K: DeserializeOwned>(writes: impl IntoIterator<Item = Write<K>>) -> Vec<Result<K>> {
    let mut operations = Vec::new();
    let mut prepare = |operation| operations.push(Operation { fields: Vec::new(), ..operation });
    let prepared: Vec<_> = writes.into_iter().map(|write| write.operation.map(&mut prepare)).collect();
    let mut answers = if operations.is_empty() { vec![] } else { write::submit(&operations) }.into_iter();
    let answer = |prepared: Result<()>| {
        prepared?;
        let written = answers.next().expect("the host answers every operation")?;
        decode(&written.object.ok_or_else(|| Error::new("the write removed the object"))?)
    };
    prepared.into_iter().map(answer).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dry_run_ignores_quiet_in_either_order() {
        let patch = || Api::untyped("v1", "Pod").merge_patch("a", &Value::Null);
        let options = |write: Write<Value>| write.operation.unwrap().options.unwrap();
        assert_eq!(options(patch().quiet().dry_run()), r#"{"dryRun":true}"#);
        assert_eq!(options(patch().dry_run().strict().quiet()), r#"{"dryRun":true,"strict":true}"#);
        assert_eq!(options(patch().strict().quiet().quiet()), r#"{"quiet":true,"strict":true}"#);
    }
}
