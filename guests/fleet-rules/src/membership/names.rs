//! A member's name, and its namespace on the hub.

use serde::Deserialize;
use wasmfleet_sdk::{Api, Cluster, Controller, Error, Permission, Result};

use crate::Kind;

pub const MEMBER_NAMESPACE_LABEL: &str = "kubernetes-fleet.io/is-fleet-resource";
const MEMBER_NAMESPACE_PREFIX: &str = "fleet-member-";
const MAX_MEMBER_NAME_LEN: usize = 63 - MEMBER_NAMESPACE_PREFIX.len();

/// A member's namespace on the hub.
pub fn member_namespace(member: &str) -> String {
    format!("{MEMBER_NAMESPACE_PREFIX}{member}")
}

pub fn member_of_namespace(namespace: &str) -> Option<&str> {
    namespace.strip_prefix(MEMBER_NAMESPACE_PREFIX)
}

/// A member's name becomes part of its namespace's.
pub fn check_member_name(name: &str) -> Result<()> {
    let plain = name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-')
        && name.trim_matches('-') == name;
    if plain && (1..=MAX_MEMBER_NAME_LEN).contains(&name.len()) {
        return Ok(());
    }
    Err(Error::new(format!(
        "{name:?} cannot name a member: it takes 1 to {MAX_MEMBER_NAME_LEN} lower-case letters, digits and inner dashes"
    )))
}

/// A member's `memberName` setting, and with it the one namespace that the member may use on the hub.
#[derive(Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Membership {
    pub name: String,
    pub namespace: String,
}

impl TryFrom<String> for Membership {
    type Error = Error;

    fn try_from(name: String) -> Result<Self> {
        check_member_name(&name).map(|()| Self { namespace: member_namespace(&name), name })
    }
}

impl Membership {
    /// What the member's host calls the hub, in `--cluster hub=KUBECONFIG`.
    const HUB: &str = "hub";

    /// One of the member's own kinds on the hub.
    pub fn api<K>(&self, kind: Kind) -> Api<K> {
        kind.api(Some(&self.namespace)).on(&Cluster::named(Self::HUB))
    }

    pub fn on_hub(&self, permission: Permission) -> Permission {
        permission.on_cluster(Self::HUB).in_namespace(&self.namespace)
    }

    pub fn watching_hub<'a>(&self, controller: Controller<'a>) -> Controller<'a> {
        controller.on_cluster(Self::HUB).in_namespace(&self.namespace)
    }
}
