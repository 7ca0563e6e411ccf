//! The one path by which objects are written, and by which the answers reach the cache.

use std::sync::Arc;

use http::{HeaderValue, Method, header};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use crate::connection::Request;
use crate::json::{self, Key, Members, View};
use crate::reads::mark_of_removal;
use crate::resource::with_query;
use crate::{Cache, Cluster, Error, Kind, ObjectKey, Paths, Reads, Resource, Result, Target, object};

/// The API server's own bound on a request.
const MAX_BODY_BYTES: usize = 3 << 20;

#[derive(Clone, Debug)]
pub enum Mutation {
    Create(String),
    Replace(String),
    Apply { object: String, force: bool },
    MergePatch(String),
    StrategicPatch(String),
    JsonPatch(String),
    Delete(Deletion),
}

#[derive(Clone, Debug)]
pub struct Deletion {
    /// `Background`, `Foreground` or `Orphan`. None leaves it to the kind and to the object's finalizers.
    pub propagation: Option<&'static str>,
    pub uid: Option<String>,
    pub resource_version: Option<String>,
    /// None is the object's own.
    pub grace_period_seconds: Option<i64>,
}

impl Default for Deletion {
    fn default() -> Self {
        Self { propagation: Some("Background"), uid: None, resource_version: None, grace_period_seconds: None }
    }
}

#[derive(Clone, Debug)]
pub struct Write {
    pub resource: Arc<Resource>,
    pub namespace: Option<String>,
    pub name: Option<String>,
    pub subresource: Option<String>,
    pub field_manager: String,
    pub mutation: Mutation,
    pub dry_run: bool,
    /// Whether a field that the kind does not have is an error.
    pub strict: bool,
    /// False for the few writes that a host has to make before it leads.
    pub is_fenced: bool,
}

pub struct Written {
    /// The object as stored. None if a deletion removed it.
    pub object: Option<String>,
    pub changed: bool,
    /// The mark of the change that this write made, as a [`crate::Notifier`] sees it.
    pub mark: Option<u64>,
}

/// What the host needs to know of a body that it sends.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Head {
    api_version: Option<String>,
    kind: Option<String>,
    metadata: HeadMetadata,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct HeadMetadata {
    name: Option<String>,
    namespace: Option<String>,
    resource_version: Option<String>,
    uid: Option<String>,
}

impl Write {
    /// A write of the host's own to a whole object.
    pub fn new(resource: Arc<Resource>, namespace: Option<&str>, name: Option<&str>, mutation: Mutation) -> Self {
        let (namespace, name) = (namespace.map(str::to_owned), name.map(str::to_owned));
        Self {
            resource,
            namespace,
            name,
            subresource: None,
            field_manager: "wasmfleet".into(),
            mutation,
            dry_run: false,
            strict: false,
            is_fenced: true,
        }
    }

    pub fn key(&self) -> Option<ObjectKey> {
        Some(ObjectKey::new(self.namespace.as_deref(), self.name.as_ref()?))
    }

    /// What would be sent, once it has passed the checks.
    pub fn body(&self) -> Result<bytes::Bytes> {
        Ok(self.request(std::time::Duration::ZERO)?.body)
    }

    fn request(&self, timeout: std::time::Duration) -> Result<Request> {
        let (method, content_type, body) = match &self.mutation {
            Mutation::Create(object) => (Method::POST, "application/json", self.whole_object(object)?),
            Mutation::Replace(object) => (Method::PUT, "application/json", self.whole_object(object)?),
            Mutation::Apply { object, .. } => {
                (Method::PATCH, "application/apply-patch+yaml", self.whole_object(object)?)
            }
            Mutation::MergePatch(patch) => (Method::PATCH, "application/merge-patch+json", valid(patch)?),
            Mutation::StrategicPatch(patch) => (Method::PATCH, "application/strategic-merge-patch+json", valid(patch)?),
            Mutation::JsonPatch(patch) => (Method::PATCH, "application/json-patch+json", valid(patch)?),
            Mutation::Delete(Deletion { propagation, uid, resource_version, grace_period_seconds }) => {
                let mut options = json!({
                    "apiVersion": "v1",
                    "kind": "DeleteOptions",
                    "propagationPolicy": propagation,
                    "preconditions": {"uid": uid, "resourceVersion": resource_version},
                    // When a deletion has a body, the server ignores the query.
                    "dryRun": self.dry_run.then_some(["All"]),
                });
                if let Some(seconds) = grace_period_seconds {
                    options["gracePeriodSeconds"] = json!(seconds);
                }
                (Method::DELETE, "application/json", options.to_string())
            }
        };
        let to_collection = method == Method::POST && self.subresource.is_none();
        if self.name.is_none() && !to_collection {
            return Err(Error::Invalid("only a create may leave out the name".into()));
        }
        let name = if to_collection { None } else { self.name.as_deref() };
        let path = self.resource.path(self.namespace.as_deref(), name, self.subresource.as_deref())?;
        let query = [
            ("fieldManager", (method != Method::DELETE).then_some(self.field_manager.as_str())),
            ("force", matches!(self.mutation, Mutation::Apply { force: true, .. }).then_some("true")),
            ("dryRun", self.dry_run.then_some("All")),
            ("fieldValidation", self.strict.then_some("Strict")),
        ];
        let headers = [(header::CONTENT_TYPE, HeaderValue::from_static(content_type))].into_iter().collect();
        Ok(Request {
            method,
            path: with_query(&path, query),
            headers,
            body: body.into(),
            timeout,
            is_fenced: self.is_fenced && !self.dry_run,
            cut_at: None,
        })
    }

    /// Checks that the body is the object that the operation names, since that is what was granted, and gives it
    /// its `apiVersion` and `kind` if it has none.
    fn whole_object(&self, text: &str) -> Result<String> {
        check_size(text)?;
        let invalid = |error: serde_json::Error| match valid(text) {
            Ok(_) => Error::Invalid(format!("the body is no Kubernetes object: {error}")),
            Err(no_json) => no_json,
        };
        let head: Head = serde_json::from_str(text).map_err(invalid)?;
        let is_typed = text.starts_with('{') && head.api_version.is_some() && head.kind.is_some();
        let Kind { api_version, kind } = &self.resource.kind;
        // Other subresources take a kind of their own, such as an Eviction.
        if self.subresource.as_ref().is_some_and(|subresource| subresource != "status") {
            return Ok(text.into());
        }
        let given = |value: Option<String>| value.filter(|value| !value.is_empty());
        let agreements = [
            ("name", given(head.metadata.name), self.name.as_ref()),
            ("namespace", given(head.metadata.namespace).or(self.namespace.clone()), self.namespace.as_ref()),
            ("apiVersion", head.api_version.or(Some(api_version.clone())), Some(api_version)),
            ("kind", head.kind.or(Some(kind.clone())), Some(kind)),
        ];
        for (field, in_body, in_operation) in agreements {
            if in_body.as_ref() != in_operation {
                let (in_body, in_operation) = (in_body.unwrap_or_default(), in_operation.cloned().unwrap_or_default());
                return Err(Error::Invalid(format!(
                    "the body's {field} is {in_body:?}, the operation's {in_operation:?}"
                )));
            }
        }
        // Without the uid, the server would create a Service or a Role that has been deleted meanwhile.
        let is_as_read = given(head.metadata.resource_version).is_some() && given(head.metadata.uid).is_some();
        if matches!(self.mutation, Mutation::Replace(_)) && !is_as_read {
            return Err(Error::Invalid("a replace needs the object's resourceVersion and uid".into()));
        }
        if is_typed {
            return Ok(text.into());
        }
        let (api_version, kind) = (json!(api_version).to_string(), json!(kind).to_string());
        let head = [(Key(r#""apiVersion""#), View::Text(&api_version)), (Key(r#""kind""#), View::Text(&kind))];
        let rest = json::members(text)
            .map_err(invalid)?
            .into_iter()
            .filter(|(key, _)| !matches!(&*key.name(), "apiVersion" | "kind"));
        let mut typed = String::with_capacity(text.len() + api_version.len() + kind.len() + 32);
        json::write_object(head.into_iter().chain(rest), &mut typed);
        Ok(typed)
    }
}

fn check_size(body: &str) -> Result<()> {
    if body.len() > MAX_BODY_BYTES {
        return Err(Error::Invalid(format!("the body has {} bytes; an API server takes {MAX_BODY_BYTES}", body.len())));
    }
    Ok(())
}

fn valid(body: &str) -> Result<String> {
    check_size(body)?;
    serde_json::from_str::<IgnoredAny>(body)
        .map_err(|error| Error::Invalid(format!("the body is not JSON: {error}")))?;
    Ok(body.to_owned())
}

impl Cluster {
    /// Sends the write, and shows its result to every cache that covers the object before it returns.
    ///
    /// A replace that equals the cached object is not sent. The cache may lag, so `reads` is triggered if it did.
    pub async fn write(&self, write: &Write, reads: Option<&Reads>) -> Result<Written> {
        // A write may have to wait for a webhook, for up to 30 s. A Lease, which is not fenced, cannot afford that.
        let timeout = self.settings.request_timeout.mul_f64(if write.is_fenced { 2.5 } else { 1.0 });
        let request = write.request(timeout)?;
        let kind = &write.resource.kind;
        let cached = write.key().and_then(|key| {
            let cache = self.caches_covering(kind, &key).into_iter().find(|cache| cache.check().is_ok())?;
            Some((cache.peek(&key)?, cache))
        });
        if let (Mutation::Replace(_), Some((held, cache)), Some(reads), false) =
            (&write.mutation, &cached, reads, write.dry_run)
            && str::from_utf8(&request.body).is_ok_and(|body| held.equals_json(body))
            && let Ok(tracked) = cache.read(Target::One(held.key.clone()), Some(Paths::whole()), reads)
            && tracked.first().is_some_and(|tracked| Arc::ptr_eq(tracked, held))
        {
            return Ok(Written { object: Some(held.to_json()), changed: false, mark: None });
        }

        let answer = if request.is_fenced {
            self.settings.fence.within_term(self.connection.call(request)).await
        } else {
            self.connection.call(request).await
        };
        let is_unclear = answer.as_ref().err().is_none_or(Error::is_outage);
        let before = cached.and_then(|(held, _)| held.mark());
        let error = match answer.and_then(|response| self.absorb(write, response.body(), before, reads)) {
            Ok(written) => return Ok(written),
            Err(error) => error,
        };
        if let (true, Some(key), Some(reads), false) = (is_unclear, write.key(), reads, write.dry_run) {
            for cache in self.caches_covering(kind, &key) {
                cache.note_unknown_write(&key, reads);
            }
        }
        Err(self.explain(&write.resource, error).await)
    }

    /// Shows a successful answer to the caches. Only one that reaches them settles a write of unknown outcome.
    fn absorb(&self, write: &Write, answer: &[u8], before: Option<u64>, reads: Option<&Reads>) -> Result<Written> {
        let kind = &write.resource.kind;
        let text = str::from_utf8(answer).map_or_else(|_| String::from_utf8_lossy(answer), Into::into);
        let text = text.trim_end();
        let covering = |key: &ObjectKey| if write.dry_run { Vec::new() } else { self.caches_covering(kind, key) };
        let tell = |caches: &[Arc<Cache>], key: &ObjectKey, news: &dyn Fn(&Cache)| {
            for cache in caches {
                if let Some(reads) = reads {
                    cache.resolve_unknown_write(key, reads);
                }
                news(cache);
            }
        };
        let deleted = matches!(write.mutation, Mutation::Delete(_)) && write.subresource.is_none();
        let members: Members = serde_json::from_str(text).map_err(|error| Error::malformed("answer", &error))?;

        if members.get("kind").is_none_or(|given| given.text().trim_matches('"') != kind.kind) {
            let status: Value = serde_json::from_str(text).unwrap_or_default();
            if let (true, Some(key), Some(uid)) = (deleted, &write.key(), status["details"]["uid"].as_str()) {
                tell(&covering(key), key, &|cache| cache.removed(key, uid));
            }
            let mark = if deleted { before.map(mark_of_removal) } else { None };
            return Ok(Written { object: (!deleted).then(|| text.into()), changed: !write.dry_run, mark });
        }
        let head = object::Head::to_cache(&members)?;
        let caches = covering(&head.key);
        let object = Arc::new(head.complete(&members, kind, caches.first().map(|cache| &cache.dictionary)));
        let gone = if object.deleting { is_finalized(text) } else { deleted };
        tell(&caches, &object.key, &|cache| {
            if gone { cache.removed(&object.key, &object.uid) } else { cache.wrote(object.clone()) }
        });
        let unchanged = !gone && before.is_some() && before == object.mark();
        let changed = !unchanged && !write.dry_run;
        let mark = if gone { before.map(mark_of_removal) } else { object.mark() };
        Ok(Written { object: (!(gone && deleted)).then(|| object.to_json()), changed, mark })
    }
}

/// Whether the server removed a terminating object with this answer. If unsure, it says no, and the watch will tell.
fn is_finalized(terminating: &str) -> bool {
    let object: Value = serde_json::from_str(terminating).unwrap_or_default();
    // A Namespace has finalizers in its spec too.
    let free = |part: &str| object[part]["finalizers"].as_array().is_none_or(Vec::is_empty);
    free("metadata") && free("spec") && object["metadata"]["deletionGracePeriodSeconds"] == 0
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn body_of(mutation: Mutation) -> Result<String> {
        let kind = Kind::new("v1", "ConfigMap");
        let resource = Resource { kind, plural: "configmaps".into(), namespaced: true, preferred: true, verbs: vec![] };
        let request = Write::new(Arc::new(resource), Some("ns"), Some("a"), mutation).request(Duration::ZERO)?;
        Ok(String::from_utf8_lossy(&request.body).into_owned())
    }

    #[test]
    fn a_body_gets_its_kind_and_keeps_its_numbers() {
        assert_eq!(
            body_of(Mutation::Create(r#"{"metadata":{"name":"a"},"n":1.50}"#.into())).unwrap(),
            r#"{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":"a"},"n":1.50}"#
        );
    }

    #[test]
    fn a_body_that_disagrees_with_its_operation_is_refused() {
        for body in [
            r#"{"metadata":{"name":"b"}}"#,
            r#"{"metadata":{"generateName":"a"}}"#,
            r#"{"metadata":{"name":"a","namespace":"other"}}"#,
            r#"{"metadata":{"name":"a","name":"b"}}"#,
            r#"{"kind":"Secret","metadata":{"name":"a"}}"#,
            r#"[]"#,
            r#"["v1","ConfigMap",{"name":"a"}]"#,
            r#"{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":"a"},"data":}"#,
        ] {
            assert!(matches!(body_of(Mutation::Create(body.into())), Err(Error::Invalid(_))), "{body}");
        }
    }

    #[test]
    fn a_replace_without_a_resource_version_or_a_uid_is_refused() {
        let replace = |metadata| body_of(Mutation::Replace(json!({"metadata": metadata}).to_string()));
        assert!(replace(json!({"name": "a", "uid": "u"})).is_err());
        assert!(replace(json!({"name": "a", "resourceVersion": "1"})).is_err());
        assert!(replace(json!({"name": "a", "resourceVersion": "1", "uid": "u"})).is_ok());
    }
}
