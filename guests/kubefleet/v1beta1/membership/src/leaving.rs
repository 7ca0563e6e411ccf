//! Seeing off a member whose MemberCluster is being deleted. It keeps its workloads.

use std::time::Duration;

use fleet_rules::V1BETA1;
use fleet_rules::membership::{LEAVE, MemberSpec, check_member_name, member_namespace, release};
use fleet_v1beta1::kinds::WORKS;
use fleet_v1beta1::member::MemberCluster;
use k8s_openapi::api::core::v1::Namespace;
use serde_json::Value;
use wasmfleet_sdk::conditions::Stamp;
use wasmfleet_sdk::{Api, Error, MetaExt, Metadata, Next, ObjectMeta, Result, submit};

use crate::Config;
use crate::joining::{FINALIZER, InternalMemberCluster, access, internals, members};
use crate::status::{self, Draft};

/// A namespace that has been terminating for this long is reported.
const STUCK_AFTER: Duration = Duration::from_secs(15 * 60);

pub fn reconcile(config: &Config, member: &MemberCluster) -> Result<Next> {
    let name = member.metadata.name();
    if !member.metadata.has_finalizer(FINALIZER) {
        return Ok(Next::wait());
    }
    let Some(namespace) = namespace_of(name)? else { return finish(member) };
    if namespace.is_deleting() {
        release::clear_finalizers(&V1BETA1, namespace.name(), "")?;
        let stuck =
            || Error::new(format!("the namespace {} is still terminating; look at its conditions", namespace.name()));
        return time_left(&namespace, STUCK_AFTER).map(Next::after).ok_or_else(stuck);
    }
    // The tracked read hears of the member's answer. What follows deletes, so it goes by a live one.
    internals(name).get(name)?;
    let internal = internals(name).live().get(name)?;
    if let Some(internal) = &internal {
        // The member is told first, so that it does not take the loss of its Works as an order to delete workloads.
        access(member).update_spec(&internal.spec, &MemberSpec { state: LEAVE.into(), ..internal.spec.clone() })?;
        let mut draft = Draft::new(&member.status, Stamp::of(&member.metadata));
        draft.mirror(&internal.status, config.networking_agents_enabled);
        // A member that has never reported has applied nothing, and may not even exist.
        let is_awaited = !draft.has_left() && !draft.status.agent_status.is_empty();
        if is_awaited {
            let minutes = config.force_delete_wait_time.0.as_secs().div_ceil(60);
            draft
                .warn(&[format!("{name} is leaving, and the hub waits up to {minutes} min for the member to confirm")]);
        }
        status::publish(member, draft)?;
        if let Some(wait) = time_left(&member.metadata, config.force_delete_wait_time.0).filter(|_| is_awaited) {
            return Ok(Next::after(wait));
        }
    }
    collect(member, &namespace, internal)
}

fn namespace_of(member: &str) -> Result<Option<ObjectMeta>> {
    if check_member_name(member).is_err() {
        return Ok(None);
    }
    let (namespaces, name) = (Api::<Namespace>::all(), member_namespace(member));
    namespaces.get_view::<Metadata>(&name)?;
    Ok(namespaces.live().get_view::<Metadata>(&name)?.map(|namespace| namespace.metadata))
}

/// None once the object has been terminating for that long.
fn time_left(object: &ObjectMeta, longest: Duration) -> Option<Duration> {
    let elapsed = wasmfleet_sdk::now_precisely().duration_since(object.deletion_timestamp.as_ref()?.0);
    longest.checked_sub(elapsed.try_into().unwrap_or_default()).filter(|left| !left.is_zero())
}

fn collect(member: &MemberCluster, namespace: &ObjectMeta, internal: Option<InternalMemberCluster>) -> Result<Next> {
    let works = release::clear_finalizers(&V1BETA1, namespace.name(), "")?;
    if !access(member).is_shared()? {
        return Api::<Namespace>::all().delete(namespace).send().map(|()| Next::wait());
    }
    // The other API's MemberCluster still needs the namespace.
    let deletions = works.iter().map(|work| WORKS.api::<Value>(None).delete(&work.metadata));
    Error::gather(submit(deletions).into_iter().filter_map(Result::err))?;
    if let Some(internal) = internal {
        internals(member.metadata.name()).delete(&internal.metadata).send()?;
    }
    finish(member)
}

fn finish(member: &MemberCluster) -> Result<Next> {
    // This reconcile may have written the status, so the version that it began with can be outdated.
    if let Some(Metadata { metadata }) = members().cached().get_view(member.metadata.name())?
        && metadata.uid == member.metadata.uid
    {
        members().remove_finalizer(&metadata, FINALIZER)?;
    }
    Ok(Next::wait())
}
