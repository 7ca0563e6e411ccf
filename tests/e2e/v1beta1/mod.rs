//! KubeFleet's current API.

mod adopting;
mod applying;
mod dashboard;
mod deleting;
mod drift;
mod evicting;
mod fixtures;
mod gating;
mod interruptions;
mod leaving;
mod membership;
mod modules;
mod operating;
mod overriding;
mod placing;
mod removing;
mod rolling;
mod rolling_back;
mod scheduling;
mod selecting;
mod staging;
mod starving;
mod status;
mod steps;
mod taking_over;
mod unaided;
mod works;

pub use self::fixtures::{HUB_MODULES, unpaced};
pub use self::steps::named;

/// What nearly every test here uses.
mod prelude {
    pub use serde_json::{Value, json};

    pub use super::fixtures::*;
    pub use super::steps::*;
    pub use crate::support::fleet::{by_label, by_name, deployment, in_member_namespace, labelled, reported};
    pub use crate::support::kube::*;
    pub use crate::support::v1beta1::{APPLIED_WORK, INTERNAL_MEMBER, MEMBER, PLACEMENT, WORK};
    pub use crate::support::v1beta1::{BINDING, CLUSTER_ENVELOPE, ENVELOPE, NAMESPACED_PLACEMENT, SNAPSHOT};
    pub use crate::support::{assert_contains, assert_has, condition, has, items, seconds, until};
}
