//! The kinds and namespaces that are never placed.

use wasmfleet_sdk::{ApiResource, Error, Result};

/// Groups, with the kinds in them that stay on the hub. No kinds means all.
const SKIPPED_BY_DEFAULT: [(&str, &[&str]); 9] = [
    ("fleet.azure.com", &[]),
    ("cluster.kubernetes-fleet.io", &[]),
    ("events.k8s.io", &[]),
    ("coordination.k8s.io", &[]),
    ("metrics.k8s.io", &[]),
    ("", &["Pod", "Node", "Event"]),
    ("multicluster.x-k8s.io", &["Work"]),
    ("networking.fleet.azure.com", &["ServiceImport", "TrafficManagerProfile", "TrafficManagerBackend"]),
    (
        "placement.kubernetes-fleet.io",
        &[
            "ClusterResourcePlacement",
            "ClusterResourceBinding",
            "ClusterResourceSnapshot",
            "ClusterSchedulingPolicySnapshot",
            "ResourcePlacement",
            "ResourceBinding",
            "ResourceSnapshot",
            "SchedulingPolicySnapshot",
            "ClusterResourcePlacementStatus",
            "Work",
            "AppliedWork",
            "StagedUpdateRun",
            "StagedUpdateStrategy",
            "ApprovalRequest",
            "ClusterStagedUpdateRun",
            "ClusterStagedUpdateStrategy",
            "ClusterApprovalRequest",
            "ClusterResourcePlacementEviction",
            "ClusterResourcePlacementDisruptionBudget",
            "ClusterResourceOverride",
            "ClusterResourceOverrideSnapshot",
            "ResourceOverride",
            "ResourceOverrideSnapshot",
        ],
    ),
];

pub fn is_system_namespace(name: &str) -> bool {
    name.starts_with("fleet-") || name.starts_with("kube-")
}

pub struct Exclusions {
    pub skipped_apis: Vec<ApiPattern>,
    pub allowed_apis: Vec<ApiPattern>,
    pub skipped_namespaces: Vec<String>,
}

impl Exclusions {
    pub fn skips_kind(&self, api_version: &str, kind: &str) -> bool {
        let (group, version) = crate::split_api_version(api_version);
        let named_in = |patterns: &[ApiPattern]| patterns.iter().any(|pattern| pattern.matches(group, version, kind));
        if !self.allowed_apis.is_empty() {
            return !named_in(&self.allowed_apis);
        }
        named_in(&self.skipped_apis)
            || SKIPPED_BY_DEFAULT
                .iter()
                .any(|(skipped, kinds)| *skipped == group && (kinds.is_empty() || kinds.contains(&kind)))
    }

    /// Whether nothing of the group is placed, whatever it serves.
    pub fn skips_group(&self, group: &str) -> bool {
        if !self.allowed_apis.is_empty() {
            return !self.allowed_apis.iter().any(|pattern| pattern.group == group);
        }
        self.skipped_apis.iter().any(|pattern| pattern.group == group && pattern.version.is_none())
            || SKIPPED_BY_DEFAULT.iter().any(|(skipped, kinds)| *skipped == group && kinds.is_empty())
    }

    /// The core kinds that KubeFleet skips by accident, because a skipped kind of another group has the same plural.
    pub fn placed_unlike_kubefleet<'a>(&self, served: &'a [ApiResource]) -> Vec<&'a str> {
        let is_skipped = |resource: &ApiResource| self.skips_kind(&resource.kind.api_version, &resource.kind.kind);
        let has_namesake = |core: &ApiResource| {
            served.iter().any(|other| {
                other.plural == core.plural && other.kind.api_version.ends_with("/v1") && is_skipped(other)
            })
        };
        let core = served.iter().filter(|resource| resource.kind.api_version == "v1" && !is_skipped(resource));
        core.filter(|core| has_namesake(core)).map(|core| core.kind.kind.as_str()).collect()
    }

    pub fn skips_namespace(&self, name: &str) -> bool {
        self.skipped_namespaces.iter().any(|skipped| skipped == name)
    }

    pub fn check_namespace(&self, name: &str) -> Result<()> {
        if is_system_namespace(name) || name == "default" || self.skips_namespace(name) {
            return Err(Error::new(format!("the namespace {name} is reserved, and cannot be placed")).terminal());
        }
        Ok(())
    }
}

/// `GROUP`, `GROUP/VERSION`, `GROUP/VERSION/Kind,Kind`, or `v1/Kind,Kind` for the core group.
pub struct ApiPattern {
    group: String,
    version: Option<String>,
    kinds: Vec<String>,
}

impl TryFrom<String> for ApiPattern {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        let invalid =
            || Error::new(format!("{text:?} is not GROUP, GROUP/VERSION, GROUP/VERSION/Kind,Kind or v1/Kind,Kind"));
        let parts: Vec<_> = text.split('/').map(str::trim).collect();
        let (group, version, kinds) = match parts[..] {
            _ if parts.contains(&"") => return Err(invalid()),
            ["v1"] => ("", Some("v1"), None),
            ["v1", kinds] => ("", Some("v1"), Some(kinds)),
            [group] => (group, None, None),
            [group, version] => (group, Some(version), None),
            [group, version, kinds] => (group, Some(version), Some(kinds)),
            _ => return Err(invalid()),
        };
        let kinds: Vec<String> =
            kinds.into_iter().flat_map(|kinds| kinds.split(',')).map(|kind| kind.trim().into()).collect();
        // A pattern that can match nothing would quietly place, or drop, what it was meant for.
        let is_label = |text: &str| {
            text.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-')
                && !(text.is_empty() || text.starts_with('-') || text.ends_with('-'))
        };
        let is_kind = |kind: &String| kind.starts_with(char::is_uppercase) && is_label(&kind.to_ascii_lowercase());
        let well_formed = (group.is_empty() || group.split('.').all(is_label))
            && version.is_none_or(|version| version.starts_with('v') && is_label(version))
            && kinds.iter().all(is_kind);
        well_formed.then(|| Self { group: group.into(), version: version.map(Into::into), kinds }).ok_or_else(invalid)
    }
}

impl ApiPattern {
    fn matches(&self, group: &str, version: &str, kind: &str) -> bool {
        self.group == group
            && self.version.as_deref().is_none_or(|wanted| wanted == version)
            && (self.kinds.is_empty() || self.kinds.iter().any(|wanted| wanted == kind))
    }
}
