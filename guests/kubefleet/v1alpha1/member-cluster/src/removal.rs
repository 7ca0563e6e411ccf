//! Removing a member from the hub. Its workloads stay: a Work that loses its finalizer here is not cleaned up there.

use fleet_api::{
    InternalMemberCluster, LEAVE, MANAGED_BY_LABEL, MemberCluster, MemberSpec, WORK_CLEANUP_FINALIZER, Work,
};
use k8s_openapi::api::core::v1::Namespace;
use wasmfleet_sdk::{Error, MetaExt, Metadata, Next, Result, submit};

use crate::{FINALIZER, access, api};

pub fn remove(member: &MemberCluster) -> Result<()> {
    if !member.metadata.has_finalizer(FINALIZER) {
        return Ok(());
    }
    let namespace = fleet_api::member_namespace(member.metadata.name());
    // The member is told to leave first, so that it does not take the following steps as an order to delete workloads.
    if let Some(internal) = api::<InternalMemberCluster>(Some(&namespace)).live().get(member.metadata.name())? {
        access::update_spec(member, &internal, &MemberSpec { state: LEAVE.into(), ..internal.spec.clone() })?;
    }
    let works = api::<Work>(Some(&namespace));
    let placed =
        works.clone().live().list_view::<Metadata>(&format!("{}={}", MANAGED_BY_LABEL.0, MANAGED_BY_LABEL.1))?;
    let held = placed.iter().filter(|work| work.metadata.finalizers.iter().flatten().next().is_some());
    let results = submit(held.map(|work| works.set_finalizers(&work.metadata, vec![])));
    Error::gather(results.into_iter().filter_map(Result::err).filter(|error| !error.is_not_found()))?;
    api::<MemberCluster>(None).remove_finalizer(&member.metadata, FINALIZER)
}

/// A member loses its Role as soon as its namespace is deleted, so it cannot release its Works itself.
pub fn release_terminating_namespace(namespace: Namespace) -> Result<Next> {
    let name = namespace.metadata.name();
    if !namespace.metadata.is_deleting() || fleet_api::member_of_namespace(name).is_none() {
        return Ok(Next::wait());
    }
    let works = api::<Work>(Some(name));
    let held = works.list_view::<Metadata>("")?;
    // The cache may still show a namespace that has since been made again, whose Works must keep their finalizers.
    if api::<Namespace>(None).live().get_view::<Metadata>(name)?.is_some_and(|live| live.metadata.is_deleting()) {
        Error::gather(
            held.iter().filter_map(|work| works.remove_finalizer(&work.metadata, WORK_CLEANUP_FINALIZER).err()),
        )?;
    }
    Ok(Next::wait())
}
