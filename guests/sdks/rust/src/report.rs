use serde::Serialize;
use serde_json::json;

use crate::host::report::{self, Subject};
use crate::{Api, ObjectMeta};

/// Lines in the host's log, which adds the module and the key.
#[allow(missing_docs, reason = "each is named after its level")]
pub mod log {
    use crate::host::report::{Level, log};

    pub fn debug(message: impl AsRef<str>) {
        log(Level::Debug, message.as_ref(), &[]);
    }

    pub fn info(message: impl AsRef<str>) {
        log(Level::Info, message.as_ref(), &[]);
    }

    pub fn warn(message: impl AsRef<str>) {
        log(Level::Warn, message.as_ref(), &[]);
    }

    pub fn error(message: impl AsRef<str>) {
        log(Level::Error, message.as_ref(), &[]);
    }
}

/// Events need [`Permission::to_post_events`](crate::Permission::to_post_events). Post one after the write that it
/// tells of, or a conflict will have it repeated.
impl<K> Api<K> {
    /// Posts a Normal Event about `object`.
    pub fn normal(&self, object: &ObjectMeta, reason: &str, message: &str) {
        report::event(&self.subject(object), false, reason, message);
    }

    /// Posts a Warning Event about `object`.
    pub fn warning(&self, object: &ObjectMeta, reason: &str, message: &str) {
        report::event(&self.subject(object), true, reason, message);
    }

    fn subject(&self, ObjectMeta { name, namespace, uid, .. }: &ObjectMeta) -> Subject {
        let kind = &self.query.kind;
        let reference = json!({"apiVersion": kind.api_version, "kind": kind.kind, "name": name, "namespace": namespace, "uid": uid});
        Subject { cluster: self.query.cluster.clone(), reference: reference.to_string() }
    }
}

/// A Prometheus metric, served under exactly its name. Declare it with [`Module::metric`](crate::Module::metric).
#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Metric {
    name: &'static str,
    r#type: &'static str,
    help: &'static str,
    labels: &'static [&'static str],
    buckets: &'static [f64],
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    one_per_key: bool,
}

impl Metric {
    /// Measuring adds to it.
    pub const fn counter(name: &'static str, help: &'static str, labels: &'static [&'static str]) -> Self {
        Self { name, r#type: "counter", help, labels, buckets: &[], one_per_key: false }
    }

    /// Measuring sets it. A series goes when the key that set it does.
    pub const fn gauge(name: &'static str, help: &'static str, labels: &'static [&'static str]) -> Self {
        Self { r#type: "gauge", ..Self::counter(name, help, labels) }
    }

    /// For a gauge whose labels carry a state: a key's new series replaces the one that it set before.
    pub const fn one_per_key(self) -> Self {
        Self { one_per_key: true, ..self }
    }

    /// Measuring takes a sample.
    pub const fn histogram(
        name: &'static str,
        help: &'static str,
        labels: &'static [&'static str],
        buckets: &'static [f64],
    ) -> Self {
        Self { r#type: "histogram", buckets, ..Self::counter(name, help, labels) }
    }

    /// `labels` has one value for each declared label.
    pub fn measure(&self, labels: &[&str], value: f64) {
        report::measure(self.name, &labels.iter().map(ToString::to_string).collect::<Vec<_>>(), value);
    }
}
