//! What the hub wants of this member. Leaving, or losing its record or its namespace, never removes a workload.

use fleet_api::{
    InternalMemberCluster, JOIN, LEAVE, Membership, PLACEMENT_CONTROLLER, WORK_CLEANUP_FINALIZER, Work, WorkId,
};
use fleet_rules::json::text;
use serde::Deserialize;
use wasmfleet_sdk::{Api, Context, Error, HostError, MetaExt, ObjectMeta, Result, View};

#[derive(PartialEq)]
pub enum MembershipState {
    Joined,
    Leaving,
    /// The InternalMemberCluster is missing or says something else, so nothing is touched.
    Unknown,
}

#[derive(Deserialize)]
struct DesiredState {
    metadata: ObjectMeta,
    spec: fleet_api::MemberSpec,
}

impl View for DesiredState {
    const FIELDS: &[&str] = &["/spec/state"];
}

#[derive(Deserialize)]
struct Current {
    metadata: ObjectMeta,
}

impl View for Current {
    const FIELDS: &[&str] = &["/metadata/generation", "/metadata/finalizers", "/metadata/managedFields"];
}

pub fn state(member: &Membership) -> Result<MembershipState> {
    state_in(&member.api(), &member.name)
}

fn state_in(internals: &Api<InternalMemberCluster>, name: &str) -> Result<MembershipState> {
    Ok(match internals.get_view::<DesiredState>(name)? {
        Some(desired) if desired.spec.state == LEAVE => MembershipState::Leaving,
        Some(desired) if desired.spec.state == JOIN && !desired.metadata.is_deleting() => MembershipState::Joined,
        _ => MembershipState::Unknown,
    })
}

/// Whether the Work is being deleted for its own sake, and not along with the member or the CRD of Works.
///
/// A namespace is emptied in no fixed order, so the InternalMemberCluster alone cannot tell. The Work is read last:
/// if it is still there, the answers before were about its namespace and not about a successor.
pub fn is_deletion_intended(member: &Membership, work: &ObjectMeta) -> Result<bool> {
    if all_works_are_terminating(member)? {
        return Ok(false);
    }
    match state_in(&member.api().live(), &member.name)? {
        MembershipState::Joined => {
            Ok(live(member, work)?.is_some_and(|live| live.has_finalizer(WORK_CLEANUP_FINALIZER)))
        }
        MembershipState::Leaving => Ok(false),
        MembershipState::Unknown => {
            Err(Error::new("the InternalMemberCluster is gone, so the Work's objects stay for now"))
        }
    }
}

/// The member's Role can read neither its namespace nor the CRD, but either refuses new Works while it terminates.
fn all_works_are_terminating(member: &Membership) -> Result<bool> {
    let metadata = ObjectMeta { generate_name: Some("deletion-check-".into()), ..Default::default() };
    let says_terminating = |error: &Error| match error.from_host() {
        Some(HostError::Api(refusal)) => {
            refusal.details.as_ref().is_some_and(|details| details.contains("NamespaceTerminating"))
                || refusal.message.contains("custom resource definition is terminating")
        }
        _ => false,
    };
    match member.api().create(&Work { metadata, spec: Default::default(), status: None }).dry_run().send() {
        Err(error) if says_terminating(&error) => Ok(true),
        answer => answer.map(|()| false).context("cannot tell whether all of the member's Works are being deleted"),
    }
}

/// Whether the Work is safe from garbage collection. A Work restored with an owner that no longer exists is about to be
/// collected, and that must not delete the objects that it lists.
pub fn is_safe_from_collection(member: &Membership, work: &ObjectMeta) -> Result<bool> {
    if work.owner_references.iter().flatten().next().is_none() || work.generation > Some(1) {
        return Ok(true);
    }
    let Some(live) = live(member, work)? else { return Ok(false) };
    // A restored object may bring its older entries along. The server notes a writer just before it notes the creation.
    let earliest = live.creation_timestamp.as_ref().map(|created| created.0.as_second() - 1);
    Ok(live.managed_fields.iter().flatten().any(|entry| {
        entry.manager.as_deref() == Some(PLACEMENT_CONTROLLER)
            && entry.time.as_ref().map(|time| time.0.as_second()) >= earliest
            && entry.fields_v1.as_ref().is_some_and(|fields| fields.0["f:metadata"].get("f:ownerReferences").is_some())
    }))
}

/// Returns the dropped objects that the live Work on the hub does not list either. A Work may change faster than it is
/// applied, so a newer generation must not delay the pruning.
pub fn confirm_dropped(member: &Membership, work: &ObjectMeta, mut dropped: Vec<WorkId>) -> Result<Vec<WorkId>> {
    let live = member.api::<Work>().live().get(work.name()).context("cannot confirm what has left the Work")?;
    let Some(live) = live.filter(|live| live.metadata.uid == work.uid) else { return Ok(Vec::new()) };
    if live.metadata.generation != work.generation {
        for manifest in &live.spec.workload.manifests {
            // Its kind or namespace may be mistyped, and one with no name might be any object.
            let name = text(&manifest["metadata"]["name"]);
            let namespace = text(&manifest["metadata"]["namespace"]);
            let is_elsewhere =
                |id: &WorkId| !namespace.is_empty() && !id.namespace.is_empty() && id.namespace != namespace;
            dropped.retain(|id| !name.is_empty() && (id.name != name || is_elsewhere(id)));
        }
    }
    Ok(dropped)
}

fn live(member: &Membership, work: &ObjectMeta) -> Result<Option<ObjectMeta>> {
    let live = member.api::<Work>().live().get_view::<Current>(work.name())?;
    Ok(live.map(|live| live.metadata).filter(|live| live.uid == work.uid))
}
