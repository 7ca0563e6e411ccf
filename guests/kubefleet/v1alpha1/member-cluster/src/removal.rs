//! Removing a member from the hub. Its workloads stay.

use fleet_api::{InternalMemberCluster, MANAGED_BY_LABEL, MemberCluster, V1ALPHA1};
use fleet_rules::membership::{LEAVE, MemberSpec, member_namespace, release};
use wasmfleet_sdk::{MetaExt, Result};

use crate::{FINALIZER, access, api};

pub fn remove(member: &MemberCluster) -> Result<()> {
    if !member.metadata.has_finalizer(FINALIZER) {
        return Ok(());
    }
    let namespace = member_namespace(member.metadata.name());
    // The member is told to leave first, so that it does not take the following steps as an order to delete workloads.
    if let Some(internal) = api::<InternalMemberCluster>(Some(&namespace)).live().get(member.metadata.name())? {
        access(member).update_spec(&internal.spec, &MemberSpec { state: LEAVE.into(), ..internal.spec.clone() })?;
    }
    release::clear_finalizers(&V1ALPHA1, &namespace, &format!("{}={}", MANAGED_BY_LABEL.0, MANAGED_BY_LABEL.1))?;
    api::<MemberCluster>(None).remove_finalizer(&member.metadata, FINALIZER)
}
