//! What differs between the fleet's two APIs.

use super::model::Name;
use crate::support::kube::{self, Kind};
use crate::support::{fleet, v1beta1};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Api {
    #[default]
    V1alpha1,
    V1beta1,
}

impl Api {
    pub fn pick<T>(self, first: T, current: T) -> T {
        if self == Self::V1alpha1 { first } else { current }
    }

    pub fn name(self) -> Name {
        self.pick("v1alpha1", "v1beta1")
    }

    pub fn hub_modules(self) -> Vec<Name> {
        let current = [&crate::v1beta1::HUB_MODULES[..], &["multi-cluster-service", "service-cluster"]].concat();
        self.pick(fleet::HUB_MODULES.into(), current)
    }

    pub fn member_modules(self) -> [Name; 2] {
        self.pick(fleet::MEMBER_MODULES, ["fleet-agent", "fleet-applier"])
    }

    pub fn members(self) -> Kind {
        self.pick(kube::MEMBER, v1beta1::MEMBER)
    }

    pub fn internal_members(self) -> Kind {
        self.pick(kube::INTERNAL_MEMBER, v1beta1::INTERNAL_MEMBER)
    }

    pub fn placements(self) -> Kind {
        self.pick(kube::PLACEMENT, v1beta1::PLACEMENT)
    }

    pub fn works(self) -> Kind {
        self.pick(kube::WORK, v1beta1::WORK)
    }

    pub fn applied_works(self) -> Kind {
        self.pick(kube::APPLIED_WORK, v1beta1::APPLIED_WORK)
    }

    /// Its AppliedWork has the same name.
    pub fn work_of(self, placement: &str) -> String {
        format!("{placement}{}", self.pick("", "-work"))
    }

    /// The type of a placement's condition.
    pub fn stage(self, name: &str) -> String {
        format!("{}{name}", self.pick("", "ClusterResourcePlacement"))
    }
}
