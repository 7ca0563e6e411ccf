//! The two points at which policies have a say in a placement.

use serde_json::{Value, json};
use wasmfleet_sdk::points::{self, FLEET_CLUSTERS, FLEET_MANIFESTS};
use wasmfleet_sdk::{Error, HostError, MetaExt, Module, ObjectMeta, Permission, Result};

const REQUIRED_ANNOTATION: &str = "wasmfleet.dev/required-policies";

/// Opens both points.
pub fn open(module: Module<'_>) -> Module<'_> {
    module
        .permit(Permission::to_consult(&[FLEET_CLUSTERS, FLEET_MANIFESTS]))
        .point(include_str!("../../points/clusters.json"))
        .point(include_str!("../../points/manifests.json"))
}

/// Whether a policy has said no on purpose. That is no failure of the module that asked.
pub fn is_denial(error: &Error) -> bool {
    matches!(error.from_host(), Some(HostError::Refused(_)))
}

pub struct Policies {
    context: Value,
    pub narrow_clusters: bool,
    pub shape_manifests: bool,
}

impl Policies {
    /// Fails unless every required policy is attached, in a way that nothing gets past.
    pub fn of(
        placement: &ObjectMeta,
        spec: Value,
        current_targets: &[String],
        always_required: &[String],
    ) -> Result<Self> {
        let (at_clusters, at_manifests) = (points::attached(FLEET_CLUSTERS)?, points::attached(FLEET_MANIFESTS)?);
        let own = placement.annotation(REQUIRED_ANNOTATION).unwrap_or_default().split(',').map(str::trim);
        for required in own.chain(always_required.iter().map(String::as_str)).filter(|name| !name.is_empty()) {
            let fits = |policy: &points::Attached| {
                policy.name == required || format!("{}/{}", policy.module, policy.name) == required
            };
            if !at_clusters.iter().chain(&at_manifests).any(|policy| policy.binding && fits(policy)) {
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

fn summary(member: &ObjectMeta) -> Value {
    json!({"name": member.name(), "labels": member.labels()})
}
