//! The two points at which policies have a say in a placement.

use fleet_api::ClusterResourcePlacement;
use serde_json::{Value, json};
use wasmfleet_sdk::points::{self, FLEET_CLUSTERS, FLEET_MANIFESTS};
use wasmfleet_sdk::{Error, MetaExt, Result};

use crate::clusters::{self, Member};

const REQUIRED_ANNOTATION: &str = "wasmfleet.dev/required-policies";

pub struct Policies<'a> {
    placement: &'a ClusterResourcePlacement,
    pub narrow_clusters: bool,
    pub shape_manifests: bool,
}

impl<'a> Policies<'a> {
    /// Fails unless every required policy is attached, in a way that nothing gets past.
    pub fn of(placement: &'a ClusterResourcePlacement, always_required: &[String]) -> Result<Self> {
        let (at_clusters, at_manifests) = (points::attached(FLEET_CLUSTERS)?, points::attached(FLEET_MANIFESTS)?);
        let own = placement.metadata.annotation(REQUIRED_ANNOTATION).unwrap_or_default().split(',').map(str::trim);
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
        Ok(Self { placement, narrow_clusters: !at_clusters.is_empty(), shape_manifests: !at_manifests.is_empty() })
    }

    /// The members that the placement selects and the policies leave, in the placement's order.
    pub fn choose<'m>(&self, members: &'m [Member]) -> Result<Vec<&'m Member>> {
        let mut selected = clusters::targets(&self.placement.spec.policy, members)?;
        if self.narrow_clusters && !selected.is_empty() {
            let left: Vec<_> = points::consult(
                FLEET_CLUSTERS,
                &selected.iter().copied().map(summary).collect::<Vec<_>>(),
                &self.context(),
            )?;
            selected.retain(|member| left.iter().any(|left| left["name"] == member.metadata.name()));
        }
        Ok(selected)
    }

    pub fn shape(&self, manifests: &[Value], member: &Member) -> Result<Vec<Value>> {
        let mut context = self.context();
        context["cluster"] = summary(member);
        context["subject"] = json!(member.metadata.name());
        points::consult(FLEET_MANIFESTS, &manifests.to_vec(), &context)
    }

    fn context(&self) -> Value {
        let ClusterResourcePlacement { metadata, spec, status } = self.placement;
        let metadata = json!({"name": metadata.name, "labels": metadata.labels(), "annotations": metadata.annotations.clone().unwrap_or_default()});
        json!({"placement": {"metadata": metadata, "spec": spec}, "currentTargets": status.target_clusters})
    }
}

fn summary(member: &Member) -> Value {
    json!({"name": member.metadata.name(), "labels": member.metadata.labels()})
}
