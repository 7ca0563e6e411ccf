//! The points at which policies have a say in a placement. Both APIs have those for its members and its manifests.

use serde::Deserialize;
use serde_json::{Value, json};
use wasmfleet_sdk::k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use wasmfleet_sdk::points::{self, FLEET_CLUSTERS, FLEET_GATE, FLEET_MANIFESTS, FLEET_SCORES};
use wasmfleet_sdk::{Error, HostError, MetaExt, Module, ObjectMeta, Permission, Result, Selector};

const REQUIRED_ANNOTATION: &str = "wasmfleet.dev/required-policies";

/// The points that only the current API has.
pub const OF_V1BETA1: [&str; 2] = [FLEET_SCORES, FLEET_GATE];

/// Opens the points of both APIs.
pub fn open(module: Module<'_>) -> Module<'_> {
    module
        .permit(Permission::to_consult(&[FLEET_CLUSTERS, FLEET_MANIFESTS]))
        .point(include_str!("../../points/clusters.json"))
        .point(include_str!("../../points/manifests.json"))
}

/// Opens [`OF_V1BETA1`] too. Every module that checks for the required policies has to know of all.
pub fn open_all(module: Module<'_>) -> Module<'_> {
    open(module)
        .permit(Permission::to_consult(&OF_V1BETA1))
        .point(include_str!("../../points/scores.json"))
        .point(include_str!("../../points/gate.json"))
}

/// Whether a condition's message quotes the host's words for a policy that is broken or loading.
pub fn tells_of_failure(message: &str) -> bool {
    message
        .split("the policy ")
        .skip(1)
        .any(|rest| rest.split_once(' ').is_some_and(|(_, rest)| rest.starts_with("failed:")))
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Match {
    namespaces: Vec<String>,
    object_selector: Option<LabelSelector>,
}

/// The policies that would be asked about this placement. The host leaves a part of their match to its caller, at a
/// point where the reconciled object need not be the placement.
pub fn attached(point: &str, placement: &ObjectMeta) -> Result<Vec<points::Attached>> {
    let mut found = Vec::new();
    for policy in points::attached(point)? {
        let options: Value = serde_json::from_str(policy.options.as_deref().unwrap_or("{}"))?;
        let wanted = Option::<Match>::deserialize(&options["match"])?.unwrap_or_default();
        let selector = wanted.object_selector.as_ref().map(Selector::new).transpose()?;
        if selector.is_none_or(|selector| selector.matches(placement.labels()))
            && placement.namespace.iter().all(|own| wanted.namespaces.is_empty() || wanted.namespaces.contains(own))
        {
            found.push(policy);
        }
    }
    Ok(found)
}

/// Whether a policy has said no on purpose. That is no failure of the module that asked.
pub fn is_denial(error: &Error) -> bool {
    matches!(error.from_host(), Some(HostError::Refused(_)))
}

pub struct Policies {
    pub context: Value,
    pub narrow_clusters: bool,
    pub shape_manifests: bool,
}

impl Policies {
    /// Fails unless every required policy is attached, in a way that nothing gets past. It may be at one of the
    /// `further_points`.
    pub fn of(
        placement: &ObjectMeta,
        spec: Value,
        current_targets: &[String],
        always_required: &[String],
        further_points: &[&str],
    ) -> Result<Self> {
        let (at_clusters, at_manifests) = (attached(FLEET_CLUSTERS, placement)?, attached(FLEET_MANIFESTS, placement)?);
        let own = placement.annotation(REQUIRED_ANNOTATION).unwrap_or_default().split(',').map(str::trim);
        for required in own.chain(always_required.iter().map(String::as_str)).filter(|name| !name.is_empty()) {
            let fits = |policy: &points::Attached| {
                policy.name == required || format!("{}/{}", policy.module, policy.name) == required
            };
            let further = further_points.iter().map(|point| attached(point, placement)).collect::<Result<Vec<_>>>()?;
            let mut all = at_clusters.iter().chain(&at_manifests).chain(further.iter().flatten());
            if !all.any(|policy| policy.binding && fits(policy)) {
                return Err(Error::new(format!(
                    "the required policy {required} is not attached, only monitors, or has its failures ignored"
                ))
                .terminal());
            }
        }
        let annotations = placement.annotations.clone().unwrap_or_default();
        let mut metadata = json!({"name": placement.name, "labels": placement.labels(), "annotations": annotations});
        if let Some(namespace) = &placement.namespace {
            metadata["namespace"] = json!(namespace);
        }
        let context = json!({"placement": {"metadata": metadata, "spec": spec}, "currentTargets": current_targets});
        Ok(Self { context, narrow_clusters: !at_clusters.is_empty(), shape_manifests: !at_manifests.is_empty() })
    }

    /// Keeps the members that the policies leave.
    pub fn narrow<M>(&self, members: &mut Vec<M>, metadata: impl Fn(&M) -> &ObjectMeta) -> Result<()> {
        if self.narrow_clusters && !members.is_empty() {
            let summaries: Vec<_> = members.iter().map(|member| summary(metadata(member))).collect();
            let left = points::consult(FLEET_CLUSTERS, &summaries, &self.context)?;
            members.retain(|member| left.iter().any(|left| left["name"] == metadata(member).name()));
        }
        Ok(())
    }

    pub fn shape(&self, manifests: &[Value], member: &ObjectMeta) -> Result<Vec<Value>> {
        let mut context = self.context.clone();
        context["cluster"] = summary(member);
        context["subject"] = json!(member.name());
        points::consult(FLEET_MANIFESTS, &manifests.to_vec(), &context)
    }
}

pub fn summary(member: &ObjectMeta) -> Value {
    json!({"name": member.name(), "labels": member.labels()})
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_is_told_from_a_denial_and_from_other_uses_of_the_word() {
        let told = [
            "Job a/b: its health is unknown, since the policy m/p failed: its Module is not serving",
            "the policy m/p denies this: the check failed: twice",
            "Job a/b: it failed: no image",
        ];
        assert_eq!(told.map(tells_of_failure), [true, false, false]);
    }
}
