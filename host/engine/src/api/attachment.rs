//! One entry of a Module's `policies`: where one of its policies is asked, and about what.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use anyhow::{Context, ensure};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde::{Deserialize, Serialize};

/// The two points that the host opens. Controllers open the others.
pub const ADMISSION: &str = "admission";
pub const WRITE: &str = "write";

const MAX_NAME_LENGTH: usize = 63;
const MAX_POINT_LENGTH: usize = 128;
const DEFAULT_ORDER: u16 = 100;
const DEFAULT_TIMEOUT_SECONDS: u8 = 5;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct Attachment {
    pub name: String,
    pub point: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub order: Option<u16>,
    #[serde(skip_serializing_if = "is_default")]
    pub failure_policy: FailurePolicy,
    #[serde(skip_serializing_if = "is_default")]
    pub monitor: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout_seconds: Option<u8>,
    #[serde(skip_serializing_if = "is_default")]
    pub r#match: Match,
    #[serde(skip_serializing_if = "is_default")]
    pub webhook: Webhook,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum FailurePolicy {
    #[default]
    Fail,
    Ignore,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct Match {
    #[serde(skip_serializing_if = "is_default")]
    pub rules: Vec<MatchRule>,
    #[serde(skip_serializing_if = "is_default")]
    pub modules: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub namespaces: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub namespace_selector: Option<LabelSelector>,
    #[serde(skip_serializing_if = "is_default")]
    pub object_selector: Option<LabelSelector>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct MatchRule {
    pub api_groups: Vec<String>,
    pub resources: Vec<String>,
    pub verbs: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct Webhook {
    #[serde(skip_serializing_if = "is_default")]
    pub mutating: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub include_host: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub name: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub configuration: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub labels: BTreeMap<String, String>,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl Attachment {
    pub fn order(&self) -> u16 {
        self.order.unwrap_or(DEFAULT_ORDER)
    }

    pub fn timeout(&self) -> Duration {
        Duration::from_secs(self.timeout_seconds.unwrap_or(DEFAULT_TIMEOUT_SECONDS).into())
    }

    /// Whether it is enforced, so that no object is accepted without its review or against its verdict.
    pub fn is_binding(&self) -> bool {
        !self.monitor && self.failure_policy == FailurePolicy::Fail
    }

    pub fn webhook_name(&self, module: &str) -> String {
        self.webhook.name.clone().unwrap_or_else(|| format!("{}.{module}.{}", self.name, super::GROUP))
    }

    /// Whether the two are one attachment in two revisions, whatever their settings.
    pub fn is_same(&self, other: &Self) -> bool {
        (&self.name, &self.point, &self.webhook.name) == (&other.name, &other.point, &other.webhook.name)
    }

    /// A field that a point has no use for is refused, or the policy would quietly apply more widely than was meant.
    pub fn validate(&self) -> anyhow::Result<()> {
        let Match { rules, modules, namespace_selector, object_selector, .. } = &self.r#match;
        let point = &self.point;
        let is_admission = self.point == ADMISSION;
        let is_write = self.point == WRITE;
        ensure!(!self.name.is_empty() && !point.is_empty(), "it needs a name and a point");
        ensure!(
            self.name.chars().count() <= MAX_NAME_LENGTH && point.chars().count() <= MAX_POINT_LENGTH,
            "its name may have {MAX_NAME_LENGTH} characters, and its point {MAX_POINT_LENGTH}"
        );
        let is_blank = self.webhook.name.iter().chain(&self.webhook.configuration).any(String::is_empty);
        ensure!(!is_blank, "webhook.name or webhook.configuration is empty; leave it out for the default");
        ensure!(
            is_admission || is_write || point.contains('/'),
            "there is no point {point:?}: the host opens admission and write, and a controller's is named like fleet/clusters"
        );
        ensure!(
            self.order() <= 999 && (1..=30).contains(&self.timeout().as_secs()),
            "order may be 0 to 999, and timeoutSeconds 1 to 30"
        );
        for (field, is_set, fits) in [
            ("match.rules", !rules.is_empty(), is_admission || is_write),
            ("match.modules", !modules.is_empty(), !is_admission),
            ("match.namespaceSelector", namespace_selector.is_some(), is_admission),
            ("match.objectSelector", object_selector.is_some(), !is_write),
            ("webhook", !is_default(&self.webhook), is_admission),
        ] {
            ensure!(fits || !is_set, "{field} has no meaning at the point {point}");
        }
        ensure!(!is_admission || !rules.is_empty(), "at admission it needs match.rules");
        let verbs = ["create", "update", "delete", "*", if is_admission { "connect" } else { "patch" }];
        for rule in rules {
            let is_partial = |resource: &String| resource.contains('*') && resource != "*";
            ensure!(
                !is_write || !rule.resources.iter().any(is_partial),
                "at write a * stands alone, and covers subresources too"
            );
            ensure!(
                ![&rule.api_groups, &rule.resources, &rule.verbs].contains(&&vec![]),
                "a rule needs apiGroups, resources and verbs"
            );
            ensure!(
                rule.verbs.iter().all(|verb| verbs.contains(&verb.as_str())),
                "a rule's verbs at this point are {}",
                verbs.join(", ")
            );
        }
        [namespace_selector, object_selector]
            .into_iter()
            .flatten()
            .try_for_each(|selector| parse_selector(selector).map(drop))
    }

    pub(crate) fn validate_all(attachments: &[Self]) -> anyhow::Result<()> {
        for (index, attachment) in attachments.iter().enumerate() {
            attachment.validate().with_context(|| format!("policies[{index}]"))?;
            let is_repeated = attachments[..index].iter().any(|earlier| {
                earlier.is_same(attachment)
                    || (attachment.webhook.name.is_some() && earlier.webhook.name == attachment.webhook.name)
            });
            ensure!(
                !is_repeated,
                "policies[{index}] repeats an earlier entry; at admission, give each its own webhook.name"
            );
        }
        Ok(())
    }
}

pub fn parse_selector(selector: &LabelSelector) -> anyhow::Result<wasmfleet_clusters::Selector> {
    Ok(selector.try_into()?)
}

impl fmt::Display for Attachment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "attach the policy {} to {}", self.name, self.point)?;
        for rule in &self.r#match.rules {
            write!(f, "; for {}: {}", rule.verbs.join(", "), rule.resources.join(", "))?;
        }
        if let Some(name) = &self.webhook.configuration {
            write!(f, "; in the webhook configuration {name}, which it replaces")?;
        }
        Ok(())
    }
}
