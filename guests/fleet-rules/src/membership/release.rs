//! Releasing a departing member's Works. Its workloads stay: a Work that loses its finalizer here is not cleaned up
//! there.

use k8s_openapi::api::core::v1::Namespace;
use serde_json::Value;
use wasmfleet_sdk::{Api, Controller, Error, MetaExt, Metadata, Next, Result, submit};

use super::{FIELD_MANAGER, MEMBER_NAMESPACE_LABEL, member_of_namespace};
use crate::FleetApi;

/// Clears all the finalizers of the Works that match, and returns those Works.
pub fn clear_finalizers(fleet: &FleetApi, namespace: &str, selector: &str) -> Result<Vec<Metadata>> {
    let works = fleet.works.api::<Value>(Some(namespace)).managed_by(FIELD_MANAGER);
    let listed = works.clone().live().list_view::<Metadata>(selector)?;
    let held = listed.iter().filter(|work| work.metadata.finalizers.iter().flatten().next().is_some());
    let results = submit(held.map(|work| works.set_finalizers(&work.metadata, vec![])));
    Error::gather(results.into_iter().filter_map(Result::err).filter(|error| !error.is_not_found()))?;
    Ok(listed)
}

/// A member loses its Role as soon as its namespace is deleted, so it cannot release its Works itself.
pub fn terminating_namespaces(fleet: &'static FleetApi) -> Controller<'static> {
    Controller::new("member-namespace", |namespace| release(fleet, &namespace).map(|()| Next::wait()))
        .selector(MEMBER_NAMESPACE_LABEL)
        .wake_on(&[])
}

fn release(fleet: &FleetApi, namespace: &Namespace) -> Result<()> {
    let name = namespace.metadata.name();
    if !namespace.metadata.is_deleting() || member_of_namespace(name).is_none() {
        return Ok(());
    }
    let works = fleet.works.api::<Value>(Some(name)).managed_by(FIELD_MANAGER);
    let held = works.list_view::<Metadata>("")?;
    // The cache may still show a namespace that has since been made again, whose Works must keep their finalizers.
    if Api::<Namespace>::all().live().get_view::<Metadata>(name)?.is_some_and(|live| live.metadata.is_deleting()) {
        Error::gather(
            held.iter().filter_map(|work| works.remove_finalizer(&work.metadata, fleet.work_finalizer).err()),
        )?;
    }
    Ok(())
}
