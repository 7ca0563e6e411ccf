//! What policies are asked, and which of them it concerns.

use std::sync::Arc;

use serde_json::Value;
use wasmfleet_clusters::{Object, ObjectKey};

use crate::api::{Attachment, MatchRule, WRITE, parse_selector};
use crate::revision::CompiledPoint;

pub(crate) struct Question {
    pub point: String,
    /// For reports. A later question with the same subject takes this one's place in a preview.
    pub subject: String,
    /// The context's own `subject`, such as the one of many things that a reconcile asks about.
    pub about: Option<String>,
    pub object: Value,
    pub context: String,
    pub changes: Changes,
    pub facts: Facts,
}

impl Question {
    /// What `wasmfleet explain` finds a review by: the object that it is about, or else the key that asks.
    pub fn key(&self) -> String {
        let named = if self.point == WRITE { &self.object } else { &self.object["metadata"] };
        let own = named["name"].as_str().map(|name| ObjectKey::new(named["namespace"].as_str(), name));
        own.or_else(|| Some(self.facts.primary.as_ref()?.key.clone())).map(|key| key.to_string()).unwrap_or_default()
    }
}

#[derive(Clone, PartialEq)]
pub enum Verdict {
    Allow,
    Deny(String),
    Change(Value),
    Failed { cause: String, by_outage: bool },
}

/// What a `change` may be.
pub(crate) enum Changes {
    /// No change is allowed, for this reason.
    None(&'static str),
    Within(Arc<CompiledPoint>),
    /// Anything that is still the same Kubernetes object.
    SameObject,
}

/// The labels for an `objectSelector`.
#[derive(Default)]
pub(crate) enum Labels {
    #[default]
    OfPrimary,
    Given(Value),
    Unknown,
}

/// What attachments are matched against.
#[derive(Default)]
pub(crate) struct Facts {
    pub module: String,
    pub namespace: Option<String>,
    /// The object of the key that asks.
    pub primary: Option<Arc<Object>>,
    pub labels: Labels,
    /// A write's verbs, group, and resource with any subresource.
    pub operation: Option<(&'static [&'static str], String, String)>,
    /// At admission the API server has done the matching, and called this Module's webhook of this name.
    pub webhook: Option<String>,
}

impl Facts {
    /// Whether the attachment matches. Where that is not known it does, so that no policy is skipped by accident.
    pub fn concern(&self, module: &str, attachment: &Attachment) -> bool {
        if let Some(webhook) = &self.webhook {
            return self.module == module && *webhook == attachment.webhook_name(module);
        }
        let wanted = &attachment.r#match;
        let fits_namespace = match &self.namespace {
            _ if wanted.namespaces.is_empty() => true,
            Some(namespace) => wanted.namespaces.contains(namespace),
            None => self.operation.is_none(),
        };
        let fits_object = match (wanted.object_selector.as_ref().map(parse_selector), &self.labels, &self.primary) {
            (Some(Ok(selector)), Labels::OfPrimary, Some(primary)) => selector.matches(primary),
            (Some(Ok(selector)), Labels::Given(labels), _) => selector.matches_labels(|key| labels[key].as_str()),
            _ => true,
        };
        fits_namespace
            && fits_object
            && (wanted.modules.is_empty() || wanted.modules.contains(&self.module))
            && (wanted.rules.is_empty() || wanted.rules.iter().any(|rule| self.fits(rule)))
    }

    fn fits(&self, rule: &MatchRule) -> bool {
        let has = |list: &[String], wanted: &str| list.iter().any(|item| item == wanted || item == "*");
        self.operation.as_ref().is_none_or(|(verbs, group, resource)| {
            verbs.iter().any(|verb| has(&rule.verbs, verb))
                && has(&rule.api_groups, group)
                && has(&rule.resources, resource)
        })
    }
}

impl Changes {
    pub fn check(&self, before: &Value, after: &Value) -> Result<(), String> {
        const IDENTITY: [&str; 4] = ["/apiVersion", "/kind", "/metadata/namespace", "/metadata/name"];
        match self {
            Self::None(why) => Err(format!("it answered with a change, but {why}")),
            Self::Within(point) => point.check(before, after),
            Self::SameObject => match IDENTITY.iter().find(|pointer| before.pointer(pointer) != after.pointer(pointer))
            {
                Some(pointer) => Err(format!("its change renames the object, at {pointer}")),
                None => Ok(()),
            },
        }
    }
}
