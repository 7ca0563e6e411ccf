//! What the hub wants of this member. Leaving, or losing its record or its namespace, never removes a workload.

use fleet_api::{InternalMemberCluster, JOIN, LEAVE, Membership, WORK_CLEANUP_FINALIZER, Work};
use k8s_openapi::api::core::v1::{Event, ObjectReference};
use serde::Deserialize;
use wasmfleet_sdk::{Api, Context, Error, HostError, MetaExt, ObjectMeta, Result, View};

#[derive(PartialEq)]
pub enum Standing {
    Joined,
    Leaving,
    /// The InternalMemberCluster is missing or says something else, so nothing is touched.
    Unknown,
}

#[derive(Deserialize)]
struct Told {
    metadata: ObjectMeta,
    spec: fleet_api::MemberSpec,
}

impl View for Told {
    const FIELDS: &[&str] = &["/spec/state"];
}

#[derive(Deserialize)]
struct Current {
    metadata: ObjectMeta,
}

impl View for Current {
    const FIELDS: &[&str] = &["/metadata/generation", "/metadata/finalizers"];
}

pub fn standing(member: &Membership) -> Result<Standing> {
    standing_in(&member.api(), &member.name)
}

fn standing_in(internals: &Api<InternalMemberCluster>, name: &str) -> Result<Standing> {
    Ok(match internals.get_view::<Told>(name)? {
        Some(told) if told.spec.state == LEAVE => Standing::Leaving,
        Some(told) if told.spec.state == JOIN && !told.metadata.is_deleting() => Standing::Joined,
        _ => Standing::Unknown,
    })
}

/// Whether the Work is being deleted for its own sake, and not along with the member.
///
/// A namespace is emptied in no fixed order, so the InternalMemberCluster alone cannot tell. The Work is read last:
/// if it is still there, the answers before were about its namespace and not about a successor.
pub fn deletion_is_meant(member: &Membership, work: &ObjectMeta) -> Result<bool> {
    if namespace_is_terminating(member)? {
        return Ok(false);
    }
    match standing_in(&member.api().live(), &member.name)? {
        Standing::Joined => Ok(live(member, work)?.is_some_and(|live| live.has_finalizer(WORK_CLEANUP_FINALIZER))),
        Standing::Leaving => Ok(false),
        Standing::Unknown => Err(Error::new("the InternalMemberCluster is gone, so the Work's objects stay for now")),
    }
}

/// The member's Role cannot read its namespace, but a terminating one refuses new objects.
fn namespace_is_terminating(member: &Membership) -> Result<bool> {
    let event = Event {
        metadata: ObjectMeta { generate_name: Some("namespace-check-".into()), ..Default::default() },
        involved_object: ObjectReference { namespace: Some(member.namespace.clone()), ..Default::default() },
        ..Default::default()
    };
    let says_terminating = |error: &Error| match error.from_host() {
        Some(HostError::Api(refusal)) => {
            refusal.details.as_ref().is_some_and(|details| details.contains("NamespaceTerminating"))
        }
        _ => false,
    };
    match member.api().create(&event).dry_run().send() {
        Err(error) if says_terminating(&error) => Ok(true),
        answer => answer.map(|()| false).context("cannot tell whether the member's namespace is being deleted"),
    }
}

/// Fails unless the hub still has this very generation of the Work, on whose word objects are about to be deleted.
pub fn confirm_current(member: &Membership, work: &ObjectMeta) -> Result<()> {
    match live(member, work)? {
        Some(live) if live.generation == work.generation => Ok(()),
        _ => Err(Error::new("the Work has changed, so nothing is pruned yet")),
    }
}

fn live(member: &Membership, work: &ObjectMeta) -> Result<Option<ObjectMeta>> {
    let live = member.api::<Work>().live().get_view::<Current>(work.name())?;
    Ok(live.map(|live| live.metadata).filter(|live| live.uid == work.uid))
}
